"""Small drawn scenes with their captions, so that every stage can run with no data set."""

import csv
import io
import math
import random
from pathlib import Path

from PIL import Image, ImageDraw

from csan.files import write_if_changed

SIZE = 112
COLOURS = {"red": "#d62728", "green": "#2ca02c", "blue": "#1f5fd6", "yellow": "#f2cf1d"}
BACKGROUNDS = {"white": "#f4f4f4", "black": "#161616"}
SHAPES = ("circle", "square", "triangle", "star")
_WORDING = {
    1: (
        "a {colour} {shape} on a {ground} background",
        "there is a {colour} {shape} on {ground}",
        "one {colour} {shape}",
    ),
    2: (
        "two {colour} {shape}s on a {ground} background",
        "there are two {colour} {shape}s on {ground}",
        "two {colour} {shape}s",
    ),
}


def draw_scenes(folder: Path, count: int, seed: int = 0) -> None:
    """Write images/ and captions.csv. Files that are already right are left alone, so a repeat stays cached."""
    chance, table = random.Random(seed), io.StringIO()
    rows = csv.writer(table, lineterminator="\n")
    rows.writerow(("image", "caption"))
    for index in range(count):
        name = f"scene-{index:03}.png"
        colour, shape, ground = (chance.choice(list(each)) for each in (COLOURS, SHAPES, BACKGROUNDS))
        number = chance.choice((1, 2))
        picture, content = draw_scene(chance, colour, shape, ground, number), io.BytesIO()
        picture.save(content, "PNG")
        write_if_changed(folder / "images" / name, content.getvalue())
        rows.writerows(
            (name, wording.format(colour=colour, shape=shape, ground=ground)) for wording in _WORDING[number]
        )
    write_if_changed(folder / "captions.csv", table.getvalue().encode())


def facts(caption: str) -> frozenset[str]:
    """What it says of a scene's number, colour and shape."""
    return frozenset(word.removesuffix("s") for word in caption.split()) & {"two", *COLOURS, *SHAPES}


def draw_scene(chance: random.Random, colour: str, shape: str, ground: str, number: int) -> Image.Image:
    size = 2 * SIZE  # drawn large and shrunk, for smooth edges
    picture = Image.new("RGB", (size, size), BACKGROUNDS[ground])
    pen, fill = ImageDraw.Draw(picture), COLOURS[colour]
    for place in range(number):
        radius = size * chance.uniform(0.17, 0.23) * (1.4 if number == 1 else 1)
        x = chance.uniform(size * place / number + radius, size * (place + 1) / number - radius)
        y = chance.uniform(radius, size - radius)
        if shape == "circle":
            pen.circle((x, y), radius, fill)
        elif shape == "star":
            points = [(math.pi * corner / 5, radius * (0.45 if corner % 2 else 1)) for corner in range(10)]
            pen.polygon([(x + reach * math.sin(angle), y - reach * math.cos(angle)) for angle, reach in points], fill)
        else:
            pen.regular_polygon((x, y, radius), 4 if shape == "square" else 3, fill=fill)
    return picture.resize((SIZE, SIZE), Image.Resampling.LANCZOS)
