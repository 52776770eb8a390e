"""Choosing words: one batched beam search, and one rollout for greedy and sampled captions."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from csan.data.vocabulary import BOS, EOS, PAD, UNK
from csan.models.decoder import Decoder, Memory, State, select
from csan.models.options import DecodeOptions
from csan.models.rows import Rows


class WeightedDecoder(NamedTuple):
    decoder: Decoder
    memory: Memory
    weight: float = 1.0


def predict(
    decoders: Sequence[WeightedDecoder], words: Tensor, states: list[State], rows: Rows
) -> tuple[Tensor, list[State]]:
    """Step every decoder on the previous words (R,). Returns the log of their mean distribution, (R, K)."""
    log_probs, after = [], []
    for (decoder, memory, weight), state in zip(decoders, states, strict=True):
        step = decoder.step(decoder.embed(words, rows.image, memory), state, memory, rows)
        own = decoder.logits(step.output).log_softmax(1, dtype=decoder.output.weight.dtype)
        log_probs.append(own if len(decoders) == 1 else own + math.log(weight))
        after.append(step.state)
    return log_probs[0] if len(decoders) == 1 else torch.stack(log_probs).logsumexp(0), after


def forbid(log_probs: Tensor, written: Tensor, no_repeat: int = 0) -> Tensor:
    """Rule out PAD, BOS, UNK, an empty caption and repeated runs of words. written: (R, t)."""
    log_probs = log_probs.clone() if log_probs.requires_grad else log_probs
    for word in (PAD, BOS, UNK) if written.shape[1] else (PAD, BOS, UNK, EOS):
        log_probs[:, word].fill_(-math.inf)
    if 0 < no_repeat <= written.shape[1]:
        runs = written.unfold(1, no_repeat, 1)  # (R, runs, n)
        repeats = (runs[..., :-1] == written[:, None, written.shape[1] - no_repeat + 1 :]).all(2)
        log_probs.scatter_(1, runs[..., -1].where(repeats, PAD), -math.inf)
    return log_probs


class Hypotheses(NamedTuple):
    words: Tensor  # (B, n, T): EOS included, PAD after it
    log_probs: Tensor  # (B, n), best first; -inf where the search found fewer than n


def beam_search(decoders: Sequence[WeightedDecoder], images: int, steps: int, options: DecodeOptions) -> Hypotheses:
    """Keep each image's best extensions; those that end are set aside. Unfinished beams only fill places
    that no finished caption takes. A beam that can no longer win is dropped, which changes no result."""
    device, n = decoders[0].decoder.output.weight.device, options.n_best
    beams, penalty = max(options.beam_size, n), options.length_penalty or 0.0
    first = torch.arange(images, device=device)
    rows = Rows(first, first * beams, (images, beams))
    states = [weighted.decoder.start(images) for weighted in decoders]
    written = torch.full((images, 1), BOS, device=device)  # (R, 1 + t)
    scores = torch.zeros(images, dtype=states[0][0].dtype, device=device)  # (R,)
    best = Hypotheses(torch.full((images, n, steps), PAD, device=device), scores.new_full((images, n), -math.inf))
    ranks = best.log_probs.clone()

    for t in range(1, steps + 1):
        log_probs, states = predict(decoders, written[:, -1], states, rows)
        each = min(beams, log_probs.shape[1])
        top, words = forbid(log_probs, written[:, 1:], options.no_repeat).topk(each)
        totals, picks = rows.spread(scores[:, None] + top, -math.inf).flatten(1).topk(beams)  # (B, beams)
        words = rows.spread(words).flatten(1).gather(1, picks)
        parents = rows.spread(torch.arange(len(scores), device=device)).gather(1, picks // each)
        extended = torch.cat([written[parents], words[..., None]], 2)

        ended = words == EOS
        candidates = Hypotheses(torch.nn.functional.pad(extended[..., 1:], (0, steps - t), value=PAD), totals)
        rank = totals / t**penalty
        best, ranks = _merge(best, ranks, candidates, rank.where(ended, -math.inf))
        if t == steps:
            best, _ = _merge(best, ranks.where(ranks.isinf(), math.inf), candidates, rank.where(~ended, -math.inf))
            break

        # Log-probabilities only fall, so this is the best rank that a beam could still reach.
        hopeful = totals / steps**penalty > ranks[:, -1:]
        alive = (hopeful & ~ended).flatten().nonzero().squeeze(1)
        if not len(alive):
            break
        rows = Rows(alive // beams, alive, rows.grid)
        states = [select(state, parents.flatten()[alive]) for state in states]
        written, scores = extended.flatten(0, 1)[alive], totals.flatten()[alive]
    return best


def _merge(best: Hypotheses, ranks: Tensor, new: Hypotheses, new_ranks: Tensor) -> tuple[Hypotheses, Tensor]:
    merged, order = torch.cat([ranks, new_ranks], 1).sort(dim=1, descending=True, stable=True)
    order = order[:, : ranks.shape[1]]
    words = torch.cat([best.words, new.words], 1).take_along_dim(order[..., None], 1)
    return Hypotheses(words, torch.cat([best.log_probs, new.log_probs], 1).gather(1, order)), merged[
        :, : ranks.shape[1]
    ]


class Rollout(NamedTuple):
    words: Tensor  # (R, T): EOS included, PAD after it
    log_probs: Tensor  # (R,) under the model
    policy_log_probs: Tensor  # (R,) under the distribution that was sampled; zero for a greedy rollout
    summary: Tensor  # (R, H): the first decoder's, from the step at which each row ended


def rollout(
    decoders: Sequence[WeightedDecoder], rows: Rows, steps: int, temperature: float = 0.0, no_repeat: int = 0
) -> Rollout:
    """One caption a row: greedy at temperature 0, else sampled."""
    count, device = len(rows.image), rows.image.device
    states = [weighted.decoder.start(count) for weighted in decoders]
    summary = states[0][0]
    total, policy = summary.new_zeros(count), summary.new_zeros(count)
    written = torch.full((count, steps), PAD, device=device)
    words, place = torch.full((count,), BOS, device=device), torch.arange(count, device=device)
    alive = torch.ones(count, dtype=torch.bool, device=device)

    for t in range(steps):
        log_probs, states = predict(decoders, words, states, rows)
        allowed = forbid(log_probs, written[place, :t], no_repeat)
        if temperature:
            odds = (allowed if temperature == 1 else allowed / temperature).log_softmax(1)
            words = draw(odds.detach())
            policy = policy.index_add(0, place, odds.gather(1, words[:, None]).squeeze(1).where(alive, 0))
        else:
            words = allowed.argmax(1)
        total = total.index_add(0, place, allowed.detach().gather(1, words[:, None]).squeeze(1).where(alive, 0))
        summary = summary.index_copy(0, place, states[0][0].where(alive[:, None], summary[place]))
        written[:, t].index_copy_(0, place, words.where(alive, PAD))
        alive = alive & (words != EOS)
        # Finished rows leave on a CPU. On a GPU, asking which they are would stall the host.
        if device.type == "cpu" and not alive.all():
            keep = alive.nonzero().squeeze(1)
            if not len(keep):
                return Rollout(written[:, : t + 1], total, policy, summary)
            rows, states = rows.select(keep), [select(state, keep) for state in states]
            words, place, alive = words[keep], place[keep], alive[keep]
    return Rollout(written, total, policy, summary)


def draw(log_probs: Tensor) -> Tensor:
    """One word from each row of (R, K). torch.multinomial draws K random numbers a row; this draws one."""
    cumulative = log_probs.exp().cumsum(1)
    point = (1 - torch.rand_like(cumulative[:, :1])) * cumulative[:, -1:]
    return torch.searchsorted(cumulative, point).squeeze(1).clamp(max=log_probs.shape[1] - 1)
