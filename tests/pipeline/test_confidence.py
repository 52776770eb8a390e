import json
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from csan import Captioner
from csan.inference.confidence import Calibration, signals
from csan.inference.generation import Candidate, Generation
from csan.model_file import INDEX, read_info, read_part, read_weights, save_model
from tests.pipeline.test_caption import PHOTO
from tests.toys import QUICK, write_toy


def test_a_calibration_estimates_the_share_of_worse_captions_and_doubts_a_strange_photo():
    chance = np.random.default_rng(0)
    found = chance.uniform(0.4, 0.9, (400, 6))
    ciders = (found[:, 2] + chance.normal(0, 0.05, 400)) ** 3
    fitted = Calibration.fit(found[:200], ciders[:200])
    confidences, ranks = fitted.confidences(found[200:]), ciders[200:].argsort().argsort() / 200
    assert np.abs(confidences - ranks).mean() < 0.12
    assert fitted.confidences(np.array([[0.9] * 5 + [0.2]])) < np.percentile(confidences, 5)


def test_it_is_the_same_in_json_csv_and_python(csan, album):
    (found,) = csan("caption", PHOTO, "--json").json
    assert 0 < found["confidence"] < 1
    assert Captioner.load("runs/first").caption(PHOTO).confidence == found["confidence"]
    header, row = csan("caption", PHOTO, "--format", "csv").out.splitlines()
    assert (header.split(",")[-1], float(row.split(",")[-1])) == ("confidence", found["confidence"])


def test_a_run_calibrates_on_validation_and_its_export_keeps_that(csan):
    write_toy(Path(), 240)
    _, *lines = Path("captions.csv").read_text().splitlines()
    rows = [f"{line},{'val' if int(line[:3]) % 2 else 'train'}" for line in lines]
    Path("captions.csv").write_text("\n".join(["image,caption,split", *rows]))
    csan("train", *QUICK, "--epochs", 5, "--second-pass", "none", "--run", "mine")
    csan("export", "shared.safetensors", "--index")
    csan("export", "bare.safetensors")

    def confidences(model):
        found = csan("caption", "--features", "feats.h5", "--split", "val", "--model", model, "--json").json
        return [each["confidence"] for each in found]

    assert confidences("shared.safetensors") == confidences("mine") != confidences("bare.safetensors")
    assert np.mean(confidences("bare.safetensors")) == pytest.approx(0.5, abs=0.03)
    record = Path("mine/run.json")
    record.write_text(json.dumps(json.loads(record.read_bytes()) | {"confidence": {"indexed": {"bias": 1}}}))
    assert "damaged" in csan.error("caption", "--features", "feats.h5", "--model", "mine")


def test_a_calibration_to_grades_chooses_the_caption_and_draws_the_line_for_sidecars(csan, album, backbone):
    csan("export", path := Path("m.safetensors"), "--consensus", "--share-captions")
    Image.open(PHOTO).rotate(30).save("new.png")  # a photo in the index keeps the model's order

    def caption(sign):
        graded = asdict(Calibration((sign / 50, 0, 0, 0, 0, 0, 0), 0.5, graded=True, least=0.3))
        info = replace(read_info(path), confidence={"consensus": graded})
        save_model(path, info, read_weights(path), read_part(path, INDEX))
        return Captioner.load(path, weights=backbone[3]).caption("new.png", n_best=16)

    likeliest, reverse = ([each.log_prob for each in caption(sign)] for sign in (1, -1))
    assert likeliest == sorted(likeliest, reverse=True) == reverse[::-1] != reverse
    assert [Captioner.load(each, weights=backbone[3]).least_confidence for each in (path, "runs/first")] == [0.3, 0.1]


def test_a_repeated_word_is_a_signal():
    texts = ("a cat on a mat by the door of the house", "a white cat and a white cat on white sand")
    assert signals([Generation([Candidate(text, -1) for text in texts], "")], None)[:, 6].tolist() == [0, 2]
