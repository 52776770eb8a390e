"""Captions joined to their features and splits."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from csan import console
from csan.console import count
from csan.data.captions import read_captions
from csan.data.entries import SPLITS, Entry, NotCaptions
from csan.data.feature_file import FeatureFile
from csan.data.matching import match_entries
from csan.data.options import DataOptions, TableOptions
from csan.data.photo_names import is_photo
from csan.data.splits import assign_splits
from csan.data.tokens import tokenize
from csan.errors import CsanError, abbreviate
from csan.files import digest, is_litter
from csan.project.settings import Settings

DEFAULT_FEATURES = Path("feats.h5")
_ENDINGS = (".json", ".jsonl", ".csv", ".tsv", ".txt", ".token", ".xlsx")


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
    given = assign_splits(entries, paths, settings.path("splits"), settings.get(DataOptions).split_seed)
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


def find_captions(settings: Settings, photo_folder: Path | None) -> tuple[list[Path], list[Entry]]:
    """The files named, or else the one captions file in the working folder or beside the photos."""
    options = settings.get(TableOptions)
    if settings.captions:
        return settings.captions, read_captions(settings.captions, options)
    photo_folder = photo_folder or Path("images")
    folders = {each.resolve(): each for each in (photo_folder.parent, photo_folder, Path()) if each.is_dir()}
    found: dict[Path, list[Entry] | CsanError] = {}
    passed_over = []
    for path in sorted(path for folder in folders.values() for path in _candidates(folder)):
        try:
            found[path] = read_captions([path], options)
        except NotCaptions as error:
            passed_over.append(error)
        except CsanError as error:
            found[path] = error
    if len(found) > 1:
        raise CsanError(
            f"Several files could hold the captions: {abbreviate(list(found))}. Choose with --captions FILE."
        )
    for path, result in found.items():
        if isinstance(result, CsanError):
            raise result
        return [path], result
    try:
        return [photo_folder], read_captions([photo_folder] if photo_folder.is_dir() else [])
    except NotCaptions:
        why = f"\n{passed_over[0]}" if passed_over else ""
        raise CsanError(
            f"Found no captions file here or beside the photos. Name it with --captions FILE.{why}"
        ) from None


def _candidates(folder: Path) -> Sequence[Path]:
    files = [path for path in folder.iterdir() if not is_litter(path.name)]
    sidecars = {name for path in files if is_photo(path.name) for name in (path.name, path.stem)}
    return [
        path
        for path in files
        if path.suffix.lower() in _ENDINGS
        and not (path.suffix.lower() == ".txt" and path.stem in sidecars)
        and path.is_file()
        and not _written_by_csan(path)
    ]


def _written_by_csan(path: Path) -> bool:
    """A model's own captions must never be taken for training data unasked."""
    with path.open("rb") as file:
        start = file.read(2048)
    return b"log_prob" in start or start.lstrip(b"[ \n").startswith(b'{"image_id": ')
