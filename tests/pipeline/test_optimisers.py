import json
from pathlib import Path

import numpy as np

from csan.model_file import read_weights
from csan.project.train_options import TrainOptions
from csan.training import loop
from csan.training.optimisers import make_optimiser
from tests.toys import QUICK, tiny_model


def test_muon_takes_the_inner_matrices_and_adamw_all_the_rest():
    model = tiny_model()
    names = {id(weight): name for name, weight in model.named_parameters()}
    groups = make_optimiser(model, TrainOptions(optimiser="muon")).param_groups
    matrices, vectors, hidden = ([names[id(each)] for each in group["params"]] for group in groups)
    assert sorted(matrices + vectors + hidden) == sorted(names.values())
    assert matrices == [f"{part}.{layer}.weight" for part in ("base", "second") for layer in ("embedding", "output")]
    assert "base.second.weight" in hidden
    assert "ns_steps" in groups[2]


def test_a_run_with_muon_learns_and_resumes_to_the_same_weights(csan, toy, monkeypatch):
    options = ("train", *QUICK, "--epochs", 7, "--second-pass", "none", "--optimiser", "muon")
    csan(*options, "--run", "whole")
    losses = [json.loads(line)["base_loss"] for line in Path("whole/log.jsonl").read_bytes().splitlines()]
    assert losses[-1] < 0.8 * losses[0]

    def stop(trainer):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(loop.Trainer, "_summary", stop)
        assert csan.attempt(*options, "--run", "broken").status == 130
    assert "resuming" in csan(*options, "--run", "broken").err
    np.testing.assert_equal(*(read_weights(Path(run, "model.safetensors")) for run in ("whole", "broken")))
    assert "optimiser (muon to unset)" in csan.attempt(*options[:-1], "adamw", "--run", "whole").err
