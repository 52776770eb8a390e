"""A paired bootstrap over images (Koehn, 2004). It shows the luck of the test set, not that of the training seed."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from csan.metrics.scores import Scores

RESAMPLES = 2000
FEWEST_IMAGES = 30  # with fewer, resamples repeat one another, and a p-value is far too sure
_NO_GAP = 5e-5  # BLEU's smoothing leaves scores of up to this where nothing matches
_AT_ONCE = 100
_INTERVAL = (2.5, 97.5)


def _bootstrap(systems: Sequence[Scores]) -> list[dict[str, np.ndarray]]:
    """Each system's scores on the same resamples. CIDEr keeps the whole set's n-gram frequencies."""
    random, images = np.random.default_rng(0), systems[0].images
    parts = []
    for _ in range(RESAMPLES // _AT_ONCE):
        picks = random.integers(images, size=(_AT_ONCE, images))
        draws = np.stack([np.bincount(each, minlength=images) for each in picks]).astype(float)
        parts.append([system.resampled(draws) for system in systems])
    results = []
    for system, own in zip(systems, zip(*parts, strict=True), strict=True):
        joined = {name: np.concatenate([part[name] for part in own]) for name in own[0]}
        # METEOR's corpus score is not the mean over images, so move the resampled means onto it.
        for name, values in system.per_image.items():
            joined[name] += system.corpus[name] - float(values.mean())
        results.append(joined)
    return results


def intervals(scores: Scores) -> dict[str, list[float]]:
    """A 95% interval for each metric."""
    return {name: np.percentile(values, _INTERVAL).tolist() for name, values in _bootstrap([scores])[0].items()}


def paired_difference(a: Scores, b: Scores) -> dict[str, dict[str, Any]]:
    """For each metric, B minus A, its 95% interval, and a two-sided p for there being no difference, or None."""
    first, second = _bootstrap([a, b])
    result = {}
    for name in (name for name in first if name in second):
        gaps = second[name] - first[name]
        low, high = np.percentile(gaps, _INTERVAL).tolist()
        beyond_zero = int(min((gaps <= _NO_GAP).sum(), (gaps >= -_NO_GAP).sum()))
        p = min(2 * (beyond_zero + 1) / (len(gaps) + 1), 1.0) if a.images >= FEWEST_IMAGES else None
        result[name] = {"difference": b.corpus[name] - a.corpus[name], "low": low, "high": high, "p": p}
    return result
