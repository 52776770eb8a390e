"""Captions joined to features: names, splits, and finding the files."""

import json
from pathlib import Path

import numpy as np
import pytest

from csan import CsanError
from csan.data.entries import Entry
from csan.data.matching import match_entries
from csan.data.splits import assign_splits
from csan.project.caption_search import find_captions
from csan.project.corpus import load_corpus
from csan.project.settings import Settings
from tests.toys import QUICK, write_features, write_toy


def splits(**settings):
    corpus = load_corpus(Settings(settings))
    return {entry.name: split for split, entries in corpus.splits.items() for entry in entries.values()}


def matches(names, ids):
    return {
        entry.name: ids[row] for row, entry in match_entries([Entry(name, ["x"]) for name in names], ids)[0].items()
    }


SPELLINGS = ["391895", "000000391895.jpg", "COCO_val2014_000000391895", "val2014/COCO_val2014_000000391895.jpg"]


@pytest.mark.parametrize("name", SPELLINGS)
@pytest.mark.parametrize("known", SPELLINGS)
def test_every_spelling_of_a_coco_image_matches(name, known):
    assert matches([name], ["1", known]) == {name: known}


def test_names_match_across_case_endings_and_folders_but_never_by_guess():
    ids = ["a.1.jpg", "a.2.jpg", "x/1.jpg", "y/1.jpg", "Photo.JPG", "b.jpg", "b.png", "01.jpg"]
    wanted = {"a.2": "a.2.jpg", "images/y/1.jpg": "y/1.jpg", "photo.jpg": "Photo.JPG", "B.PNG": "b.png"}
    assert matches([*wanted, "z/1.jpg", "a"], ids) == wanted
    for name in ("1.jpg", "b"):
        with pytest.raises(CsanError, match="could mean any of"):
            matches([name], ids)
    with pytest.raises(CsanError, match="all match"):
        matches(["x/1.jpg", "y/1.jpg"], ["1.jpg"])
    assert matches(["b.jpg", "b.png"], ["b.jpg"]) == {"b.jpg": "b.jpg"}


def test_a_coco_id_finds_imported_features_but_not_a_photo_of_that_name():
    entry = Entry("bird.jpg", ["x"], number=7)
    assert match_entries([entry], ["7"]) == ({0: entry}, [])
    assert match_entries([entry], ["7.jpg"]) == ({}, [entry])


def test_adding_photos_moves_no_image_between_splits():
    write_toy(Path(), 100)
    before = splits()
    write_toy(Path(), 400)
    after = splits()
    assert before.items() <= after.items()
    assert all(25 <= list(after.values()).count(split) <= 55 for split in ("val", "test"))
    assert splits(seed=5) == after != splits(split_seed=5)


def test_a_group_stays_in_one_split(toy):
    Path("captions.csv").write_text(
        "image,caption,group\n" + "".join(f"{n:03}.jpg,a dog,g{n // 3}\n" for n in range(120))
    )
    found = splits()
    assert all(found[f"{n:03}.jpg"] == found[f"{n - n % 3:03}.jpg"] for n in range(120))
    assert len(set(found.values())) == 3


GIVEN = {"000.jpg": "train", "001.jpg": "train", "002.jpg": "val", "003.jpg": "test"}


def write_lists(folder, names):
    Path(folder).mkdir(exist_ok=True)
    for split, name in zip(("train", "val", "test"), names, strict=True):
        Path(folder, name).write_text("".join(f"{each}\r\n" for each in GIVEN if GIVEN[each] == split))


def test_given_splits_are_kept_and_images_in_none_are_ignored(toy):
    write_lists("lists", ["train.txt", "val.txt", "test.txt"])
    Path("lists/trainval.txt").write_text("002.jpg")
    assert splits(splits="lists") == GIVEN

    images = [{"filename": n, "split": s.replace("train", "restval"), "sentences": []} for n, s in GIVEN.items()]
    Path("lists/dataset.json").write_text(json.dumps({"images": images}))
    assert splits(splits="lists/dataset.json") == GIVEN

    Path("lists/c.csv").write_text(
        "image,caption,Split\n004.jpg,x,\n" + "".join(f"{n},x,{s.upper()}\n" for n, s in GIVEN.items())
    )
    assert splits(captions="lists/c.csv") == GIVEN

    write_lists(".", [f"Flickr_8k.{each}Images.txt" for each in ("train", "dev", "test")])
    assert splits() == GIVEN


def write_captions(path, names):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text("image,caption\n" + "".join(f"{name},a dog\n" for name in names))


@pytest.mark.parametrize("pattern", ["{}.csv", "my_{}_set.csv", "annotations/captions_{}2014.csv", "{}/metadata.csv"])
def test_files_named_for_a_split_are_that_split(toy, pattern, csan):
    Path("captions.csv").unlink()
    files = {split: pattern.format(split) for split in ("train", "val", "test")}
    for split, path in files.items():
        write_captions(path, [name for name in GIVEN if GIVEN[name] == split])
    assert splits() == splits(captions=list(files.values())) == splits(captions=".") == GIVEN
    assert ("val2014 is not Karpathy's" in csan("vocab").err) == ("2014" in pattern)
    write_captions(files["test"], ["000.jpg", "003.jpg"])
    with pytest.raises(CsanError, match=r"000\.jpg is in the captions of both"):
        splits()
    write_lists("lists", ["train.txt", "val.txt", "test.txt"])
    assert splits(splits="lists") == GIVEN


def test_a_lone_file_is_split_by_hash_whatever_its_name(toy):
    before = splits()
    Path("captions.csv").rename("train.csv")
    assert splits() == before


def test_folders_named_for_a_split_are_that_split():
    ids = {f"{split}/{name}": split for name, split in GIVEN.items()}
    write_features("feats.h5", {name: np.ones((2, 4)) for name in ids})
    write_captions("captions.csv", ids)
    assert splits() == ids
    write_captions("captions.csv", GIVEN)
    assert splits() == GIVEN


def test_a_folder_of_trains_is_no_split():
    entries = [Entry(f"{folder}/{n}.jpg") for folder in ("train", "test", "bus") for n in range(3)]
    assert not assign_splits(entries, [], None, 0)


def test_each_splits_folder_may_use_the_same_names():
    for split in ("train", "test"):
        write_captions(f"{split}/metadata.csv", ["1.jpg"])
        Path(split, "1.jpg").touch()
    write_features("feats.h5", {f"{split}/1.jpg": np.ones((2, 4)) for split in ("train", "test")})
    assert splits() == {"train/1.jpg": "train", "test/1.jpg": "test"}


def test_sidecars_are_found_among_metadata_and_links_and_a_bad_one_is_named():
    Path("images").mkdir()
    for name in "ab":
        Path(f"images/{name}.jpg").touch(), Path(f"images/{name}.txt").write_text("A dog.")
        Path(f"images/{name}.json").write_text('{"url": "https://example.org/1.jpg", "caption": "A cat."}')
    Path("messages.json").write_text('{"hello": "Good day", "bye": "See you"}')
    Path("loop.csv").symlink_to("loop.csv"), Path("images/loop").symlink_to("loop")
    assert find_captions(Settings({}), None) == ([Path("images")], [Entry(f"{n}.jpg", ["A dog."]) for n in "ab"])
    with pytest.raises(CsanError, match="symbolic links"):
        find_captions(Settings({"captions": "loop.csv"}), None)
    Path("images/b.txt").write_bytes("A café.".encode("cp1252"))
    with pytest.raises(CsanError, match=r"b\.txt, line 1, is not UTF-8"):
        find_captions(Settings({}), None)


def test_missing_features_are_listed_or_in_a_given_split_refused(csan, toy):
    with Path("captions.csv").open("a") as file:
        file.write("\nlost.jpg,a dog")
    said = csan("train", *QUICK).err
    assert said.index("Left out 1 captioned image with no features: lost.jpg") < said.index("epoch 1")
    write_lists("lists", ["train.txt", "val.txt", "test.txt"])
    Path("lists/test.txt").write_text("lost.jpg")
    assert "lacks 1 image of the given splits: lost.jpg" in csan.error("train", "--splits", "lists")


def test_the_one_captions_file_is_found_among_other_files(csan, toy):
    Path("README.txt").write_text("My photos, and so on")
    Path("~$captions.xlsx").write_bytes(b"lock")
    Path("package.json").write_text('{"name": "x"}')
    csan("train", *QUICK)
    for name, kind in (("out.csv", "csv"), ("out.jsonl", "jsonl"), ("out.json", "coco")):
        csan("caption", "--features", "feats.h5", "--output", name, "--format", kind)
    assert len(splits()) == 120
    Path("more.csv").write_text("image,caption\n000.jpg,x")
    assert "captions.csv, more.csv. Choose with --captions" in csan.error("train")
    Path("more.csv").unlink(), Path("captions.csv").unlink()
    assert "--captions FILE" in csan.error("train")


def test_any_data_set_trains_and_scores_with_no_extra_file(csan):
    chance = np.random.default_rng(0)
    write_features("feats.h5", {f"bird-{n}": chance.normal(size=(2, 4)) for n in range(60)})
    notes = [{"image_id": f"bird-{n}", "caption": f"पक्षी number {k}"} for n in range(60) for k in range(1 + n % 7)]
    Path("birds.json").write_text(json.dumps({"annotations": notes}))
    csan("train", *QUICK, "--epochs", 8)
    scores = csan("evaluate", "--json").json
    (results,) = Path("runs").glob("*/evaluations/*/final.json")
    assert csan("score", results, "--captions", "birds.json", "--json").json == scores["final"]
    assert "पक्षी" in json.loads(results.read_bytes())[0]["caption"]
