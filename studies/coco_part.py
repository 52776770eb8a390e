"""Lay out a random part of the COCO subset's training photos: python studies/coco_part.py coco/ coco-part/ 3000

Captions that speak of race, religion or health are left out, so that a model does not learn to guess at those.
"""

import json
import random
import sys
from pathlib import Path

from csan.text.personal import PERSONAL
from csan.text.ptb import tokenize


def is_personal(caption: str) -> bool:
    words = " ".join(["", *tokenize(caption), ""])
    return any(f" {each} " in words for each in PERSONAL)


if __name__ == "__main__":
    whole, part = map(Path, sys.argv[1:3])
    images = [each for each in json.loads((whole / "captions.json").read_bytes())["images"] if each["split"] == "train"]
    random.Random(0).shuffle(images)
    del images[int(sys.argv[3]) :]
    (part / "images").mkdir(parents=True)
    for image in images:
        (part / "images" / image["filename"]).symlink_to((whole / "images" / image["filename"]).resolve())
        image["sentences"] = [each for each in image["sentences"] if not is_personal(each["raw"])]
    (part / "captions.json").write_text(json.dumps({"images": images}))
