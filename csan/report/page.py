"""One self-contained HTML page for some runs."""

import base64
import io
from collections.abc import Sequence
from typing import Any, NamedTuple

import jinja2
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image

from csan.report.tables import metric_name

_CHARTS = {
    "Training loss": {"base_loss": "base", "second_loss": "second pass"},
    "Self-critical reward": {"base_reward": "base", "second_reward": "second pass"},
    "Validation CIDEr": {"base_cider": "base", "second_cider": "second pass", "fused_cider": "fused"},
}
_LINES = {"base": ":", "second pass": "--", "fused": "-"}
_THUMBNAIL = 240


class RunView(NamedTuple):
    name: str
    extractor: str
    settings: dict[str, Any]
    log: list[dict[str, Any]]
    summary: dict[str, Any]  # as `evaluate` makes it


class Pair(NamedTuple):
    draft: str
    final: str
    cider: float
    gain: float  # of the final caption's CIDEr over the draft's


class Card(NamedTuple):
    name: str
    picture: str | None  # a data URL
    references: list[str]
    pairs: list[Pair]  # one for each run


def _data_url(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def thumbnail(photo: Image.Image) -> str:
    photo.thumbnail((_THUMBNAIL, _THUMBNAIL))
    photo.save(content := io.BytesIO(), "JPEG", quality=75)
    return _data_url("jpeg", content.getvalue())


def _chart(title: str, series: dict[str, str], runs: Sequence[RunView]) -> str | None:
    with rc_context({"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}):
        figure = Figure((5, 3.4), layout="constrained")
        axes = figure.subplots()
        for index, run in enumerate(runs):
            for key, label in series.items():
                scale = 100 if key.endswith("cider") else 1
                if points := [(record["epoch"], scale * record[key]) for record in run.log if key in record]:
                    name = f"run {index + 1}: {label}" if len(runs) > 1 else label
                    colour = f"C{index if len(runs) > 1 else list(_LINES).index(label)}"
                    axes.plot(*zip(*points, strict=True), _LINES[label], marker=".", color=colour, label=name)
        if not axes.lines:
            return None
        axes.set(title=title, xlabel="epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.legend(frameon=False, fontsize=9)
        figure.savefig(content := io.BytesIO(), format="svg", metadata={"Date": None})
    return _data_url("svg+xml", content.getvalue())


def _points(value: float, sign: str = "") -> str:
    return f"{100 * value:{sign}.1f}"


def render(runs: Sequence[RunView], cards: Sequence[Card], split: str, images: int) -> str:
    environment = jinja2.Environment(loader=jinja2.PackageLoader("csan.report", ""), autoescape=True, trim_blocks=True)
    environment.filters |= {"metric": metric_name, "points": _points}
    charts = {title: chart for title, series in _CHARTS.items() if (chart := _chart(title, series, runs))}
    keys = dict.fromkeys(key for run in runs for key in run.settings)
    differing = [key for key in keys if len({run.settings.get(key) for run in runs}) > 1]
    return environment.get_template("page.html").render(
        runs=runs, cards=cards, split=split, images=images, charts=charts, keys=keys, differing=differing
    )
