"""Captions joined to their features and splits."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

from csan import console
from csan.console import count
from csan.data.entries import SPLITS, Entry
from csan.data.features.file import FeatureFile
from csan.data.features.joined import JoinedFeatures
from csan.data.matching import match_entries
from csan.data.options import DataOptions, TableOptions
from csan.data.splits import assign_splits
from csan.errors import CsanError, abbreviate
from csan.files import digest, real_path
from csan.options import declared
from csan.project.caption_search import find_captions
from csan.project.identities import pictures_of
from csan.project.models import locate
from csan.project.settings import FILE, Settings, checked, read_toml, spelt
from csan.text.ptb import tokenize

DEFAULT_FEATURES = Path("feats.h5")
_OWN_PATHS = ("features", "captions", "splits")
_READING = ("split_seed", *(each.name for each in declared(TableOptions)))
_TRIAL_PHOTOS = {"train": 32, "val": 4, "test": 4}
_FEW_PHOTOS, _FEW_CHECKED = 200, 1000  # to hold some out of, when fine-tuning


@dataclass(frozen=True)
class Corpus:
    features: FeatureFile
    captions: list[Path]
    splits: dict[str, dict[int, Entry]]  # for each split, entries by their row in `features`
    sets: dict[str, range] = field(default_factory=dict)  # with several data sets, each one's rows
    given: bool = True  # whether the splits were, as opposed to made by a hash
    trains_on_all: bool = False

    def all_for_training(self) -> "Corpus":
        entries = dict(sorted(item for each in self.splits.values() for item in each.items()))
        return replace(self, splits={split: {} for split in SPLITS} | {"train": entries}, trains_on_all=True)

    def places(self, split: str) -> dict[str, list[int]]:
        """With several data sets, where the images of each stand in the split."""
        rows = list(enumerate(self.splits[split]))
        places = {name: [place for place, row in rows if row in own] for name, own in self.sets.items()}
        return {name: own for name, own in places.items() if own}

    def tokens(self, split: str, split_text: Callable[[str], list[str]] = tokenize) -> list[list[list[str]]]:
        """For each of the split's images, its captions as words: by default the scorer's."""
        return [[split_text(caption) for caption in entry.captions] for entry in self.splits[split].values()]

    def training_hashes(self) -> set[str]:
        """The start of each training photo's content hash."""
        return {self.features.hashes[row][:16] for row in self.splits["train"]}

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

    def features_key(self, *splits: str) -> str:
        """One extractor gives one photo other features at another precision."""
        return digest([self.features.checksums[list(self.splits[split])].tolist() for split in splits])

    def has_other_features(self, key: Mapping[str, Any], features: str | None) -> bool:
        """Than a run of the same photos and extractor had. An unfinished or older run does not say."""
        if not features or features == self.features_key("train", "val"):
            return False
        now = self.key()
        return all(key.get(name) == now[name] for name in ("photos", "extractor"))

    def captions_key(self, *splits: str) -> str:
        return digest([[(each.name, each.captions) for each in self.splits[split].values()] for split in splits])


def load_corpus(
    settings: Settings, only: Collection[str] | None = None, quiet: bool = False, tuning: bool = False
) -> Corpus:
    """`only` limits it to some ids of the feature file. `tuning` is for training that starts from a model."""
    if not (folders := settings.paths("data")):
        return _load_one(settings, Path(), only, quiet, tuning)
    for key in settings.values.keys() & _OWN_PATHS:
        raise CsanError(f"Each --data folder has its own {key}. Leave out --{key}, or set it in that folder's {FILE}.")
    names = list(map(set_name, folders))
    if twice := [name for name in names if names.count(name) > 1]:
        raise CsanError(f"Two --data folders are both called {twice[0]}, so their scores could not be told apart.")
    parts = [_load_one(_shared(settings, data_set_settings(folder)), folder, None, quiet) for folder in folders]
    return _joined(dict(zip(names, parts, strict=True))) if len(parts) > 1 else parts[0]


def _shared(settings: Settings, own: Settings) -> Settings:
    """How to read and split serves every data set that does not say so itself."""
    return own | {
        name: value
        for name, value in settings.values.items()
        if name in (*_READING, "trial") and name not in own.values
    }


def set_name(folder: Path) -> str:
    return real_path(folder).name


def data_set_settings(folder: Path) -> Settings:
    """What a data set's own csan.toml says about its data, with its paths as they are from here."""
    if not folder.is_dir():
        raise CsanError(f"There is no folder {folder}. --data takes one that holds {DEFAULT_FEATURES} and captions.")
    stored = spelt(read_toml(folder / FILE)) if (folder / FILE).exists() else {}
    wanted = {*_OWN_PATHS, *_READING}
    own = Settings(checked({key: value for key, value in stored.items() if key in wanted}, folder / FILE))
    splits = own.path("splits")
    return own | {
        "features": folder / (own.path("features") or DEFAULT_FEATURES),
        "captions": [folder / each for each in own.captions],
        "splits": splits and folder / splits,
    }


def _joined(parts: dict[str, Corpus]) -> Corpus:
    features = JoinedFeatures({name: part.features for name, part in parts.items()})
    sets = {name: range(*ends) for name, ends in zip(parts, pairwise(features.starts), strict=True)}
    splits = {
        split: {
            sets[name][row]: replace(
                entry,
                name=f"{name}/{entry.name}",
                number=None,
                counter=None,
                group=entry.group and f"{name}/{entry.group}",
            )
            for name, part in parts.items()
            for row, entry in part.splits[split].items()
        }
        for split in SPLITS
    }
    return Corpus(features, [path for part in parts.values() for path in part.captions], splits, sets)


def _load_one(
    settings: Settings, home: Path, only: Collection[str] | None, quiet: bool, tuning: bool = False
) -> Corpus:
    features = FeatureFile(settings.path("features") or DEFAULT_FEATURES)
    paths, entries = find_captions(settings, features.photo_folder, home)
    given = assign_splits(entries, paths, settings.path("splits"), settings.get(DataOptions).split_seed, features.ids)
    used = [entry for entry in entries if entry.split]
    matched, missing = match_entries(used, features.ids, features.hashes, _pictures(used, features))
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
    if settings.values.get("trial"):
        splits = {split: dict(islice(own.items(), _TRIAL_PHOTOS[split])) for split, own in splits.items()}
    corpus = Corpus(features, paths, splits, given=given)
    if tuning and not given and "split_seed" not in settings.values and _are_corrections(corpus, settings):
        corpus = corpus.all_for_training()
    if not quiet:
        _note_unused(settings.get(TableOptions), paths)
        if missing:
            console.warn(f"Left out {count(len(missing), 'captioned image')} with no features: {names}.")
        ignored = f"; {len(entries) - len(used):,} in no split are ignored" if len(used) < len(entries) else ""
        ignored += f"; {len(features) - len(matched):,} photos are not used" if len(matched) < len(features) else ""
        sizes = ", ".join(f"{len(corpus.splits[split]):,} {split}" for split in SPLITS)
        how = (
            "as given"
            if given
            else "too few to hold any out"
            if corpus.trains_on_all
            else "split by a hash of each name"
        )
        console.note(f"data: {features.path} and {', '.join(map(str, paths))}: {sizes} ({how}{ignored}).")
    return corpus


def _pictures(entries: Sequence[Entry], features: FeatureFile) -> list[str]:
    """The rows' pictures, if a caption needs them: its photo's metadata may have changed since it was written."""
    files = set(features.hashes)
    if not any(entry.picture and entry.sha256 not in files for entry in entries):
        return []
    return pictures_of(features.hashes, list(map(features.photo_path, range(len(features)))))


def _note_unused(options: TableOptions, captions: Sequence[Path]) -> None:
    if options.sheet and all(path.suffix.lower() not in (".xlsx", ".xlsm") for path in captions):
        console.note("data: --sheet is for a workbook, and no captions file is named as one.")
    if (options.sidecar_ending or options.whole_sidecars) and not any(path.is_dir() for path in captions):
        console.note(
            "data: the captions are not beside the photos, so --sidecar-ending and --whole-sidecars are not used."
        )


def _are_corrections(corpus: Corpus, settings: Settings) -> bool:
    """Each must be learnt, and a tenth of so few would give a score that means nothing."""
    entries = [entry for each in corpus.splits.values() for entry in each.values()]
    if any(entry.sha256 or entry.picture for entry in entries):  # as `review` saves them
        return len(entries) < _FEW_CHECKED
    seen = locate(settings.values["from"]).trained_on()
    held_out = {corpus.features.hashes[row][:16] for split in ("val", "test") for row in corpus.splits[split]}
    # A model that goes on with its own data keeps its split.
    goes_on = held_out and corpus.training_hashes() <= seen and seen.isdisjoint(held_out)
    return len(entries) < _FEW_PHOTOS and not goes_on
