"""How far a caption can be trusted, from 0 to 1. docs/review.md says what the number means."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from csan.inference.consensus import Neighbourhood, tokens_of
from csan.inference.generation import Generation

# The modes of captioning, each with a calibration of its own. Consensus chooses for agreement, and so inflates it.
ALONE, INDEXED, CONSENSUS = "alone", "indexed", "consensus"
_RIDGE = 0.05
_UNFAMILIAR = 5  # the percentile of the validation photos' nearest cosines below which confidence falls away
_FALL = 6
_SHORT_WORD = 3  # letters. Words so short, such as "the", may come twice
_NO_SUPPORT = 0.01  # below this, one chance is as bad as another
_NEAREST = 5  # its place among the signals


def mode(has_index: bool, consensus: bool) -> str:
    return ALONE if not has_index else CONSENSUS if consensus else INDEXED


def signals(generations: Sequence[Generation], neighbours: Neighbourhood | None) -> np.ndarray:
    """(captions, 8): the log-probability, whole and a word; the neighbours' agreement with the caption and among
    themselves; their mean cosine, and the nearest one's; the words that it repeats; and the log of its support.

    The neighbours' four are 0 without an index.
    """
    tokens = tokens_of(generations)
    log_probs = np.array([candidate.log_prob for each in generations for candidate in each.candidates]).clip(min=-1e3)
    lengths = np.array([len(caption) + 1 for each in tokens for caption in each])
    similar = [np.zeros(len(lengths))] * 4
    if neighbours:
        by_photo = (neighbours.self_agreement(), neighbours.density, neighbours.nearest)
        similar = [np.sqrt(neighbours.agreement(tokens).clip(min=0))]
        similar += [np.repeat(each, list(map(len, tokens))) for each in by_photo]
    long_words = ([word for word in caption if len(word) > _SHORT_WORD] for each in tokens for caption in each)
    repeats = np.array([len(words) - len(set(words)) for words in long_words])
    support = np.array([candidate.support for each in generations for candidate in each.candidates])
    return np.stack([log_probs, log_probs / lengths, *similar, repeats, np.log(support + _NO_SUPPORT)], 1)


@dataclass(frozen=True)
class Calibration:
    """An estimate from the signals: of the chance that a caption is right, if it was fitted to grades, and otherwise of
    the share of validation captions that have a lower CIDEr."""

    weights: Sequence[float]  # older ones have none for the last signals
    bias: float
    familiar: float = 0.0  # a photo whose nearest cosine is below this is unlike any that the estimate was fitted on
    graded: bool = False
    least: float = 0.1  # the confidence below which a caption is more likely plain wrong than not

    @classmethod
    def fit(cls, found: np.ndarray, ciders: np.ndarray) -> Self:
        """found: (captions, 8) from `signals`; ciders: (captions,)."""
        ranks = (np.sign(ciders[:, None] - ciders).mean(1) + 1) / 2
        mean, spread = found.mean(0), found.std(0).clip(min=1e-3)
        x = (found - mean) / spread
        weights = np.linalg.solve(x.T @ x + _RIDGE * len(x) * np.eye(x.shape[1]), x.T @ (ranks - 0.5)) / spread
        return cls(weights.tolist(), float(0.5 - mean @ weights), float(np.percentile(found[:, _NEAREST], _UNFAMILIAR)))

    def estimates(self, found: np.ndarray) -> np.ndarray:
        # A sigmoid with the line's slope at one half: it keeps the order where the line leaves 0 to 1.
        return (1 + np.tanh(2 * (found[:, : len(self.weights)] @ self.weights + self.bias - 0.5))) / 2

    def confidences(self, found: np.ndarray) -> np.ndarray:
        familiarity = (found[:, _NEAREST] / self.familiar).clip(0, 1) if self.familiar > 0 else 1
        return self.estimates(found) * familiarity**_FALL

    def scores(self, generations: Sequence[Generation], neighbours: Neighbourhood) -> np.ndarray:
        return self.estimates(signals(generations, neighbours))


# For a model without a calibration of its own. `train` fitted them, for BUTD on COCO's and Flickr8k's photos.
_USUAL = {
    ALONE: Calibration((0.014, 0.555, 0.0, 0.0, 0.0, 0.0), 1.167),
    INDEXED: Calibration((0.003, 0.25, 0.589, 0.97, -0.413, -0.008), 0.395),
    CONSENSUS: Calibration((0.004, 0.263, 0.645, 0.37, -0.485, 0.182), 0.352),
}


def calibration(stored: Mapping[str, Any], name: str) -> Calibration:
    return Calibration(**stored[name]) if name in stored else _USUAL[name]
