"""One or more of csan's models, captioning together from features."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch

from csan import console, ranks
from csan.data.batches import chunks, read_ahead
from csan.data.drafts import Drafts, EncodedDraft
from csan.data.feature_file import FeatureFile
from csan.data.region_batch import RegionBatch, pad_words
from csan.data.tokens import detokenize
from csan.device import Compute
from csan.errors import CsanError
from csan.inference import consensus
from csan.inference.generation import Generation
from csan.model_file import ModelInfo, check_features, load_model
from csan.models.options import DecodeOptions
from csan.models.two_pass import TwoPass, decode
from csan.project.index_file import index_of
from csan.project.models import Model, require_own
from csan.project.neighbours import Index, whole_photo


class Ensemble:
    def __init__(
        self,
        members: Sequence[tuple[ModelInfo, TwoPass]],
        compute: Compute,
        name: str = "The model",
        index: Callable[[], Index] | None = None,
    ) -> None:
        """The first member gives the draft that is shown, and the defaults for decoding."""
        self.members, self.compute, self.name, self._index = members, compute, name, index
        self.info = members[0][0]
        self.vocabulary = self.info.vocabulary

    @classmethod
    def load(cls, models: Sequence[Model], compute: Compute, bases: bool = False) -> "Ensemble":
        """`bases` takes each run's weights from its base's best epoch."""
        members = [
            load_model(each.base_file if bases else each.file, compute.device) for each in map(require_own, models)
        ]
        first = members[0][0]
        for model, (info, _) in zip(models, members, strict=True):
            same_features = info.extractor.matches(first.extractor) and info.feature_width == first.feature_width
            if info.words != first.words or not same_features:
                raise CsanError(
                    f"{model} and {models[0]} differ in {'vocabulary' if same_features else 'extractor'}, so they "
                    "cannot caption together. Train them on the same features and captions."
                )
        return cls(members, compute, models[0].name, lambda: index_of(models[0]))

    @cached_property
    def index(self) -> Index:
        assert self._index
        return self._index()

    def whole_photos(self, features: Sequence[np.ndarray]) -> np.ndarray:
        return np.stack([whole_photo(each, self.info.extractor) for each in features])

    def weighted(self, options: DecodeOptions) -> list[tuple[TwoPass, float]]:
        """Each model with its base's share."""
        return [(model, info.fusion if options.fusion is None else options.fusion) for info, model in self.members]

    def generate(
        self,
        features: Sequence[np.ndarray],
        options: DecodeOptions,
        drafts: Sequence[Drafts] | None = None,
        with_draft: bool = True,
    ) -> list[Generation]:
        """features: each image's (N, D). With `drafts` from outside, the base captions an image that has none.

        `with_draft` asks for the base's own draft even where no second pass needs it.
        """
        options = self.info.decoding(options)
        search = replace(options, n_best=max(options.n_best, options.beam_size, consensus.BEAMS))
        search = search if options.consensus else options
        if drafts is None and not self.info.drafts:
            found = self._search(features, search, None, with_draft)
        else:
            found = self._rewrite(features, search, drafts or [()] * len(features))
        if options.consensus:
            return consensus.rerank(self.index, self.whole_photos(features), found, options.n_best)
        return found

    def _rewrite(
        self, features: Sequence[np.ndarray], options: DecodeOptions, drafts: Sequence[Drafts]
    ) -> list[Generation]:
        encoded = {
            image: draft for image, each in enumerate(drafts) if (draft := EncodedDraft.of(each, self.vocabulary))
        }
        bare, found = [image for image in range(len(features)) if image not in encoded], {}
        if encoded:
            rewritten = self._search([features[image] for image in encoded], options, list(encoded.values()))
            found = {
                image: each._replace(draft=drafts[image][0]) for image, each in zip(encoded, rewritten, strict=True)
            }
        if bare:
            alone = self._search([features[image] for image in bare], replace(options, fusion=1.0), None)
            found |= zip(bare, alone, strict=True)
        return [found[image] for image in range(len(features))]

    def _search(
        self,
        features: Sequence[np.ndarray],
        options: DecodeOptions,
        drafts: Sequence[EncodedDraft] | None,
        with_draft: bool = False,
    ) -> list[Generation]:
        device, vocabulary = self.compute.device, self.vocabulary
        words = pad_words([draft.ids for draft in drafts], device) if drafts else None
        with self.compute.autocast():
            found, own = decode(
                self.weighted(options), RegionBatch.pad(features).to(device), options, with_draft, words
            )
        own_words = own.tolist() if own is not None and not drafts else [[]] * len(features)
        results = []
        for image, (captions, log_probs) in enumerate(zip(found.words.tolist(), found.log_probs.tolist(), strict=True)):
            kept = max(sum(value > float("-inf") for value in log_probs), 1)
            tokens = [
                drafts[image].decode(ids, vocabulary) if drafts else vocabulary.decode(ids) for ids in captions[:kept]
            ]
            results.append(Generation(tokens, log_probs[:kept], detokenize(vocabulary.decode(own_words[image]))))
        return results

    def batch_size(self, options: DecodeOptions) -> int:
        beams = max(options.beam_size, options.n_best, consensus.BEAMS if self.info.decoding(options).consensus else 1)
        return max((192 if self.compute.device.type == "cpu" else 1536) // beams, 1)

    def generate_rows(
        self,
        features: FeatureFile,
        rows: Sequence[int],
        options: DecodeOptions,
        drafts: Mapping[int, Drafts] | None = None,
        with_draft: bool = True,
    ) -> list[Generation]:
        """Each row is decoded by exactly one process, and every process gets all the results, in order."""
        check_features(self.info, features, self.name)
        # Whole batches are shared out, so that the results do not depend on the number of processes.
        batches = list(chunks(rows, self.batch_size(options)))
        mine, results = ranks.share(batches), []
        with console.progress("Captioning", len(mine)) as advance:
            for batch, arrays in read_ahead(lambda batch: (batch, list(map(features.features, batch))), mine):
                given = None if drafts is None else [drafts.get(row, ()) for row in batch]
                results.append(self.generate(arrays, options, given, with_draft))
                advance(1)
        shares = ranks.gather(results)
        return [each for index in range(len(batches)) for each in shares[index % len(shares)][index // len(shares)]]


def seed_sampling(seed: int) -> None:
    torch.manual_seed(seed)
