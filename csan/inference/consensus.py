"""Choosing among beams by their agreement with similar photos' captions (Devlin et al., 2015; Mao et al., 2015)."""

from collections.abc import Sequence

import numpy as np

from csan.inference.generation import Generation
from csan.metrics.cider import cider
from csan.metrics.ngrams import Overlap
from csan.project.neighbours import Index, Tokens, word_ids

NEIGHBOURS, BEAMS = 20, 12
_TEMPERATURE = 0.2  # a neighbour counts in proportion to exp(cosine / this)


class Jury:
    """Each photo's candidate captions, set against the captions of its neighbours."""

    def __init__(self, index: Index, photos: np.ndarray, candidates: Sequence[Sequence[Tokens]]) -> None:
        """photos: (B, D)."""
        references, cosines = [], list[float]()
        for nearest, own in index.nearest(photos, NEIGHBOURS):
            pairs = [
                (word_ids(text), cosine) for at, cosine in zip(nearest, own, strict=True) for text in index.captions(at)
            ]
            texts, values = zip(*pairs or [([], 0.0)], strict=True)
            references.append(texts)
            cosines += values
        self._sizes, self._cosines, self._frequencies = list(map(len, candidates)), np.array(cosines), index.frequencies
        self._photo = np.repeat(np.arange(len(candidates)), self._sizes)
        self._overlap = Overlap([word_ids(tokens) for each in candidates for tokens in each], references, self._photo)

    def by_photo(self, values: np.ndarray) -> list[np.ndarray]:
        return np.split(values, np.cumsum(self._sizes)[:-1])

    def agreement(self, temperature: float = _TEMPERATURE) -> np.ndarray:
        """(candidates,): CIDEr-D, in which nearer neighbours count for more."""
        return cider(self._overlap, self._frequencies, np.exp(self._cosines / temperature))

    def support(self, temperature: float) -> np.ndarray:
        """(candidates,): the share of the neighbours' captions that have a word, over its words, weighted by rarity."""
        overlap, grams = self._overlap, self._overlap.candidates
        of_word = (self._frequencies.rarity(grams.gram) * (grams.order == 0))[overlap.entry]
        weights = of_word * np.exp(self._cosines / temperature)[overlap.pair_reference[overlap.pair]]
        found, whole = (
            np.bincount(grams.sentence[overlap.entry], each, len(self._photo))
            for each in (weights * (overlap.reference_times > 0), weights)
        )
        return found / whole.clip(min=1e-12)

    def crowding(self) -> np.ndarray:
        """(candidates,): the neighbours' mean cosine."""
        photo = self._overlap.reference_image
        return (np.bincount(photo, self._cosines) / np.bincount(photo))[self._photo]


def rerank(index: Index, photos: np.ndarray, generations: Sequence[Generation], keep: int) -> list[Generation]:
    """Each photo's `keep` captions that agree most. Ties keep the search's order."""
    jury, reranked = Jury(index, photos, [each.tokens for each in generations]), []
    for each, scores in zip(generations, jury.by_photo(jury.agreement()), strict=True):
        order = np.argsort(-scores, kind="stable")[:keep]
        reranked.append(
            each._replace(tokens=[each.tokens[i] for i in order], log_probs=[each.log_probs[i] for i in order])
        )
    return reranked
