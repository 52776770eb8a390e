"""The report stage: gather some runs' logs, scores and captions for the page."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from csan import console
from csan.data.feature_file import photo_path
from csan.errors import CsanError
from csan.extract.photos import load_photo
from csan.metrics.scores import score
from csan.model_file import read_info
from csan.outputs import claim
from csan.pipeline.scoring.evaluate import Evaluation, evaluate
from csan.project.models import Model
from csan.project.run_data import command_inputs
from csan.project.run_files import LOG
from csan.project.runs import Run
from csan.project.settings import Settings
from csan.report.page import Card, Pair, RunView, render, thumbnail

GALLERY = 200


def report(
    models: Sequence[Model], settings: Settings, split: str, photos: Path | None, output: Path, overwrite: bool
) -> None:
    ours = output.is_file() and b"<title>csan report" in output.read_bytes()[:1024]
    with claim(output, command_inputs(models, settings, scores=True), overwrite or ours) as out:
        out.write_bytes(_page(models, settings, split, photos).encode(errors="replace"))


def _page(models: Sequence[Model], settings: Settings, split: str, photos: Path | None) -> str:
    results = [evaluate([model], settings, split) for model in models]
    pairs = list(map(_pairs, results))
    for model, own in zip(models, pairs, strict=True):
        if own.keys() != pairs[0].keys():
            raise CsanError(f"{model} and {models[0]} have different {split} images. Report them apart.")

    corpus = results[0].corpus
    ranked = sorted(corpus.splits[results[0].split].items(), key=lambda item: -pairs[0][item[1].name].gain)
    shown = [ranked[index] for index in np.unique(np.linspace(0, len(ranked) - 1, GALLERY).round().astype(int))]
    ids = corpus.features.ids
    paths = {row: photo_path(photos, ids[row]) if photos else corpus.features.photo_path(row) for row, _ in shown}
    cards = [
        Card(entry.name, _picture(paths[row]), entry.captions, [own[entry.name] for own in pairs])
        for row, entry in shown
    ]
    if lost := sum(card.picture is None for card in cards):
        console.warn(f"{lost} photos were not found, so their captions stand alone. Give their folder with --images.")
    views = [
        RunView(model.name, str(result.corpus.features.extractor), _settings(model), _log(model.run), result.summary)
        for model, result in zip(models, results, strict=True)
    ]
    return render(views, cards, results[0].split, len(ranked))


def _settings(model: Model) -> dict[str, object]:
    return model.run.settings if model.run else {} if model.is_transformers else read_info(model.file).training


def _pairs(result: Evaluation) -> dict[str, Pair]:
    entries = list(result.corpus.splits[result.split].values())
    drafts, finals = result.captions["draft"], result.captions["final"]
    references = [entry.captions for entry in entries]
    before, after = (score(each, references, ["cider"]).per_image["CIDEr"].tolist() for each in (drafts, finals))
    rows = zip(entries, drafts, finals, before, after, strict=True)
    return {entry.name: Pair(draft, final, new, round(new - old, 4)) for entry, draft, final, old, new in rows}


def _picture(path: Path | None) -> str | None:
    try:
        return thumbnail(load_photo(path)) if path else None
    except CsanError:
        return None


def _log(run: Run | None) -> list[dict[str, object]]:
    if run is None:
        return []
    try:
        return [json.loads(line) for line in (run.folder / LOG).read_bytes().splitlines()]
    except (OSError, ValueError):
        console.warn(f"{run.folder / LOG} is missing or damaged, so that run has no curves.")
        return []
