"""How long tuning on 200 corrections takes, and how often their style then holds for other photos.

python studies/house_style.py MODEL   # in a folder with the COCO subset's captions.json, and features like MODEL's
"""

import sys
import time
from dataclasses import replace

from prepare_drafts import write_captions

import csan
from csan.pipeline.caption.stage import caption_rows
from csan.project.corpus import load_corpus
from csan.project.models import locate
from csan.project.settings import Settings

STYLED, ENDING, PHOTOS = "house-style.json", ", St Ives.", 200


def styled(caption: str) -> str:
    return caption.strip(". \n").capitalize() + ENDING


if __name__ == "__main__":
    corpus = load_corpus(Settings.load({}) | {"captions": ["captions.json"]})
    unseen = corpus.splits["test"]  # by MODEL, as a person's own photos are
    taught = list(unseen.values())[:PHOTOS]
    write_captions(STYLED, [replace(each, split="train", captions=[styled(each.captions[0])]) for each in taught])
    start = time.perf_counter()
    run = csan.train(captions=STYLED, from_=sys.argv[1], verbatim=True)
    print(f"Tuning took {(time.perf_counter() - start) / 60:.1f} minutes.")
    rows = list(unseen)[PHOTOS : 2 * PHOTOS]
    found = [
        best.caption for _, (best,), _ in caption_rows(corpus.features, rows, [locate(run.folder)], Settings({}), [])
    ]
    held = [each for each in found if each[0].isupper() and each.endswith(ENDING) and each.count(ENDING[:-1]) == 1]
    print(f"The style holds for {len(held)} of {len(found)} other photos:", *found[:20], sep="\n")
