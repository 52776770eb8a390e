"""Finding photos, and giving each an id."""

import os
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

from csan.errors import CsanError, reason
from csan.files import is_litter

ENDINGS = (".jpg", ".jpeg", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".heic", ".heif", ".avif")
MAX_DEPTH = 64


def is_photo(name: str) -> bool:
    return name.lower().endswith(ENDINGS)


def as_id(name: str) -> str:
    """macOS stores accents decomposed, and old disks hold names that are not UTF-8."""
    return unicodedata.normalize("NFC", name.encode(errors="backslashreplace").decode())


def walk(folder: Path, prefix: str = "", above: tuple[Path, ...] = ()) -> Iterator[tuple[str, str]]:
    """Each file's name relative to `folder`, and its path. Follows links, but not in circles."""
    if (real := folder.resolve()) in above:
        return
    if len(above) > MAX_DEPTH:
        raise CsanError(f"{folder} is more than {MAX_DEPTH} folders deep, which is the limit. Move its files up.")
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError as error:
        raise CsanError(f"Cannot list {folder}: {reason(error)}.") from error
    for entry in entries:
        if is_litter(entry.name):
            continue
        if entry.is_dir():
            yield from walk(Path(entry.path), f"{prefix}{entry.name}/", (*above, real))
        else:
            yield prefix + entry.name, entry.path


def shared_folder(sources: Sequence[Path]) -> Path:
    """The folder that ids are relative to: the one given, or the one that several sources share."""
    try:
        return Path(os.path.commonpath([_absolute(each if each.is_dir() else each.parent) for each in sources]))
    except ValueError:
        raise CsanError("The photos are on different drives. Give one drive's photos at a time.") from None


def _absolute(path: Path) -> Path:
    return Path(os.path.normpath(path.absolute()))


def find_photos(sources: Sequence[Path]) -> dict[str, Path]:
    """Photos by id."""
    root = shared_folder(sources)
    photos: dict[str, Path] = {}
    for source in sources:
        if not source.exists():
            raise CsanError(f"There is no photo or folder {source}. Check the path.")
        name = _absolute(source).relative_to(root).as_posix()
        if source.is_dir():
            found = walk(source, "" if name == "." else f"{name}/")
            photos |= {as_id(below): Path(path) for below, path in found if is_photo(below)}
        else:
            photos[as_id(name)] = source
    if not photos:
        raise CsanError(f"No photos in {', '.join(map(str, sources))}. csan looks for {' '.join(ENDINGS)}.")
    return photos


def list_photos(sources: Sequence[Path]) -> list[Path]:
    """Photos in the order that they were given."""
    return list(dict.fromkeys(path for source in sources for path in find_photos([source]).values()))
