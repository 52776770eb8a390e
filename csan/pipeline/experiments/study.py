"""The study stage: every row's runs through the cache, and their scores as tables."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from csan import console, ranks
from csan.errors import CsanError, unknown
from csan.extract.choice import inherit
from csan.extract.options import ExtractOptions
from csan.pipeline.experiments.study_file import Row, Table, read_study
from csan.pipeline.experiments.study_output import StudyOutput
from csan.pipeline.experiments.study_table import Outcome, cells, header
from csan.pipeline.scoring.evaluate import evaluate
from csan.pipeline.train.plan import make_plan
from csan.pipeline.train.stage import default_folder, train
from csan.project.corpus import load_corpus, set_name
from csan.project.models import Model
from csan.project.runs import RECORD, Run
from csan.project.settings import Settings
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
) -> str:
    if name not in FORMATS:
        raise unknown("format", name, FORMATS)
    tables = read_study(path)
    for wanted in only:
        if wanted not in (names := [table.name for table in tables]):
            raise unknown("table", wanted, names)
    study = _Study(tables, {key: settings.values[key] for key in _OUTSIDE if key in settings.values}, cached)
    tables = [study.with_sets(table) for table in tables if not only or table.name in only]
    for table in tables:
        for row in table.rows:
            study.check_extractor(row)

    texts = [TextTable(each.title, header(each), [cells(each, row, [], {}) for row in each.rows], 3) for each in tables]
    with ExitStack() as stack:
        files = StudyOutput(output, path, texts, overwrite) if output else None
        if files:
            stack.enter_context(ranks.held_by_first(files.claimed()))
        for table, text in zip(tables, texts, strict=True):
            for index, row in enumerate(table.rows):
                text.rows[index] = study.cells(table, row)
                if files and ranks.is_first():
                    files.write()
    return FORMATS[name][1](texts)


class _Study:
    def __init__(self, tables: Sequence[Table], outside: dict[str, Any], cached: bool) -> None:
        self.tables, self.outside, self.cached = tables, outside, cached
        self._shown: dict[tuple[object, ...], str] = {}

    def values(self, row: Row) -> dict[str, Any]:
        return row.settings | {key: value for key, value in self.outside.items() if key not in row.pinned}

    def with_sets(self, table: Table) -> Table:
        by_row = [Settings(self.values(row)).paths("data") for row in table.rows]
        names = [set_name(folder) for folders in by_row if len(folders) > 1 for folder in folders]
        return replace(table, sets=tuple(dict.fromkeys(names))) if "cider" in table.metrics else table

    def check_extractor(self, row: Row) -> None:
        """A study extracts nothing, so a row's extractor options must describe the features that it is given."""
        settings = Settings(self.values(row))
        if (options := settings.get(ExtractOptions)) != ExtractOptions():
            features = load_corpus(settings, quiet=True).features
            try:
                inherit(features.extractor, options, features.path)
            except CsanError as error:
                raise CsanError(
                    f"Row '{row.label}' sets the extractor, and a study extracts nothing: {error}\n"
                    "Run `csan extract` for each such row, and give the row that file as `features`."
                ) from None

    def cells(self, table: Table, row: Row) -> list[str]:
        console.note(f"study: table {table.name}, {row.label}")
        outcomes = self._outcomes(table, row)
        if outcomes:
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
        return cells(table, row, outcomes, theirs)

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
        if not self.cached:
            return train(settings, exact=exact)
        folder = default_folder(make_plan(settings, load_corpus(settings, quiet=True)), exact)
        return run if (folder / RECORD).exists() and (run := Run.open(folder)).finished else None

    def _outcomes(self, table: Table, row: Row) -> list[Outcome]:
        """One for each seed. An ensemble is that seed's run with those of the seeds after it, going round."""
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
                for metric, why in result.summary["failed"].items():
                    console.warn(f"{metric} is unavailable: {why}")
                outcomes.append(Outcome(members, result))
        return outcomes
