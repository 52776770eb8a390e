"""What the working folder holds, and whether each stage would run again. Needs no torch."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from csan.console import count
from csan.data.feature_file import FeatureFile
from csan.data.feature_writer import parts_folder
from csan.data.photo_names import find_photos
from csan.errors import CsanError, abbreviate
from csan.files import cache_folder
from csan.pipeline.scoring.evaluate import corpus_of
from csan.project.cache import content_hashes
from csan.project.runs import Run, run_folders
from csan.project.settings import Settings


class Item(NamedTuple):
    path: str
    holds: str
    state: str
    bytes: int


def status(settings: Settings) -> list[Item]:
    started = [Path(parts.name[1:].removesuffix(".parts")) for parts in Path().glob(".*.parts")]
    named = filter(None, [settings.path("features")])
    files = sorted({*Path().glob("*.h5"), *Path().glob("*.hdf5"), *started, *named})
    items = [_item(path, _features, parts_folder(path)) for path in files] + [
        _item(each, _run) for each in run_folders()
    ]
    return [*items, Item(str(cache_folder()), "downloads and hashes", "safe to delete", _size(cache_folder()))]


def _item(path: Path, describe: Callable[[Path], tuple[str, str]], *more: Path) -> Item:
    try:
        holds, state = describe(path)
    except CsanError as error:
        holds, state = "", f"unusable: {error}"
    return Item(str(path), holds, state, sum(map(_size, (path, *more))))


def _size(path: Path) -> int:
    return sum(each.stat().st_size for each in (path.rglob("*") if path.is_dir() else [path]) if each.is_file())


def _features(path: Path) -> tuple[str, str]:
    unfinished = "unfinished: run the same command again" if parts_folder(path).exists() else ""
    if unfinished and not path.exists():
        return "", unfinished
    file = FeatureFile(path)
    holds, folder = f"{count(len(file), 'image')}, {file.extractor.name}", file.photo_folder
    if unfinished or folder is None or not folder.is_dir():
        return holds, unfinished or "cached; its source was not checked"
    now, _ = content_hashes(find_photos([folder]), path)
    old = dict(zip(file.ids, file.hashes, strict=True))
    differences = {
        "new": len(now.keys() - old.keys()),
        "changed": sum(now[name] != old[name] for name in now.keys() & old.keys()),
        "gone": len(old.keys() - now.keys()),
    }
    stale = ", ".join(f"{number:,} {word}" for word, number in differences.items() if number)
    return holds, f"stale: {stale} in {folder}" if stale else "up to date"


def _run(folder: Path) -> tuple[str, str]:
    run = Run.open(folder)
    holds = f"{run.settings['base']} + {run.settings['second_pass']}"
    if not run.finished:
        return holds, "unfinished: run the same command again"
    if (cider := run.record["best"]["final"]["cider"]) is not None:
        holds += f", validation CIDEr {100 * cider:.1f}"
    try:
        now = corpus_of(run, Settings({})).key()
    except CsanError as error:
        return holds, f"finished; its data cannot be checked: {error}"
    changed = [f"the {name}" for name, value in now.items() if run.key.get(name) != value]
    return holds, f"stale: {abbreviate(changed)} changed" if changed else "up to date"
