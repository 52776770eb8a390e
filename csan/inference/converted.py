"""Loading a model, with its language model in int8 where that is allowed."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn

from csan.data.region_batch import RegionBatch
from csan.decoding.decode import decode
from csan.decoding.options import DecodeOptions
from csan.device import Compute
from csan.model_file import ModelInfo, load_model, model_digest, read_info
from csan.models.nn.product import Product
from csan.models.second.csan_lm import CsanLm
from csan.models.two_pass import TwoPass
from csan.runtime import Call, Convertible, converted


def load(path: Path, compute: Compute) -> tuple[ModelInfo, TwoPass]:
    convertible = compute.int8 and read_info(path).options.language_model
    if not (
        convertible and (graph := converted(model_digest(path), "the language model", partial(_source, path), compute))
    ):
        return load_model(path, compute.device)
    info, model = load_model(path, compute.device, pretrained=False)
    assert isinstance(model.second, CsanLm)
    model.second.converted = lambda *inputs: graph(
        *(each.float() if each.is_floating_point() else each for each in inputs)
    )
    model.second.output_layer = Product(model.second.output_rows())
    return info, model


class _Reading(nn.Module):
    def __init__(self, second: CsanLm) -> None:
        super().__init__()
        self.second = second

    def forward(self, *inputs: Tensor) -> Sequence[Tensor]:
        return self.second.read(*inputs)


def _source(path: Path) -> Convertible:
    """The calls are two searches', of different sizes. A model file has no photos, so the features are noise."""
    info, model = load_model(path, torch.device("cpu"))
    second, calls, noise = model.second, list[Call](), torch.Generator().manual_seed(0)
    assert isinstance(second, CsanLm)
    second.language_model.merge()

    def recorded(*inputs: Tensor) -> Sequence[Tensor]:
        calls.append(inputs)
        return second.read(*inputs)

    second.converted, model.steps = recorded, 4
    for size in (2, 3):
        features = torch.randn(size, 3 * size, info.feature_width, generator=noise) / model.scale + model.centre
        decode([(model, 0.0)], RegionBatch(features, None), DecodeOptions(beam_size=size))
    return Convertible(_Reading(second), calls[::-1])
