from pathlib import Path

import numpy as np
import pytest
import torch

from csan.device import Compute
from csan.model_file import read_header, read_weights
from csan.project.train_options import TrainOptions
from csan.training import loop, update
from tests.toys import QUICK, tiny_batch, tiny_model

HALF = Compute("cpu", "float16")


@pytest.mark.parametrize(("base", "second"), [("butd", "csan"), ("transformer", "csan-copy")])
def test_a_step_that_overflows_is_skipped_and_the_next_is_taken(base, second):
    model, options, batch = tiny_model(base, second).float().train(), TrainOptions(), tiny_batch()
    optimiser, scaler = update.make_optimiser(model, options), update.make_scaler(HALF)

    def changed_by_a_step(scale):
        scaler.load_state_dict(scaler.state_dict() | {"scale": scale})
        before = [weight.clone() for weight in model.parameters()]
        update.backward(model, batch, options, HALF, scaler=scaler)
        update.apply_gradients(model, optimiser, 0.01, options.clip, scaler)
        return [not torch.equal(*pair) for pair in zip(before, model.parameters(), strict=True)]

    assert not any(changed_by_a_step(2.0**40))
    assert scaler.get_scale() == 2.0**39
    assert np.mean(changed_by_a_step(2.0**6)) > 0.95
    assert all(weight.isfinite().all() for weight in model.parameters())


def test_it_learns_and_a_resumed_run_keeps_its_scale(csan, toy, monkeypatch):
    monkeypatch.setattr(update, "_FIRST_SCALE", 2.0**22)  # so that the first steps overflow
    options = ("train", *QUICK, "--epochs", 4, "--second-pass", "none", "--precision", "float16")
    losses = [
        float(line.split()[3].rstrip(";"))
        for line in csan(*options, "--run", "whole").err.splitlines()
        if line.startswith("epoch")
    ]
    assert losses[-1] < 0.85 * losses[0]
    assert read_header(Path("whole/state.safetensors"), "csan-state", 1)["progress"]["scaler"]["scale"] < 2.0**22

    def stop(trainer):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(loop.Trainer, "_summary", stop)
        assert csan.attempt(*options, "--run", "broken").status == 130
    assert "resuming" in csan(*options, "--run", "broken").err
    np.testing.assert_equal(*(read_weights(Path(run, "model.safetensors")) for run in ("whole", "broken")))
