"""Make the files that the studies of drafts need, from the working folder's features and captions.

python studies/prepare_drafts.py person           # person-drafts.json (first captions), person-captions.json
python studies/prepare_drafts.py part             # part-captions.json: a draw of the photos, for quick trials
python studies/prepare_drafts.py subset DRAFTS    # subset-captions.json: only the photos that have a draft
python studies/prepare_drafts.py folds CAPTIONS   # fold-drafts.json: drafts from bases that did not train on the photo
"""

import argparse
import json
import random
from dataclasses import replace
from pathlib import Path

from csan import console
from csan.data.captions.results import results_bytes
from csan.data.entries import Entry
from csan.pipeline.caption.drafts import ModelCaptions, drafts_in_file
from csan.pipeline.train.stage import train
from csan.project.corpus import Corpus, load_corpus
from csan.project.models import Model
from csan.project.settings import Settings

BASE = {"second_pass": "none", "width": 256, "batch_size": 32, "epochs": 12, "validate_every": 12}


def entries_of(corpus: Corpus) -> dict[int, Entry]:
    return {row: entry for split in corpus.splits.values() for row, entry in split.items()}


def write_captions(name: str, entries: list[Entry]) -> None:
    images = [
        {"filename": each.name, "split": each.split, "sentences": [{"raw": text} for text in each.captions]}
        for each in entries
    ]
    Path(name).write_text(json.dumps({"images": images}))


def person(settings: Settings) -> None:
    entries = entries_of(load_corpus(settings)).values()
    Path("person-drafts.json").write_bytes(results_bytes((each.name, each.captions[0]) for each in entries))
    write_captions("person-captions.json", [replace(each, captions=each.captions[1:]) for each in entries])


def part(settings: Settings) -> None:
    """The validation photos and 400 more are its test split, so that no run spends time on validating."""
    splits = load_corpus(settings).splits
    drawn = random.Random(0).sample(list(splits["train"].values()), 2800)
    held_out = [replace(each, split="test") for each in (*splits["val"].values(), *drawn[:400])]
    write_captions("part-captions.json", [*drawn[400:], *held_out])


def subset(settings: Settings, drafts: Path) -> None:
    corpus = load_corpus(settings)
    entries = entries_of(corpus)
    drafted = drafts_in_file(drafts, corpus.features.ids, entries)
    write_captions("subset-captions.json", [entry for row, entry in entries.items() if row in drafted])


def folds(settings: Settings, captions: Path) -> None:
    """Each half of the photos is drafted by a base that trained on the other half of the training split."""
    corpus, drafts = load_corpus(settings | {"captions": captions}), {}
    entries = entries_of(corpus)
    for fold in range(2):
        held_out = list(entries)[fold::2]
        left_out = set(held_out) & corpus.splits["train"].keys()
        write_captions(
            name := f"fold-{fold}-captions.json", [each for row, each in entries.items() if row not in left_out]
        )
        model = Model.of(train(settings | BASE | {"captions": name, "splits": None}))
        drafts |= ModelCaptions(model, None, None, corpus.features).captions(held_out, settings.compute)
    Path("fold-drafts.json").write_bytes(results_bytes((entries[row].name, text) for row, text in drafts.items()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("job", choices=("person", "part", "subset", "folds"))
    parser.add_argument("file", type=Path, nargs="?")
    given = parser.parse_args()
    if (given.job in ("person", "part")) == bool(given.file):
        parser.error("subset and folds take a file, and the others take none")
    console.speak()
    globals()[given.job](Settings.load({}), *filter(None, [given.file]))
