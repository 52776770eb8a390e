"""A page on which a person checks and corrects captions, least confident first."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from csan import console
from csan.files import digest
from csan.inference.generation import Caption
from csan.report.html import fill, thumbnail

_SIDE = 320


class Item(NamedTuple):
    name: str  # as the saved captions will give it
    photo: Path | None
    captions: list[Caption]  # best first


def _record(item: Item) -> dict[str, Any]:
    best, picture = item.captions[0], thumbnail(item.photo, _SIDE)
    texts = [console.plain(text) for text in (*(each.caption for each in item.captions), best.draft)]
    return {
        "name": item.name,
        "label": console.plain(item.name),
        # An edit belongs to the picture too: another photo may take this one's name.
        "key": digest([item.name, picture])[:16],
        "picture": picture,
        "confidence": round(best.confidence, 3),
        "captions": list(dict.fromkeys([texts[0], *filter(None, texts)])),
    }


def render(items: Sequence[Item], place: str, title: str) -> bytes:
    """Browsers keep edits by `place`, so a page that is written there again still has them."""
    records, pool = [], ThreadPoolExecutor(min(os.cpu_count() or 1, 8))
    try:
        with console.progress("Making thumbnails", len(items)) as advance:
            for record in pool.map(_record, sorted(items, key=lambda item: item.captions[0].confidence)):
                records.append(record)
                advance(1)
    finally:
        pool.shutdown(cancel_futures=True)
    if lost := sum(record["picture"] is None for record in records):
        console.warn(f"The page has no picture for {console.count(lost, 'photo')} that could not be found.")
    return fill("review.html", photos=records, store=f"csan-review:{digest(place)[:16]}:", title=title)
