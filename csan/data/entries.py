"""What every caption reader produces."""

import re
from dataclasses import dataclass, field
from pathlib import Path

import webencodings

from csan.data.photo_names import as_id
from csan.errors import CsanError, reason

MAX_CAPTION_CHARACTERS = 2000
MAX_FILE_BYTES = 2 << 30
SPLITS = ("train", "val", "test")
_SPLIT_NAMES = dict.fromkeys(("train", "training", "restval"), "train") | dict.fromkeys(("test", "testing"), "test")
_SPLIT_NAMES |= dict.fromkeys(("val", "valid", "validation", "dev"), "val")


@dataclass(slots=True)
class Entry:
    """One image and its captions."""

    name: str
    captions: list[str] = field(default_factory=list)
    number: int | str | None = None  # its id in a COCO or Karpathy file
    split: str | None = None
    group: str | None = None


class NotCaptions(CsanError):
    """A file in no layout that csan knows, as opposed to a captions file with a fault."""


class Entries(dict[str, Entry]):
    """Entries by name, in the order that they were first seen."""

    def add(
        self,
        where: str,
        name: object,
        captions: object,
        number: int | str | None = None,
        split: object = None,
        group: object = None,
    ) -> None:
        """`captions` is one caption or a list; empty ones are skipped. `where` is for messages."""
        name = clean_name(where, name)
        entry = self.get(name) or self.setdefault(name, Entry(name))
        for caption in captions if isinstance(captions, list) else [captions]:
            if not isinstance(caption, str | None):
                raise CsanError(f"{where}: the caption of {name} must be text, not {type(caption).__name__}.")
            if caption and len(caption) > MAX_CAPTION_CHARACTERS:
                raise CsanError(
                    f"{where}: a caption of {name} has {len(caption):,} characters, and the limit is "
                    f"{MAX_CAPTION_CHARACTERS:,}. Shorten it, or look for a quote that is never closed."
                )
            if caption := " ".join((caption or "").split()):
                entry.captions.append(caption)
        entry.number = entry.number if number is None else number
        entry.group = str(group).strip() if group not in (None, "") else entry.group
        if split := str(split or "").strip():
            if (known := split_named(split)) is None:
                raise CsanError(f"{where}: '{split}' is not a split. Use train, val or test.")
            if entry.split not in (None, known):
                raise CsanError(f"{where}: {name} is in both {entry.split} and {known}. Put it in one.")
            entry.split = known


def split_named(word: str) -> str | None:
    return _SPLIT_NAMES.get(word.lower())


def without_number(name: str) -> str:
    """The token file's dog.jpg#0, which also turns up in tables made from it."""
    return re.sub(r"(?<=\.\w{3})#\d+$|(?<=\.\w{4})#\d+$", "", name) if "#" in name else name


def clean_name(where: str, name: object) -> str:
    if type(name) not in (str, int) or not (text := str(name).strip()):
        raise CsanError(f"{where}: a caption names no image. Fill in its name, or remove it.")
    text = as_id(without_number(text)).replace("\\", "/").removeprefix("./")
    # Names are only ever compared with ids and never opened, so a path's way up can simply go.
    return re.sub(r"^(?:.*/)?\.\./", "", text) if "../" in text else text


def read_text(path: Path) -> str:
    """UTF-8, or what a byte-order mark says."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise NotCaptions(f"{path} passes the limit of {MAX_FILE_BYTES >> 30} GB for captions. Split it.")
        return webencodings.decode(path.read_bytes(), "utf-8", errors="strict")[0]
    except OSError as error:
        raise CsanError(f"Cannot read {path}: {reason(error)}.") from error
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise NotCaptions(f"{path}, line {line}, is not UTF-8 text. Save it as UTF-8 (in Excel: CSV UTF-8).") from None
