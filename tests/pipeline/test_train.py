import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from csan.decoding.options import DecodeOptions
from csan.metrics.diagnostics import is_garbled
from csan.model_file import read_info, read_weights, save_model
from csan.project.presets import PRESETS, size_defaults, training_defaults
from csan.project.settings import GROUPS, Settings
from csan.project.train_options import TrainOptions
from csan.text.pairs import END, unseen_pairs
from csan.text.vocabulary import EOS
from csan.training import update
from csan.training.validation import Validation
from tests.toys import PAIRS, QUICK, trust_few_photos, write_features, write_toy

LEARNS = (*QUICK, "--epochs", 18)


def record(run="r"):
    return json.loads(Path(run, "run.json").read_bytes())


def log(run="r"):
    return [json.loads(line) for line in Path(run, "log.jsonl").read_bytes().splitlines()]


def weights(run="r", name="model"):
    return read_weights(Path(run, f"{name}.safetensors"))


def test_it_learns_from_the_features_and_shuffling_them_ruins_the_score(csan, toy):
    csan("train", *LEARNS, "--keep", "second")
    right = csan("evaluate", "--json").json
    write_toy(Path("shuffled"), shuffled=True)
    wrong = csan("evaluate", "--features", "shuffled/feats.h5", "--json").json
    assert set(right) == {"base", "final"}
    for role in right:
        assert right[role]["ROUGE_L"] > 0.95
        assert wrong[role]["CIDEr"] < right[role]["CIDEr"] / 2


@pytest.mark.parametrize(("base", "second"), PAIRS)
def test_every_pair_trains_saves_loads_and_decodes(csan, base, second):
    write_toy(Path(), 40)
    more = ("--refiner-layers", 1, "--self-critical-epochs", 1, "--average", 0.5, "--scheduled-sampling", 0.2)
    csan("train", *QUICK, "--base", base, "--second-pass", second, "--run", "r", *more, "--scheduled-sampling-every", 1)
    assert log()[1]["base_loss"] < log()[0]["base_loss"]
    assert csan("evaluate", "--split", "val", "--json").json["final"]["CIDEr"] == pytest.approx(
        record()["best"]["final"]["cider"]
    )


def test_sixty_photos_need_no_options(csan):
    write_toy(Path(), 60)
    csan("train", "--second-pass", "none")
    assert csan("evaluate", "--json").json["final"]["ROUGE_L"] > 0.9


def test_a_handful_of_captions_lowers_the_word_threshold_unless_it_was_given(csan, toy):
    Path("captions.csv").write_text("image,caption\n" + "".join(f"{n:03}.jpg,a thing{n // 2}\n" for n in range(60)))
    for command in (["vocab"], ["train", *QUICK]):
        said = csan(*command).err
        assert "lowered --min-count from 5 to 1" in said and "Lower --min-count" not in said
    said = csan("train", *QUICK, "--min-count", 5).err
    assert "1 words (--min-count 5)" in said and "Lower --min-count" in said and "lowered" not in said


def test_the_base_gets_the_updates_that_it_would_get_alone(csan, toy):
    for second in ("none", "csan"):
        csan("train", *QUICK, "--dropout", 0, "--second-pass", second, "--run", second)
    alone, joint = weights("none", "base"), weights("csan", "base")
    for name in alone:
        np.testing.assert_allclose(joint[name], alone[name], atol=1e-4)


def scripted(monkeypatch, *epochs, trusted=True):
    """Validation scores for each epoch: base, fused, second pass."""
    if trusted:
        trust_few_photos(monkeypatch)
    remaining = iter(epochs)
    monkeypatch.setattr(
        Validation, "__call__", lambda *_: (dict(zip((1.0, 0.5, 0.0), next(remaining), strict=True)), {})
    )


@pytest.mark.parametrize(
    ("keep", "epochs", "final"),
    [
        ("best", [(0.5, 0.1, 0.1), (0.4, 0.45, 0.3)], (1, 1.0)),
        ("best", [(0.5, 0.1, 0.1), (0.4, 0.6, 0.3)], (2, 0.5)),
        ("second", [(0.5, 0.1, 0.1), (0.4, 0.6, 0.3)], (2, 0.0)),
    ],
)
def test_a_second_pass_that_harms_is_not_kept_and_the_base_has_its_own_best_epoch(
    csan, toy, monkeypatch, keep, epochs, final
):
    scripted(monkeypatch, *epochs)
    csan("train", *QUICK, "--validate-every", 1, "--run", "r", "--keep", keep)
    best = record()["best"]
    assert (best["base"]["epoch"], (best["final"]["epoch"], read_info(Path("r/model.safetensors")).fusion)) == (
        1,
        final,
    )
    assert np.array_equal(weights()["base.output.bias"], weights(name="base")["base.output.bias"]) == (final[0] == 1)


def test_few_validation_photos_choose_nothing(csan, toy, monkeypatch):
    scripted(monkeypatch, (0.9, 0.1, 0.1), (0.5, 0.1, 0.6), trusted=False)
    said = csan("train", *QUICK, "--validate-every", 1, "--run", "r").err
    assert record()["best"]["final"] == {"epoch": 2, "cider": 0.1, "fusion": 0.5}
    assert "the last epoch will be kept" in said and "consensus" not in said


def test_self_critical_training_that_harms_is_not_kept(csan, toy, monkeypatch):
    scripted(monkeypatch, (0.5, 0.6, 0.5), (0.4, 0.4, 0.4))
    assert "did not raise validation CIDEr" in csan("train", *QUICK, "--self-critical-epochs", 1, "--run", "r").err
    assert record()["best"]["final"]["epoch"] == 2


def test_self_critical_training_from_a_run_uses_the_new_rate_and_raises_the_reward(csan, toy, monkeypatch):
    csan("train", *QUICK, "--epochs", 4, "--run", "start")
    rates, step = [], update.apply_gradients
    monkeypatch.setattr(
        update, "apply_gradients", lambda *given: step(*given) or rates.extend(g["lr"] for g in given[1].param_groups)
    )
    csan(
        "train",
        "--from",
        "start",
        "--epochs",
        0,
        "--self-critical-epochs",
        9,
        "--self-critical-lr",
        0.003,
        "--run",
        "r",
    )
    assert set(rates) == {0.003}
    assert log()[0]["base_cider"] == record("start")["best"]["base"]["cider"]
    assert all(log()[-1][key] > 1.2 * log()[1][key] for key in ("base_reward", "second_reward"))


def test_self_critical_options_make_another_run_only_when_that_stage_runs(csan, toy):
    other = ("--self-critical-lr", 0.003, "--samples", 2, "--sample-temperature", 1, "--baseline", "greedy")
    assert csan("train", *QUICK).out == csan("train", *QUICK, *other).out
    critical = (*QUICK, "--self-critical-epochs", 1, "--run", "r")
    csan("train", *critical)
    assert "sample_temperature" in csan.error("train", *critical, "--sample-temperature", 1)
    assert "self_critical_epochs (1 to 0)" in csan.error("train", *QUICK, "--run", "r")


def test_a_missing_or_unfitting_start_is_an_error(csan, toy):
    assert "no model or run 'gone'" in csan.error("train", "--from", "gone")
    assert "--from MODEL" in csan.error("train", "--epochs", 0)
    assert "--from MODEL" in csan.error("train", "--freeze-base")
    csan("train", *QUICK, "--run", "r")
    assert "has --width 32" in csan.error("train", "--from", "r", "--width", 64)
    assert "this run needs" in csan.error("train", "--from", "r", "--run", "r", "--overwrite")


def test_a_second_pass_trains_on_a_frozen_base_from_its_layers(csan, toy):
    csan("train", *LEARNS, "--second-pass", "none", "--run", "base")
    for name, more in (("fresh", ()), ("copied", ("--copy-base",))):
        csan(
            "train",
            *QUICK,
            "--from",
            "base",
            "--second-pass",
            "csan",
            "--freeze-base",
            "--run",
            name,
            "--lr",
            0.003,
            *more,
        )
        assert all(np.array_equal(array, weights(name)[key]) for key, array in weights("base").items())
    assert log("copied")[0]["second_loss"] < log("fresh")[0]["second_loss"]


def test_fine_tuning_grows_the_vocabulary_and_keeps_what_was_learnt(csan, toy):
    csan("train", *LEARNS, "--run", "old")
    Path("captions.csv").write_text(Path("captions.csv").read_text().replace("dog", "puppy"))
    csan("train", "--from", "old", "--run", "r", "--epochs", 6, "--lr", 0.01)
    csan("train", *QUICK, "--run", "scratch")
    assert read_info(Path("r/model.safetensors")).words == [*read_info(Path("old/model.safetensors")).words, "puppy"]
    assert log()[0]["base_loss"] < log("scratch")[0]["base_loss"]
    assert "puppy" in csan("caption", "--features", "feats.h5", "--model", "r").out


def test_a_repeat_does_nothing_wherever_the_folder_is(csan, toy, monkeypatch):
    first = csan("train", *QUICK).out
    csan("evaluate")
    shutil.copytree(".", "../moved")
    monkeypatch.chdir("../moved")
    monkeypatch.setattr(update, "backward", None)
    again = csan("train", *QUICK, "--device", "cpu")
    assert (again.out, "nothing to do" in again.err) == (first, True)
    assert "nothing to do" in csan("evaluate").err


def test_a_changed_input_is_named_and_a_finished_run_is_never_overwritten(csan, toy):
    first = csan("train", *QUICK).out.strip()
    assert "lr (0.02 to 0.01) changed" in csan("train", *QUICK, "--lr", 0.01).err
    Path("captions.csv").write_text(Path("captions.csv").read_text().replace("mat", "rug"))
    before = weights(first)
    assert "the captions changed. Choose another --run" in csan.error("train", *QUICK, "--run", first)
    np.testing.assert_equal(weights(first), before)
    csan("train", *QUICK, "--run", first, "--overwrite")
    assert "rug" in read_info(Path(first, "model.safetensors")).words
    Path("mine").mkdir(), Path("mine/thesis.txt").touch(), Path("mine/.draft.1.tmp").touch()
    assert "is not a run" in csan.error("train", *QUICK, "--run", "mine", "--overwrite")
    assert len(list(Path("mine").iterdir())) == 2


def test_damaged_cache_entries_are_rebuilt(csan, toy):
    csan("train", *QUICK, "--run", "r")
    scores, whole = csan("evaluate", "--json").json, Path("r/model.safetensors").read_bytes()
    for path in Path("r/evaluations").glob("*/*.json"):
        path.write_text(path.read_text().replace("sits", "sat").replace("0.", "1."))
    assert csan("evaluate", "--json").json == scores
    Path("r/model.safetensors").write_bytes(whole[:-4] + b"oops")
    assert "damaged" in csan.error("caption", "--features", "feats.h5")
    assert "starts again" in csan("train", *QUICK, "--run", "r").err
    assert Path("r/model.safetensors").read_bytes() == whole


def test_other_decoding_is_a_cache_miss(csan, toy):
    csan("train", *QUICK)
    csan("evaluate")
    assert f"beam_size ({DecodeOptions.beam_size} to 1) changed" in csan("evaluate", "--beam-size", 1).err
    assert "nothing to do" in csan("evaluate").err


def test_scoring_photos_that_were_trained_on_gets_a_warning(csan, toy):
    csan("train", *QUICK)
    assert "trained on" not in csan("evaluate").err
    Path("lists").mkdir(), Path("lists/test.txt").write_text("\n".join(f"{n:03}" for n in range(20)))
    assert "of these 20 photos" in csan("evaluate", "--splits", "lists").err


def test_collapse_gets_a_warning(csan, toy):
    write_features("feats.h5", {f"{n:03}.jpg": np.ones((2, 4)) + n * 1e-9 for n in range(120)})
    csan("train", *QUICK)
    result = csan("evaluate")
    assert "the same caption" in result.err
    assert "distinct captions" in result.out


def test_an_option_beats_the_file_which_beats_the_preset(csan, toy):
    Path("csan.toml").write_text('preset = "paper"\nwidth = 16\nattention-width = 8\nepochs = 9\n')
    csan("train", "--epochs", 1, "--run", "r", "--tensorboard")
    settings = record()["key"]["settings"]
    assert [settings[key] for key in ("epochs", "width", "lr", "beta1", "batch_size")] == [1, 16, 1e-5, 0.8, 16]
    assert list(Path("r/tensorboard").iterdir())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("epoch = 3", "Did you mean 'epochs'"),
        ('lr = "high"', "takes a number"),
        ("dropout = 2", "from 0 to"),
        ("lr = nan", "must be"),
        ("[", "Cannot read"),
    ],
)
def test_a_bad_setting_is_named(csan, text, message):
    Path("csan.toml").write_text(text)
    found = csan.error("train")
    assert "csan.toml" in found
    assert message in found


@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_is_made_of_real_settings(preset):
    resolved = {key: value for group in GROUPS for key, value in vars(Settings({"preset": preset}).get(group)).items()}
    assert PRESETS[preset].items() <= resolved.items()


@pytest.mark.parametrize(
    ("photos", "captions", "fine_tuning", "epochs"),
    [
        (6000, 30_000, False, 12),  # Flickr8k
        (113_287, 566_435, False, 12),  # COCO
        (1000, 5000, False, 19),  # 32 steps an epoch
        (4000, 4000, False, 12),
        (16, 16, False, 100),
        (6000, 30_000, True, 3),
        (80, 80, True, 20),  # 10 steps an epoch
    ],
)
def test_the_default_epochs_suit_the_data(photos, captions, fine_tuning, epochs):
    assert training_defaults(photos, **size_defaults(captions), fine_tuning=fine_tuning)["epochs"] == epochs


@pytest.mark.parametrize(("photos", "fine_tuning", "epochs"), [(6000, False, 4), (200, True, 6), (8, True, 20)])
def test_a_language_model_takes_fewer_epochs(photos, fine_tuning, epochs):
    assert training_defaults(photos, 256, 16, fine_tuning, pretrained=True)["epochs"] == epochs


def test_schedules():
    stepped = TrainOptions(epochs=30, lr=5e-4, schedule="step", scheduled_sampling=0.25)
    assert [update.learning_rate(stepped, epoch, 0, 9) for epoch in (2, 3, 6)] == pytest.approx([5e-4, 4e-4, 3.2e-4])
    assert [update.sampling_probability(stepped, epoch) for epoch in (4, 5, 29, 99)] == pytest.approx(
        [0, 0.05, 0.25, 0.25]
    )
    rates = [update.learning_rate(TrainOptions(epochs=1, lr=1), 0, step, 1000) for step in (0, 50, 999)]
    assert rates == pytest.approx([0.01, 1, 0], abs=0.001)


def test_a_model_of_few_captions_never_loops_unless_told_that_it_may(csan, toy):
    rows = "".join(f"{n:03}.jpg,{'a dog and ' * 4}a cat\n" for n in range(120))
    Path("captions.csv").write_text(f"image,caption\n{rows}")
    csan("train", *QUICK, "--epochs", 6, "--second-pass", "none")
    usual, free = (
        csan("caption", "--features", "feats.h5", "--json", *each).json[0] for each in ((), ("--no-repeat", 0))
    )
    assert usual["caption"].count("a dog and") <= 1 < free["caption"].count("a dog and")


def test_a_model_of_few_captions_cannot_break_off_however_much_it_wants_to(csan, toy):
    csan("train", *QUICK, "--second-pass", "none", "--run", "r")
    info, arrays = read_info(path := Path("r/model.safetensors")), weights()
    arrays["base.output.bias"][[EOS, *info.vocabulary.encode(["a", "on"])]] += 20
    for pairs, whole in ((info.unseen_pairs, True), ([], False)):
        save_model(path, replace(info, unseen_pairs=pairs), arrays)
        found = [each["caption"] for each in csan("caption", "--features", "feats.h5", "--json").json]
        assert all(each.endswith(("sits", "mat")) and not is_garbled(each) for each in found) == whole


def test_even_three_captions_show_what_cannot_be_said():
    sentences = [each.split() for each in ("a dog in a box", "a cat in the sun", "the very very old dog")]
    pairs = set(unseen_pairs(sentences))
    assert pairs >= {("a", "in"), ("dog", "dog"), ("the", END)}
    assert not pairs & {("in", "a"), ("very", "very"), ("dog", END), ("a", "box"), ("a", "sun")}
