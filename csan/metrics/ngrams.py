"""The 1- to 4-grams of many sentences at once, as arrays. BLEU, CIDEr-D and the reward share them."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, count
from typing import NamedTuple

import numpy as np

ORDERS = 4
Sentence = Sequence[int]

# An n-gram is known by a 64-bit hash of its word ids. Among all of COCO's, the chance that any two collide
# is about one in a million.
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def pair_keys(grams: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """One hash for each n-gram together with its sentence or image."""
    return grams * _MULTIPLIER + owners.astype(np.uint64)


class Grams(NamedTuple):
    """One entry for each distinct n-gram of each sentence, sorted by `key`."""

    key: np.ndarray
    gram: np.ndarray
    sentence: np.ndarray
    order: np.ndarray  # 0 for unigrams
    times: np.ndarray
    lengths: np.ndarray  # (sentences,)

    @classmethod
    def of(cls, sentences: Sequence[Sentence]) -> "Grams":
        lengths = np.fromiter(map(len, sentences), np.int64, len(sentences))
        words = np.fromiter(chain.from_iterable(sentences), np.uint64) + np.uint64(1)
        owner = np.repeat(np.arange(len(sentences)), lengths)
        parts, hashes = [], words
        for n in range(ORDERS):
            if n:
                hashes = hashes[:-1] * _MULTIPLIER + words[n:]
            inside = owner[n:] == owner[: len(hashes)]
            parts.append((hashes[inside], owner[n:][inside], np.full(inside.sum(), n)))
        gram, sentence, order = (np.concatenate(columns) for columns in zip(*parts, strict=True))
        key, first, times = distinct(pair_keys(gram, sentence))
        return cls(key, gram[first], sentence[first], order[first], times, lengths)


def distinct(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The sorted distinct keys, a place where each stands, and their counts. np.unique's stable sort is slower."""
    order = keys.argsort()
    ordered = keys[order]
    starts = np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1]])[: len(keys)])
    return ordered[starts], order[starts], np.diff(starts, append=len(keys))


def look_up(keys: np.ndarray, values: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The value for each wanted key, or 0. `keys` is sorted."""
    if not len(keys):
        return np.zeros(len(wanted), values.dtype)
    index = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
    return np.where(keys[index] == wanted, values[index], 0)


def _expand(starts: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For ranges given by start and size: the range that each element is in, and the element."""
    which = np.repeat(np.arange(len(sizes)), sizes)
    return which, starts[which] + np.arange(len(which)) - (sizes.cumsum() - sizes)[which]


class Overlap:
    """Candidates set against their image's references. A pair is one candidate with one reference."""

    def __init__(
        self, candidates: Sequence[Sentence], references: Sequence[Sequence[Sentence]], image: np.ndarray | None = None
    ) -> None:
        """`image` gives each candidate's index in `references`; by default they line up."""
        image = np.arange(len(candidates)) if image is None else image
        self.candidates, self.references = Grams.of(candidates), Grams.of(list(chain.from_iterable(references)))
        sizes = np.fromiter(map(len, references), np.int64, len(references))
        self.reference_image = np.repeat(np.arange(len(sizes)), sizes)
        starts, sizes = (sizes.cumsum() - sizes)[image], sizes[image]
        self.pair_candidate, self.pair_reference = _expand(starts, sizes)
        self.first_pair = sizes.cumsum() - sizes

        # Each candidate n-gram, once for each of its pairs, with its count in that pair's reference.
        sentence = self.candidates.sentence
        self.entry, self.pair = _expand(self.first_pair[sentence], sizes[sentence])
        wanted = pair_keys(self.candidates.gram[self.entry], self.pair_reference[self.pair])
        self.reference_times = look_up(self.references.key, self.references.times, wanted)

    @classmethod
    def of_tokens(cls, candidates: Sequence[Sequence[str]], references: Sequence[Sequence[Sequence[str]]]) -> "Overlap":
        number = defaultdict[str, int](count().__next__).__getitem__
        return cls(
            [tuple(map(number, tokens)) for tokens in candidates],
            [tuple(tuple(map(number, tokens)) for tokens in each) for each in references],
        )


def add_by(index: np.ndarray, order: np.ndarray, values: np.ndarray, size: int) -> np.ndarray:
    """Sum `values` into a (size, ORDERS) table."""
    return np.bincount(index * ORDERS + order, values, size * ORDERS).reshape(size, ORDERS)
