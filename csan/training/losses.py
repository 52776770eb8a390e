"""The two losses. Each is a sum over tokens, so that the shares of several processes add up."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from csan.data.vocabulary import PAD, SPECIALS, UNK
from csan.models.decoder import Decoder, Memory
from csan.models.layers import cached_weights
from csan.models.rows import Rows
from csan.models.search import WeightedDecoder, rollout
from csan.models.teacher import teacher_force
from csan.models.two_pass import TwoPass, without_dropout
from csan.project.train_options import TrainOptions
from csan.training.examples import Batch
from csan.training.reward import Reward


class Term(NamedTuple):
    """One decoder's part of a step."""

    loss: Tensor  # summed over tokens
    tokens: Tensor | int  # what to divide it by
    shown: Tensor  # for the log: the summed loss, or the summed reward


class _SmoothedLoss(torch.autograd.Function):
    """Summed cross-entropy of logits (T, K) against 1 - e on the target and e / (K - 1) on each other word.

    Its gradient is the softmax less that distribution, made in place; autograd would fill four more (T, K) tensors.
    """

    @staticmethod
    def forward(ctx: Any, logits: Tensor, targets: Tensor, smoothing: float) -> Tensor:
        log_probs = logits.log_softmax(1, dtype=torch.promote_types(logits.dtype, torch.float32))
        each = smoothing / (logits.shape[1] - 1)
        ctx.save_for_backward(log_probs, targets)
        ctx.each, ctx.extra = each, 1 - smoothing - each
        return -(ctx.extra * log_probs.gather(1, targets[:, None]).sum() + (each * log_probs.sum() if each else 0))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        log_probs, targets = ctx.saved_tensors
        gap = log_probs.exp_().sub_(ctx.each)
        gap.scatter_add_(1, targets[:, None], gap.new_full((len(gap), 1), -ctx.extra))
        return gap.mul_(grad), None, None


def passes(model: TwoPass, batch: Batch, options: TrainOptions) -> Iterator[tuple[str, Decoder, Memory]]:
    """Each decoder that trains, with its memory. The draft is made from the image alone."""
    projected = model.project(batch.images)
    if not options.freeze_base:
        yield "base", model.base, model.base.encode(projected)
    if model.second:
        draft = model.draft(projected, float(options.drafts == "sampled"), options.base_gradients)
        if options.draft_noise:
            noise = torch.rand(draft.words.shape, device=draft.words.device) < options.draft_noise
            draft = draft._replace(words=draft.words.masked_fill(noise & (draft.words >= SPECIALS), UNK))
        yield "second", model.second, model.second.encode(draft)


def cross_entropy(model: TwoPass, batch: Batch, options: TrainOptions, sampling: float = 0.0) -> dict[str, Term]:
    """Equations 22 and 23."""
    terms = {}
    with cached_weights(model):
        for name, decoder, memory in passes(model, batch, options):
            outputs = torch.cat([step.output for step in teacher_force(decoder, memory, batch.captions, sampling)])
            loss = _SmoothedLoss.apply(decoder.logits(outputs), batch.captions.targets, options.label_smoothing)
            loss = loss + decoder.extra_loss(outputs, batch.captions.positions)
            terms[name] = Term(loss, len(outputs), loss.detach())
    return terms


def self_critical(model: TwoPass, batch: Batch, options: TrainOptions, reward: Reward) -> dict[str, Term]:
    """REINFORCE on CIDEr-D (Rennie et al., 2017), for each decoder on its own samples."""
    terms, images, device = {}, len(batch.references), batch.images.features.device
    with cached_weights(model):
        greedy = {}
        if options.baseline == "greedy":
            with without_dropout(model), torch.no_grad():
                for name, decoder, memory in passes(model, batch, TrainOptions(freeze_base=options.freeze_base)):
                    words = rollout([WeightedDecoder(decoder, memory)], Rows.full(images, 1, device), model.steps).words
                    greedy[name] = reward(words, batch.references)
        for name, decoder, memory in passes(model, batch, options):
            rows = Rows.full(images, options.samples, device)
            # Label smoothing leaves a random word in most samples at temperature 1, and their rewards are then noise.
            samples = rollout([WeightedDecoder(decoder, memory)], rows, model.steps, options.sample_temperature)
            rewards = reward(samples.words, batch.references)  # (B, samples)
            baseline = greedy[name] if greedy else (rewards.sum(1, keepdim=True) - rewards) / (options.samples - 1)
            loss = -((rewards - baseline).flatten() * samples.policy_log_probs).sum()
            terms[name] = Term(loss, (samples.words != PAD).sum(), rewards.mean(1).sum())
    return terms
