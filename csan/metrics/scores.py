"""Scoring captions against references, keeping what a resample of the images needs."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from csan.data.tokens import tokenize
from csan.errors import CsanError, unknown
from csan.metrics import bleu
from csan.metrics.cider import cider
from csan.metrics.meteor import meteor
from csan.metrics.ngrams import ORDERS, Overlap
from csan.metrics.rouge import rouge_l
from csan.metrics.spice import spice

NATIVE = ("bleu", "rouge", "cider")
_JAVA = {"meteor": meteor, "spice": spice}
METRICS = (*NATIVE, *_JAVA)
BLEU = tuple(f"Bleu_{n}" for n in range(1, ORDERS + 1))


def parse_metrics(text: str | None) -> tuple[str, ...]:
    names = (text or "").lower().replace(",", " ").split() or NATIVE
    for name in names:
        if name not in METRICS:
            raise unknown("metric", name, METRICS)
    return tuple(name for name in METRICS if name in names)


@dataclass
class Scores:
    images: int
    corpus: dict[str, float] = field(default_factory=dict)
    per_image: dict[str, np.ndarray] = field(default_factory=dict)  # (images,), for all but BLEU
    bleu_statistics: np.ndarray | None = None
    failed: dict[str, str] = field(default_factory=dict)  # a metric that could not run is absent, never 0

    def resampled(self, draws: np.ndarray) -> dict[str, np.ndarray]:
        """Each metric on each resample. draws: (resamples, images), how often each image was drawn."""
        found = {}
        if self.bleu_statistics is not None:
            found = dict(zip(BLEU, bleu.from_sums(draws @ self.bleu_statistics).T, strict=True))
        return found | {name: draws @ values / self.images for name, values in self.per_image.items()}


def score(captions: Sequence[str], references: Sequence[Sequence[str]], metrics: Sequence[str] = NATIVE) -> Scores:
    """One caption an image, as written; tokenising is part of scoring."""
    candidates, truths = [tokenize(each) for each in captions], [[tokenize(r) for r in each] for each in references]
    scores = Scores(len(candidates))
    if "bleu" in metrics or "cider" in metrics:
        overlap = Overlap.of_tokens(candidates, truths)
    if "bleu" in metrics:
        scores.bleu_statistics = bleu.statistics(overlap)
        scores.corpus.update(zip(BLEU, bleu.from_sums(scores.bleu_statistics.sum(0)).tolist(), strict=True))
    if "rouge" in metrics:
        scores.per_image["ROUGE_L"] = np.array(list(map(rouge_l, candidates, truths)))
    if "cider" in metrics:
        scores.per_image["CIDEr"] = cider(overlap)
    scores.corpus |= {name: float(values.mean()) for name, values in scores.per_image.items()}
    for name, program in _JAVA.items():
        if name in metrics:
            try:
                result = program(list(map(" ".join, candidates)), [list(map(" ".join, each)) for each in truths])
                scores.corpus[name.upper()], scores.per_image[name.upper()] = result
            except CsanError as error:
                scores.failed[name.upper()] = str(error)
    return scores
