"""Choosing among beams by their agreement with similar photos' captions (Devlin et al., 2015; Mao et al., 2015)."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from csan.inference.generation import Generation
from csan.metrics.cider import norms
from csan.metrics.ngrams import ORDERS, Grams, look_up, pair_keys
from csan.project.neighbours import Index, Tokens, word_ids

NEIGHBOURS, BEAMS = 128, 24
_RIDGE = 1.2
_OWN_SAY, _LENGTH_PENALTY = 0.15, 0.7  # of the model's log-probability, which settles near ties
_CROWD = 20


def shares(vectors: np.ndarray, cosines: np.ndarray) -> np.ndarray:
    """How much each neighbour (n, P) counts: the mixture of them that best rebuilds the photo, by ridge regression.

    Near-copies split one share, and a neighbour that brings in what the photo lacks can count against it.
    """
    return np.linalg.solve(vectors @ vectors.T + 1 + _RIDGE * np.eye(len(vectors)), cosines + 1)


class Jury:
    """The n-grams that each photo's neighbours lead one to expect, weighted as CIDEr weighs them."""

    def __init__(self, index: Index, photos: np.ndarray) -> None:
        """photos: (B, D)."""
        self._frequencies, self._photos = index.frequencies, len(photos)
        found, captions, owners, weights = index.nearest(photos, NEIGHBOURS), [], [], []
        self.crowding = np.array([cosines[:_CROWD].sum() / _CROWD for _, cosines in found])  # (B,) the mean cosine
        for photo, (nearest, cosines) in enumerate(found):
            for at, share in zip(nearest, shares(index.vectors[nearest].astype(np.float32), cosines), strict=True):
                own = index.captions(at)
                captions += own
                owners += [photo] * len(own)
                weights += [share / len(own)] * len(own)
        grams, values = self._unit_vectors(captions)
        owner = np.array(owners, np.int64)[grams.sentence]
        self._keys, first, which = np.unique(pair_keys(grams.gram, owner), return_index=True, return_inverse=True)
        self._expected = np.bincount(which, values * np.array(weights)[grams.sentence])
        self._owner = owner[first]

    def _unit_vectors(self, captions: Sequence[Tokens]) -> tuple[Grams, np.ndarray]:
        """Each caption's n-grams and their TF-IDF, at unit length for each n. A repeated one gains nothing."""
        grams = Grams.of(list(map(word_ids, captions)))
        rarity = self._frequencies.rarity(grams.gram)
        return grams, rarity / norms(grams, rarity)[grams.sentence, grams.order].clip(min=1e-12)

    def agreement(self, candidates: Sequence[Sequence[Tokens]]) -> np.ndarray:
        """(candidates,), for each photo's in turn: an estimate of its CIDEr."""
        owner = np.repeat(np.arange(len(candidates)), list(map(len, candidates)))
        grams, values = self._unit_vectors(list(chain.from_iterable(candidates)))
        expected = look_up(self._keys, self._expected, pair_keys(grams.gram, owner[grams.sentence]))
        return 10 / ORDERS * np.bincount(grams.sentence, values * expected, len(owner))

    def unanimity(self) -> np.ndarray:
        """(B,): how far the neighbours' captions agree among themselves."""
        return np.sqrt(np.bincount(self._owner, self._expected.clip(min=0) ** 2, self._photos) / ORDERS)


def rerank(index: Index, photos: np.ndarray, generations: Sequence[Generation], keep: int) -> list[Generation]:
    """Each photo's `keep` captions that agree most."""
    candidates, reranked = [each.tokens for each in generations], []
    by_photo = np.split(Jury(index, photos).agreement(candidates), np.cumsum(list(map(len, candidates)))[:-1])
    for each, scores in zip(generations, by_photo, strict=True):
        own = np.array(each.log_probs) / np.array([len(tokens) + 1 for tokens in each.tokens]) ** _LENGTH_PENALTY
        order = np.argsort(-(scores + _OWN_SAY * own), kind="stable")[:keep]
        reranked.append(
            each._replace(tokens=[each.tokens[i] for i in order], log_probs=[each.log_probs[i] for i in order])
        )
    return reranked
