"""A cached result is always the result, and a run is replaced without loss."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from csan.model_file import read_arrays, read_info, write_arrays
from csan.models.options import BASES
from csan.pipeline.train import replace as replacing
from csan.training.loop import Trainer
from tests.toys import QUICK

TINY = ("--width", 8, "--epochs", 1, "--batch-size", 64, "--second-pass", "none")


def test_an_option_that_is_not_used_trains_nothing(csan, toy):
    csan("train", *TINY)
    unused = ("--refiner-layers", 2, "--decoder-layers", 2, "--context-dropout", 0.4)
    said = csan("train", *TINY, *unused, "--keep", "fused", "--scheduled-sampling-every", 2).err
    assert "nothing to do" in said
    assert "no use for --context-dropout, --decoder-layers, --keep, --refiner-layers" in said
    assert "nothing to do" not in csan("train", *TINY, "--attention-width", 6).err


def test_a_new_revision_of_a_model_trains_and_evaluates_again(csan, toy, monkeypatch):
    run = csan("train", *TINY).out.strip()
    csan("evaluate")
    monkeypatch.setitem(BASES.specs, "butd", replace(BASES["butd"], revision=2))
    assert "code of butd" in csan("status").out
    assert "code of butd (unset to 2) changed" in csan("evaluate").err
    assert csan("train", *TINY).out.strip() != run


def test_a_precision_that_is_named_is_the_one_that_is_served(csan, toy):
    half = csan("train", *TINY, "--precision", "bfloat16").out
    assert csan("train", *TINY).out == half
    assert csan("train", *TINY, "--precision", "float32").out != half
    assert ["nothing to do" in csan("train", *TINY, "--precision", "int8").err for _ in range(2)] == [False, True]
    said = [csan("evaluate", "--precision", each).err for each in ("bfloat16", "float32", "float32")]
    assert ["nothing to do" in each for each in said] == [False, False, True]


def test_the_same_photos_at_another_precision_are_trained_on_and_scored_again(csan, album, backbone):
    run = csan("train", *TINY).out
    csan("evaluate")
    Path("feats.h5").rename("first.h5")
    csan("extract", "images", "feats.h5", *backbone, "--precision", "float16")
    assert "the features changed" in csan("evaluate").err
    assert "the features changed" in csan("status").out
    assert csan("train", *TINY).out != run
    assert csan("train", *TINY, "--features", "first.h5").out == run


def test_a_starting_model_s_length_penalty_stays_and_its_tokeniser_is_checked(csan, toy):
    csan("train", *TINY)
    csan("export", path := Path("m.safetensors"), "--length-penalty", 0.7)
    assert read_info(Path(csan("train", *TINY, "--from", path).out.strip(), "model.safetensors")).length_penalty == 0.7
    header, arrays = read_arrays(path, "csan-model", 99)
    write_arrays(path, "csan-model", header["version"], header | {"tokeniser": "bpe"}, arrays)
    assert "tokeniser 'bpe'" in csan.error("evaluate", "--model", path)


def test_a_model_file_is_evaluated_compared_and_reported_as_its_run_is(csan, album):
    csan("export", "m.safetensors")
    assert (
        csan("evaluate", "--model", "m.safetensors", "--json").json["final"] == csan("evaluate", "--json").json["final"]
    )
    assert csan("compare", "runs/first", "m.safetensors", "--json").json["CIDEr"]["difference"] == 0
    csan("report", "--model", "m.safetensors", "--model", "runs/first")
    assert "m.safetensors" in Path("report.html").read_text()
    assert "--like starter" in csan.error("evaluate", "--model", "starter")


@pytest.mark.parametrize("stop", [(Trainer, "_close_epoch"), (replacing, "adopt_staged")])
def test_overwrite_keeps_the_old_model_until_the_new_is_whole_and_the_user_s_files_always(csan, toy, monkeypatch, stop):
    csan("train", *TINY, "--run", "r")
    before, old = csan("evaluate", "--json").json, Path("r/model.safetensors").read_bytes()
    (evaluation,) = Path("r/evaluations").iterdir()
    mine = [Path("r/evaluations/notes.txt"), evaluation / "plot.png"]
    for path in mine:
        path.write_text("mine")
    again = ("train", *TINY, "--seed", 1, "--run", "r", "--overwrite")

    def interrupt(*_):
        if Path("r/.next").exists():
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(*stop, interrupt)
        assert csan.attempt(*again).status == 130
    assert Path("r/model.safetensors").read_bytes() == old
    assert csan("evaluate", "--json").json == before
    assert ("resuming" if stop[0] is Trainer else "nothing to do") in csan(*again).err
    assert read_info(Path("r/model.safetensors")).training["seed"] == 1
    assert sorted(path for path in Path("r/evaluations").rglob("*") if path.is_file()) == sorted(mine)
    assert not Path("r/.next").exists()


def test_after_photos_are_deleted_every_command_sees_the_same_data(csan, album):
    for photo in sorted(Path("images").iterdir())[::3]:
        photo.unlink()
    ran = csan("run", "images", *QUICK, "--run", "runs/less", "--json").json
    evaluated = csan("evaluate", "--json")
    assert evaluated.json == ran
    assert "nothing to do" in evaluated.err
    assert {each["path"]: each["state"] for each in csan("status", "--json").json}["runs/less"] == "up to date"


@pytest.mark.parametrize("output", ["feats.h5", "captions.csv", "runs/first/model.safetensors"])
@pytest.mark.parametrize("command", [["export"], ["report", "--output"]])
def test_overwrite_never_replaces_an_input(csan, album, command, output):
    before = Path(output).read_bytes()
    assert "one of this command's inputs" in csan.error(*command, output, "--overwrite")
    assert Path(output).read_bytes() == before


def test_a_record_with_any_key_missing_gets_a_message_or_works(csan, toy):
    csan("train", *TINY, "--run", "r")
    whole = Path("r/run.json").read_text()

    def places(value, path=()):
        for key, inner in value.items() if isinstance(value, dict) else ():
            yield (*path, key)
            yield from places(inner, (*path, key))

    statuses = set()
    for *parents, key in places(json.loads(whole)):
        if parents[-1:] == ["settings"] and key not in ("base", "epochs", "width", "split_seed"):
            continue
        record = inner = json.loads(whole)
        for parent in parents:
            inner = inner[parent]
        del inner[key]
        Path("r/run.json").write_text(json.dumps(record))
        statuses |= {csan.attempt(*command).status for command in (["status"], ["evaluate", "--run", "r"])}
    assert statuses == {0, 1}


@pytest.mark.parametrize("run", [".", "/", "", "loop", "feats.h5"])
def test_a_run_that_cannot_be_a_folder_gets_a_message(csan, toy, run):
    Path("loop").symlink_to("loop")
    for command in (["train", *TINY], ["evaluate"], ["export", "m.safetensors"]):
        csan.error(*command, "--run", run)


@pytest.mark.parametrize("option", ["--clip", "--lr", "--weight-decay"])
def test_a_number_that_float32_cannot_hold_is_refused(csan, toy, option):
    assert f"{option} must be" in csan.error("train", option, "1e300")
