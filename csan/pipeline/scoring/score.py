"""The score stage: a results file against reference captions."""

from collections.abc import Sequence
from pathlib import Path

from csan import console
from csan.data.entries import Entry
from csan.data.options import TableOptions
from csan.data.results import match_results, needs_options, result_records
from csan.errors import CsanError
from csan.metrics import scores
from csan.project.caption_search import find_references
from csan.project.settings import Settings


def score(results: Path, settings: Settings, metrics: Sequence[str]) -> scores.Scores:
    records = result_records(results, settings.get(TableOptions))
    references = _references(results, settings)
    found = match_results(results, records, references)
    rest = sum(bool(entry.captions) for entry in references) - len(found)
    without = f"; the other {rest:,} in the references have no result" if rest else ""
    console.note(f"score: {console.count(len(found), 'image')}{without}.")
    warn_if_single(len(found), metrics)
    return scores.score(list(found.values()), [references[index].captions for index in found], metrics)


def _references(results: Path, settings: Settings) -> list[Entry]:
    try:
        return find_references(settings, [results])
    except CsanError:
        if not needs_options(results):
            raise
        # The columns that were named are those of the results.
        return find_references(settings | {"image_column": None, "caption_column": None}, [results])


def warn_if_single(images: int, metrics: Sequence[str]) -> None:
    if images == 1 and "cider" in metrics:
        console.warn("CIDEr is always 0 on a single image: it weighs words by how rare they are among the images.")
