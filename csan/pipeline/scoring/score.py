"""The score stage: a results file against reference captions."""

from collections.abc import Sequence
from pathlib import Path

from csan import console
from csan.data.results import read_results
from csan.metrics import scores
from csan.project.caption_search import find_captions
from csan.project.settings import Settings


def score(results: Path, settings: Settings, metrics: Sequence[str]) -> scores.Scores:
    _, references = find_captions(settings, None)
    found = read_results(results, references)
    rest = len(references) - len(found)
    without = f"; the other {rest:,} in the references have no result" if rest else ""
    console.note(f"score: {console.count(len(found), 'image')}{without}.")
    warn_if_single(len(found), metrics)
    return scores.score(list(found.values()), [references[index].captions for index in found], metrics)


def warn_if_single(images: int, metrics: Sequence[str]) -> None:
    if images == 1 and "cider" in metrics:
        console.warn("CIDEr is always 0 on a single image: it weighs words by how rare they are among the images.")
