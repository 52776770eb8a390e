"""Teacher forcing, with no work spent on padding."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from csan.data.region_batch import to_device
from csan.data.vocabulary import BOS
from csan.models.decoder import Decoder, Memory, Step, select
from csan.models.rows import Rows
from csan.models.search import draw


class PackedCaptions(NamedTuple):
    """R captions, longest first, laid out step by step: step t holds the first `sizes[t]` of them."""

    previous: Tensor  # (T,) the word that each token reads
    targets: Tensor  # (T,) the word that it predicts
    images: Tensor  # (T,)
    positions: Tensor  # (T,) t / the caption's length
    rows: Rows
    sizes: list[int]

    @classmethod
    def pack(cls, by_image: Sequence[Sequence[Sequence[int]]]) -> "PackedCaptions":
        """by_image: each image's captions as word ids, with their EOS."""
        each = max(map(len, by_image))
        slots = {b * each + c: caption for b, captions in enumerate(by_image) for c, caption in enumerate(captions)}
        order = np.array(sorted(slots, key=lambda slot: -len(slots[slot])))
        lengths = np.array([len(slots[slot]) for slot in order])
        words = np.full((len(order), lengths[0] + 1), BOS)
        for row, slot in enumerate(order):
            words[row, 1 : lengths[row] + 1] = slots[slot]
        step, row_of = np.nonzero(np.arange(lengths[0])[:, None] < lengths)
        previous, targets, images, image, slot = (
            torch.from_numpy(array).long()
            for array in (words[row_of, step], words[row_of, step + 1], order[row_of] // each, order // each, order)
        )
        positions = torch.from_numpy((step + 1) / lengths[row_of]).float()
        rows = Rows(image, slot, (len(by_image), each))
        return cls(previous, targets, images, positions, rows, np.bincount(step).tolist())

    def to(self, device: torch.device) -> "PackedCaptions":
        assert self.rows.slot is not None
        previous, targets, images, positions = (to_device(tensor, device) for tensor in self[:4])
        rows = Rows(to_device(self.rows.image, device), to_device(self.rows.slot, device), self.rows.grid)
        return PackedCaptions(previous, targets, images, positions, rows, self.sizes)


def teacher_force(decoder: Decoder, memory: Memory, captions: PackedCaptions, sampling: float = 0.0) -> list[Step]:
    """Every step's result; their outputs, joined, line up with `captions.targets`.

    With scheduled sampling, a word is replaced, with probability `sampling`, by one that the model draws.
    """
    previous, rows = captions.previous.split(captions.sizes), captions.rows
    inputs = () if sampling else decoder.embed(captions.previous, captions.images, memory).split(captions.sizes)
    state = decoder.start(captions.sizes[0])
    steps: list[Step] = []
    for t, size in enumerate(captions.sizes):
        if size < len(rows.image):
            rows, state = rows.select(slice(size)), select(state, slice(size))
        if sampling:
            words = _sometimes_drawn(decoder, steps[-1].output[:size], previous[t], sampling) if t else previous[t]
        steps.append(
            decoder.step(decoder.embed(words, rows.image, memory) if sampling else inputs[t], state, memory, rows)
        )
        state = steps[-1].state
    return steps


@torch.no_grad()
def _sometimes_drawn(decoder: Decoder, output: Tensor, words: Tensor, probability: float) -> Tensor:
    drawn = draw(decoder.logits(output).float().log_softmax(1))
    return drawn.where(torch.rand(len(words), device=words.device) < probability, words)
