"""Captions kept as they come, so that a stopped job goes on where it was."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path

from csan.files import digest
from csan.inference.generation import Caption


class Journal:
    """A line an image, under a key for all that decides its captions. Losing it costs only time."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.known: dict[str, list[Caption]] = {}
        with suppress(OSError), path.open("rb") as file:
            for line in file:
                with suppress(ValueError, TypeError):  # a kill may have cut a line short
                    key, captions, check = json.loads(line)
                    if check == digest([key, captions])[:8]:
                        self.known[key] = [Caption(**each) for each in captions]

    def add(self, key: str, captions: list[Caption]) -> None:
        records = list(map(asdict, captions))
        with suppress(OSError):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("a", encoding="ascii") as file:
                file.write("\n" + json.dumps([key, records, digest([key, records])[:8]]))


@contextmanager
def journal_at(path: Path) -> Iterator[Journal]:
    """The file is removed once the block has succeeded."""
    yield Journal(path)
    with suppress(OSError):
        path.unlink()
