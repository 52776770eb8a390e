"""Keywords in every output, and a user's own word list."""

import csv
import io
from pathlib import Path

import pytest

from csan import Captioner
from csan.inference import word_vectors
from csan.inference.word_vectors import stored_words, usable_words
from csan.model_file import WORDS, read_info, read_part, read_weights, save_model
from csan.project.models import STARTERS
from csan.text.tags import tag_names

PHOTOS = [f"images/scene-{number:03}.png" for number in range(6)]


def test_the_large_starter_holds_the_shipped_tags():
    assert stored_words(STARTERS["starter-large"]).names == tag_names()


def test_an_older_list_gives_way_to_the_shipped_one_on_the_same_backbone(tagged_album):
    older, large = Path("runs/first/model.safetensors"), STARTERS["starter-large"]
    assert "moon" in usable_words(older).names and len(usable_words(older).names) < 20
    save_model(Path("m.safetensors"), read_info(large), read_weights(older), words=read_part(older, WORDS))
    assert usable_words(Path("m.safetensors")).names == tag_names()


def test_keywords_are_the_same_in_json_csv_python_and_xmp(csan, tagged_album, monkeypatch):
    monkeypatch.setattr(word_vectors, "Clip", None)  # the text tower is not needed
    found = [each["keywords"] for each in csan("caption", *PHOTOS, "--json").json]
    assert all(len(each) == 1 for each in found)
    rows = csv.DictReader(io.StringIO(csan("caption", *PHOTOS, "--format", "csv").out))
    assert [row["keywords"].split("; ") for row in rows] == found
    assert [list(each.keywords) for each in Captioner.load("runs/first").caption(PHOTOS)] == found
    csan("caption", PHOTOS[0], "--format", "xmp", "--keywords", "--min-confidence", 0)
    assert f">{found[0][0]}<" in next(Path("images").glob("*.xmp")).read_text("utf-8")


@pytest.mark.parametrize(
    "text", ['Blue Widget\n12" Gizmo\n', 'My shop\n\nName;Plural\nBlue Widget;\n\n"12"" Gizmo";Gizmos\n']
)
def test_a_list_of_ones_own_takes_the_shipped_ones_place(csan, tagged_album, text):
    Path("list.csv").write_text(text)
    result = csan("caption", *PHOTOS, "--json", "--word-list", "list.csv")
    assert all(each["keywords"] in (["Blue Widget"], ['12" Gizmo']) for each in result.json)
    assert "changes only its keywords" in result.err


def test_a_tuned_and_exported_model_keeps_the_list(csan, tagged_album):
    csan("train", "--from", "runs/first", "--epochs", 1, "--run", "runs/tuned")
    csan("export", "tuned.safetensors", "--run", "runs/tuned")
    assert csan("caption", "--features", "feats.h5", "--model", "tuned.safetensors", "--json").json[0]["keywords"]


def test_a_model_with_no_list_gives_no_keywords_and_takes_no_list(csan, album):
    Path("list.txt").write_text("gizmo\n")
    assert "starter-large" in csan.error("caption", PHOTOS[0], "--word-list", "list.txt")
    assert "keywords" not in csan("caption", PHOTOS[0], "--json").json[0]
