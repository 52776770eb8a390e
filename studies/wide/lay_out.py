"""Lay the wide data set out for csan: python studies/wide/lay_out.py CLONES wide/ [graded/]

CLONES holds each repository of sources.tsv at its commit, as OWNER/NAME/.
"""

import csv
import shutil
import sys
from pathlib import Path

HERE = Path(__file__).parent


def rows(name: str) -> list[dict[str, str]]:
    with (HERE / name).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, delimiter="\t"))


def lay_out(table: str, clones: Path, folder: Path) -> None:
    repositories = {row["source"]: row["repository"] for row in rows("sources.tsv")}
    for row in rows(table):
        source, path = row["image"].split("/", 1)
        if not (link := folder / "images" / row["image"]).exists():
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to((clones / repositories[source] / path).resolve(strict=True))
    shutil.copy(HERE / table, folder)


if __name__ == "__main__":
    clones, *folders = map(Path, sys.argv[1:])
    for table, folder in zip(("captions.tsv", "grades.tsv"), folders, strict=False):
        lay_out(table, clones, folder)
