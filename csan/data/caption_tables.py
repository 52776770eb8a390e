"""Captions in tables as people save them: delimited text and Excel workbooks."""

import contextlib
import csv
import io
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from csan import console
from csan.data.entries import MAX_FILE_BYTES, Entries, NotCaptions, without_number
from csan.data.options import TableOptions
from csan.data.photo_names import is_photo
from csan.errors import CsanError, abbreviate, reason, unknown

Row = tuple[int, list[str]]  # line number and cells

_HEADER_WITHIN = 50  # rows that are not empty
_IMAGE = re.compile(r"(image|img|photo|picture|pic)(file)?(name|path|id)?|file(name|path)?|path|name")
_CAPTION = re.compile(r"(?:image|photo)?(caption|text|comment|description|sentence|alt|alttext|raw)s?\d*")
_NO_TABLE = (
    "has no columns for an image and a caption. Give it a header such as image,caption, "
    "or name its columns with --image-column and --caption-column."
)


class Columns(NamedTuple):
    image: int
    captions: list[int]
    split: int | None = None
    group: int | None = None

    def add(self, where: str, row: Sequence[Any], entries: Entries) -> None:
        def cell(index: int | None) -> Any:
            return row[index] if index is not None and index < len(row) else None

        captions = [each for index in self.captions for each in _as_list(cell(index))]
        if cell(self.image) or any(captions):
            entries.add(where, cell(self.image), captions, split=cell(self.split), group=cell(self.group))


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _names_photo(cell: str) -> bool:
    return is_photo(without_number(cell.strip()))


def _key(title: str) -> str:
    return re.sub(r"[\W_]", "", title.casefold())


def find_columns(where: str, titles: list[str], below: list[list[Any]], options: TableOptions) -> Columns | None:
    """The columns, if `titles` is a header. `below` is a few of the rows under it."""
    keys = [_key(title) for title in titles]

    def named(title: str | None) -> list[int]:
        return [index for index, key in enumerate(keys) if re.fullmatch(rf"{_key(title or '')}\d*", key)]

    if options.caption_column:
        captions = named(options.caption_column)
        captions = [index for index in captions if keys[index] == _key(options.caption_column)] or captions
    else:
        captions = [index for index, key in enumerate(keys) if _CAPTION.fullmatch(key)]
    if options.image_column:
        images = named(options.image_column)
    else:
        # What a column holds says more than its title: image_id may be a counter beside a file_name.
        titled = [index for index, key in enumerate(keys) if _IMAGE.fullmatch(key)]
        holding = [index for index in range(len(keys)) if index not in captions and _holds_photos(below, index)]
        images = [index for index in titled if index in holding] or holding or titled or named("id")
    if not (images and captions) or any(map(_names_photo, titles)):
        return None
    if len(images) > 1:
        choices = abbreviate([titles[index] for index in images])
        raise CsanError(f"{where}: several columns could name the photo ({choices}). Choose with --image-column.")
    if len({keys[index].rstrip("0123456789") for index in captions}) > 1:
        choices = abbreviate([titles[index] for index in captions])
        raise CsanError(f"{where}: several columns could be the caption ({choices}). Choose with --caption-column.")
    split, group = (keys.index(key) if key in keys else None for key in ("split", "group"))
    return Columns(images[0], captions, split, group)


def _holds_photos(rows: list[list[Any]], index: int) -> bool:
    cells = [str(row[index]).strip() for row in rows if index < len(row) and row[index]]
    return 2 * sum(map(_names_photo, cells)) > len(cells)


class _Table(NamedTuple):
    columns: Columns
    width: int  # of the header, or of the first row
    skip: int  # rows up to and including the header


def _recognise(place: str, top: list[Row], options: TableOptions) -> _Table | None:
    for index, (line, cells) in enumerate(top):
        below = [row for _, row in top[index + 1 :]]
        if len(cells) > 1 and (columns := find_columns(f"{place}, line {line}", cells, below, options)):
            return _Table(columns, len(cells), index + 1)
    return None


def _without_header(top: list[Row], options: TableOptions) -> _Table | None:
    """A photo's name and its caption, from the very first row. With a third column it would be a guess."""
    rows = [[cell.strip() for cell in cells if cell.strip()] for _, cells in top]
    if options.image_column or options.caption_column or not rows or not any(len(row) == 2 for row in rows):
        return None
    first = top[0][1]
    for image, caption in ((0, 1), (1, 0)) if len(first) > 1 else ():
        if _names_photo(first[image]) and re.search(r"[^\W\d]\W+\w", first[caption]):
            return _Table(Columns(image, [caption]), 2, 0)
    return None


def _read(place: str, table: _Table, rows: Iterable[Row], entries: Entries, delimiter: str | None = None) -> None:
    columns, empty = table.columns, []
    rows = iter(rows)
    header = [cells for _, cells in islice(rows, table.skip)][-1:]
    for line, cells in rows:
        if [cells] == header:  # files joined end to end
            continue
        if any(cell.strip() for cell in cells[table.width :]) and delimiter:
            if columns.captions != [table.width - 1]:
                raise CsanError(
                    f"{place}, line {line}, has {len(cells)} cells under a header of {table.width}. "
                    f'Put "quotes" around a caption that holds {delimiter!r}.'
                )
            # An unquoted caption in the last column: its own commas are not separators.
            rest = delimiter.join(cells[table.width - 1 :]).rstrip(delimiter)
            cells = [*cells[: table.width - 1], rest]
        if any(cells[index].strip() for index in columns.captions if index < len(cells)):
            columns.add(f"{place}, line {line}", cells, entries)
        else:
            empty.append(line)
    if empty:
        console.warn(f"{place}: no caption on line {abbreviate(empty)}; left out.")


def _text_rows(path: Path, text: str, delimiter: str) -> Iterator[Row]:
    """Each record. A quote opens a quoted cell only if it also closes as one: `"Stop" sign` is just text."""
    lines = io.StringIO(text, newline=None).readlines()
    start = 0
    while start < len(lines):
        line, used = lines[start], 1
        cells = line.rstrip("\n").split(delimiter)
        if '"' in line:
            following = (lines[index] for index in range(start, len(lines)))
            reader = csv.reader(following, delimiter=delimiter, strict=True, skipinitialspace=delimiter != "|")
            try:
                cells, used = next(reader), reader.line_num
            except csv.Error:
                if line.count('"') % 2 and delimiter in ",;":
                    raise CsanError(f"{path}, line {start + 1}: a quote is never closed. Close or remove it.") from None
        if any(cell.strip() for cell in cells):
            yield start + 1, cells
        start += used


def read_delimited(path: Path, text: str, entries: Entries, options: TableOptions) -> None:
    tops = {delimiter: _top(path, text, delimiter) for delimiter in "\t,;|"}
    found = {delimiter: _recognise(str(path), top, options) for delimiter, top in tops.items()}
    if not any(found.values()):
        found = {delimiter: _without_header(top, options) for delimiter, top in tops.items()}
    for delimiter, table in found.items():
        if table:
            return _read(str(path), table, _text_rows(path, text, delimiter), entries, delimiter)
    raise NotCaptions(f"{path} {_NO_TABLE}")


def _top(path: Path, text: str, delimiter: str) -> list[Row]:
    rows: list[Row] = []
    # A fault may only mean the wrong delimiter. With the right one, reading meets it again and reports it.
    with contextlib.suppress(CsanError):
        rows.extend(islice(_text_rows(path, text[: 1 << 18], delimiter), _HEADER_WITHIN))
    return rows


def read_workbook(path: Path, entries: Entries, options: TableOptions) -> None:
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_FILE_BYTES:
                raise CsanError(f"{path} unpacks to more than {MAX_FILE_BYTES >> 30} GB, the limit. Split it.")
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            if options.sheet and options.sheet not in book.sheetnames:
                raise unknown(f"sheet in {path}:", options.sheet, book.sheetnames)
            tables = {}
            for sheet in [book[options.sheet]] if options.sheet else book.worksheets:
                place, rows = f"{path}, sheet {sheet.title}", _sheet_rows(sheet)
                top = list(islice(rows, _HEADER_WITHIN))
                if table := _recognise(place, top, options) or _without_header(top, options):
                    tables[sheet.title] = place, table, chain(top, rows)
            if len(tables) > 1:
                raise CsanError(
                    f"{path} has captions on several sheets ({abbreviate(list(tables))}). Choose with --sheet."
                )
            if not tables:
                raise NotCaptions(f"{path} {_NO_TABLE}")
            _read(*tables.popitem()[1], entries)
    except (zipfile.BadZipFile, KeyError, ValueError, OSError, SyntaxError) as error:
        raise NotCaptions(f"{path} is not a whole .xlsx workbook ({reason(error)}). Save it again.") from error


def _sheet_rows(sheet: Any) -> Iterator[Row]:
    sheet.reset_dimensions()  # some writers store wrong ones
    for line, values in enumerate(sheet.iter_rows(values_only=True), 1):
        cells = ["" if value is None else str(value) for value in values]
        if any(cell.strip() for cell in cells):
            yield line, cells
