import pytest
import torch
from torch._dynamo.utils import counters

from csan.device import Compute
from csan.project.train_options import TrainOptions
from csan.training import update
from tests.toys import QUICK, tiny_batch, tiny_model


@pytest.mark.usefixtures("cpp_compiler")
def test_compiled_gradients_equal_the_usual_ones():
    model, found, before = tiny_model(second="none").float(), [], counters["stats"]["unique_graphs"]
    for options in (TrainOptions(), TrainOptions(compile=True)):
        model.zero_grad()
        sums = update.backward(model, tiny_batch(), options, Compute("cpu", "float32"))
        found.append([sums, *(weight.grad for weight in model.parameters())])
    assert counters["stats"]["unique_graphs"] > before
    torch.testing.assert_close(*found, rtol=1e-4, atol=1e-6)


def test_without_a_compiler_it_says_so_and_the_run_goes_on_without_the_flag(csan, toy, monkeypatch):
    def fail(*_, **__):
        raise RuntimeError("No working C++ compiler found")

    monkeypatch.setattr(torch, "compile", fail)
    assert "It needs a C++ compiler" in csan.error("train", *QUICK, "--compile")
    folder = csan("train", *QUICK).out
    again = csan("train", *QUICK, "--compile")
    assert again.out == folder
    assert "up to date" in again.err
