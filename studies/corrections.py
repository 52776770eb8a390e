"""Fine-tuning on a few corrections, taken from the working folder's captions.

python studies/corrections.py MODEL SPLIT   # a model that has not seen this data, and the split to score on

The documented MODEL comes from a folder with Flickr8k:
csan train --second-pass none --epochs 6 --validate-every 6
"""

import sys
from dataclasses import replace

from prepare_drafts import write_captions

import csan
from csan.metrics.scores import Scores, score
from csan.metrics.significance import intervals, paired_difference
from csan.model_file import read_info
from csan.pipeline.scoring.evaluate import evaluate
from csan.project.corpus import load_corpus
from csan.project.models import Model, locate
from csan.project.settings import Settings
from csan.text.ptb import tokenize

CORRECTED, SCORED = "corrections.json", "corrections-scored.json"


def scores(model: Model, consensus: bool | None) -> Scores:
    given = {"features": "feats.h5", "captions": SCORED} | ({} if consensus is None else {"consensus": consensus})
    result = evaluate([model], Settings.load(given), "test")
    return score(result.captions["final"], [each.captions for each in result.corpus.splits["test"].values()])


def compare(before: Model, after: Model) -> None:
    tuned = scores(after, None)
    low, high = (100 * each for each in intervals(tuned)["CIDEr"])
    print(f"CIDEr after: {100 * tuned.corpus['CIDEr']:.1f} ({low:.1f} to {high:.1f})")
    controls = {"after, beam 3": (after, False), "before, beam 3": (before, False)}
    for name, control in (controls | ({"before, consensus": (before, True)} if before.run else {})).items():
        gap = paired_difference(theirs := scores(*control), tuned)["CIDEr"]
        gain = "{:+.1f} ({:+.1f} to {:+.1f})".format(*(100 * gap[key] for key in ("difference", "low", "high")))
        print(f"CIDEr {name}: {100 * theirs.corpus['CIDEr']:.1f}; the gain over that is {gain}")


def count_new_words(before: Model, after: Model) -> None:
    known, result = read_info(before.file).vocabulary, evaluate([after], Settings({}), "train")
    pairs = zip(result.corpus.tokens("train"), result.captions["final"], strict=True)
    kept = [word in tokenize(caption) for (truth,), caption in pairs for word in set(truth) if word not in known]
    print(f"the corrected photos get {sum(kept)} of their {len(kept)} new words ({sum(kept) / len(kept):.0%})")


if __name__ == "__main__":
    start, split = sys.argv[1:]
    splits = {
        name: list(each.values())
        for name, each in load_corpus(Settings.load({}) | {"captions": ["captions.json"]}).splits.items()
    }
    corrected = [replace(each, captions=each.captions[:1]) for each in splits["train"][::29][:200]]
    write_captions(CORRECTED, [*corrected, *splits["val"][::20]])
    write_captions(SCORED, [*corrected, *(replace(each, split="test") for each in splits[split])])
    models = locate(start), locate(csan.train(captions=CORRECTED, from_=start).folder)
    compare(*models)
    count_new_words(*models)
