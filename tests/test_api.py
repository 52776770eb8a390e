"""The Python interface."""

import contextlib
import io
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from PIL import Image

import csan as api
from tests.toys import QUICK

SETTINGS = {"width": 32, "epochs": 2, "batch_size": 16, "lr": 0.02, "dropout": 0.1, "validate_every": 6}


def test_the_documented_example_runs(album):
    page = (Path(__file__).parents[1] / "docs" / "python.md").read_text()
    Path("photo.jpg").write_bytes(min(Path("images").iterdir()).read_bytes())
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names)
    assert names["scores"]["final"]["CIDEr"] > 0
    assert all(f"`{name}" in page or f"csan.{name}" in page for name in api.__all__ if name != "__version__")


def test_score_gives_what_the_command_prints_without_torch(csan):
    captions, references = {1: "A dog runs.", "b": "two cats"}, {1: ["a dog runs fast"], "b": "Two cats sit.", 3: ["x"]}
    Path("results.json").write_text(json.dumps([{"image_id": k, "caption": v} for k, v in captions.items()]))
    Path("refs.csv").write_text("image,caption\n1,a dog runs fast\nb,Two cats sit.\n3,x")
    code = f"import csan, json, sys; print(json.dumps(csan.score({captions}, {references})))"
    code += "; assert 'torch' not in sys.modules"
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout
    assert json.loads(printed) == csan("score", "results.json", "--captions", "refs.csv", "--json").json
    assert list(api.score(captions, references, "rouge")) == ["ROUGE_L"]


@pytest.mark.parametrize(
    ("captions", "references", "message"),
    [
        (["a"], [["a"]], "two mappings"),
        ({1: "a"}, {"1": ["a"]}, "no references: 1"),
        ({1: ["a", "b"]}, {1: ["a"]}, "exactly one"),
        ({1: None}, {1: ["a"]}, "must be text"),
    ],
)
def test_score_says_what_is_wrong(captions, references, message):
    with pytest.raises(api.CsanError, match=message):
        api.score(captions, references)


def test_train_and_evaluate_share_the_commands_cache_from_any_folder(csan, toy, tmp_path):
    here, state = Path.cwd(), torch.get_rng_state()
    with contextlib.chdir(tmp_path):
        run = api.train(features=here / "feats.h5", captions=here / "captions.csv", run=here / "mine", **SETTINGS)
        scores = api.evaluate(run, split="val", beam_size=2)
        assert api.train(features=here / "feats.h5", captions=[here / "captions.csv"], from_=run, epochs=1) != run
    assert torch.equal(state, torch.get_rng_state())
    assert (run.folder, run.settings["width"]) == (here / "mine", 32)
    assert "nothing to do" in csan("train", *QUICK, "--run", "mine").err
    printed = csan("evaluate", "--split", "val", "--beam-size", 2, "--json")
    assert "nothing to do" in printed.err
    assert printed.json == scores
    with pytest.raises(api.CsanError, match="Did you mean 'epochs'"):
        api.train(epocs=1)


def test_caption_takes_bytes_and_files_and_gives_n_best_lists(album):
    captioner, path = api.Captioner.load(Path("runs/first")), min(Path("images").iterdir())
    best = captioner.caption(path)
    with path.open("rb") as file:
        assert [captioner.caption(each) for each in (path.read_bytes(), file, io.BytesIO(path.read_bytes()))] == [
            best
        ] * 3
    three = captioner.caption(path, n_best=3)
    assert three[0].caption == best.caption
    assert len({each.caption for each in three}) == 3
    assert [len(each) for each in captioner.caption([path, path], n_best=2)] == [2, 2]
    for wrong in (3, None, {"a": 1}, [object()], torch.zeros(3, 8, 8), io.StringIO("x")):
        with pytest.raises(api.CsanError):
            captioner.caption(wrong)


def test_captioning_leaves_its_host_alone(album):
    import transformers

    def host():
        logs = transformers.logging
        return (
            Image.MAX_IMAGE_PIXELS,
            logs.get_verbosity(),
            logs.is_progress_bar_enabled(),
            torch.get_rng_state().tolist(),
        )

    before = host()
    api.Captioner.load("runs/first").caption(min(Path("images").iterdir()))
    assert host() == before
    assert before[0] == 1024**3 // 4 // 3
