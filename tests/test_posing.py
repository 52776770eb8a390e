"""The commands along a GPU's path, on the device of posing.py."""

import json
from pathlib import Path

import pytest
import torch

from tests.toys import finish, start

pytestmark = pytest.mark.skipif(torch.__version__ < "2.10", reason="needs PyTorch 2.10")
PRELUDE = f"""
import atexit, sys
sys.path.insert(0, {str(Path(__file__).parents[1])!r})
from tests import posing
posing.install()
atexit.register(lambda: print("replays:", posing.Graph.replays, file=sys.stderr))
"""
TINY = ("--width", 8, "--epochs", 1, "--batch-size", 32)


def posed(*arguments, planted=""):
    return finish(start(*arguments, prelude=PRELUDE + planted))


def test_training_replays_graphs_as_scheduled_sampling_rises_and_goes_on_to_self_critical(csan, toy):
    sampling = ("--scheduled-sampling", 0.25, "--scheduled-sampling-every", 1, "--validate-every", 9)
    status, _, err = posed("train", *TINY, "--epochs", 3, *sampling, "--self-critical-epochs", 1, "--compile")
    assert status == 0, err
    assert "(posing:0, bfloat16" in err
    assert int(err.rpartition("replays:")[2]) >= 3
    assert csan("evaluate", "--json").json["final"]["ROUGE_L"] > 0


@pytest.mark.parametrize("model", ["runs/first", "runs/lm"])
def test_captions_with_mentions_consensus_and_keywords_equal_the_cpu_s(csan, lm_album, model):
    Path("k.csv").write_text("image,keywords\nscene-001.png,Max=star\n")
    photos = [f"images/scene-00{number}.png" for number in range(3)]
    command = ("caption", *photos, "--json", "--precision", "float32", "--consensus", "--mentions-from", "k.csv")
    command += ("--model", model)
    status, out, err = posed(*command)
    assert status == 0, err
    found, wanted = json.loads(out), csan(*command).json
    assert [(each["caption"], each["keywords"]) for each in found] == [(e["caption"], e["keywords"]) for e in wanted]


@pytest.mark.parametrize(
    ("fault", "message"),
    [("outputs + torch.zeros(outputs.shape)", "same device"), ("outputs / outputs.max().item()", "is capturing")],
)
def test_a_planted_fault_is_caught(toy, fault, message):
    planted = f"""
import torch
from csan.models.decoder import Base
Base.loss = lambda self, outputs, captions, memory: ({fault}).sum()
"""
    status, _, err = posed("train", *TINY, "--batch-size", 16, "--second-pass", "none", "--compile", planted=planted)
    assert status != 0
    assert message in err
