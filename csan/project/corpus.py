"""Captions joined to their features and splits."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from csan import console
from csan.console import count
from csan.data.entries import SPLITS, Entry
from csan.data.feature_file import FeatureFile
from csan.data.matching import match_entries
from csan.data.options import DataOptions
from csan.data.splits import assign_splits
from csan.data.tokens import tokenize
from csan.errors import CsanError, abbreviate
from csan.files import digest
from csan.project.caption_search import find_captions
from csan.project.settings import Settings

DEFAULT_FEATURES = Path("feats.h5")


@dataclass(frozen=True)
class Corpus:
    features: FeatureFile
    captions: list[Path]
    splits: dict[str, dict[int, Entry]]  # for each split, entries by their row in `features`

    def tokens(self, split: str) -> list[list[list[str]]]:
        """For each of the split's images, its captions as words."""
        return [[tokenize(caption) for caption in entry.captions] for entry in self.splits[split].values()]

    def key(self) -> dict[str, str]:
        """The data's part of a training run's key. The test split is no part of it."""
        return {
            "photos": self.photos_key("train", "val"),
            "captions": self.captions_key("train", "val"),
            "extractor": digest(self.features.extractor.identity()),
        }

    def photos_key(self, *splits: str) -> str:
        ids, hashes = self.features.ids, self.features.hashes
        return digest([[(ids[row], hashes[row]) for row in self.splits[split]] for split in splits])

    def captions_key(self, *splits: str) -> str:
        return digest([[(each.name, each.captions) for each in self.splits[split].values()] for split in splits])


def load_corpus(settings: Settings, only: Collection[str] | None = None, quiet: bool = False) -> Corpus:
    """`only` limits it to some ids of the feature file."""
    features = FeatureFile(settings.path("features") or DEFAULT_FEATURES)
    paths, entries = find_captions(settings, features.photo_folder)
    given = assign_splits(entries, paths, settings.path("splits"), settings.get(DataOptions).split_seed, features.ids)
    used = [entry for entry in entries if entry.split]
    matched, missing = match_entries(used, features.ids)
    if only is not None:
        missing += [matched.pop(row) for row in list(matched) if features.ids[row] not in only]
    if not matched:
        raise CsanError(
            f"No captioned image is in {features.path}: the captions name {(used or entries)[0].name}, and the "
            f"features {features.ids[0]}. Check that they belong together."
        )
    names = abbreviate([entry.name for entry in missing])
    if missing and given:
        raise CsanError(
            f"{features.path} lacks {count(len(missing), 'image')} of the given splits: {names}. "
            "Extract them, or take them out of the splits."
        )
    splits = {split: {row: entry for row, entry in matched.items() if entry.split == split} for split in SPLITS}
    if not quiet:
        if missing:
            console.warn(f"Left out {count(len(missing), 'captioned image')} with no features: {names}.")
        ignored = f"; {len(entries) - len(used):,} in no split are ignored" if len(used) < len(entries) else ""
        ignored += f"; {len(features) - len(matched):,} photos are not used" if len(matched) < len(features) else ""
        sizes = ", ".join(f"{len(splits[split]):,} {split}" for split in SPLITS)
        console.note(
            f"data: {features.path} and {', '.join(map(str, paths))}: {sizes} "
            f"({'as given' if given else 'split by a hash of each name'}{ignored})."
        )
    return Corpus(features, paths, splits)
