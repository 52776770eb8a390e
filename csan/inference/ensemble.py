"""One or more of csan's models that caption together, with their index and word list."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch

from csan import console
from csan.decoding.constrained import Required
from csan.decoding.options import DecodeOptions
from csan.device import Compute
from csan.errors import CsanError
from csan.inference import confidence, converted
from csan.inference.bound_words import BoundWords
from csan.inference.confidence import Calibration
from csan.inference.hints import Hinter
from csan.inference.index import Index, whole_photo
from csan.inference.index_file import index_of, stored_index
from csan.inference.tags import Tagger
from csan.inference.word_vectors import WordList, listed_words, usable_words
from csan.model_file import ModelInfo
from csan.models.two_pass import TwoPass
from csan.project.models import Model, require_own
from csan.text.drafts import EncodedDraft
from csan.text.mentions import Mention, Phrase
from csan.text.pairs import END
from csan.text.vocabulary import EOS, SPECIALS, UNK


class Ensemble:
    def __init__(
        self,
        members: Sequence[tuple[ModelInfo, TwoPass]],
        compute: Compute,
        first: Model | None = None,
        index: Index | None = None,
        words: WordList | None = None,
    ) -> None:
        """The first member gives the draft that is shown, the defaults for decoding, the index and the word list.

        `first` is where it came from. A model that is still in training has only its `index` and `words`, if those.
        """
        self.members, self.compute, self._first, self._index = members, compute, first, index
        self.name = first.name if first else "The model"
        self.info = members[0][0]
        self.vocabulary = self.info.vocabulary
        self._words = words
        self._taggers: dict[str | None, Tagger] = {}

    @classmethod
    def load(cls, models: Sequence[Model], compute: Compute, bases: bool = False) -> "Ensemble":
        """`bases` takes each run's weights from its base's best epoch."""
        members = [converted.load(each.base_file if bases else each.file, compute) for each in map(require_own, models)]
        first = members[0][0]
        for model, (info, _) in zip(models, members, strict=True):
            same_features = info.extractor.matches(first.extractor) and info.feature_width == first.feature_width
            if (info.words, info.tokeniser) != (first.words, first.tokeniser) or not same_features:
                raise CsanError(
                    f"{model} and {models[0]} differ in {'vocabulary' if same_features else 'extractor'}, so they "
                    "cannot caption together. Train them on the same features and captions."
                )
        return cls(members, compute, models[0])

    @property
    def index(self) -> Index:
        """For consensus and neighbours, which cannot do without."""
        if not self._index:
            assert self._first
            self._index = self._stored_index or index_of(self._first)
        return self._index

    @property
    def known_index(self) -> Index | None:
        """For confidence, which can."""
        return self._index or self._stored_index

    @cached_property
    def _stored_index(self) -> Index | None:
        return stored_index(self._first) if self._first else None

    @cached_property
    def bound_words(self) -> BoundWords:
        return BoundWords(self.info.bound_words, self.known_index)

    @cached_property
    def unseen_pairs(self) -> list[Phrase]:
        return [
            tuple(EOS if word == END else self.vocabulary.encode([word])[0] for word in pair)
            for pair in self.info.unseen_pairs
        ]

    @cached_property
    def personal(self) -> dict[str, Phrase]:
        """The spelling of each of its `unsaid_words` that it could write."""
        spelt = {text: tuple(self.vocabulary.ids(text)) for text in self.info.unsaid_words}
        return {text: ids for text, ids in spelt.items() if UNK not in ids and len(ids) == len(text.split())}

    @cached_property
    def joining(self) -> torch.Tensor | None:
        """(K,): which of a language model's tokens go on with a word, and do not start one."""
        if not self.info.options.language_model:
            return None
        after_a_letter = (self.vocabulary.tokeniser.join(["a", token]) for token in self.vocabulary.words)
        joins = [False] * SPECIALS + [text[1:2].isalnum() or text[1:2] == "\ufffd" for text in after_a_letter]
        return torch.tensor(joins, device=self.compute.device)

    @cached_property
    def calibrations(self) -> dict[str, Any]:
        return self._first.calibrations() if self._first else {}

    @cached_property
    def graded(self) -> Calibration | None:
        """With it, consensus chooses the caption that is most likely right, and draws no samples."""
        calibration = confidence.calibration(self.calibrations, confidence.CONSENSUS)
        return calibration if calibration.graded else None

    @property
    def candidates(self) -> int:
        """For consensus, this many beams and as many samples. A language model's cost ten times an LSTM's."""
        usual = 8 if self.info.options.language_model else 32
        return usual // 2 if self.graded else usual

    @cached_property
    def _word_list(self) -> WordList | None:
        return self._words or (usable_words(self._first.file) if self._first else None)

    @property
    def reads_tags(self) -> bool:
        """Otherwise its word list, if it has one, gives only keywords."""
        return bool(self.info.options.language_model and self._word_list)

    @cached_property
    def hinter(self) -> Hinter:
        assert self._word_list
        return Hinter(self._word_list)

    def tagger(self, word_list: str | None = None) -> Tagger | None:
        """None unless the model has a word list, whose place a user's `word_list` can take."""
        if not (words := self._word_list):
            if word_list:
                raise CsanError(f"{self.name} reads no tags, so it takes no --word-list. Use --model starter-large.")
            return None
        if word_list not in self._taggers:
            if word_list:
                listed = listed_words(word_list, self.info.extractor, self.compute)
                places = {name: getattr(listed, name) for name in ("text", "codes", "scale", "centre", "biases")}
                words = replace(words, **places)
                if not self.reads_tags:
                    console.warn(f"{self.name} reads no tags, so --word-list changes only its keywords.")
            self._taggers[word_list] = Tagger(words)
        return self._taggers[word_list]

    def required(self, mentions: Sequence[Mention], draft: EncodedDraft | None = None) -> Required:
        """Raises the error of a mention that cannot be written. A model that reads tags can write all of `draft`."""
        if mentions and self.reads_tags:
            context = draft or EncodedDraft.of([each.stand_in or each.text for each in mentions], self.vocabulary)
            assert context
            return [each.phrases(partial(context.spell, vocabulary=self.vocabulary)) for each in mentions]
        return [each.phrases(self.vocabulary.ids) for each in mentions]

    def whole_photos(self, features: Sequence[Any]) -> np.ndarray:
        return np.stack([whole_photo(each, self.info.extractor) for each in features])

    def weighted(self, options: DecodeOptions) -> list[tuple[TwoPass, float]]:
        """Each model with its base's share."""
        return [(model, info.fusion if options.fusion is None else options.fusion) for info, model in self.members]

    def batch_size(self, options: DecodeOptions) -> int:
        beams = max(options.beams, self.candidates if self.info.decoding(options).consensus else 1)
        return max((256 if self.compute.device.type == "cpu" else 1536) // beams, 1)
