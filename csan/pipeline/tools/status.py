"""What the working folder holds, and whether each stage would run again. Needs no torch."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from csan.console import count
from csan.data.features.file import FeatureFile
from csan.data.features.writer import parts_folder
from csan.data.photos.names import as_id, is_photo, twins, walk
from csan.errors import CsanError, abbreviate
from csan.files import cache_folder, memo_path, read_cached, size_text
from csan.hashes import content_hashes
from csan.inference.draft_source import DraftSource
from csan.models.options import BASES, SECOND_PASSES, ModelOptions
from csan.pipeline.caption.drafts import DraftStage
from csan.pipeline.features.extract import PASSED_OVER
from csan.pipeline.features.rows import Row, place_finder, rows_of
from csan.project import store
from csan.project.models import Model
from csan.project.run_data import corpus_of
from csan.project.runs import Run, run_folders
from csan.project.settings import DraftOptions, Settings


class Item(NamedTuple):
    path: str
    holds: str
    state: str
    bytes: int


def status(settings: Settings) -> list[Item]:
    started = [Path(parts.name[1:].removesuffix(".parts")) for parts in Path().glob(".*.parts")]
    named = filter(None, [settings.path("features")])
    files = sorted({*Path().glob("*.h5"), *Path().glob("*.hdf5"), *started, *named})
    items = [_item(path, _features) for path in files] + [_item(each, _run) for each in run_folders()]
    holds = f"features of {count(store.FEATURES.count(), 'photo')}, captions of {store.CAPTIONS.count():,}"
    photos = Item(
        str(store.folder()), holds, f"safe to delete; at most {size_text(store.limit())}", _size(store.folder())
    )
    rest = Item(str(cache_folder()), "downloads and hashes", "safe to delete", _size(cache_folder()) - photos.bytes)
    return [*items, photos, rest]


def _item(path: Path, describe: Callable[[Path], tuple[str, str]]) -> Item:
    size = _size(path)
    try:
        size += _size(parts_folder(path))
        holds, state = describe(path)
    except CsanError as error:
        holds, state = "", f"unusable: {error}"
    return Item(str(path), holds, state, size)


def _size(path: Path) -> int:
    return sum(each.stat().st_size for each in (path.rglob("*") if path.is_dir() else [path]) if each.is_file())


def _features(path: Path) -> tuple[str, str]:
    unfinished = "unfinished: run the same command again" if parts_folder(path).exists() else ""
    if unfinished and not path.exists():
        return "", unfinished
    file = FeatureFile(path)
    holds = f"{count(len(file), 'image')}, {file.extractor.name}"
    if unfinished:
        return holds, unfinished
    if damaged := [file.ids[row] for row in file.damaged_rows()]:
        return holds, f"damaged: {abbreviate(damaged, 3)}; the command that made it mends it"
    reachable = {folder for folder in set(file.folders) if folder and folder.is_dir()}
    if not reachable:
        return holds, "cached; its source was not checked"
    rows = {name: row for name, row in rows_of(file).items() if row.folder in reachable}
    folders = _photo_folders(rows, file.photo_folder)
    stale = ", ".join(f"{number:,} {word}" for word, number in _differences(rows, folders, path).items() if number)
    unchecked = f"; the source of {len(file) - len(rows):,} was not checked" if len(rows) < len(file) else ""
    return holds, (f"stale: {stale} in {abbreviate(folders, 3)}" if stale else "up to date") + unchecked


def _photo_folders(rows: dict[str, Row], main: Path | None) -> list[Path]:
    """Where to look for photos. An id that was given its folder's name does not make the folder above one."""
    whole = {row.folder for name, row in rows.items() if row.folder == main or "/" not in name}
    tops = {(row.folder, "" if row.folder in whole else name.partition("/")[0]) for name, row in rows.items()}
    return sorted({folder / top for folder, top in tops if folder and (folder / top).is_dir()})


def _differences(rows: dict[str, Row], folders: list[Path], owner: Path) -> dict[str, int]:
    place = place_finder()
    old = {place(row.folder, name): row.hash for name, row in rows.items() if row.folder}
    found = [(folder, as_id(name), file) for folder in folders for name, file in walk(folder) if is_photo(name)]
    raws = twins(Path(file).as_posix() for _, _, file in found)  # which `extract` passes over
    found = [each for each in found if Path(each[2]).as_posix() not in raws]
    photos = {place(folder, name): file for folder, name, file in found}
    hashes, _ = content_hashes({file: Path(file) for file in photos.values()}, owner)
    now = {where: hashes[file] for where, file in photos.items() if file in hashes}
    # The same photo under the same name in a second folder has no row of its own.
    copies = {
        place(folder, name) for folder, name, file in found if name in rows and rows[name].hash == hashes.get(file)
    }
    uncaptioned = map(Path, read_cached(memo_path(PASSED_OVER, owner)).get("paths", []))
    passed_over = {place(path.parent, as_id(path.name)) for path in uncaptioned}
    return {
        "new": len(now.keys() - old.keys() - copies - passed_over),
        "changed": sum(now[where] != old[where] for where in now.keys() & old.keys()),
        "gone": len(old.keys() - photos.keys()),
    }


def _run(folder: Path) -> tuple[str, str]:
    run = Run.open(folder)
    holds = f"{run.settings['base']} + {run.settings['second_pass']}"
    if not run.finished:
        return holds, "unfinished: run the same command again"
    if (cider := run.record["best"]["final"]["cider"]) is not None:
        holds += f", validation CIDEr {100 * cider:.1f}"
    # A plugin is not loaded for this, as it would import torch.
    own = run.settings["base"] in BASES.specs and run.settings["second_pass"] in SECOND_PASSES.specs
    try:
        corpus = corpus_of(run, Settings({}))
        now = corpus.key() | (ModelOptions.of(run.settings).code() if own else {})
        if own and (source := DraftSource.for_model(Model.of(run), DraftOptions())):
            entries = corpus.splits["train"] | corpus.splits["val"]
            now["drafts"] = DraftStage(source, corpus.features, entries).key(list(entries))
    except CsanError as error:
        return holds, f"finished; its data cannot be checked: {error}"
    changed = [f"the {name}" for name, value in now.items() if run.key.get(name) != value]
    changed += ["the features"] * corpus.has_other_features(run.key, run.record.get("features"))
    changed += ["a plugin's code"] * run.code_changed()
    return (
        holds,
        f"stale: {abbreviate(changed)} changed" if changed else "up to date" if own else "its data is up to date",
    )
