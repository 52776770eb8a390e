"""The training images, and the batches that a seed and an epoch make of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from csan import ranks
from csan.data.batches import read_ahead
from csan.data.features.file import FeatureFile
from csan.data.region_batch import RegionBatch, pad_words, to_device
from csan.models.packed import PackedCaptions
from csan.text.vocabulary import SPECIALS

References = Sequence[Sequence[int]]  # one image's whole captions as word ids, each with its EOS
# A draft's word that training captions use n times is hidden with probability this / (this + n).
_HIDING = 2.0


class Rewrite(NamedTuple):
    """An image's draft from outside, and its references as the second pass spells them."""

    draft: Sequence[int]
    references: References


class Drafted(NamedTuple):
    """The images of a batch that have a draft from outside."""

    images: Tensor  # (B',) their places in the batch
    words: Tensor  # (B', M)
    captions: PackedCaptions
    references: list[References]
    tokens: int  # in the whole step, over all processes


class Batch(NamedTuple):
    """This process's share of a step."""

    images: RegionBatch
    captions: PackedCaptions
    references: list[References]
    tokens: int  # in the whole step, over all processes
    own_drafts: bool = True  # whether the second pass rewrites the base's captions, and not `drafted`
    drafted: Drafted | None = None


@dataclass(frozen=True)
class Examples:
    features: FeatureFile
    rows: Sequence[int]
    references: Sequence[References]
    max_length: int
    rewrites: Sequence[Rewrite | None] | None = None  # with drafts from outside; None for an image that has none
    copies_from: int = 0  # the vocabulary's size, where the second pass must learn to copy words that it lacks

    def steps(self, batch_size: int) -> int:
        return -(-len(self.rows) // batch_size)

    def drawn(self, most: int, seed: int, epoch: int) -> "Examples":
        """With at most `most` captions of each image. Later epochs take the others in turn."""
        chance = np.random.default_rng(seed)
        kept = [np.roll(chance.permutation(len(each)), -most * epoch)[:most] for each in self.references]
        references = [[each[place] for place in own] for each, own in zip(self.references, kept, strict=True)]
        rewrites = self.rewrites and [
            each and each._replace(references=[each.references[place] for place in own])
            for each, own in zip(self.rewrites, kept, strict=True)
        ]
        return replace(self, references=references, rewrites=rewrites)

    def batches(
        self, batch_size: int, seed: int, epoch: int, start: int, device: torch.device, hide: bool = False
    ) -> Iterator[Batch | None]:
        """An epoch's steps from `start` on. None where a step has fewer images than there are processes."""
        order = np.random.default_rng([seed, epoch]).permutation(len(self.rows)).tolist()
        steps = (order[step * batch_size : (step + 1) * batch_size] for step in range(start, self.steps(batch_size)))
        return read_ahead(lambda indices: self.load(indices, device, (seed, epoch) if hide else None), steps)

    def load(
        self, indices: Sequence[int], device: torch.device, hiding: tuple[int, int] | None = None, shared: bool = True
    ) -> Batch | None:
        """`hiding` seeds the choice of draft words that are passed off as unknown. Processes split what is `shared`."""
        if not (mine := ranks.share(indices) if shared else indices):
            return None
        references = [self.references[index] for index in mine]
        images = RegionBatch.pad([self.features.features(self.rows[index]) for index in mine])
        batch = Batch(images.to(device), self._pack(references).to(device), references, self._tokens(indices))
        if self.rewrites is None:
            return batch
        rewrites = {
            place: self._hidden(rewrite, (*hiding, index)) if hiding and self.copies_from else rewrite
            for place, index in enumerate(mine)
            if (rewrite := self.rewrites[index])
        }
        if not rewrites:
            return batch._replace(own_drafts=False)
        references = [each.references for each in rewrites.values()]
        drafted = Drafted(
            to_device(torch.tensor(list(rewrites)), device),
            pad_words([each.draft for each in rewrites.values()], device),
            self._pack(references).to(device),
            references,
            self._tokens([index for index in indices if self.rewrites[index]]),
        )
        return batch._replace(own_drafts=False, drafted=drafted)

    @cached_property
    def word_counts(self) -> np.ndarray:
        words = np.fromiter((word for each in self.references for caption in each for word in caption), np.int64)
        return np.bincount(words, minlength=self.copies_from)

    def _hidden(self, rewrite: Rewrite, seed: tuple[int, ...]) -> Rewrite:
        """With some rarer words of the draft spelt as if the vocabulary lacked them, so that copying is learnt
        even where every training word is known."""
        known, draft = self.copies_from, list(rewrite.draft)
        chances = dict(zip(draft, np.random.default_rng(seed).random(len(draft)), strict=True))
        hidden = {
            word: known + draft.index(word)
            for word, chance in chances.items()
            if SPECIALS <= word < known and chance < _HIDING / (_HIDING + self.word_counts[word])
        }
        draft, *references = ([hidden.get(word, word) for word in each] for each in (draft, *rewrite.references))
        return Rewrite(draft, references)

    def _pack(self, references: Sequence[References]) -> PackedCaptions:
        return PackedCaptions.pack([[self._cut(caption) for caption in each] for each in references])

    def _tokens(self, indices: Sequence[int]) -> int:
        return sum(len(self._cut(caption)) for index in indices for caption in self.references[index])

    def _cut(self, caption: Sequence[int]) -> Sequence[int]:
        # A cut caption loses its EOS too: ending it there would teach the model to stop in mid-phrase.
        return caption if len(caption) <= self.max_length + 1 else caption[: self.max_length]
