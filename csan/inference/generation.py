"""Generating captions for a batch, or for rows of a feature file on every process."""

from collections.abc import Sequence
from typing import NamedTuple

from csan import console, ranks
from csan.data.batches import chunks, read_ahead, read_regions
from csan.data.feature_file import FeatureFile
from csan.data.region_batch import RegionBatch
from csan.device import Compute
from csan.models.options import DecodeOptions
from csan.models.two_pass import TwoPass, decode


class Generation(NamedTuple):
    """What the model wrote for one image, as word ids."""

    captions: list[list[int]]  # best first
    log_probs: list[float]
    draft: list[int]


def decode_batch_size(options: DecodeOptions, compute: Compute) -> int:
    return max((192 if compute.device.type == "cpu" else 1536) // max(options.beam_size, options.n_best), 1)


def generate(
    models: Sequence[tuple[TwoPass, float]], images: RegionBatch, options: DecodeOptions, compute: Compute, drafts: bool
) -> list[Generation]:
    with compute.autocast():
        found, draft = decode(models, images.to(compute.device), options, drafts)
    results = []
    first_drafts = draft.tolist() if draft is not None else [[]] * len(found.words)
    for captions, log_probs, words in zip(found.words.tolist(), found.log_probs.tolist(), first_drafts, strict=True):
        kept = max(sum(value > float("-inf") for value in log_probs), 1)
        results.append(Generation(captions[:kept], log_probs[:kept], words))
    return results


def generate_rows(
    models: Sequence[tuple[TwoPass, float]],
    features: FeatureFile,
    rows: Sequence[int],
    options: DecodeOptions,
    compute: Compute,
    drafts: bool = False,
) -> list[Generation]:
    """Each row is decoded by exactly one process, and every process gets all the results, in order."""
    # Whole batches are shared out, so that the results do not depend on the number of processes.
    batches = list(chunks(rows, decode_batch_size(options, compute)))
    mine, results = ranks.share(batches), []
    with console.progress("Captioning", len(mine)) as advance:
        for images in read_ahead(lambda batch: read_regions(features, batch), mine):
            results.append(generate(models, images, options, compute, drafts))
            advance(1)
    shares = ranks.gather(results)
    return [each for index in range(len(batches)) for each in shares[index % len(shares)][index // len(shares)]]
