"""What a release stored must open in every later one. The files in stored/ are never made again."""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

from csan.data.features.file import FeatureFile
from csan.model_file import read_arrays, read_weights, write_arrays

STORED = Path(__file__).parent / "stored"


@pytest.fixture(params=sorted(path.name for path in STORED.iterdir()))
def expected(request):
    shutil.copytree(STORED / request.param, ".", dirs_exist_ok=True)
    return json.loads(Path("expected.json").read_bytes())


def test_the_feature_file_opens_whole(expected):
    with FeatureFile(Path("feats.h5")) as file:
        regions = [file.regions(row) for row in range(len(file))]
    assert file.ids == expected["ids"]
    assert sum(each.features.sum(dtype=float) for each in regions) == pytest.approx(expected["feature_sum"])
    assert {name: np.asarray(value).tolist() for name, value in vars(regions[0]).items()} == expected["first"]


def test_every_kind_of_model_gives_the_same_captions(csan, expected):
    for name, captions in expected["captions"].items():
        found = csan("caption", "--features", "feats.h5", "--model", name, "--json", "--precision", "float32").json[:3]
        for new, old in zip(found, captions, strict=True):
            if "word-list" in name:  # whose list gives keywords, and no longer swaps a noun for a name
                old = {"caption": old["draft"], "draft": old["draft"]}
                assert new["keywords"]
            assert {key: new[key] for key in old} == pytest.approx(old, abs=1e-3), name


def test_a_finished_run_is_reused_and_scores_the_same(csan, expected):
    assert "nothing to do" in csan("train", *expected["train"], "--run", "finished").err
    for _ in range(2):
        assert csan("evaluate", "--run", "finished", "--json", "--precision", "float32").json["final"] == pytest.approx(
            expected["scores"]
        )
        shutil.rmtree("finished/evaluations")


def test_a_new_run_is_told_from_a_stored_one_by_what_differs_alone(csan, expected):
    shutil.rmtree("unfinished")
    assert "since finished, seed (0 to 1) changed." in csan("train", *expected["train"], "--seed", 1).err


def test_an_unfinished_run_goes_on(csan, expected):
    said = csan("train", *expected["train"], "--run", "unfinished").err
    assert "resuming at epoch 2" in said
    assert (
        read_weights(Path("unfinished/model.safetensors")).keys()
        == read_weights(Path("finished/model.safetensors")).keys()
    )


def test_a_newer_file_is_refused_in_one_line_and_left_alone(csan, expected):
    def refused(*command):
        (message,) = csan.error(*command).splitlines()
        return "is in format 99" in message and "Upgrade csan" in message

    for name, kind in (("unfinished/state.safetensors", "csan-state"), ("finished/model.safetensors", "csan-model")):
        header, arrays = read_arrays(Path(name), kind, 99)
        write_arrays(Path(name), kind, 99, header | {"version": 99}, arrays)
        before = Path(name).read_bytes()
        assert refused("train", *expected["train"], "--run", Path(name).parent)
        assert Path(name).read_bytes() == before

    record = Path("finished/run.json")
    record.write_text(json.dumps(json.loads(record.read_bytes()) | {"version": 99}))
    assert refused("evaluate", "--run", "finished")
    with h5py.File("feats.h5", "r+") as file:
        file.attrs["version"] = 99
    assert refused("train")


def test_a_run_that_used_a_deleted_option_opens_and_stands_for_no_other(csan, expected):
    path = Path("finished/run.json")
    record = json.loads(path.read_bytes())
    record["key"]["settings"] |= {"drafts": "sampled", "draft_noise": 0.1, "base_gradients": True}
    path.write_text(json.dumps(record))
    scores = csan("evaluate", "--run", "finished", "--json", "--precision", "float32").json
    assert scores["final"] == pytest.approx(expected["scores"])
    assert "up to date" in csan("status").out
    assert "draft_noise (0.1 to unset)" in csan.error("train", *expected["train"], "--run", "finished")
