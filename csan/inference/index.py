"""An index of training photos and their captions, to find those most like another photo. Needs no torch."""

import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property, lru_cache

import numpy as np

from csan.data.features.fingerprint import Fingerprint
from csan.metrics.cider import Frequencies

Tokens = Sequence[str]
COPY = 0.995  # the cosine from which two photos are taken for one
# A search reads the whole index. Past this many numbers, it keeps only the principal components.
_MOST_NUMBERS, _COMPONENTS, _FITTED_ON = 10_000_000, 96, 20_000


def whole_photo(features: np.ndarray, extractor: Fingerprint) -> np.ndarray:
    """(N, D) to (D,). A grid's first region is its backbone's summary of the photo."""
    return features[0].astype(np.float32) if extractor.name == "grid" else features.mean(0, dtype=np.float32)


def unit(vectors: np.ndarray) -> np.ndarray:
    """(n, D), each scaled to length 1."""
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12)


def word_ids(tokens: Iterable[str]) -> list[int]:
    """The same in every index, whatever a model's vocabulary."""
    return list(map(_word_id, tokens))


@lru_cache(1 << 16)
def _word_id(token: str) -> int:
    return zlib.crc32(token.encode(errors="replace"))


@dataclass(frozen=True)
class Index:
    centre: np.ndarray  # (D,)
    basis: np.ndarray  # (D, P), or empty where P = D
    vectors: np.ndarray  # (photos, P) float16, of unit length
    groups: np.ndarray  # (photos,) equal for photos that must never be each other's neighbours
    text: np.ndarray  # UTF-8: a line a photo, with tabs between captions and spaces between tokens
    grams: np.ndarray  # the n-grams that several photos have, and how many have each
    counts: np.ndarray

    @classmethod
    def build(
        cls,
        photos: np.ndarray,
        captions: Sequence[Sequence[Tokens]],
        groups: Sequence[str | None],
        onto: "Index | None" = None,
    ) -> "Index":
        """photos: (photos, D) from `whole_photo`. Those of `onto` stay, unless these have a copy of one."""
        centre = onto.centre if onto else photos.mean(0)
        basis = onto.basis if onto else _components(photos, centre)
        vectors = _placed(photos, centre, basis)
        names: dict[object, int] = {}
        numbers = np.array([names.setdefault(group or row, len(names)) for row, group in enumerate(groups)])
        if onto:
            parts = np.array_split(onto._vectors, -(-len(onto.vectors) // 1024))
            kept = np.flatnonzero(np.concatenate([(part @ vectors.T).max(1) < COPY for part in parts]))
            vectors = np.concatenate([vectors, onto.vectors[kept]])
            numbers = np.concatenate([numbers, onto.groups[kept] + len(names)])
            captions = [*captions, *map(onto.captions, kept.tolist())]
        text = "\n".join("\t".join(map(" ".join, each)) for each in captions).encode(errors="replace")
        grams, counts, _ = Frequencies.of([list(map(word_ids, each)) for each in captions])
        common = counts > 1  # CIDEr weighs an n-gram that one photo has like one that none has
        text_array, counts = np.frombuffer(text, np.uint8), counts[common].astype(np.int32)
        return cls(
            centre, basis, vectors.astype(np.float16), numbers.astype(np.int32), text_array, grams[common], counts
        )

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Index":
        """Raises ValueError or TypeError where they do not fit together."""
        index = cls(**arrays)
        photos, width = index.vectors.shape
        fits = index.basis.shape == (len(index.centre), width) if index.basis.size else index.centre.shape == (width,)
        if not (fits and photos == len(index.groups) == len(index._lines) and index.grams.shape == index.counts.shape):
            raise ValueError("the parts of its index do not fit together")
        return index

    def arrays(self) -> dict[str, np.ndarray]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @cached_property
    def _vectors(self) -> np.ndarray:
        return self.vectors.astype(np.float32)

    @cached_property
    def _lines(self) -> list[str]:
        return self.text.tobytes().decode().split("\n")

    @property
    def frequencies(self) -> Frequencies:
        return Frequencies(self.grams, self.counts, len(self.vectors))

    def captions(self, photo: int) -> list[list[str]]:
        return [caption.split(" ") for caption in self._lines[photo].split("\t")]

    def nearest_cosines(self, photos: np.ndarray) -> np.ndarray:
        """(B,): for each of photos (B, D). It is COPY or more for one that is itself indexed."""
        return (_placed(photos, self.centre, self.basis) @ self._vectors.T).max(1)

    def nearest(self, photos: np.ndarray, count: int, copies: bool = False) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each of photos (B, D), its nearest, best first, and their cosines.

        Unless `copies`, they never include the photo itself, its copies or its group, so there may be fewer.
        """
        found, count = [], min(count, len(self.vectors))
        for cosines in _placed(photos, self.centre, self.basis) @ self._vectors.T:
            if not copies and len(same := np.flatnonzero(cosines >= COPY)):
                cosines[np.isin(self.groups, self.groups[same])] = -np.inf
            best = np.argpartition(cosines, -count)[-count:]
            best = best[np.isfinite(cosines[best])]
            best = best[np.lexsort((best, -cosines[best]))]
            found.append((best, cosines[best]))
        return found


def _components(photos: np.ndarray, centre: np.ndarray) -> np.ndarray:
    if photos.size <= _MOST_NUMBERS or photos.shape[1] <= _COMPONENTS:
        return np.zeros((0, 0), np.float32)
    sample = photos[:: -(-len(photos) // _FITTED_ON)] - centre
    return np.ascontiguousarray(np.linalg.eigh(sample.T @ sample)[1][:, -_COMPONENTS:], np.float32)


def _placed(photos: np.ndarray, centre: np.ndarray, basis: np.ndarray) -> np.ndarray:
    return unit(photos @ basis - centre @ basis if basis.size else photos - centre)
