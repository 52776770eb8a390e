"""One caption a row, greedy or sampled: for drafts, for self-critical training and for --temperature."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from csan.decoding.filters import USUAL, Filter, filtered
from csan.decoding.stepper import Stepper
from csan.device import launch_bound
from csan.models.nn.draw import draw
from csan.models.nn.rows import Rows
from csan.text.vocabulary import BOS, EOS, PAD


class Rollout(NamedTuple):
    words: Tensor  # (R, T): EOS included, PAD after it
    log_probs: Tensor | None  # (R,) under the model, if they were asked for
    policy_log_probs: Tensor | None  # (R,) under the distribution that was sampled; None for a greedy rollout
    summary: Tensor  # (R, H): the first decoder's, from the step at which each row ended


class _Sample(torch.autograd.Function):
    """A word (R,) from logits (R, K), and its log-probability. That has the gradient (one-hot - softmax) / temperature,
    which is made in place."""

    @staticmethod
    def forward(
        ctx: Any, logits: Tensor, allowed: Callable[[Tensor], Tensor], temperature: float, points: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        exact = logits.to(torch.promote_types(logits.dtype, torch.float32))
        odds = allowed(exact / temperature).softmax(1)
        words = draw(odds, points)
        ctx.save_for_backward(odds, words)
        ctx.temperature = temperature
        return words, odds.gather(1, words[:, None]).squeeze(1).log()

    @staticmethod
    def backward(ctx: Any, _: Tensor, grad: Tensor) -> tuple[Tensor, None, None, None]:
        odds, words = ctx.saved_tensors
        grad = grad[:, None] / ctx.temperature
        return odds.mul_(-grad).scatter_add_(1, words[:, None], grad), None, None, None


def rollout(
    stepper: Stepper,
    steps: int,
    temperature: float = 0.0,
    filters: Sequence[Filter] = USUAL,
    scored: bool = False,
    points: Tensor | None = None,
) -> Rollout:
    """Greedy at temperature 0. points: (steps, R, 1), for `draw`, in place of torch's random numbers."""
    count, device = len(stepper.rows.image), stepper.rows.image.device
    words, place = torch.full((count,), BOS, device=device), torch.arange(count, device=device)
    written = words.new_empty(count, 0)
    places, chosen, log_probs, policies, summaries = [], [], [], [], []

    for t in range(steps):
        scores = stepper.step(words, normalised=scored)
        allowed = partial(filtered, written=written, rows=stepper.rows, filters=filters)
        if temperature:
            words, policy = _Sample.apply(scores, allowed, temperature, None if points is None else points[t, place])
            policies.append(policy)
        else:
            words = allowed(scores.detach()).argmax(1)
        if scored:
            log_probs.append(scores.gather(1, words[:, None]).squeeze(1))
        places.append(place)
        chosen.append(words)
        summaries.append(stepper.decoders[0].decoder.summary(stepper.last[0]))
        written = torch.cat([written, words[:, None]], 1)
        # Finished rows leave. On a GPU, asking which they are would stall the host.
        if not launch_bound(device) and (ended := words == EOS).any():
            keep = (~ended).nonzero().squeeze(1)
            if not len(keep):
                break
            stepper.select(keep, stepper.rows.select(keep))
            words, place, written = words[keep], place[keep], written[keep]

    cells = None if launch_bound(device) else torch.cat([t * count + each for t, each in enumerate(places)])

    def by_row(by_step: list[Tensor]) -> Tensor:
        """(R, T, ...), with zeros where a row had left."""
        return Rows(place, cells, (len(places), count)).spread(torch.cat(by_step)).transpose(0, 1)

    words = by_row(chosen)
    ends = words == EOS
    late = ends.cumsum(1) > ends
    model, sampled = (by_row(each).masked_fill(late, 0).sum(1) if each else None for each in (log_probs, policies))
    summary = by_row(summaries)[places[0], (~late).sum(1) - 1]
    return Rollout(words.masked_fill(late, PAD), model, sampled, summary)


def random_points(seeds: Sequence[int], each: int, steps: int) -> Tensor:
    """(steps, B x each, 1). An image's depend on its seed alone, so its samples are the same in any batch."""
    return 1 - torch.cat([torch.rand(steps, each, 1, generator=torch.Generator().manual_seed(s)) for s in seeds], 1)


def stratified_points(images: int, each: int, steps: int) -> Tensor:
    """As `random_points`, but evenly spaced, in a fixed shuffle. So fewer samples stand for the distribution."""
    fixed = torch.Generator().manual_seed(0)
    points = (torch.stack([torch.randperm(each, generator=fixed) for _ in range(steps)]) + 0.5) / each
    return points.repeat(1, images)[..., None]
