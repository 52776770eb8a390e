"""transformers' captioners, with seeded weights."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from PIL import Image

from csan import Captioner
from tests.toys import QUICK

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "red", "blue", "star", "circle", "on", "photo", "of"]


@pytest.fixture(scope="module")
def blip(tmp_path_factory):
    import transformers as t

    folder, sizes = tmp_path_factory.mktemp("blip"), {"hidden_size": 16, "intermediate_size": 32}
    sizes |= {"num_hidden_layers": 1, "num_attention_heads": 2, "initializer_range": 0.5}
    ids = {"vocab_size": len(WORDS), "pad_token_id": 0, "bos_token_id": 2, "sep_token_id": 3, "eos_token_id": 3}
    config = t.BlipConfig(
        text_config=sizes | ids | {"encoder_hidden_size": 16},
        vision_config=sizes | {"image_size": 32, "patch_size": 16},
        initializer_range=0.5,
    )
    torch.manual_seed(3)
    model = t.BlipForConditionalGeneration(config).eval()
    model.text_decoder.cls.predictions.bias.data[[0, 1, 2, 4]] = -50
    tokenizer = t.BertTokenizer({word: index for index, word in enumerate(WORDS)})
    processor = t.BlipProcessor(t.BlipImageProcessor(size={"height": 32, "width": 32}), tokenizer)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder, model, processor


@pytest.mark.parametrize(("prompt", "beams"), [(None, 1), ("a photo of", 1), (None, 3)])
def test_a_batch_gives_what_transformers_gives_for_each_photo(csan, album, blip, prompt, beams):
    folder, model, processor = blip
    photos = sorted(Path("images").iterdir())[:5]
    options = (*(("--prompt", prompt) if prompt else ()), *(("--beam-size", beams) if beams > 1 else ()))
    found = csan("caption", *photos, "--model", folder, "--json", "--precision", "float32", *options).json
    for photo, result in zip(photos, found, strict=True):
        inputs = processor(images=Image.open(photo), text=prompt, return_tensors="pt")
        (ids,) = model.generate(**inputs, max_new_tokens=64, num_beams=beams)
        assert result["caption"] == processor.decode(ids, skip_special_tokens=True)
        log_probs = model(inputs.pixel_values, ids[None]).logits[0, :-1].log_softmax(1)[range(len(ids) - 1), ids[1:]]
        assert result["log_prob"] == pytest.approx(log_probs[3 if prompt else 0 :].sum().item(), abs=1e-2)
    assert len({each["caption"] for each in found}) > 1


def test_it_is_evaluated_and_gives_drafts(csan, album, blip):
    folder, photo = blip[0], min(Path("images").iterdir())
    scores = csan("evaluate", "--model", folder, "--json").json
    assert "nothing to do" in csan("evaluate", "--model", folder).err
    csan("train", *QUICK, "--keep", "fused", "--drafts-from", folder)
    again = csan("evaluate", "--json")
    assert "drafts: captioning" not in again.err
    assert again.json["draft"] == scores["final"]
    assert csan("caption", photo, "--json").json[0]["draft"] == Captioner.load(folder).caption(photo).caption
    assert "needs one of csan's" in csan.error("train", "--from", folder)
    shutil.rmtree("images")
    assert "moved or changed" in csan.error("evaluate", "--model", folder, "--prompt", "a")


def test_a_model_s_own_code_never_runs(csan, album, blip):
    shutil.copytree(blip[0], "theirs")
    Path("theirs/own.py").write_text("open('ran', 'w')")
    classes = {"AutoConfig": "own.Config", "AutoModelForImageTextToText": "own.Model"}
    Path("theirs/config.json").write_text(json.dumps({"model_type": "own", "auto_map": classes}))
    assert "without running code" in csan.error("caption", "images", "--model", "theirs")
    assert not Path("ran").exists()
