import json
from pathlib import Path

import numpy as np
import pytest

from csan import Captioner
from csan.inference.confidence import Calibration
from tests.pipeline.test_caption import PHOTO
from tests.toys import QUICK, write_toy


def test_a_calibration_estimates_the_share_of_worse_captions_and_doubts_a_strange_photo():
    chance = np.random.default_rng(0)
    signals = chance.uniform(0.4, 0.9, (400, 6))
    ciders = (signals[:, 2] + chance.normal(0, 0.05, 400)) ** 3
    fitted = Calibration.fit(signals[:200], ciders[:200])
    confidences, ranks = fitted.confidences(signals[200:]), ciders[200:].argsort().argsort() / 200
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
