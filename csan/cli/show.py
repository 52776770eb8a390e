"""Results, on standard output."""

import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from csan import ranks
from csan.console import plain
from csan.errors import CsanError
from csan.report.tables import metric_name

if TYPE_CHECKING:
    from csan.pipeline.scoring.evaluate import Evaluation

_GAP = ("difference", "95% interval", "p")


def as_json(value: object) -> None:
    if ranks.is_first():
        print(json.dumps(value))


def table(header: Sequence[str], rows: Sequence[Sequence[object]], left: int = 1) -> None:
    """The first `left` columns are text; the rest are aligned as numbers."""
    if not ranks.is_first():
        return
    from rich import box
    from rich.console import Console
    from rich.table import Table

    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, title in enumerate(header):
        grid.add_column(title, justify="left" if index < left else "right", overflow="fold")
    for row in rows:
        grid.add_row(*map(plain, row))
    screen = Console(markup=False, highlight=False, emoji=False)
    screen.width = screen.width if screen.is_terminal else 240
    screen.print(grid)


def comparison(
    names: Sequence[str],
    a: Mapping[str, float],
    b: Mapping[str, float],
    difference: Mapping[str, Mapping[str, float]],
    more: Sequence[Sequence[str]] = (),
) -> None:
    rows = [
        [metric_name(key), *(f"{100 * each[key]:.1f}" for each in (a, b)), *_gap(gap)]
        for key, gap in difference.items()
    ]
    table([*names, *_GAP], [*rows, *more])


def _gap(gap: Mapping[str, float]) -> list[str]:
    return [
        f"{100 * gap['difference']:+.1f}",
        f"{100 * gap['low']:+.1f} to {100 * gap['high']:+.1f}",
        f"{gap['p']:.3f}",
    ]


def evaluation(result: "Evaluation", json_wanted: bool) -> None:
    summary = result.summary
    if json_wanted:
        as_json(summary["scores"])
    elif ranks.is_first():
        images, extractor = len(result.captions["final"]), result.corpus.features.extractor
        drafts = f"; drafts from {result.source}" if result.source and result.source.name else ""
        print(plain(f"{images:,} {result.split} images; features from {extractor}{drafts}; scores x 100"))
        _evaluation_tables(summary, ["final"] if result.one_pass else list(summary["scores"]))
    fail_if_unavailable(summary["failed"])


def _evaluation_tables(summary: Mapping[str, Any], roles: Sequence[str]) -> None:
    scores = summary["scores"]
    titles = {"distinct": "distinct captions", "copied": "copied from training", "bad_endings": "bad endings"}
    shares = [[title, *(f"{summary['diagnostics'][role][key]:.1%}" for role in roles)] for key, title in titles.items()]
    if "base" in roles:
        changed = (f"{summary['changed']:.1%}" if role == "final" else "" for role in roles)
        shares.append(["changed from the base's", *changed])
    if list(roles) == ["base", "final"]:
        return comparison(["", *roles], scores["base"], scores["final"], summary["difference"], shares)
    rows = [[metric_name(key), *(f"{100 * scores[role][key]:.1f}" for role in roles)] for key in scores["final"]]
    table(["", *roles], [*rows, *shares])
    if len(roles) > 1 and summary["difference"]:
        metric = "CIDEr" if "CIDEr" in summary["difference"] else list(summary["difference"])[-1]
        print()
        gaps = [[f"final over {role}", *_gap(each[metric])] for role, each in summary["over"].items()]
        table([metric_name(metric), *_GAP], gaps)


def fail_if_unavailable(failed: Mapping[str, str]) -> None:
    """After the scores that could be had are printed."""
    if failed:
        raise CsanError("\n".join(f"{name} is unavailable: {why}" for name, why in failed.items()))


def fail_if_left_out(failed: Sequence[str], noun: str = "photo") -> None:
    if failed:
        verb = f"{noun} was" if len(failed) == 1 else f"{noun}s were"
        raise CsanError(f"{len(failed):,} {verb} left out, as named above; the rest is done. Replace or remove them.")
