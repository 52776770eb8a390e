"""Model files, loaded to caption together."""

from collections.abc import Sequence
from pathlib import Path

import torch

from csan.data.feature_file import FeatureFile
from csan.data.region_batch import RegionBatch
from csan.data.tokens import detokenize
from csan.device import Compute
from csan.errors import CsanError
from csan.inference.generation import Generation, generate, generate_rows
from csan.model_file import check_features, load_model
from csan.models.options import DecodeOptions
from csan.models.two_pass import TwoPass


class Ensemble:
    def __init__(self, paths: Sequence[Path], compute: Compute) -> None:
        self.paths, self.compute = paths, compute
        self.members = [load_model(path, compute.device) for path in paths]
        self.info = first = self.members[0][0]
        self.vocabulary = first.vocabulary
        for path, (info, _) in zip(paths, self.members, strict=True):
            same_features = info.extractor.matches(first.extractor) and info.feature_width == first.feature_width
            if info.words != first.words or not same_features:
                raise CsanError(
                    f"{path} and {paths[0]} differ in {'vocabulary' if same_features else 'extractor'}, so they "
                    "cannot caption together. Train them on the same features and captions."
                )

    def text(self, words: Sequence[int]) -> str:
        return detokenize(self.vocabulary.decode(words))

    def _weighted(self, options: DecodeOptions) -> list[tuple[TwoPass, float]]:
        return [(model, info.fusion if options.fusion is None else options.fusion) for info, model in self.members]

    def generate(self, images: RegionBatch, options: DecodeOptions) -> list[Generation]:
        return generate(self._weighted(options), images, self.info.decoding(options), self.compute, drafts=True)

    def generate_rows(
        self, features: FeatureFile, rows: Sequence[int], options: DecodeOptions, drafts: bool = True
    ) -> list[Generation]:
        check_features(self.info, features, self.paths[0])
        return generate_rows(self._weighted(options), features, rows, self.info.decoding(options), self.compute, drafts)


def seed_sampling(seed: int) -> None:
    torch.manual_seed(seed)
