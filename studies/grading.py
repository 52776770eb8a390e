"""Blind grades for several systems' captions of the same photos. studies/grading.md is the grader's brief.

    python studies/grading.py sheets grading/ first.json second.json   # each from: csan caption PHOTOS --output FILE
    python studies/grading.py tally grading/
    python studies/grading.py table grading/ images/ > grades.tsv      # for learn_grades.py

`sheets` writes each sheet's picture and captions into grading/sheets/, which is all that a grader may see.
The grader's answers go into grading/grades/. `tally` sets every system against the first.
"""

import csv
import json
import random
import sys
from collections import defaultdict
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from csan.data.batches import chunks
from csan.data.photos.load import load_photo

COLUMNS, PHOTOS, SIDE, MARGIN = 3, 6, 440, 24
GRADES = {"R": "right", "P": "partly", "W": "wrong"}
BETWEEN = " | "  # the captions in a cell of a table


def plain(caption: str) -> str:
    """Without the style that would give a system away."""
    return " ".join(caption.lower().rstrip(". ").split())


def draw_sheet(photos: list[str], path: Path) -> None:
    sheet = Image.new("RGB", (COLUMNS * (SIDE + 4), PHOTOS // COLUMNS * (SIDE + MARGIN)), "white")
    for place, photo in enumerate(photos):
        x, y = place % COLUMNS * (SIDE + 4), place // COLUMNS * (SIDE + MARGIN)
        sheet.paste(ImageOps.contain(load_photo(Path(photo), SIDE), (SIDE, SIDE)), (x, y + MARGIN))
        ImageDraw.Draw(sheet).text((x + 2, y), str(place + 1), "red", ImageFont.load_default(20))
    sheet.save(path, compress_level=1)


def write_sheets(folder: Path, files: list[Path]) -> None:
    """A caption that several systems gave is graded once. A system's first caption of a photo is its answer."""
    systems: dict[str, dict[str, str]] = defaultdict(dict)
    texts: dict[str, set[str]] = defaultdict(set)
    for file in files:
        for record in json.loads(file.read_bytes()):
            text = plain(record["caption"])
            systems[file.stem].setdefault(record["image"], text)
            texts[record["image"]].add(text)
    chance, key = random.Random(0), {}
    (folder / "sheets").mkdir(parents=True)
    for number, photos in enumerate(chunks(sorted(texts), PHOTOS)):
        draw_sheet(list(photos), folder / "sheets" / f"{number:03}.png")
        lines = []
        for place, photo in enumerate(photos, 1):
            for turn, text in enumerate(chance.sample(sorted(texts[photo]), len(texts[photo])), 1):
                key[f"{number:03} {place}.{turn}"] = photo, text
                lines.append(f"{place}.{turn} {text}\n")
        (folder / "sheets" / f"{number:03}.txt").write_text("".join(lines), "utf-8")
    (folder / "key.json").write_text(json.dumps({"systems": systems, "items": key}))


def read_grades(folder: Path) -> dict[tuple[str, str], str]:
    """By photo and caption."""
    items, grades = json.loads((folder / "key.json").read_bytes())["items"], {}
    for file in folder.glob("grades/*.txt"):
        words = file.read_text().split()
        for item, grade in zip(islice(words, 0, None, 2), islice(words, 1, None, 2), strict=True):
            grades[tuple(items.pop(f"{file.stem} {item}"))] = GRADES[grade]
    if items:
        sys.exit(f"{len(items)} captions have no grade, such as {next(iter(items))}.")
    return grades


def write_table(folder: Path, images: Path) -> None:
    """A row for each photo whose captions differ in grade, since the others have nothing to teach."""
    photos: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for (photo, text), grade in sorted(read_grades(folder).items()):
        photos[Path(photo).relative_to(images).as_posix()][grade].append(text)
    table = csv.writer(sys.stdout, "excel-tab", lineterminator="\n")
    table.writerow(["image", *GRADES.values()])
    for photo, own in photos.items():
        if len(own) > 1:
            table.writerow([photo, *(BETWEEN.join(own[grade]) for grade in GRADES.values())])


def with_interval(values: np.ndarray, sign: str = "") -> str:
    means = np.random.default_rng(0).choice(values, (5000, len(values))).mean(1)
    low, high = 100 * np.percentile(means, (2.5, 97.5))
    return f"{100 * values.mean():{sign}.0f} ({low:{sign}.0f} to {high:{sign}.0f})"


def tally(folder: Path) -> None:
    grades, systems = read_grades(folder), json.loads((folder / "key.json").read_bytes())["systems"]
    photos, first = sorted(set.intersection(*map(set, systems.values()))), None
    print(f"| system, on {len(photos)} photos | right (%) | wrong (%) | right, over the first | words |")
    print("| --- | ---: | ---: | ---: | ---: |")
    for name, captions in systems.items():
        found = np.array([grades[photo, captions[photo]] for photo in photos])
        right, wrong = (found == "right").astype(float), (found == "wrong").astype(float)
        gain = "" if first is None else with_interval(right - first, "+")
        first = right if first is None else first
        words = np.mean([len(captions[photo].split()) for photo in photos])
        print(f"| {name} | {with_interval(right)} | {with_interval(wrong)} | {gain} | {words:.1f} |")


if __name__ == "__main__":
    command, where, *given = sys.argv[1:]
    if command == "sheets":
        write_sheets(Path(where), list(map(Path, given)))
    elif command == "table":
        write_table(Path(where), Path(*given))
    else:
        tally(Path(where))
