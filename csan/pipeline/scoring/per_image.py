"""Each image's scores, as a table."""

import csv
import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from csan import console, ranks
from csan.outputs import Output, claim
from csan.report.tables import spreadsheet_text


@contextmanager
def claim_table(path: Path | None, inputs: Iterable[Path], overwrite: bool) -> Iterator[Output | None]:
    """The table to write, if one is wanted and this is the first process."""

    @contextmanager
    def held(path: Path) -> Iterator[None]:
        with claim(path, inputs, overwrite):
            yield

    if path is None:
        yield None
        return
    with ranks.held_by_first(held(path)):
        yield Output(path, overwrite) if ranks.is_first() else None


def write_table(
    out: Output, images: Sequence[str], captions: Sequence[str], scores: Mapping[str, Sequence[float]]
) -> None:
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    rows = [("image", "caption", *scores), *zip(images, captions, *scores.values(), strict=True)]
    writer.writerows(map(spreadsheet_text, row) for row in rows)
    out.write_bytes(text.getvalue().encode("utf-8-sig"))
    console.note(f"Wrote {out.path}.")
