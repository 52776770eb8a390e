"""The things of a word list that a photo matches best: tags for a model to read, and keywords for people.

A tag may be wrong, since the model learns when to believe it. A keyword should be in the picture, so it must pass an
estimate of how often such a match is named in the photo's own captions.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from csan.inference.word_vectors import WordList
from csan.text.drafts import Drafts

_TAGS, _CANDIDATES, _AT_ONCE = 5, 8, 1024
# Captions name only some of what is in a photo. This chance of being named was chosen so that nine keywords in ten
# are in the picture: see docs/results.md.
_LEAST_CHANCE = 0.35
_STEPS = 60


class Tagged(NamedTuple):
    """What a word list says of one photo."""

    tags: list[str]  # best first
    keywords: tuple[str, ...]  # surest first
    chances: dict[str, float]  # of each of its best matches being named


class Tagger:
    def __init__(self, words: WordList) -> None:
        self.words, self._vectors = words, words.vectors
        self.names = words.names

    def __call__(self, photos: np.ndarray) -> list[Tagged]:
        """photos: (B, D) from `whole_photo`."""
        found = []
        for rows, chances in zip(*self.chances(photos), strict=True):
            names = [self.names[row] for row in rows]
            surest = [place for place in np.argsort(-chances, kind="stable") if chances[place] >= _LEAST_CHANCE]
            surest = surest if self.words.weights.any() else [0]  # with no regression, only the best match is likely
            keywords = tuple(names[place] for place in surest)
            found.append(Tagged(names[:_TAGS], keywords, dict(zip(names, chances.tolist(), strict=True))))
        return found

    def chances(self, photos: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each photo's best things (B, n), and the chance that its captions would name each."""
        rows, signals = self.candidates(photos)
        own = self.words.biases[rows] if self.words.biases.size else 0
        return rows, _sigmoid(signals @ self.words.weights + own)

    def candidates(self, photos: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each photo's best things (B, n), and what is known of each (B, n, 4).

        That is its cosine, its distance behind the best, its lead over the last, and a constant.
        """
        rows, cosines = [], []
        for start in range(0, len(photos), _AT_ONCE):
            every = self.words.placed(photos[start : start + _AT_ONCE]) @ self._vectors.T
            rows.append(np.argsort(-every, axis=1, kind="stable")[:, :_CANDIDATES].copy())
            cosines.append(np.take_along_axis(every, rows[-1], 1))
        best = np.concatenate(cosines)
        signals = [best, best[:, :1] - best, best - best[:, -1:], np.ones_like(best)]
        return np.concatenate(rows), np.stack(signals, 2)


def fitted(words: WordList, photos: np.ndarray, captions: Sequence[Sequence[Sequence[str]]]) -> WordList:
    """With the logistic regression behind `Tagger.chances`. captions: each photo's, as the scorer's tokens.

    Each thing has a bias of its own, which a standard normal prior holds near 0 until several photos have matched it.
    """
    tagger = Tagger(words)
    rows, signals = tagger.candidates(photos)
    texts = [f" {' | '.join(map(' '.join, each))} " for each in captions]
    named = [_names(text, tagger.names[row]) for text, own in zip(texts, rows, strict=True) for row in own]
    x, y, rows = signals.reshape(len(named), -1).astype(float), np.array(named), rows.ravel()
    weights, biases, things = np.zeros(x.shape[1]), np.zeros(len(tagger.names)), len(tagger.names)
    for _ in range(_STEPS):  # Newton's steps, for the weights and the biases in turn
        p = _sigmoid(x @ weights + biases[rows])
        prior = np.diag((x**2).mean(0) + 1e-9)
        weights += np.linalg.solve((x.T * p * (1 - p)) @ x + prior, x.T @ (y - p) - prior @ weights)
        p = _sigmoid(x @ weights + biases[rows])
        slopes, curvatures = np.bincount(rows, y - p, things) - biases, np.bincount(rows, p * (1 - p), things) + 1
        biases += (slopes / curvatures).clip(-1, 1)
    return replace(words, weights=weights.astype(np.float32), biases=biases.astype(np.float32))


def with_tags(tags: Sequence[str], hints: str, drafts: Drafts) -> Drafts:
    """As a second pass reads them. They are parted by commas, since a tag may be several words."""
    return [*drafts, *filter(None, [hints]), ", ".join(tags)]


def _names(text: str, name: str) -> bool:
    return any(f" {name.lower()}{ending} " in text for ending in ("", "s", "es"))


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return (1 + np.tanh(x / 2)) / 2
