"""One picture of why a caption says what it says."""

import textwrap
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image, ImageFilter

from csan.console import plain

_ACROSS, _PANEL_PIXELS, _TOP_WORDS = 6, 200, 3
_DRAFT, _PHOTO, _QUIET = "#c2570c", "#1f5fd6", "#555555"


class Word(NamedTuple):
    text: str
    regions: np.ndarray | None  # (N,) attention over the regions
    draft: np.ndarray | None  # (M,) attention over the draft's words
    gate: float | None  # the mean of z_t: the share that comes from the draft, and not from the photo


class Explanation(NamedTuple):
    photo: Image.Image
    boxes: np.ndarray  # (N, 4) in the photo's pixels
    draft: str
    draft_words: list[str]
    caption: str
    words: list[Word]
    note: str


def attention_map(boxes: np.ndarray, weights: np.ndarray, photo: tuple[int, int], size: tuple[int, int]) -> np.ndarray:
    """Each region's weight spread over its box, as (height, width) from 0 to 1 for a panel of `size`."""
    heat = np.zeros(size[::-1], np.float32)
    for box, weight in zip(boxes * np.tile(np.divide(size, photo), 2), weights, strict=True):
        left, top, right, bottom = box.round().astype(int).clip(min=0)
        area = heat[top : max(bottom, top + 1), left : max(right, left + 1)]
        area += weight / max(area.size, 1)
    return heat / max(heat.max(), 1e-12)


def draw(explanation: Explanation, path: Path, kind: str) -> None:
    # Captions are text: "$" must not start a formula. A script that the font lacks is drawn as boxes, unannounced.
    with rc_context({"text.parse_math": False, "font.size": 10}), warnings.catch_warnings(action="ignore"):
        _figure(explanation).savefig(path, format=kind, dpi=100, facecolor="white")


def _figure(explanation: Explanation) -> Figure:
    small = explanation.photo.copy()
    small.thumbnail((_PANEL_PIXELS, _PANEL_PIXELS))
    lines = -(-len(explanation.words) // _ACROSS)
    tall = 1.75 * min(max(small.height / small.width, 0.5), 1.2)
    bars = 0.95 if any(word.draft is not None for word in explanation.words) else 0.01
    heights = [2.0, *[tall, bars] * lines]
    figure = Figure((11.5, sum(heights) + 0.45 * lines + 0.2), layout="constrained")
    grid = figure.add_gridspec(len(heights), _ACROSS, height_ratios=heights)

    def panel(row: int, column: int | slice) -> Axes:
        axes = figure.add_subplot(grid[row, column])
        axes.set_axis_off()
        return axes

    panel(0, 0).imshow(small)
    head = panel(0, slice(1, None))
    for y, title, text, colour in (
        (0.85, "draft", explanation.draft, _DRAFT),
        (0.55, "final", explanation.caption, "k"),
    ):
        head.text(0.01, y, title, color=_QUIET, va="center", size=11)
        head.text(0.07, y, textwrap.fill(plain(text), 75), color=colour, va="center", size=15)
    head.text(0.01, 0.02, textwrap.fill(explanation.note, 135), color=_QUIET, size=9.5, va="bottom")

    for index, word in enumerate(explanation.words):
        row, column = 1 + 2 * (index // _ACROSS), index % _ACROSS
        above = panel(row, column)
        above.set_title(plain(word.text), size=13, weight="bold")
        above.imshow(_lit(small, word, explanation))
        _draft_bars(panel(row + 1, column), word, explanation.draft_words)
    return figure


def _lit(small: Image.Image, word: Word, explanation: Explanation) -> np.ndarray:
    """The photo, dimmed where the word did not look."""
    if word.regions is None:
        return np.asarray(small) // 4
    heat = attention_map(explanation.boxes, word.regions, explanation.photo.size, small.size)
    soft = Image.fromarray((255 * heat).astype(np.uint8)).filter(ImageFilter.GaussianBlur(small.width / 30))
    light = np.asarray(soft, np.float32)
    return (np.asarray(small) * (0.18 + 0.82 * light / max(float(light.max()), 1))[..., None]).astype(np.uint8)


def _draft_bars(axes: Axes, word: Word, draft: list[str]) -> None:
    axes.set(xlim=(0, 1), ylim=(_TOP_WORDS + 0.6, -0.6))
    if word.gate is not None:
        axes.barh([0, 0], [word.gate, 1 - word.gate], 0.85, [0, word.gate], color=[_DRAFT, _PHOTO])
        axes.text(0.02, 0, f"draft {word.gate:.0%}", color="white", va="center", size=8.5)
        axes.text(0.98, 0, f"photo {1 - word.gate:.0%}", color="white", va="center", ha="right", size=8.5)
    if word.draft is not None:
        totals: dict[str, float] = {}  # the second pass sees a bag of words, so repeats are one word to it
        for text, weight in zip(draft, word.draft.tolist(), strict=True):
            totals[text] = totals.get(text, 0) + weight
        for place, text in enumerate(sorted(totals, key=totals.__getitem__, reverse=True)[:_TOP_WORDS], 1):
            axes.barh(place + 0.1, totals[text], 0.8, color=_DRAFT, alpha=0.25)
            axes.text(0.02, place + 0.1, plain(text), va="center", size=9)
            axes.text(0.98, place + 0.1, f"{totals[text]:.0%}", va="center", ha="right", size=9, color=_QUIET)
