"""From regions to captions: the base's draft, the decoders that take part, and the search."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import torch
from torch import Tensor

from csan.data.region_batch import RegionBatch
from csan.decoding.beam import Beams, Hypotheses, beam_search, diverse_search
from csan.decoding.constrained import FEWEST_BEAMS, ConstrainedBeams, Required, longest
from csan.decoding.filters import USUAL, EndWord, Filter, Forbid, NoRepeat, no_specials
from csan.decoding.options import DecodeOptions
from csan.decoding.sample import random_points, rollout, stratified_points
from csan.decoding.stepper import Stepper, WeightedDecoder
from csan.models.decoder import Draft, Projected, summarise
from csan.models.nn.rows import Rows
from csan.models.nn.step_linear import cached_weights
from csan.models.two_pass import TwoPass, without_dropout
from csan.text.vocabulary import UNK

SAMPLE_TEMPERATURE = 0.7  # of stratified samples: at 1, label smoothing leaves a random word in most


class Guidance(NamedTuple):
    """What a search knows of each image besides its regions."""

    seeds: Sequence[int]  # for a temperature
    required: Sequence[Required] = ()
    forbidden: Forbid | None = None
    joining: Tensor | None = None  # (K,), as for `EndWord`
    needed: int | None = None  # as for `Beams`


class Decoded(NamedTuple):
    found: Hypotheses
    draft: Tensor | None  # (B, M): the first model's, if it was asked for or needed
    samples: Tensor | None = None  # (B, samples, T), if they were asked for


def make_draft(
    model: TwoPass, projected: Projected, words: Tensor | None = None, filters: Sequence[Filter] = USUAL
) -> Draft:
    """What the second pass rewrites: `words` (B, M) from outside, or else the base's own caption for each image.

    It takes no reference, so none can leak into the second pass.
    """
    with without_dropout(model.base), torch.no_grad():
        mean = None if projected.mean is None else projected.mean.detach()
        projected = projected._replace(regions=projected.regions.detach(), mean=mean)
        images = None if projected.features is None else RegionBatch(projected.features, projected.mask)
        memory = model.encode(projected)
        if words is not None and model.second:
            known = words.masked_fill(words >= model.base.words, UNK)
            summary = summarise(model.base, memory, known) if model.second.needs_summary else None
            return Draft(words if model.second.copies else known, summary, memory, images)
        rows = Rows.full(len(projected.regions), 1, projected.regions.device)
        result = rollout(Stepper([WeightedDecoder(model.base, memory)], rows), model.steps, filters=filters)
    return Draft(result.words, result.summary, memory, images)


def weighted_decoders(
    models: Sequence[tuple[TwoPass, float]],
    images: RegionBatch,
    with_draft: bool = False,
    drafts: Tensor | None = None,
    forbidden: Forbid | None = None,
) -> tuple[list[WeightedDecoder], Tensor | None]:
    """Every decoder with a share above 0, and the first model's draft. Each model is given with its base's share."""
    decoders, first = [], None
    filters = USUAL if forbidden is None else (*USUAL, forbidden)
    for index, (model, fusion) in enumerate(models):
        projected = model.project(images)
        share = fusion if model.second else 1.0
        wanted = share < 1 or (with_draft and drafts is None and not index)
        draft = make_draft(model, projected, drafts, filters) if wanted else None
        first = draft.words if draft and not index else first
        if share > 0:
            memory = draft.memory if draft else model.encode(projected)
            decoders.append(WeightedDecoder(model.base, memory, share / len(models)))
        if share < 1 and model.second and draft:
            decoders.append(WeightedDecoder(model.second, model.second.encode(draft), (1 - share) / len(models)))
    return decoders, first


@torch.no_grad()
def decode(
    models: Sequence[tuple[TwoPass, float]],
    images: RegionBatch,
    options: DecodeOptions,
    with_draft: bool = False,
    drafts: Tensor | None = None,
    samples: int = 0,
    guidance: Guidance | None = None,
) -> Decoded:
    """Caption with the mean distribution of some models in eval mode. drafts: (B, M), in place of the bases' own.

    `samples` asks for that many more captions of each image, which stand for the whole distribution.
    """
    count, device = len(images.features), images.features.device
    seeds, required, forbidden, joining, needed = guidance or Guidance(range(count))
    steps, spread = max(model.steps for model, _ in models), None
    filters: list[Filter] = [] if forbidden is None else [forbidden]
    filters += [NoRepeat(options.no_repeat)] if options.no_repeat else []

    def start(each: int = 1) -> Stepper:
        return Stepper(decoders, Rows.full(count, each, device))

    def sample(each: int, temperature: float, points: Tensor, filters: Sequence[Filter]) -> Hypotheses:
        words, log_probs, *_ = rollout(start(each), steps, temperature, filters, True, points.to(device))
        assert log_probs is not None
        return Hypotheses(words.unflatten(0, (count, -1)), log_probs.view(count, -1))

    with cached_weights(*(model for model, _ in models)):
        decoders, draft = weighted_decoders(models, images, with_draft, drafts, forbidden)
        if samples:
            spread = sample(samples, SAMPLE_TEMPERATURE, stratified_points(count, samples, steps), USUAL).words
        if options.temperature:
            points = random_points(seeds, options.n_best, steps)
            return Decoded(sample(options.n_best, options.temperature, points, [*USUAL, *filters]), draft, spread)
        if required:
            # Mentions lengthen a caption, though no model writes well far past the length that it learnt.
            steps = max(steps, *(longest(each) + 2 for each in required))
            beams = ConstrainedBeams(max(options.beams, FEWEST_BEAMS), required, steps, device)
            if joining is not None:
                filters.append(EndWord([list(chain(*each)) for each in required], joining))
            found = beam_search(start(), beams, steps, options, [no_specials, *filters], options.n_best)
        elif options.beam_groups > 1:
            found = diverse_search(start, steps, options, [*USUAL, *filters])
        else:
            found = beam_search(
                start(), Beams(options.beams, needed), steps, options, [*USUAL, *filters], options.n_best
            )
    return Decoded(found, draft, spread)
