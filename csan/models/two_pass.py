"""A base model and its second pass, as one network."""

import importlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from csan.data.region_batch import RegionBatch
from csan.models.decoder import Base, Draft, Projected, SecondPass
from csan.models.layers import cached_weights
from csan.models.options import BASES, SECOND_PASSES, DecodeOptions, ModelOptions
from csan.models.rows import Rows
from csan.models.search import Hypotheses, WeightedDecoder, beam_search, rollout

# Decoding may run a little past the longest training caption: 20 steps for COCO's 16 words.
EXTRA_STEPS = 4
_TUNED_FEATURE_WIDTH = 384  # the features on which the default learning rate was chosen


def _lookup(entry: str) -> Any:
    module, name = entry.split(":")
    return getattr(importlib.import_module(f"csan.models.{module}"), name)


@contextmanager
def without_dropout(module: nn.Module) -> Iterator[None]:
    training = [each for each in module.modules() if each.training]
    for each in training:
        each.training = False
    try:
        yield
    finally:
        for each in training:
            each.training = True


class TwoPass(nn.Module):
    centre: Tensor
    scale: Tensor

    def __init__(self, options: ModelOptions, words: int, feature_width: int, max_length: int) -> None:
        super().__init__()
        self.steps = max_length + EXTRA_STEPS
        self.base: Base = _lookup(BASES[options.base])(options, words, feature_width)
        second = SECOND_PASSES[options.second_pass]
        self.second: SecondPass | None = _lookup(second)(options, words, self.base) if second else None
        self.register_buffer("centre", torch.zeros(feature_width))
        self.register_buffer("scale", torch.ones(()))

    def standardise_like(self, sample: Tensor) -> None:
        """Centre and scale features like `sample` (regions, D), so that one learning rate suits any extractor.

        A linear layer follows, so this changes where training starts and not what the model can express.
        """
        self.centre.copy_(sample.mean(0))
        # Adam moves every weight by about the rate, so a layer's output moves in proportion to its inputs' number.
        # Unscaled, 2048-wide features grow until they saturate the attention.
        damping = min(_TUNED_FEATURE_WIDTH / len(self.centre), 1)
        self.scale.copy_(damping / (sample - self.centre).square().mean().sqrt().clamp(min=1e-6))

    def project(self, images: RegionBatch) -> Projected:
        features = images.features.to(self.centre.dtype, copy=True).sub_(self.centre).mul_(self.scale)
        return self.base.project(RegionBatch(features, images.mask))

    def draft(self, projected: Projected, temperature: float = 0.0, gradients: bool = False) -> Draft:
        """The base's own caption for each image. It takes no reference, so none can leak into the second pass."""
        with without_dropout(self.base), torch.set_grad_enabled(gradients):
            if not gradients:
                projected = projected._replace(regions=projected.regions.detach())
            memory = self.base.encode(projected)
            rows = Rows.full(len(projected.regions), 1, projected.regions.device)
            result = rollout([WeightedDecoder(self.base, memory)], rows, self.steps, temperature)
        return Draft(result.words, result.summary, memory)


class Decoded(NamedTuple):
    found: Hypotheses
    draft: Tensor | None  # (B, M): the first model's, if it was asked for or needed


@torch.no_grad()
def decode(
    models: Sequence[tuple[TwoPass, float]], images: RegionBatch, options: DecodeOptions, with_draft: bool = False
) -> Decoded:
    """Caption with the mean distribution of some models in eval mode, each given with its base's share."""
    with cached_weights(*(model for model, _ in models)):
        decoders, drafts = [], []
        for model, fusion in models:
            projected = model.project(images)
            share = fusion if model.second else 1.0
            draft = model.draft(projected) if share < 1 or with_draft else None
            drafts.append(draft.words if draft else None)
            if share > 0:
                memory = draft.memory if draft else model.base.encode(projected)
                decoders.append(WeightedDecoder(model.base, memory, share / len(models)))
            if share < 1 and model.second and draft:
                decoders.append(WeightedDecoder(model.second, model.second.encode(draft), (1 - share) / len(models)))

        count, steps = len(images.features), max(model.steps for model, _ in models)
        if not options.temperature:
            return Decoded(beam_search(decoders, count, steps, options), drafts[0])
        rows = Rows.full(count, options.n_best, images.features.device)
        samples = rollout(decoders, rows, steps, options.temperature, options.no_repeat)
        return Decoded(Hypotheses(rows.spread(samples.words), rows.spread(samples.log_probs)), drafts[0])
