"""CIDEr-D (Vedantam et al., 2015), which the official scorer reports as CIDEr."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from csan.metrics.ngrams import Grams, Overlap, Sentence, add_by, distinct, look_up, pair_keys

SIGMA = 6.0
_IMAGES_AT_ONCE = 5000  # bounds the memory for a large training split


class Frequencies(NamedTuple):
    """How many images have each n-gram in their references."""

    grams: np.ndarray  # sorted
    counts: np.ndarray
    images: int

    @classmethod
    def of(cls, references: Sequence[Sequence[Sentence]]) -> "Frequencies":
        seen = []
        for start in range(0, len(references), _IMAGES_AT_ONCE):
            part = references[start : start + _IMAGES_AT_ONCE]
            image = np.repeat(np.arange(len(part)), list(map(len, part)))
            seen.append(_once_an_image(Grams.of(list(chain.from_iterable(part))), image))
        return cls(*np.unique(np.concatenate(seen), return_counts=True), len(references))

    def rarity(self, grams: np.ndarray) -> np.ndarray:
        return np.log(self.images) - np.log(look_up(self.grams, self.counts, grams).clip(min=1))


def _once_an_image(references: Grams, image: np.ndarray) -> np.ndarray:
    return references.gram[distinct(pair_keys(references.gram, image[references.sentence]))[1]]


def norms(grams: Grams, rarity: np.ndarray) -> np.ndarray:
    """(sentences, ORDERS): the length of each one's TF-IDF vector."""
    return np.sqrt(add_by(grams.sentence, grams.order, (grams.times * rarity) ** 2, len(grams.lengths)))


def cider(overlap: Overlap, frequencies: Frequencies | None = None) -> np.ndarray:
    """Each candidate's score. The frequencies come from the references being scored, unless given."""
    candidates, references = overlap.candidates, overlap.references
    if frequencies is None:
        seen = _once_an_image(references, overlap.reference_image)
        frequencies = Frequencies(*np.unique(seen, return_counts=True), int(overlap.reference_image[-1]) + 1)

    rarity, entry, theirs = frequencies.rarity(candidates.gram), overlap.entry, overlap.reference_times
    clipped = np.minimum(candidates.times[entry], theirs) * theirs * rarity[entry] ** 2
    ours, others = overlap.pair_candidate, overlap.pair_reference
    dots = add_by(overlap.pair, candidates.order[entry], clipped, len(ours))
    scale = norms(candidates, rarity)[ours] * norms(references, frequencies.rarity(references.gram))[others]
    similarity = (dots / np.where(scale > 0, scale, 1)).mean(1)

    # The official scorer measures length in bigrams, which differs only for an empty sentence.
    gap = (candidates.lengths[ours] - 1).clip(min=0) - (references.lengths[others] - 1).clip(min=0)
    return 10 * np.bincount(ours, similarity * np.exp(-(gap**2) / (2 * SIGMA**2))) / np.bincount(ours)
