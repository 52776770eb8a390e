"""Reading a study: tables of rows, each a set of settings. docs/commands.md describes the file."""

import itertools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from csan.data.entries import SPLITS
from csan.errors import CsanError, unknown
from csan.metrics.scores import parse_metrics
from csan.project.settings import checked, read_toml

_SHARED = {"settings": {}, "seeds": [0], "split": "test", "metrics": []}
_SHOWS = ("final", "base")


@dataclass(frozen=True)
class Row:
    label: str
    settings: dict[str, Any]
    show: str  # which of the run's two models the row reports
    ensemble: int  # how many seeds caption together
    after: "Row | None"  # the row whose run this one starts from


@dataclass(frozen=True)
class Table:
    name: str
    title: str
    rows: list[Row]
    seeds: list[int]
    split: str
    metrics: tuple[str, ...]


def read_study(path: Path) -> list[Table]:
    study = read_toml(path)
    try:
        shared = _SHARED | _known(study, [*_SHARED, "table"], path)
        rows: dict[str, Row] = {}
        tables = [_table(f"{path}, table {n}", each, shared, rows) for n, each in enumerate(study.get("table", []), 1)]
    except (TypeError, AttributeError, ValueError, IndexError, KeyError) as error:
        raise CsanError(f"{path} is not laid out as a study ({error}). docs/commands.md has an example.") from error
    if not tables or not all(table.rows for table in tables):
        raise CsanError(f"{path} needs a [[table]], and a [[table.row]] in each. docs/commands.md has an example.")
    return tables


def _known(table: dict[str, Any], keys: list[str], where: object) -> dict[str, Any]:
    for key in table:
        if key not in keys:
            raise CsanError(f"{where}: {unknown('key', key, keys)}")
    return table


def _table(where: str, table: dict[str, Any], shared: dict[str, Any], earlier: dict[str, Row]) -> Table:
    own = shared | _known(table, [*_SHARED, "name", "title", "row"], where)
    seeds = [checked({"seed": seed}, where)["seed"] for seed in own["seeds"]]
    if own["split"] not in SPLITS or not seeds:
        raise CsanError(f"{where} needs one or more seeds, and a split from {', '.join(SPLITS)}.")
    common = checked(shared["settings"], where) | checked(table.get("settings", {}), where)
    rows = []
    for number, row in enumerate(table.get("row", []), 1):
        for each in _rows(f"{where}, row {number}", dict(row), common, earlier):
            if each.ensemble > len(seeds):
                raise CsanError(f"{where}, row {number}: an ensemble of {each.ensemble} needs as many seeds.")
            rows.append(each)
            earlier[each.label] = each
    name = str(table.get("name", where.rpartition(" ")[2]))
    return Table(
        name, str(table.get("title", name)), rows, seeds, own["split"], parse_metrics(",".join(own["metrics"]))
    )


def _rows(where: str, row: dict[str, Any], common: dict[str, Any], earlier: dict[str, Row]) -> list[Row]:
    """A setting that is a list gives a row for each value, and several lists a row for each combination."""
    label, show, ensemble, after = (row.pop(key, None) for key in ("label", "show", "ensemble", "after"))
    if show not in (None, *_SHOWS):
        raise CsanError(f"{where}: {unknown('show', str(show), _SHOWS)}")
    grid = {key: value for key, value in row.items() if isinstance(value, list) and key != "captions"}
    rows = []
    for values in itertools.product(*grid.values()):
        own = checked(row | dict(zip(grid, values, strict=True)), where)
        name = label or ", ".join(f"{key} {value}" for key, value in own.items()) or "defaults"
        start = after
        for key, value in own.items():
            name, start = name.replace(f"{{{key}}}", str(value)), start and start.replace(f"{{{key}}}", str(value))
        if start and start not in earlier:
            raise CsanError(f"{where}: {unknown('earlier row', start, earlier)}")
        rows.append(
            Row(name, common | own, show or "final", max(int(ensemble or 1), 1), earlier[start] if start else None)
        )
    return rows
