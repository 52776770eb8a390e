"""Batched beam search."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from csan.decoding.filters import Filter, filtered
from csan.decoding.options import DecodeOptions
from csan.decoding.stepper import Stepper
from csan.models.nn.rows import Rows
from csan.text.vocabulary import BOS, EOS, PAD

_FAR_BEHIND = 2.5  # in log-probability. Chosen on validation photos, where it changes one caption in a hundred


class Hypotheses(NamedTuple):
    words: Tensor  # (B, n, T): EOS included, PAD after it
    log_probs: Tensor  # (B, n), best first; -inf where the search found fewer than n


class Extensions(NamedTuple):
    """Each is (B, beams)."""

    parents: Tensor  # the row that each continues
    words: Tensor
    real: Tensor  # false where there were too few to fill the beam


class Beams:
    """Chooses each image's likeliest extensions. A subclass chooses in another way, and may keep state."""

    prunes = True  # whether to drop a beam that can no longer win, which changes no result

    def __init__(self, size: int, needed: int | None = None) -> None:
        """Past an image's `needed` best captions, whether finished or not, any that is far behind is dropped."""
        self.size, self.needed = size, needed

    def extend(self, scores: Tensor, log_probs: Tensor, rows: Rows, step: int) -> Extensions:
        """scores: (R,), so far; log_probs: (R, K), of the next word."""
        top, words = log_probs.topk(min(self.size, log_probs.shape[1]))
        values, picks = rows.spread(scores[:, None] + top, -math.inf).flatten(1).topk(self.size)
        return picked(words, rows, picks, values.isfinite())


def picked(words: Tensor, rows: Rows, picks: Tensor, real: Tensor) -> Extensions:
    """words: (R, c), each row's candidates; picks: (B, beams), places among an image's rows x c."""
    parents = rows.spread(torch.arange(len(words), device=words.device)).gather(1, picks // words.shape[1])
    return Extensions(parents, rows.spread(words).flatten(1).gather(1, picks), real)


class DiverseBeams(Beams):
    """For groups that search in turn. A word pays for each time that an earlier group chose it at the same step."""

    prunes = False

    def __init__(self, size: int, penalty: float) -> None:
        super().__init__(size)
        self._penalty = penalty
        self._taken: dict[int, Tensor] = {}  # by step, (B, any)

    def extend(self, scores: Tensor, log_probs: Tensor, rows: Rows, step: int) -> Extensions:
        taken = self._taken.get(step, rows.image.new_empty(rows.grid[0], 0))
        earlier = taken[rows.image]
        steered = log_probs.scatter_add(1, earlier, log_probs.new_full(earlier.shape, -self._penalty))
        chosen = super().extend(scores, steered, rows, step)
        self._taken[step] = torch.cat([taken, chosen.words.where(chosen.real, PAD)], 1)
        return chosen


def rank(log_probs: Tensor, lengths: Tensor | int, options: DecodeOptions) -> Tensor:
    """What finished captions are compared by."""
    return log_probs / lengths ** (options.length_penalty or 0.0)


def beam_search(
    stepper: Stepper, beams: Beams, steps: int, options: DecodeOptions, filters: Sequence[Filter], n: int
) -> Hypotheses:
    """Each image's `n` best captions, from a stepper with one row for each image.

    Extensions that end are set aside. Unfinished beams only fill places that no finished caption takes.
    """
    first = stepper.rows.image
    images, device = len(first), first.device
    stepper.select(first, Rows(first, first * beams.size, (images, beams.size)))
    written = torch.full((images, 1), BOS, device=device)  # (R, 1 + t)
    scores = torch.zeros(images, dtype=stepper.decoders[0].decoder.dtype, device=device)  # (R,)
    best = Hypotheses(torch.full((images, n, steps), PAD, device=device), scores.new_full((images, n), -math.inf))
    ranks = best.log_probs.clone()

    for t in range(1, steps + 1):
        log_probs = filtered(stepper.step(written[:, -1]), written[:, 1:], stepper.rows, filters)
        parents, words, real = beams.extend(scores, log_probs, stepper.rows, t)
        totals = (scores[parents] + log_probs[parents, words]).where(real, -math.inf)
        extended = torch.cat([written[parents], words[..., None]], 2)

        ended, new_ranks = words == EOS, rank(totals, t, options)
        candidates = Hypotheses(F.pad(extended[..., 1:], (0, steps - t), value=PAD), totals)
        best, ranks = _merge(best, ranks, candidates, new_ranks.where(ended, -math.inf))
        if t == steps:
            best, _ = _merge(best, ranks.where(ranks.isinf(), math.inf), candidates, new_ranks.where(~ended, -math.inf))
            break

        # Log-probabilities only fall, so this is the best rank that a beam could still reach.
        hopeful = rank(totals, steps, options) > ranks[:, -1:] if beams.prunes else real
        if beams.needed:
            leading = torch.cat([best.log_probs, totals.where(~ended, -math.inf)], 1).topk(beams.needed).values
            hopeful &= totals >= torch.minimum(leading[:, :1] - _FAR_BEHIND, leading[:, -1:])
        alive = (hopeful & ~ended).flatten().nonzero().squeeze(1)
        if not len(alive):
            break
        stepper.select(parents.flatten()[alive], Rows(alive // beams.size, alive, stepper.rows.grid))
        written, scores = extended.flatten(0, 1)[alive], totals.flatten()[alive]
    return best


def _merge(best: Hypotheses, ranks: Tensor, new: Hypotheses, new_ranks: Tensor) -> tuple[Hypotheses, Tensor]:
    merged, order = torch.cat([ranks, new_ranks], 1).sort(dim=1, descending=True, stable=True)
    order = order[:, : ranks.shape[1]]
    words = torch.cat([best.words, new.words], 1).take_along_dim(order[..., None], 1)
    log_probs = torch.cat([best.log_probs, new.log_probs], 1).gather(1, order)
    return Hypotheses(words, log_probs), merged[:, : ranks.shape[1]]


def diverse_search(
    start: Callable[[], Stepper], steps: int, options: DecodeOptions, filters: Sequence[Filter]
) -> Hypotheses:
    """Diverse beam search (Vijayakumar et al., 2018). Every group's best caption comes before any group's second."""
    beams = DiverseBeams(-(-options.beams // options.beam_groups), options.diversity)
    found = [beam_search(start(), beams, steps, options, filters, beams.size) for _ in range(options.beam_groups)]
    words, log_probs = (torch.stack(parts, 2) for parts in zip(*found, strict=True))  # (B, beams, groups, ...)
    order = rank(log_probs, (words != PAD).sum(3).clamp(min=1), options).argsort(dim=2, descending=True, stable=True)
    words, log_probs = words.take_along_dim(order[..., None], 2).flatten(1, 2), log_probs.gather(2, order).flatten(1)
    again = (words[:, :, None] == words[:, None]).all(3).tril(-1).any(2) | log_probs.isinf()
    keep = again.int().argsort(dim=1, stable=True)[:, : options.n_best]
    return Hypotheses(words.take_along_dim(keep[..., None], 1), log_probs.masked_fill(again, -math.inf).gather(1, keep))
