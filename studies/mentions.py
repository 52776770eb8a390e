"""What a mention does to a caption, in a folder with feats.h5 and a captions.json in Karpathy's layout.

    python studies/mentions.py MODEL SPLIT

Each photo mentions one noun, drawn from those of its references that the word list has. The control mentions
another photo's. It leaves plain.json, own.json and swapped.json in the folder.
"""

import csv
import json
import random
import subprocess
import sys
from pathlib import Path

from csan.data.captions.read import read_captions
from csan.text.mentions import holds
from csan.text.ptb import tokenize
from csan.text.tags import tag_names

_NOT_NOUNS = {"white", "black", "blue", "green", "top", "front", "side", "close", "back", "stands", "can", "in"}


def csan(*arguments: str) -> None:
    subprocess.run([sys.executable, "-m", "csan", *arguments], check=True)


def main(model: str, split: str) -> None:
    known, draw = {name + ending for name in tag_names() for ending in ("", "s")} - _NOT_NOUNS, random.Random(0)
    nouns = {}
    for entry in read_captions([Path("captions.json")]):
        words = [word for each in entry.captions for word in tokenize(each) if word in known]
        if entry.split == split and words:
            nouns[entry.name] = draw.choice(words)
    others = list(nouns.values())
    caption = ("caption", "--features", "feats.h5", "--split", split, "--model", model, "--overwrite", "--output")
    csan(*caption, "plain.json")
    for name, asked in (("own", nouns), ("swapped", dict(zip(nouns, others[1:] + others[:1], strict=True)))):
        with Path(f"{name}.csv").open("w", newline="") as file:
            csv.writer(file).writerows([("image", "keywords"), *asked.items()])
        csan(*caption, f"{name}.json", "--mentions-from", f"{name}.csv")
        found = {each["image"]: each["caption"] for each in json.loads(Path(f"{name}.json").read_bytes())}
        once = sum(holds(found[image], noun) == 1 for image, noun in asked.items())
        print(f"{name}: {once} of {len(asked)} captions hold their mention once", flush=True)
        csan("compare", "plain.json", f"{name}.json", "--captions", "captions.json")


if __name__ == "__main__":
    main(*sys.argv[1:])
