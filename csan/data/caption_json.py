"""Captions in JSON: COCO, Karpathy, a list of records, JSON lines, or a map from name to captions."""

import json
from pathlib import Path
from typing import Any

from csan.data.caption_tables import Columns, find_columns
from csan.data.entries import Entries, NotCaptions
from csan.data.options import TableOptions
from csan.data.photo_names import is_photo
from csan.errors import CsanError, reason


def read_json_captions(path: Path, text: str, entries: Entries, options: TableOptions) -> None:
    value = parse_json(path, text)
    try:
        if isinstance(value, list):
            _records(path, value, entries, options)
        elif "annotations" in value:
            _coco(path, value, entries)
        elif isinstance(value.get("images"), list) and value["images"] and "sentences" in value["images"][0]:
            _karpathy(path, value["images"], entries)
        elif value and all(map(is_photo, value)):
            for name, captions in value.items():
                entries.add(str(path), name, captions)
        else:
            _records(path, [value], entries, options)
    except KeyError as error:
        raise CsanError(f"{path}: a record has no {error}. docs/data.md shows each layout.") from error
    except (TypeError, AttributeError) as error:
        raise NotCaptions(f"{path} is JSON, but not a captions file. docs/data.md shows each layout.") from error


def parse_json(path: Path, text: str) -> Any:
    """One JSON value, or a list of several that follow one another."""
    decoder, values, position = json.JSONDecoder(), [], 0
    try:
        while (position := json.decoder.WHITESPACE.match(text, position).end()) < len(text):  # type: ignore[attr-defined]
            value, position = decoder.raw_decode(text, position)
            values.append(value)
    except RecursionError:
        raise CsanError(f"{path} is nested too deeply to be a captions file.") from None
    except ValueError as error:
        raise CsanError(f"{path} is not valid JSON: {reason(error)}. Is it cut short?") from error
    return values[0] if len(values) == 1 else values


def _coco(path: Path, value: dict[str, Any], entries: Entries) -> None:
    annotations, where = value["annotations"], str(path)
    if annotations and not any("caption" in each for each in annotations):
        raise NotCaptions(f"{path} is a COCO file without captions. Use its captions_*.json.")
    names = {str(image["id"]): image.get("file_name") for image in value.get("images", [])}
    by_image: dict[Any, list[Any]] = {}
    for annotation in annotations:
        by_image.setdefault(annotation["image_id"], []).append(annotation["caption"])
    for number, captions in by_image.items():
        entries.add(where, names.get(str(number)) or number, captions, number)


def _karpathy(path: Path, images: list[dict[str, Any]], entries: Entries) -> None:
    for image in images:
        captions = [each.get("raw") or " ".join(each["tokens"]) for each in image["sentences"]]
        name = "/".join(filter(None, (image.get("filepath"), image["filename"])))
        entries.add(str(path), name, captions, image.get("cocoid"), image.get("split"))


def _records(path: Path, records: list[dict[str, Any]], entries: Entries, options: TableOptions) -> None:
    keys = list({key: None for record in records for key in record.keys()})  # noqa: SIM118  (refuses a non-record)
    rows = [[record.get(key) for key in keys] for record in records]
    columns: Columns | None = find_columns(str(path), keys, rows[:50], options)
    if columns is None:
        raise NotCaptions(
            f"{path} has no keys for an image and a caption, such as file_name and caption. "
            "Name them with --image-column and --caption-column."
        )
    for number, row in enumerate(rows, 1):
        columns.add(f"{path}, record {number}", row, entries)
