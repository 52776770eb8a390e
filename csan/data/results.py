"""COCO's results file: one caption for each image."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path

from csan.console import count
from csan.data.caption_json import parse_json
from csan.data.entries import MAX_CAPTION_CHARACTERS, Entry, clean_name, read_text
from csan.data.matching import Matcher
from csan.errors import CsanError, abbreviate


def results_bytes(results: Iterable[tuple[int | str, str]]) -> bytes:
    lines = (json.dumps({"image_id": image, "caption": caption}) for image, caption in results)
    return ("[\n" + ",\n".join(lines) + "\n]\n").encode()


def read_results(path: Path, references: Sequence[Entry]) -> dict[int, str]:
    """Each caption, by its image's index in `references`. Also reads what `csan caption` writes as JSON."""
    records = parse_json(path, read_text(path))
    records = [records] if isinstance(records, dict) else records
    numbers = {str(entry.number): index for index, entry in enumerate(references) if entry.number is not None}
    names = Matcher([entry.name for entry in references])
    found: dict[int, str] = {}
    strangers = []
    for position, record in enumerate(records if isinstance(records, list) and records else [None], 1):
        where = f"{path}, record {position}"
        fields = record if isinstance(record, dict) else {}
        image, caption = fields.get("image_id", fields.get("image")), fields.get("caption")
        if image is None or not isinstance(caption, str):
            raise CsanError(f'{where} is not a result. A results file is [{{"image_id": ..., "caption": "..."}}, ...].')
        if len(caption) > MAX_CAPTION_CHARACTERS:
            raise CsanError(f"{where} passes the limit of {MAX_CAPTION_CHARACTERS:,} characters a caption.")
        name = clean_name(where, image)
        index = numbers[name] if name in numbers else names.find(name)
        if index is None:
            strangers.append(name)
        elif index in found:
            raise CsanError(f"{where} repeats image {name}. Scores need exactly one caption an image.")
        else:
            found[index] = caption
    if strangers:
        which = f"{count(len(strangers), 'image')} with no references"
        raise CsanError(f"{path} has {which}: {abbreviate(strangers)}. Check --captions.")
    return dict(sorted(found.items()))
