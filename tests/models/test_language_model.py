"""csan-lm against transformers' own forward pass, and in every command."""

import csv
import re
import shutil
from pathlib import Path

import pytest
import torch

from csan.inference.word_vectors import stored_words
from csan.model_file import read_info, read_weights
from csan.models.options import ModelOptions
from csan.models.packed import PackedCaptions
from csan.models.two_pass import TwoPass
from csan.testing import check_model
from csan.text.mentions import holds
from csan.text.tokenisers import tokeniser_for
from csan.text.vocabulary import EOS, Vocabulary
from tests.photos import xmp_packet
from tests.toys import WIDTH, decoders, tiny_images

PHOTOS = [f"images/scene-{number:03}.png" for number in range(6)]


def test_it_computes_what_transformers_does_on_the_whole_sequence(llama):
    from transformers import AutoModelForCausalLM

    tokeniser = tokeniser_for(False, llama)
    vocabulary = Vocabulary(tokeniser.split("a red star on the green circle"), tokeniser)
    options = ModelOptions("butd", "csan-lm", 8, 4, 0.0, 0.0, {"language_model": llama})
    model = TwoPass(options, len(vocabulary), WIDTH, 4)
    model.second.load_pretrained()
    model.eval()
    model.second.adopt(vocabulary, None)
    _, (decoder, memory) = decoders(model, images := tiny_images([3]))
    caption = [*vocabulary.ids("a green star"), EOS]
    packed = PackedCaptions.pack([[caption]])
    ours = decoder.logits(decoder(memory, packed), packed.images, memory)

    stock = AutoModelForCausalLM.from_pretrained(llama, dtype=torch.float32)
    table, whole = stock.model.embed_tokens.weight, model.standardised(images).features[:, 0]
    photo = 0.2 * decoder.photo(torch.nn.functional.rms_norm(whole, (WIDTH,))).view(3, -1)
    sequence = torch.cat([table[:1], photo, memory.extra.context[0], table[decoder.numbers[packed.previous]]])
    theirs = stock(inputs_embeds=sequence[None]).logits[0, -len(caption) :, decoder.numbers]
    torch.testing.assert_close(ours[:, : len(vocabulary)], theirs, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("gate", [True, False])
def test_it_passes_the_checks_that_every_model_must(llama, gate):
    check_model("csan-lm", language_model=llama, gate=gate)


def captions(csan, *more, model="runs/lm"):
    return [each["caption"] for each in csan("caption", *PHOTOS, "--json", "--model", model, *more).json]


def test_it_learns_and_its_file_holds_no_pretrained_weight(csan, lm_album):
    known = {word for row in csv.reader(Path("captions.csv").read_text().splitlines()) for word in row[1].split()}
    found = captions(csan)
    assert all(set(text.split()) <= known for text in found), found
    assert b"red" in stored_words(Path("runs/lm/model.safetensors")).hint_words.tobytes().split()
    assert all("lora" in name for name in read_weights(Path("runs/lm/model.safetensors")) if "language_model" in name)
    assert csan("explain", PHOTOS[0], "--model", "runs/lm").out.strip() == found[0]
    assert len(captions(csan, "--consensus", "--fusion", 0.5)) == len(PHOTOS)
    assert "neither can start" in csan.error("train", "--from", "runs/first", "--second-pass", "csan-lm")


def test_in_int8_it_writes_the_same_and_then_loads_no_layers(csan, lm_album, monkeypatch):
    def found(precision, *more):
        given = ("--features", "feats.h5", "--model", "runs/lm", "--precision", precision, "--json")
        return csan("caption", *given, *more).json

    exact, rounded = found("float32"), found("int8")
    pairs = [(a, b) for a, b in zip(exact, rounded, strict=True) if a["caption"] == b["caption"]]
    assert len(pairs) > 0.7 * len(exact)
    assert 0 < max(abs(a["log_prob"] - b["log_prob"]) for a, b in pairs) < 1
    monkeypatch.setattr("csan.models.second.language_model.LanguageModel.load_layers", None)
    assert all("Zoë" in each["caption"] for each in found("int8", "--consensus", "--mention", "Zoë"))
    assert csan("explain", PHOTOS[0], "--model", "runs/lm", "--precision", "int8").out


def test_it_spells_any_mention_and_reads_a_list_of_ones_own(csan, lm_album):
    for text in captions(csan, "--mention", "Zoë's Café", "--mention", "Max=okapi"):
        assert [holds(text, each) for each in ("Zoë's Café", "Max", "okapi")] == [1, 1, 0], text
        assert not text.endswith(", Max")
    Path(PHOTOS[0]).with_suffix(".xmp").write_text(xmp_packet(keywords=["Zebra", "Trip 2019"]))
    (found,) = csan("caption", PHOTOS[0], "--json", "--model", "runs/lm", "--mentions-from", "metadata").json
    assert (found["draft"].startswith("zebra, "), "2019" in found["draft"]) == (True, False)
    Path("list.txt").write_text("gizmo\nwidget\n")
    (found,) = csan("caption", PHOTOS[0], "--json", "--model", "runs/lm", "--word-list", "list.txt").json
    assert set(found["draft"].split(", ")) == {"gizmo", "widget"} >= set(found["keywords"])


def test_tuning_learns_a_house_style_and_keeps_a_name_to_its_photo_and_out_of_an_export(csan, lm_album):
    rows = list(csv.reader(Path("captions.csv").read_text().splitlines()))[1:]
    texts = {name: f"{text.capitalize()}, St Ives." for name, text in rows}
    texts["scene-000.png"] = "Zqx, St Ives."
    with Path("style.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("image", "caption", "split"), *((n, t, "train") for n, t in texts.items())])
    tuning = ("--captions", "style.csv", "--verbatim", "--epochs", 25, "--lr", 0.02)
    csan("train", "--from", "runs/lm", *tuning, "--run", "runs/style")
    whole = ("--length-penalty", 1)  # so small a language model gives the end some chance after any word
    found = captions(csan, *whole, model="runs/style")
    assert all(re.fullmatch(r"[A-Z][\w ]+, St Ives\.", text) for text in found[1:]), found
    assert "Zqx" in read_info(Path("runs/style/model.safetensors")).bound_words
    assert "Z" not in " ".join(captions(csan, "--n-best", 8, model="runs/style")[8:])

    assert "--share-words" in csan.error("export", "m.safetensors", "--run", "runs/style")
    csan("export", "m.safetensors", "--run", "runs/style", "--share-captions")
    language_model = Path(read_info(Path("runs/lm/model.safetensors")).options.language_model)
    assert str(language_model).encode() not in Path("m.safetensors").read_bytes()
    shutil.copytree(language_model, language_model.name)
    exported = csan("caption", "--features", "feats.h5", "--model", "m.safetensors", "--json", *whole).json
    assert [each["caption"] for each in exported[:6]] == found
