"""There may be no GPU here, so PyTorch's answers on each kind of machine are stood in for."""

from types import SimpleNamespace
from unittest import mock

import pytest
import torch

from csan.device import Compute
from csan.errors import CsanError
from csan.pipeline.tools import doctor


def test_a_card_without_kernels_gets_a_remedy(monkeypatch):
    card = SimpleNamespace(name="Tesla V100", major=7, minor=0)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: card)
    monkeypatch.setattr(torch, "ones", mock.Mock(side_effect=RuntimeError("CUDA error: no kernel image is available")))
    with pytest.raises(CsanError, match=r"V100 \(sm_70\).*no kernel image.*cu126"):
        doctor._device(SimpleNamespace(device_name="auto", device=torch.device("cuda", 0)))


@pytest.mark.parametrize("device", ["auto", "cuda"])
def test_a_driver_that_pytorch_cannot_use_gets_a_remedy(monkeypatch, device):
    monkeypatch.setattr(doctor.shutil, "which", lambda _: "nvidia-smi")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    with pytest.raises(CsanError, match=r"built for CUDA 13\.0.*cu126"):
        doctor._device(Compute(device))
