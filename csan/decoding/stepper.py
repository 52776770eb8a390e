"""Stepping one or more decoders together, a word at a time."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from csan.models.decoder import Decoder, Memory, Step, select
from csan.models.nn.rows import Rows
from csan.text.vocabulary import UNK


class WeightedDecoder(NamedTuple):
    decoder: Decoder
    memory: Memory
    weight: float = 1.0


class Stepper:
    """Holds the decoders' states for some rows."""

    def __init__(self, decoders: Sequence[WeightedDecoder], rows: Rows) -> None:
        self.decoders, self.rows = decoders, rows
        self.last: list[Step] = []  # each decoder's latest step
        self._states = [decoder.start(memory, rows) for decoder, memory, _ in decoders]

    def step(self, words: Tensor, normalised: bool = True) -> Tensor:
        """Read the previous words (R,). Returns the log of the decoders' mean distribution, (R, K).

        It is wider where a decoder copies words that the vocabulary lacks. To the others, such a word is UNK.
        Unless `normalised`, a row may be off by a constant.
        """
        alone, images, self.last, log_probs = len(self.decoders) == 1, self.rows.image, [], []
        for (decoder, memory, _), state in zip(self.decoders, self._states, strict=True):
            seen = words if alone or decoder.copies else words.masked_fill(words >= decoder.words, UNK)
            self.last.append(decoder.step(decoder.embed(seen, images, memory), state, memory, self.rows))
            logits = decoder.logits(self.last[-1].output, images, memory)
            log_probs.append(logits if alone and not normalised else logits.log_softmax(1, dtype=decoder.dtype))
        self._states = [step.state for step in self.last]
        return log_probs[0] if alone else self._mean(log_probs)

    def select(self, parents: Tensor, rows: Rows) -> None:
        """Go on with `rows`, each of which continues the present row that `parents` names."""
        self.rows, self._states = rows, [select(state, parents) for state in self._states]

    def _mean(self, log_probs: Sequence[Tensor]) -> Tensor:
        known, widest = self.decoders[0].decoder.words, max(log_probs, key=lambda each: each.shape[1])
        if widest.shape[1] > known:
            # The others can only say that some rare word comes next. They leave the choice to one that copies.
            which = torch.cat([widest[:, UNK, None], widest[:, known:]], 1).log_softmax(1)[:, 1:]
            log_probs = [
                F.pad(each, (0, widest.shape[1] - each.shape[1]), value=-math.inf)
                if each.shape[1] > known
                else torch.cat([each, each[:, UNK, None] + which], 1)
                for each in log_probs
            ]
        weighted = [each + math.log(weight) for each, (_, _, weight) in zip(log_probs, self.decoders, strict=True)]
        return functools.reduce(torch.logaddexp, weighted)
