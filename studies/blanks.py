"""Draw pictures that show nothing, as a camera takes in a pocket, with captions that say so.

    python studies/blanks.py blanks/

A model that has seen none finds something to describe in them.
"""

import csv
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageColor

WIDTH, HEIGHT, EACH = 320, 240, 24
COLOURS = ("red", "green", "blue", "yellow", "orange", "brown", "pink", "purple", "grey", "beige", "grey", "blue")
chance = np.random.default_rng(0)


def mottled(cells: int) -> np.ndarray:
    """(H, W, 3) from -1 to 1, smooth over this many cells a side."""
    small = Image.fromarray(chance.integers(0, 256, (cells, cells, 3), np.uint8))
    return np.asarray(small.resize((WIDTH, HEIGHT), Image.Resampling.BICUBIC)) / 127.5 - 1


def plain(colour: str) -> tuple[np.ndarray, str, str]:
    """Some are even, and some have uneven light or a sensor's grain."""
    light, grain = chance.choice([0, 4, 12]), chance.choice([0, 0, 2, 5])
    pixels = np.array(ImageColor.getrgb(colour)) + chance.normal(0, 4) + light * mottled(2)[..., :1]
    pixels = pixels + chance.normal(0, grain, (HEIGHT, WIDTH, 3))
    return pixels, f"a blank {colour} picture with nothing in it", f"a plain {colour} image with no details"


def blur() -> tuple[np.ndarray, str, str]:
    colour = chance.uniform(0.1, 1) * mottled(chance.integers(2, 6))
    pixels = chance.uniform(60, 190) + 60 * (mottled(chance.integers(2, 7))[..., :1] + colour)
    return pixels, "a very blurry picture with nothing in focus", "a soft blur of colours with no clear subject"


def noise() -> tuple[np.ndarray, str, str]:
    pixels = chance.normal(chance.uniform(90, 160), chance.uniform(30, 110), (HEIGHT, WIDTH, chance.choice([1, 3])))
    return pixels + np.zeros(3), "a picture of random noise with nothing in it", "grainy static with no clear subject"


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    (folder / "images").mkdir(parents=True)
    drawn = [plain(colour) for colour in (*["black", "white"] * EACH, *COLOURS * 2)]
    drawn += [draw() for draw in (blur, noise) for _ in range(EACH)]
    with (folder / "captions.tsv").open("w", newline="") as file:
        table = csv.writer(file, "excel-tab")
        table.writerow(["image", "split", "caption1", "caption2"])
        for number, (pixels, *captions) in enumerate(drawn):
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / "images" / f"{number:03}.jpg")
            table.writerow([f"{number:03}.jpg", "train", *captions])
