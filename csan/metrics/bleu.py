"""Corpus BLEU-1 to 4 (Papineni et al., 2002), with the official scorer's smoothing constants."""

import numpy as np

from csan.metrics.ngrams import ORDERS, Overlap, add_by


def statistics(overlap: Overlap) -> np.ndarray:
    """(images, 10): matches and totals of each order, the length, and the closest reference length."""
    candidates = overlap.candidates
    most = np.zeros(len(candidates.key), np.int64)
    np.maximum.at(most, overlap.entry, overlap.reference_times)
    lengths = candidates.lengths
    matches = add_by(candidates.sentence, candidates.order, np.minimum(candidates.times, most), len(lengths))
    totals = (lengths[:, None] - np.arange(ORDERS)).clip(min=0)

    theirs = overlap.references.lengths[overlap.pair_reference]
    nearest_first = np.lexsort((theirs, abs(theirs - lengths[overlap.pair_candidate]), overlap.pair_candidate))
    return np.column_stack([matches, totals, lengths, theirs[nearest_first[overlap.first_pair]]])


def from_sums(sums: np.ndarray) -> np.ndarray:
    """(..., 10) statistics summed over images, to (..., 4) scores."""
    precisions = (sums[..., :ORDERS] + 1e-15) / (sums[..., ORDERS : 2 * ORDERS] + 1e-9)
    ratio = (sums[..., -2:-1] + 1e-15) / (sums[..., -1:] + 1e-9)
    return np.exp(np.minimum(1 - 1 / ratio, 0)) * precisions.cumprod(-1) ** (1 / np.arange(1, ORDERS + 1))
