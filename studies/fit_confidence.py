"""Fit a model file's confidence to blind grades, so that it estimates the chance that a caption is right.

    python studies/fit_confidence.py candidates MODEL.safetensors PHOTOS... > candidates.json
    python studies/grading.py sheets grading/ candidates.json   # and have them graded
    python studies/fit_confidence.py fit MODEL.safetensors grading/

The file must have an index. `fit` rewrites it, and its consensus then chooses the caption that is most likely right.
"""

import json
import random
import sys
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
from grading import plain, read_grades

from csan import Captioner
from csan.data.batches import chunks
from csan.decoding.options import DecodeOptions
from csan.inference import confidence
from csan.inference.batch import Batch
from csan.inference.interface import Request
from csan.model_file import read_info, rewrite_model

GRADED, FOLDS = 8, 10


def candidates(model: Path, photos: Sequence[str]) -> Iterator[tuple[str, list[str], np.ndarray]]:
    """Each photo, its beams in the model's own order, and their signals."""
    reader = Captioner.load(model).reader
    beams = 8 if reader.models.info.options.language_model else 16
    for some in chunks(photos, 16):
        requests = reader.with_drafts([Request(b"", each.features) for each in reader.regions(some)])
        batch = Batch(reader.models, requests, DecodeOptions(n_best=beams, consensus=False))
        found = batch.generate()
        signals = iter(confidence.signals(found, batch.neighbours))
        for photo, each in zip(some, found, strict=True):
            yield photo, [one.text for one in each.candidates], np.array([next(signals) for _ in each.candidates])


def logistic(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, float]:
    """The weights and the bias, by Newton's method. The standardised weights have a standard normal prior."""
    mean, spread = x.mean(0), x.std(0).clip(min=1e-3)
    x = np.column_stack([(x - mean) / spread, np.ones(len(x))])
    weights = np.zeros(x.shape[1])
    for _ in range(20):
        p = 1 / (1 + np.exp(-x @ weights))
        weights += np.linalg.solve((x.T * p * (1 - p)) @ x + np.eye(len(weights)), x.T @ (y - p) - weights)
    return weights[:-1] / spread, float(weights[-1] - weights[:-1] @ (mean / spread))


def fitted(signals: np.ndarray, grades: np.ndarray) -> confidence.Calibration:
    weights, bias = logistic(signals, grades == "right")
    # A calibration's sigmoid is of 4 x (its line - 1/2).
    calibration = confidence.Calibration((weights / 4).tolist(), bias / 4 + 0.5, graded=True)
    (slope,), offset = logistic((signals @ weights + bias)[:, None], grades == "wrong")
    familiar = confidence.Calibration.fit(signals, (grades == "right").astype(float)).familiar
    return replace(calibration, familiar=familiar, least=float(1 / (1 + np.exp(offset / slope))))


def fit(model: Path, folder: Path) -> None:
    known = read_grades(folder)
    rows = [
        (number, signals, known[photo, plain(text)])
        for number, (photo, texts, own) in enumerate(candidates(model, sorted({photo for photo, _ in known})))
        for text, signals in zip(texts, own, strict=True)
        if (photo, plain(text)) in known
    ]
    photos, signals, grades = map(np.array, zip(*rows, strict=True))
    held_out = np.zeros(len(rows))
    for fold in (photos % FOLDS == each for each in range(FOLDS)):
        held_out[fold] = fitted(signals[~fold], grades[~fold]).confidences(signals[fold])
    by_photo = [np.flatnonzero(photos == each) for each in np.unique(photos)]
    first, chosen = grades[[each[0] for each in by_photo]], grades[[each[held_out[each].argmax()] for each in by_photo]]
    print(f"Right: {(first == 'right').mean():.0%} of first beams, {(chosen == 'right').mean():.0%} of those chosen.")
    for fifth in np.array_split(held_out.argsort(), 5):
        right, wrong = ((grades[fifth] == each).mean() for each in ("right", "wrong"))
        print(f"Confidence {held_out[fifth].mean():.2f}: {right:.0%} right, {wrong:.0%} wrong.")
    calibrations = dict.fromkeys((confidence.INDEXED, confidence.CONSENSUS), asdict(fitted(signals, grades)))
    info = read_info(model)
    rewrite_model(model, replace(info, confidence=info.confidence | calibrations))


if __name__ == "__main__":
    command, model, *rest = sys.argv[1:]
    if command == "fit":
        fit(Path(model), Path(*rest))
    else:
        chance = random.Random(0)
        records = [
            {"image": photo, "caption": text}
            for photo, (first, *others), _ in candidates(Path(model), rest)
            for text in (first, *chance.sample(others, min(GRADED - 1, len(others))))
        ]
        json.dump(records, sys.stdout)
