"""Reading captions in any layout, recognised by content. docs/data.md shows each."""

import re
from collections.abc import Sequence
from pathlib import Path

from csan import console
from csan.data.caption_json import read_json_captions
from csan.data.caption_tables import read_delimited, read_workbook
from csan.data.entries import Entries, Entry, NotCaptions, read_text
from csan.data.options import TableOptions
from csan.data.photo_names import is_photo, walk
from csan.errors import CsanError, abbreviate, reason

_TOKEN_LINE = re.compile(r"[ \t]*([^\t,;|]+\.\w+)#\d+[ \t]+(.*)")
_LINE_END = re.compile(r"\r\n|\r|\n")


def read_captions(paths: Sequence[Path], options: TableOptions | None = None) -> list[Entry]:
    """The images that have a caption, from files or folders of sidecar files, sorted by name."""
    entries = Entries()
    for path in dict.fromkeys(paths):
        read_into(entries, path, options or TableOptions())
    found = [entries[name] for name in sorted(entries) if entries[name].captions]
    if not found:
        raise NotCaptions(f"There are no captions in {', '.join(map(str, paths))}. docs/data.md shows each layout.")
    if bare := [name for name, entry in entries.items() if not entry.captions]:
        console.warn(f"Left out, as their captions are empty: {abbreviate(bare)}.")
    return found


def read_into(entries: Entries, path: Path, options: TableOptions) -> None:
    if path.is_dir():
        return _sidecars(path, entries)
    try:
        with path.open("rb") as file:
            zipped = file.read(4) == b"PK\x03\x04"
    except OSError as error:
        raise CsanError(f"Cannot read the captions file {path}: {reason(error)}.") from error
    if zipped:
        return read_workbook(path, entries, options)
    text = read_text(path)
    if re.match(r'\s*(\{\s*["}]|\[\s*([{\["\]]|$))', text):
        return read_json_captions(path, text, entries, options)
    top = filter(None, map(_TOKEN_LINE.fullmatch, _LINE_END.split(text[:4096])[:10]))
    if any("\t" not in match[2].strip() for match in top):
        return _token_file(path, text, entries)
    if not text.strip():
        raise NotCaptions(f"{path} is empty.")
    return read_delimited(path, text, entries, options)


def _token_file(path: Path, text: str, entries: Entries) -> None:
    started = False
    for number, line in enumerate(_LINE_END.split(text), 1):
        if match := _TOKEN_LINE.fullmatch(line + " "):
            entries.add(f"{path}, line {number}", match[1], match[2])
            started = True
        elif started and line.strip():
            raise CsanError(f"{path}, line {number}, should be name.jpg#0, a tab and a caption. Correct or remove it.")


def _sidecars(folder: Path, entries: Entries) -> None:
    """photo.txt or photo.jpg.txt beside photo.jpg, a caption a line."""
    files = dict(walk(folder))
    texts = {name[:-4]: Path(path) for name, path in files.items() if name.lower().endswith(".txt")}
    for name in filter(is_photo, files):
        if path := texts.get(name) or texts.get(name.rpartition(".")[0]):
            entries.add(str(path), name, _LINE_END.split(read_text(path)))
