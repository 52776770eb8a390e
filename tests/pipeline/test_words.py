"""A person's own words in a caption: mentions, a house style and templates."""

import csv
import json
import re
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from csan import Captioner, CsanError
from csan.inference.spelling import Speller
from csan.model_file import read_info, read_weights, save_model
from csan.text import verbatim
from csan.text.mentions import advance, holds, parse_mentions, together
from csan.text.template import Template
from csan.text.vocabulary import Vocabulary
from tests.photos import xmp_packet
from tests.toys import QUICK

PHOTOS = [f"images/scene-{number:03}.png" for number in range(6)]


def captions(csan, *more):
    return [each["caption"] for each in csan("caption", *PHOTOS, "--json", *more).json]


@pytest.mark.parametrize("decoding", [(), ("--consensus",), ("--beam-size", 1), ("--n-best", 3), ("--fusion", 0)])
def test_every_mention_comes_once_as_it_was_typed(csan, album, decoding):
    found = captions(csan, "--mention", "star", "--mention", "Zoë's £5 Café", "--mention", "Max=circle", *decoding)
    assert len(found) >= len(PHOTOS)
    for text in found:
        assert [holds(text, each) for each in ("star", "Zoë's £5 Café", "Max")] == [1, 1, 1], text


def test_a_name_takes_the_place_of_its_stand_in_and_its_article(csan, album):
    found = captions(csan, "--mention", "Max=red circle")
    assert all(re.search(r"(?<!\ba )\bMax\b", text) for text in found), found
    assert not any(text.endswith(", Max") for text in found)
    assert "does not know 'okapi'" in csan.attempt("caption", PHOTOS[0], "--mention", "Max=okapi").err
    assert "at most 4" in csan.error("caption", PHOTOS[0], *(each for word in "abcde" for each in ("--mention", word)))


def spelt(caption, *typed):
    """The caption with its names in place, or None if the search may not write it."""
    vocabulary = Vocabulary(dict.fromkeys([*caption.split(), "man", "boy", "people", "cat", "dogs", "that"]))
    mentions = together(parse_mentions(typed))
    speller = Speller(vocabulary, None, mentions, [each.phrases(vocabulary.ids) for each in mentions])
    state = frozenset(), ()
    for word in vocabulary.ids(caption):
        if not (state := advance(speller.required, *state[:2], word)):
            return None
    awkward = any(holds(caption, vocabulary.text(each)) for each in speller.awkward())
    return None if awkward else speller.text(vocabulary.ids(caption))


@pytest.mark.parametrize(
    ("caption", "typed", "named"),
    [
        ("a black and white cat on a bed", ["Max=cat"], "Max on a bed"),
        ("a kite above a smiling young man", ["李雷=person"], "a kite above 李雷"),
        ("a woman holding baby", ["Ida=baby"], "a woman holding Ida"),
        ("a tennis player and his dog", ["de Wit=person", "Rex=pet"], "de Wit and Rex"),
        ("a woman and a man", ["Tom=person", "Ann=woman"], "Ann and Tom"),
        ("a large group of young people ski", ["A=person", "B=person", "C=person"], "A, B and C ski"),
        ("a ball and two brown dogs", ["Max=dog", "Rex=dog"], "a ball and Max and Rex"),
        ("a red lamp", ["anglepoise=lamp"], "a red anglepoise"),
        ("a cat on a white cat", ["Max=cat"], None),
        ("a man and a surfer", ["Tom=person"], None),
        ("a boy and two people", ["Ann=person", "Tom=person"], None),
        ("a green cat", ["Max=cat", "green"], None),
        ("a cat that sits", ["Max=cat"], None),
    ],
)
def test_a_name_replaces_its_whole_noun_phrase_and_is_said_once(caption, typed, named):
    assert spelt(caption, *typed) == named


def test_a_mention_never_strays_to_another_photo(csan, album):
    plain = captions(csan)
    Path("k.csv").write_text('Image;Keywords\nscene-001.png;"Ada=star, green"\n\nscene-004.png;"a,b,c,d,e"\n')
    outcome = csan("caption", *PHOTOS, "--json", "--mentions-from", "k.csv")
    found = [each["caption"] for each in outcome.json]
    assert [found[n] for n in (0, 2, 3, 5)] == [plain[n] for n in (0, 2, 3, 5)]
    assert (holds(found[1], "Ada"), holds(found[1], "green")) == (1, 1)
    assert "'e' (images/scene-004.png)" in outcome.err

    captioner = Captioner.load("runs/first")
    one, other = captioner.caption(PHOTOS[:2], mention=[None, "Ada=star"])
    assert (one.caption, holds(other.caption, "Ada")) == (plain[0], 1)
    with pytest.raises(CsanError, match="for several a list"):
        captioner.caption(PHOTOS[:2], mention="star")


def test_metadata_gives_mentions_and_fills_a_template(csan, album):
    facts = 'photoshop:City="Åre" photoshop:DateCreated="1998-07-04"'
    Path("images/scene-000.xmp").write_text(xmp_packet(facts, keywords=["harbour", "Max"]), "utf-8")
    plain = captions(csan)
    outcome = csan("caption", *PHOTOS, "--json", "--template", "{caption}, {city}, {year}.")
    assert [each["caption"] for each in outcome.json[:2]] == [f"{plain[0]}, Åre, 1998.", f"{plain[1]}."]
    assert "{city} is left out for 5 photos" in outcome.err
    assert captions(csan, "--mentions-from", "metadata") == plain
    Path("names.csv").write_text("Name;Kind\nmax;circle\n")
    found = captions(csan, "--names", "names.csv")
    assert (holds(found[0], "Max"), holds(found[0], "harbour"), found[1:]) == (1, 0, plain[1:])
    assert not re.search(r"\b(a|the|red|green|blue) Max|circle", found[0])
    Path("names.csv").write_text("Max\n")
    assert "does not say what 'Max' is" in csan.error("caption", PHOTOS[0], "--names", "names.csv")
    assert "citty" in csan.error("caption", PHOTOS[0], "--template", "{caption} {citty}")


@pytest.mark.parametrize(
    ("pattern", "filled"),
    [
        ("{caption}, {city}, {year}.", "A dog, 1998."),
        ("{city}: {caption}", "A dog."),
        ("{caption} ({city})", "A dog."),
        ("{caption} ({year}, {city})", "A dog. (1998)"),
        ("{{{year}}} {caption}", "{1998} A dog."),
    ],
)
def test_a_template_drops_a_missing_field_with_its_punctuation(pattern, filled):
    assert Template(pattern).fill({"caption": "A dog.", "year": "1998"}) == filled


@given(st.lists(st.integers(0, 3), max_size=10), st.lists(st.integers(0, 3), min_size=1, max_size=3))
def test_a_phrase_is_met_exactly_when_it_has_been_written(words, phrase):
    met, begun = frozenset(), ()
    for end, word in enumerate(words, 1):
        met, begun, _ = advance([[tuple(phrase)]], met, begun, word)
        assert bool(met) == (words[:end][-len(phrase) :] == phrase)
        if met:
            break


@given(st.text("aB é'’-.,!?()\"£#5猫。"))
def test_verbatim_tokens_give_the_text_back(text):
    assert verbatim.detokenize(verbatim.tokenize(text)) == " ".join(text.split())


@pytest.mark.parametrize("start", [(), ("--from", "runs/first")])
def test_a_house_style_keeps_its_capitals_and_punctuation(csan, album, start):
    rows = list(csv.reader(Path("captions.csv").read_text().splitlines()))[1:]
    with Path("style.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("image", "caption"), *((n, f"{t.capitalize()}, St Ives.") for n, t in rows)])
    sizes = QUICK[2:] if start else QUICK
    csan("train", *sizes, "--epochs", 20, "--captions", "style.csv", "--verbatim", "--run", "runs/style", *start)
    shutil.rmtree("runs/first")
    found = captions(csan, "--model", "runs/style", "--no-consensus")
    assert all(re.fullmatch(r"[A-Z][\w ]+, St Ives\.", text) for text in found), found

    # The official tokeniser scores it, so its capitals and punctuation count for nothing.
    scores = []
    for change in (str, lambda text: text.lower().replace(",", "")):
        results = [
            {"image": Path(name).name, "caption": change(text)} for name, text in zip(PHOTOS, found, strict=True)
        ]
        Path("results.json").write_text(json.dumps(results))
        scores.append(csan("score", "results.json", "--captions", "style.csv", "--json").json["CIDEr"])
    assert scores[0] == scores[1] > 0


def test_a_name_from_one_correction_is_kept_for_photos_like_its_own(csan, album):
    Image.new("RGB", (64, 64), "orange").save("images/own.png")
    rows = [f"scene-{number:03}.png,a shape" for number in range(30, 50)]
    Path("fixed.csv").write_text("\n".join(["image,caption", "own.png,a o'malley", *rows]))
    csan("run", "images", "fixed.csv", "--from", "runs/first", "--epochs", 1, "--run", "runs/name")
    info, weights = read_info(path := Path("runs/name/model.safetensors")), read_weights(path)
    assert info.bound_words == ["o'malley"]
    weights["base.output.bias"][info.vocabulary.encode(info.bound_words)] = 30  # so that it would say so of any photo
    save_model(path, info, weights)
    ask = ("--model", "runs/name", "--fusion", 1)
    assert "o'malley" in csan("caption", "images/own.png", *ask).out
    assert "o'malley" not in " ".join(captions(csan, *ask))
