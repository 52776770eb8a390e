"""Teach a `csan-lm` model to prefer those of its own captions that were graded right.

    python studies/learn_grades.py MODEL.safetensors graded/feats.h5 graded/grades.tsv

It rewrites the file. Reference captions show only what is true of a photo, and grades also show which of the model's
own guesses tend to fail. The loss is Bradley and Terry's over each photo's pairs of captions, as in SimPO (Meng et al.,
2024). The photos must be new to the model, so that it is as unsure of them as it will be of a user's.
"""

import csv
import random
import sys
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from grading import BETWEEN, GRADES

from csan import console
from csan.data.batches import chunks
from csan.data.features.file import FeatureFile
from csan.data.region_batch import RegionBatch, pad_words
from csan.decoding.decode import make_draft
from csan.decoding.options import DecodeOptions
from csan.device import Compute
from csan.inference.batch import Batch
from csan.inference.ensemble import Ensemble
from csan.inference.interface import Request
from csan.model_file import as_arrays, read_weights, rewrite_model
from csan.models.packed import PackedCaptions
from csan.models.two_pass import TwoPass
from csan.project.models import locate
from csan.project.train_options import TrainOptions
from csan.text.vocabulary import EOS, UNK
from csan.training import update

OPTIONS = TrainOptions(epochs=1, batch_size=16, lr=2e-4)
SHARPNESS = 0.5  # the log-odds of being the better caption, for each nat of log-probability
ANCHOR = 0.2  # the weight of the right captions' cross-entropy, without which all of a photo's captions could sink


class Graded(NamedTuple):
    features: np.ndarray
    context: list[int]
    captions: list[list[int]]
    faults: list[int]  # of each caption: 0 for right, 1 for partly and 2 for wrong


def read_graded(models: Ensemble, features: FeatureFile, table: Path) -> list[Graded]:
    faults: dict[str, dict[str, int]] = defaultdict(dict)
    with table.open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file, delimiter="\t"):
            for fault, grade in enumerate(GRADES.values()):
                faults[row["image"]] |= dict.fromkeys(filter(None, row[grade].split(BETWEEN)), fault)
    found = []
    for rows in chunks([row for row, image in enumerate(features.ids) if image in faults], 256):
        batch = Batch(models, [Request(b"", features.features(row)) for row in rows], DecodeOptions())
        for row, regions, speller in zip(rows, batch.features, batch.spellers, strict=True):
            assert speller.draft
            own = faults[features.ids[row]]
            spelt = {text: [*speller.draft.spell(text, models.vocabulary), EOS] for text in own}
            texts = [text for text in own if UNK not in spelt[text]]
            if len({own[text] for text in texts}) > 1:
                found.append(Graded(regions, speller.draft.ids, [*map(spelt.get, texts)], [*map(own.get, texts)]))
    return found


def log_probs(model: TwoPass, photos: list[Graded]) -> torch.Tensor:
    """(photos, captions), with 0 where a photo has fewer."""
    images = model.project(RegionBatch.pad([each.features for each in photos]))
    context = pad_words([each.context for each in photos], torch.device("cpu"))
    memory = model.second.encode(make_draft(model, images, context))
    packed = PackedCaptions.pack([each.captions for each in photos])
    logits = model.second.logits(model.second(memory, packed), packed.images, memory)
    by_token, grid = -F.cross_entropy(logits, packed.targets, reduction="none"), packed.rows.grid
    return torch.zeros(grid[0] * grid[1]).index_add(0, packed.cells // len(packed.sizes), by_token).view(grid)


def loss(found: torch.Tensor, photo: Graded, per_token: torch.Tensor) -> torch.Tensor:
    """`per_token` explains what length alone does to a grade, so that the model does not learn just to be brief."""
    faults, lengths = torch.tensor(photo.faults), torch.tensor(list(map(len, photo.captions)))
    found, right = found[: len(faults)], faults == 0
    scores = SHARPNESS * found + per_token * lengths
    ranking = -F.logsigmoid(scores[:, None] - scores)[faults[:, None] < faults].mean()
    return ranking - ANCHOR * found[right].sum() / lengths[right].sum().clamp(min=1)


def learn(model: TwoPass, photos: list[Graded]) -> None:
    per_token = torch.zeros((), requires_grad=True)
    optimiser, other = update.make_optimiser(model.second, OPTIONS), torch.optim.SGD([per_token], 0.02)
    random.Random(0).shuffle(photos)
    batches = list(chunks(photos, OPTIONS.batch_size))
    with console.progress("Training", len(batches)) as advance:
        for step, batch in enumerate(batches):
            losses = [loss(*each, per_token) for each in zip(log_probs(model, batch), batch, strict=True)]
            torch.stack(losses).mean().backward()
            update.apply_gradients(model, optimiser, update.learning_rate(OPTIONS, 0, step, len(batches)), OPTIONS.clip)
            other.step()
            other.zero_grad()
            advance(1)


if __name__ == "__main__":
    path, features, table = map(Path, sys.argv[1:])
    models = Ensemble.load([locate(path)], Compute("cpu", "float32"))
    ((info, model),) = models.members
    learn(model, read_graded(models, FeatureFile(features), table))
    learnt = as_arrays(model.state_dict())
    weights = {name: learnt[name].astype(old.dtype) for name, old in read_weights(path).items()}
    rewrite_model(path, info, weights)
