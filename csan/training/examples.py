"""The training images, and the batches that a seed and an epoch make of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from csan import ranks
from csan.data.batches import read_ahead, read_regions
from csan.data.feature_file import FeatureFile
from csan.data.region_batch import RegionBatch
from csan.models.teacher import PackedCaptions

References = Sequence[Sequence[int]]  # one image's whole captions as word ids, each with its EOS


class Batch(NamedTuple):
    """This process's share of a step."""

    images: RegionBatch
    captions: PackedCaptions
    references: list[References]
    tokens: int  # in the whole step, over all processes


@dataclass(frozen=True)
class Examples:
    features: FeatureFile
    rows: Sequence[int]
    references: Sequence[References]
    max_length: int

    def steps(self, batch_size: int) -> int:
        return -(-len(self.rows) // batch_size)

    def batches(
        self, batch_size: int, seed: int, epoch: int, start: int, device: torch.device
    ) -> Iterator[Batch | None]:
        """An epoch's steps from `start` on. None where a step has fewer images than there are processes."""
        order = np.random.default_rng([seed, epoch]).permutation(len(self.rows)).tolist()
        steps = (order[step * batch_size : (step + 1) * batch_size] for step in range(start, self.steps(batch_size)))
        return read_ahead(lambda indices: self.load(indices, device), steps)

    def load(self, indices: Sequence[int], device: torch.device) -> Batch | None:
        if not (mine := ranks.share(indices)):
            return None
        tokens = sum(len(self._cut(caption)) for index in indices for caption in self.references[index])
        references = [self.references[index] for index in mine]
        captions = PackedCaptions.pack([[self._cut(caption) for caption in each] for each in references])
        images = read_regions(self.features, (self.rows[index] for index in mine))
        return Batch(images.to(device), captions.to(device), references, tokens)

    def _cut(self, caption: Sequence[int]) -> Sequence[int]:
        # A cut caption loses its EOS too: ending it there would teach the model to stop in mid-phrase.
        return caption if len(caption) <= self.max_length + 1 else caption[: self.max_length]
