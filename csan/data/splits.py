"""Which images train, validate and test."""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path

from csan.data.captions import read_into
from csan.data.entries import Entries, Entry, read_text, split_named
from csan.data.matching import match_entries, stem
from csan.data.options import TableOptions
from csan.errors import CsanError
from csan.files import is_litter

HELD_OUT = 0.1  # for validation, and as much again for test
_FLICKR_LISTS = re.compile(r"flickr_?\d+k\.(train|dev|test)images\.txt", re.IGNORECASE)
_SPLIT_WORD = re.compile(r"(?<![a-z])(train|val|dev|test)(?:ing|id|idation|images)?(?![a-z])")


def assign_splits(entries: Sequence[Entry], captions: Sequence[Path], source: Path | None, seed: int) -> bool:
    """Set each entry's split, or None where it is in none. Returns whether the splits were given."""
    if source is None and any(entry.split for entry in entries):
        return True
    if source is None:
        folders = {path.parent for path in captions if path.is_file()}
        listed = _from_lists(
            [path for each in folders for path in each.iterdir() if _FLICKR_LISTS.fullmatch(path.name)]
        )
    else:
        listed = _from_source(source)
    if not listed:
        for entry in entries:
            entry.split = hashed_split(entry.group or stem(entry.name), seed)
        return False
    matched, _ = match_entries(list(listed.values()), [entry.name for entry in entries])
    if not matched:
        raise CsanError(
            f"The split lists name none of the captioned images, such as {entries[0].name}. Check --splits."
        )
    for index, entry in enumerate(entries):
        entry.split = matched[index].split if index in matched else None
    return True


def hashed_split(key: str, seed: int) -> str:
    """Depends on nothing but its own key, so adding photos never moves a test image into training."""
    point = int.from_bytes(hashlib.sha256(f"{seed}:{key}".encode()).digest()[:8]) / 2**64
    return "test" if point < HELD_OUT else "val" if point < 2 * HELD_OUT else "train"


def _from_source(source: Path) -> Entries:
    if not source.exists():
        raise CsanError(f"There is no file or folder {source}. Check --splits.")
    if source.is_dir():
        listed = _from_lists([path for path in source.glob("*.txt") if not is_litter(path.name)])
    else:
        read_into(listed := Entries(), source, TableOptions())
    if not any(entry.split for entry in listed.values()):
        raise CsanError(
            f"{source} gives no splits. --splits takes a folder with train.txt, val.txt and test.txt, "
            "a Karpathy dataset_*.json, or a captions table with a split column."
        )
    return listed


def _from_lists(paths: list[Path]) -> Entries:
    listed = Entries()
    for path in sorted(paths):
        words = _SPLIT_WORD.findall(path.stem.lower())
        for line in read_text(path).splitlines() if len(words) == 1 else []:
            if line.strip():
                listed.add(str(path), line, None, split=split_named(words[0]))
    return listed
