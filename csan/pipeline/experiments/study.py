"""The study stage: every row's runs through the cache, and their scores as tables."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from csan import console, ranks
from csan.data.captions.results import read_results
from csan.data.options import TableOptions
from csan.errors import CsanError, abbreviate, unknown
from csan.extract.choice import inherit
from csan.extract.options import ExtractOptions
from csan.files import cache_folder, digest, user_path
from csan.metrics.scores import score
from csan.pipeline.experiments.study_file import Row, Table, read_study
from csan.pipeline.experiments.study_output import StudyOutput
from csan.pipeline.experiments.study_table import Outcome, blank, cells
from csan.pipeline.scoring.evaluate import Evaluation, evaluate
from csan.pipeline.scoring.grounded import Evidence, Scorer
from csan.pipeline.scoring.summary import summarise
from csan.pipeline.train.plan import make_plan
from csan.pipeline.train.stage import default_folder, nearest_run, train
from csan.project.corpus import load_corpus, set_name
from csan.project.models import Model
from csan.project.run_files import EVALUATIONS
from csan.project.runs import RECORD, Run
from csan.project.settings import Settings
from csan.project.train_options import TrainOptions
from csan.report.tables import FORMATS, TextTable

# All that a study takes from outside its file, so that a csan.toml cannot change its results.
_OUTSIDE = ("data", "features", "captions", "splits", "device", "precision", "compile")


def run_study(
    path: Path,
    settings: Settings,
    name: str,
    output: Path | None,
    only: Sequence[str],
    cached: bool,
    overwrite: bool = False,
    trial: bool = False,
) -> str:
    if name not in FORMATS:
        raise unknown("format", name, FORMATS)
    tables = read_study(path)
    for wanted in only:
        if wanted not in (names := [table.name for table in tables]):
            raise unknown("table", wanted, names)
    study = _Study(tables, {key: settings.values[key] for key in _OUTSIDE if key in settings.values}, cached, trial)
    tables = [study.with_sets(table) for table in tables if not only or table.name in only]
    texts = [blank(table, trial) for table in tables]
    for table in tables:
        for row in table.rows:
            study.check(table, row)
    if not cached:  # a missing Java must not come to light after days of training
        metrics = {metric for table in tables for metric in table.metrics}
        _require(ranks.on_first(lambda: score(["a dog", "a cat"], [["a dog"], ["a cat"]], list(metrics)).failed))

    with ExitStack() as stack:
        files = StudyOutput(output, path, texts, overwrite, trial) if output else None
        if files:
            stack.enter_context(ranks.held_by_first(files.claimed()))
        for table, text in zip(tables, texts, strict=True):
            for index, row in enumerate(table.rows):
                text.rows[index] = study.cells(table, text, row)
                if files and ranks.is_first() and not cached:
                    files.write()
        if files and ranks.is_first() and cached:
            files.write_unless_poorer()
    return FORMATS[name][1](texts)


def _require(failed: Mapping[str, str]) -> None:
    if failed:
        causes = " ".join(f"{name} is unavailable: {why}" for name, why in failed.items())
        raise CsanError(f"{causes}\nInstall what it needs, or take it out of the study's metrics.")


class _Study:
    def __init__(self, tables: Sequence[Table], outside: dict[str, Any], cached: bool, trial: bool) -> None:
        self.tables, self.outside, self.cached, self.trial = tables, outside, cached, trial
        self._shown: dict[tuple[object, ...], str] = {}

    def values(self, row: Row) -> dict[str, Any]:
        values = row.settings | {key: value for key, value in self.outside.items() if key not in row.pinned}
        if not self.trial:
            return values
        asked = Settings(values).get(TrainOptions)
        return (
            values
            | {"trial": True}
            | {name: min(getattr(asked, name), 1) for name in ("epochs", "self_critical_epochs")}
        )

    def with_sets(self, table: Table) -> Table:
        by_row = [Settings(self.values(row)).paths("data") for row in table.rows]
        names = [set_name(folder) for folders in by_row if len(folders) > 1 for folder in folders]
        return replace(table, sets=tuple(dict.fromkeys(names))) if "cider" in table.metrics else table

    def check(self, table: Table, row: Row) -> None:
        """A study extracts nothing, so a row's extractor options must describe the features that it is given."""
        settings = Settings(self.values(row))
        if row.results:
            self._scored_file(table, row)
        if row.trains and (options := settings.get(ExtractOptions)) != ExtractOptions():
            features = load_corpus(settings, quiet=True).features
            try:
                inherit(features.extractor, options, features.path)
            except CsanError as error:
                raise CsanError(
                    f"Row '{row.label}' sets the extractor, and a study extracts nothing: {error}\n"
                    "Run `csan extract` for each such row, and give the row that file as `features`."
                ) from None

    def cells(self, table: Table, text: TextTable, row: Row) -> list[str]:
        console.note(f"study: table {table.name}, {row.label}")
        outcomes = self._outcomes(table, row)
        if outcomes:
            _require(outcomes[0].evaluation.summary["failed"])
            result = (
                table.name,
                row.show,
                *(each.evaluation.folder for each in outcomes),
                outcomes[0].evaluation.corpus.captions_key(table.split),
            )
            if (twin := self._shown.setdefault(result, row.label)) != row.label:
                console.warn(
                    f"Rows '{twin}' and '{row.label}' are one result: these models have no use for what differs."
                )
        rivals = {other.label: (own, other) for own, other in self._rows_before(row) if other.label in row.against}
        theirs = {
            label: (other, self._outcomes(replace(table, seeds=own.seeds), other))
            for label, (own, other) in rivals.items()
        }
        return cells(table, text, row, outcomes, theirs)

    def _rows_before(self, row: Row) -> Iterator[tuple[Table, Row]]:
        for table in self.tables:
            for other in table.rows:
                if other is row:
                    return
                yield table, other

    def _run(self, row: Row, seed: int) -> Run | None:
        """The row's finished run. With `cached`, None in place of training it."""
        values = self.values(row) | {"seed": seed}
        if row.after:
            if (start := self._run(row.after, seed)) is None:
                return None
            values["from"] = str(start.folder)
        settings, exact = Settings(values), "precision" in row.pinned
        if not (self.cached or self.trial):
            return train(settings, exact=exact)
        plan = make_plan(settings, load_corpus(settings, quiet=True, tuning="from" in values))
        folder = cache_folder() / "trials" / plan.digest[:16] if self.trial else default_folder(plan, exact)
        if not self.cached:
            return train(settings | {"run": folder})
        if (folder / RECORD).exists() and (run := Run.open(folder)).finished:
            return run
        console.note(f"study: '{row.label}' has no finished run with seed {seed}.{nearest_run(plan)}")
        return None

    def _scored_file(self, table: Table, row: Row) -> Outcome:
        settings, path = Settings(self.values(row)), user_path(row.results or "")
        corpus = load_corpus(settings, quiet=True)
        entries = list(corpus.splits[table.split].values())
        everything = load_corpus(settings | {"trial": None}, quiet=True).splits
        own = {entry.name for entry in entries}
        references = [
            *entries,
            *(each for part in everything.values() for each in part.values() if each.name not in own),
        ]
        found = read_results(path, references, TableOptions())
        if lacking := [entry.name for place, entry in enumerate(entries) if place not in found]:
            raise CsanError(f"{path} has no caption for these {table.split} images: {abbreviate(lacking, 3)}.")
        captions = {role: [found[place] for place in range(len(entries))] for role in ("base", "final")}
        folder = cache_folder() / EVALUATIONS / f"{table.split}-{digest(captions)[:8]}"
        scorer = Scorer(entries, table.metrics, Evidence(), settings)
        summary = ranks.on_first(lambda: summarise(corpus, table.split, folder, captions, list(captions), scorer))
        return Outcome([], Evaluation(corpus, table.split, folder, captions, summary, None, True))

    def _outcomes(self, table: Table, row: Row) -> list[Outcome]:
        """One for each seed. An ensemble is that seed's run with those of the seeds after it, going round."""
        if not row.trains:
            return [self._scored_file(table, row)] if row.results else []
        runs, outcomes = [self._run(row, seed) for seed in table.seeds], []
        roles = {row.show, *row.against}
        for first in range(1 if row.ensemble == len(runs) else len(runs)):
            members = [run for run in (runs + runs)[first : first + row.ensemble] if run]
            if len(members) == row.ensemble:
                settings = Settings(self.values(row))
                result = evaluate(
                    list(map(Model.of, members)), settings, table.split, table.metrics, "swapped" in roles
                )
                if "draft" in roles and not result.source:
                    raise CsanError(f"Row '{row.label}' has no drafts_from, so its draft is its base. Use \"base\".")
                outcomes.append(Outcome(members, result))
        return outcomes
