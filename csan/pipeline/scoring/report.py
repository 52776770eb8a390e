"""The report stage: gather some runs' logs, scores and captions for the page."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from csan import console
from csan.errors import CsanError
from csan.extract.photos import load_photo
from csan.files import write_bytes
from csan.metrics.scores import score
from csan.pipeline.caption.writers import check_free
from csan.pipeline.scoring.evaluate import Evaluation, evaluate
from csan.project.run_files import LOG
from csan.project.runs import Run
from csan.project.settings import Settings
from csan.report.page import Card, Pair, RunView, render, thumbnail

GALLERY = 200


def report(
    runs: Sequence[Run], settings: Settings, split: str, photos: Path | None, output: Path, overwrite: bool
) -> None:
    ours = output.is_file() and b"<title>csan report" in output.read_bytes()[:1024]
    check_free(output, overwrite or ours)
    results = [evaluate([run], settings, split) for run in runs]
    pairs = list(map(_pairs, results))
    for run, own in zip(runs, pairs, strict=True):
        if own.keys() != pairs[0].keys():
            raise CsanError(f"{run.folder} and {runs[0].folder} have different {split} images. Report them apart.")

    corpus = results[0].corpus
    ranked = sorted(corpus.splits[results[0].split].items(), key=lambda item: -pairs[0][item[1].name].gain)
    shown = [ranked[index] for index in np.unique(np.linspace(0, len(ranked) - 1, GALLERY).round().astype(int))]
    folder = photos or corpus.features.photo_folder
    cards = [
        Card(entry.name, _picture(folder, corpus.features.ids[row]), entry.captions, [own[entry.name] for own in pairs])
        for row, entry in shown
    ]
    if lost := sum(card.picture is None for card in cards):
        console.warn(f"{lost} photos were not found, so their captions stand alone. Give their folder with --images.")
    views = [
        RunView(str(run.folder), str(result.corpus.features.extractor), run.settings, _log(run), result.summary)
        for run, result in zip(runs, results, strict=True)
    ]
    write_bytes(output, render(views, cards, results[0].split, len(ranked)).encode(errors="replace"))


def _pairs(result: Evaluation) -> dict[str, Pair]:
    entries = list(result.corpus.splits[result.split].values())
    drafts, finals = result.captions["draft"], result.captions["final"]
    references = [entry.captions for entry in entries]
    before, after = (score(each, references, ["cider"]).per_image["CIDEr"].tolist() for each in (drafts, finals))
    rows = zip(entries, drafts, finals, before, after, strict=True)
    return {entry.name: Pair(draft, final, new, round(new - old, 4)) for entry, draft, final, old, new in rows}


def _picture(folder: Path | None, name: str) -> str | None:
    # An id comes from a feature file, which may be anyone's: it must not lead out of the folder.
    if folder is None or Path(name).anchor or ".." in Path(name).parts:
        return None
    try:
        return thumbnail(load_photo(folder / name))
    except CsanError:
        return None


def _log(run: Run) -> list[dict[str, object]]:
    try:
        return [json.loads(line) for line in (run.folder / LOG).read_bytes().splitlines()]
    except (OSError, ValueError):
        console.warn(f"{run.folder / LOG} is missing or damaged, so that run has no curves.")
        return []
