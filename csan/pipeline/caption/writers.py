"""Writing captions as they come, in the layouts that other tools read. A user's file is never overwritten."""

import csv
import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from csan import console
from csan.data.matching import coco_number
from csan.errors import CsanError, abbreviate, unknown
from csan.files import atomic
from csan.report.tables import spreadsheet_text

if TYPE_CHECKING:
    from csan.pipeline.caption.stage import Captioned

FORMATS = ("text", "json", "jsonl", "csv", "coco", "sidecar")
_BY_ENDING = {".json": "json", ".jsonl": "jsonl", ".csv": "csv"}
_COLUMNS = ("image", "caption", "draft", "log_prob")


def choose_format(name: str | None, output: Path | None) -> str:
    if name is None and output and output.suffix.lower() not in _BY_ENDING:
        raise CsanError(f"The ending of {output} names no format. Use {', '.join(_BY_ENDING)}, or give --format.")
    name = name or (_BY_ENDING[output.suffix.lower()] if output else "text")
    if name not in FORMATS:
        raise unknown("format", name, FORMATS)
    if name == "sidecar" and output:
        raise CsanError("Sidecar files go beside their photos, so leave out --output.")
    return name


def check_free(output: Path | None, overwrite: bool) -> None:
    if output and output.exists() and not overwrite:
        raise CsanError(f"{output} already exists. Choose another name, or replace it with --overwrite.")


def _records(results: Iterable["Captioned"]) -> Iterator[dict[str, Any]]:
    return ({"image": image, **asdict(caption)} for image, captions in results for caption in captions)


def _json_list(records: Iterable[dict[str, Any]], file: TextIO) -> None:
    opening = "["
    for record in records:
        file.write(f"{opening}\n{json.dumps(record)}")
        opening = ","
    file.write("[]\n" if opening == "[" else "\n]\n")


def write_stream(results: Iterable["Captioned"], name: str, file: TextIO, with_names: bool = True) -> None:
    if name == "json":
        _json_list(_records(results), file)
    elif name == "coco":
        _json_list(({"image_id": _coco_id(image), "caption": best.caption} for image, (best, *_) in results), file)
    elif name == "csv":
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(_COLUMNS)
        writer.writerows([spreadsheet_text(record[column]) for column in _COLUMNS] for record in _records(results))
    else:
        line: Callable[[dict[str, Any]], str] = json.dumps if name == "jsonl" else lambda r: _text_line(r, with_names)
        for record in _records(results):
            print(line(record), file=file, flush=True)


def _text_line(record: dict[str, Any], with_name: bool) -> str:
    return "\t".join(console.plain(record[key]) for key in (("image", "caption") if with_name else ("caption",)))


def _coco_id(image: str) -> int | str:
    number = coco_number(Path(image).as_posix())
    return Path(image).as_posix() if number is None else number


def write_file(results: Iterable["Captioned"], name: str, output: Path) -> None:
    # Excel reads a CSV as UTF-8 only after a byte-order mark.
    with atomic(output) as temporary, temporary.open("w", encoding="utf-8-sig" if name == "csv" else "utf-8") as file:
        write_stream(results, name, file)
    console.note(f"Wrote {output}.")


def without_sidecars(photos: Sequence[Path]) -> list[Path]:
    """The photos that have no sidecar yet, so that a stopped job goes on and a user's own text stays."""
    free = [each for each in photos if not any(map(Path.exists, (each.with_suffix(".txt"), _long_sidecar(each))))]
    if kept := sorted(set(photos) - set(free)):
        console.note(f"Left alone, as they have a .txt file already: {abbreviate(kept, 3)}.")
    return free


def _long_sidecar(photo: Path) -> Path:
    return photo.with_name(f"{photo.name}.txt")


def write_sidecars(results: Iterable["Captioned"], photos: Sequence[Path]) -> None:
    """photo.txt; or photo.jpg.txt, where a.jpg and a.png would share one."""
    stems = Counter(photo.with_suffix("") for photo in photos)
    written = 0
    for image, captions in results:
        photo = Path(image)
        path = photo.with_suffix(".txt") if stems[photo.with_suffix("")] == 1 else _long_sidecar(photo)
        if not (path.exists() or path.is_symlink()):
            with atomic(path) as temporary:
                temporary.write_text("".join(f"{each.caption}\n" for each in captions), "utf-8")
            written += 1
    console.note(f"Wrote {console.count(written, 'sidecar file')}.")
