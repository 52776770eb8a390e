"""How far a caption can be trusted, from 0 to 1. docs/review.md says what the number means."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from csan.inference.consensus import agreement
from csan.inference.generation import Generation
from csan.project.neighbours import Index

# The ways of captioning, each with a calibration of its own. Consensus chooses for agreement, and so inflates it.
ALONE, INDEXED, CONSENSUS = "alone", "indexed", "consensus"
FEWEST_IMAGES = 100  # to calibrate on
_RIDGE = 0.05
_UNFAMILIAR = 5  # the percentile of the validation photos' nearest cosines below which confidence falls away
_FALL = 6


def way(has_index: bool, consensus: bool) -> str:
    return ALONE if not has_index else CONSENSUS if consensus else INDEXED


def signals(generations: Sequence[Generation], index: Index | None, photos: np.ndarray) -> np.ndarray:
    """(captions, 4): the log-probability, whole and a word; agreement with the neighbours; the nearest's cosine.

    photos: (B, D) from `whole_photo`. The last two are 0 without an index.
    """
    tokens, sizes = [each.tokens for each in generations], [len(each.tokens) for each in generations]
    log_probs = np.concatenate([each.log_probs for each in generations]).clip(min=-1e3)
    lengths = np.array([len(caption) + 1 for each in tokens for caption in each])
    agreed = nearest = np.zeros(len(lengths))
    if index:
        agreed = np.sqrt(np.concatenate(agreement(index, photos, tokens)))
        nearest = np.repeat([cosines[0] for _, cosines in index.nearest(photos, 1, copies=True)], sizes)
    return np.stack([log_probs, log_probs / lengths, agreed, nearest], 1)


@dataclass(frozen=True)
class Calibration:
    """A linear estimate, from the signals, of the share of validation captions that have a lower CIDEr."""

    weights: Sequence[float]
    bias: float
    familiar: float = 0.0  # a photo whose nearest cosine is below this is unlike any that the estimate was fitted on

    @classmethod
    def fit(cls, found: np.ndarray, ciders: np.ndarray) -> Self:
        """found: (captions, 4) from `signals`; ciders: (captions,)."""
        ranks = (np.sign(ciders[:, None] - ciders).mean(1) + 1) / 2
        mean, spread = found.mean(0), found.std(0).clip(min=1e-3)
        x = (found - mean) / spread
        weights = np.linalg.solve(x.T @ x + _RIDGE * len(x) * np.eye(x.shape[1]), x.T @ (ranks - 0.5)) / spread
        return cls(weights.tolist(), float(0.5 - mean @ weights), float(np.percentile(found[:, 3], _UNFAMILIAR)))

    def confidences(self, found: np.ndarray) -> np.ndarray:
        # A sigmoid with the line's slope at one half: it keeps the order where the line leaves 0 to 1.
        estimate = (1 + np.tanh(2 * (found @ self.weights + self.bias - 0.5))) / 2
        return estimate * (found[:, 3] / self.familiar).clip(0, 1) ** _FALL if self.familiar > 0 else estimate


# For a model without a calibration of its own. Fitted as `train` does, for a BUTD on 400 COCO photos.
_USUAL = {
    ALONE: Calibration((0.0, 0.5, 0.0, 0.0), 1.0),
    INDEXED: Calibration((0.0, 0.3, 0.3, 0.0), 0.5),
    CONSENSUS: Calibration((0.0, 0.3, 0.3, 0.0), 0.5),
}


def calibration(stored: Mapping[str, Any], name: str) -> Calibration:
    return Calibration(**stored[name]) if name in stored else _USUAL[name]
