"""The study stage: every row's runs through the cache, and their scores as tables."""

import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from csan import console, ranks
from csan.data.fingerprint import Fingerprint
from csan.errors import unknown
from csan.extract.options import EXTRACTORS
from csan.files import write_bytes
from csan.model_file import count_weights, read_info
from csan.pipeline.experiments.study_file import Row, Table, read_study
from csan.pipeline.scoring.evaluate import evaluate
from csan.pipeline.train.plan import make_plan
from csan.pipeline.train.stage import default_folder, train
from csan.project.corpus import load_corpus
from csan.project.runs import RECORD, Run
from csan.project.settings import Settings
from csan.report.tables import FORMATS, TextTable, metric_name

# All that a study takes from outside its file, so that a csan.toml cannot change its results.
_OUTSIDE = ("features", "captions", "splits", "device", "precision")
_COLUMNS = {
    "bleu": ["Bleu_1", "Bleu_4"],
    "meteor": ["METEOR"],
    "rouge": ["ROUGE_L"],
    "cider": ["CIDEr"],
    "spice": ["SPICE"],
}


class _Outcome(NamedTuple):
    runs: list[Run]
    summary: dict[str, Any]


def run_study(path: Path, settings: Settings, name: str, output: Path | None, only: Sequence[str], cached: bool) -> str:
    if name not in FORMATS:
        raise unknown("format", name, FORMATS)
    tables = read_study(path)
    for wanted in only:
        if wanted not in (names := [table.name for table in tables]):
            raise unknown("table", wanted, names)
    tables = [table for table in tables if not only or table.name in only]
    outside = {key: settings.values[key] for key in _OUTSIDE if key in settings.values}

    texts = [
        TextTable(table.title, _header(table), [_cells(table, row, []) for row in table.rows], 3) for table in tables
    ]
    for table, text in zip(tables, texts, strict=True):
        for index, row in enumerate(table.rows):
            console.note(f"study: table {table.name}, {row.label}")
            text.rows[index] = _cells(table, row, _outcomes(table, row, outside, cached))
            for ending, render in FORMATS.values() if output and ranks.is_first() else ():
                write_bytes(Path(output or "") / f"{path.stem}{ending}", render(texts).encode())
    return FORMATS[name][1](texts)


def _run_of(row: Row, seed: int, outside: dict[str, Any], cached: bool) -> Run | None:
    """The row's finished run. With `cached`, None in place of training it."""
    values = row.settings | outside | {"seed": seed, "run": None}
    if row.after:
        if (start := _run_of(row.after, seed, outside, cached)) is None:
            return None
        values["from"] = str(start.model())
    settings = Settings(values)
    if not cached:
        return train(settings)
    folder = default_folder(make_plan(settings, load_corpus(settings, quiet=True)))
    return run if (folder / RECORD).exists() and (run := Run.open(folder)).finished else None


def _outcomes(table: Table, row: Row, outside: dict[str, Any], cached: bool) -> list[_Outcome]:
    """One for each seed. An ensemble is that seed's run with those of the seeds after it, going round."""
    runs = [_run_of(row, seed, outside, cached) for seed in table.seeds]
    outcomes = []
    for first in range(1 if row.ensemble == len(runs) else len(runs)):
        members = [run for run in (runs + runs)[first : first + row.ensemble] if run]
        if len(members) == row.ensemble:
            summary = evaluate(members, Settings(row.settings | outside), table.split, table.metrics).summary
            for metric, why in summary["failed"].items():
                console.warn(f"{metric} is unavailable: {why}")
            outcomes.append(_Outcome(members, summary))
    return outcomes


def _keys(table: Table) -> list[str]:
    return [key for metric, keys in _COLUMNS.items() if metric in table.metrics for key in keys]


def _header(table: Table) -> list[str]:
    scores = list(map(metric_name, _keys(table)))
    return ["model", "extractor", "training", "weights (M)", "seeds", *scores, "CIDEr over its base", "bad endings (%)"]


def _cells(table: Table, row: Row, outcomes: list[_Outcome]) -> list[str]:
    if not outcomes:
        return [row.label, "", "not run", *[""] * (len(_header(table)) - 3)]
    run, summaries = outcomes[0].runs[0], [outcome.summary for outcome in outcomes]
    info = read_info(run.model())
    regime = _regime([each for outcome in outcomes for each in outcome.runs], row.show)
    weights = row.ensemble * count_weights(run.model(), "base." if row.show == "base" else "")
    scores = [_spread([each["scores"][row.show].get(key) for each in summaries]) for key in _keys(table)]
    gains = [each["difference"]["CIDEr"] for each in summaries if "CIDEr" in each["difference"]]
    rewritten = row.show == "final" and info.options.second_pass != "none"
    gain = _spread([each["difference"] for each in gains], "+") if rewritten and gains else ""
    if gain and len(gains) == 1:
        gain += f" ({100 * gains[0]['low']:+.1f} to {100 * gains[0]['high']:+.1f})"
    endings = f"{100 * statistics.mean(each['diagnostics'][row.show]['bad_endings'] for each in summaries):.1f}"
    return [
        row.label,
        _extractor(info.extractor),
        regime,
        f"{weights / 1e6:.1f}",
        str(len(outcomes)),
        *scores,
        gain,
        endings,
    ]


def _regime(runs: list[Run], show: str) -> str:
    """Of the weights that were scored: a self-critical stage that does not help on validation is not kept."""
    if not runs[0].settings["self_critical_epochs"]:
        return "cross-entropy"
    lost = sum(run.lost_self_critical(show) for run in runs)
    return "self-critical" + ("" if not lost else ", not kept" if lost == len(runs) else ", not always kept")


def _extractor(made: Fingerprint) -> str:
    """With its weights, unless they are the default: another backbone moves scores more than another model does."""
    usual = made.name not in EXTRACTORS or made.source in ("", EXTRACTORS[made.name].weights)
    return made.name if usual else f"{made.name} ({Path(made.source).name})"


def _spread(values: list[Any], sign: str = "") -> str:
    """The mean x 100, and over several seeds the standard deviation."""
    if None in values:
        return "unavailable"
    mean = f"{100 * statistics.mean(values):{sign}.1f}"
    return f"{mean} ± {100 * statistics.stdev(values):.1f}" if len(values) > 1 else mean
