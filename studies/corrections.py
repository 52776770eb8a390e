"""Fine-tuning on a few corrections, taken from the working folder's captions.

python studies/corrections.py MODEL   # a model that has not seen this data
"""

import sys
from dataclasses import replace

from prepare_drafts import write_captions

import csan
from csan.data.tokens import tokenize
from csan.model_file import read_info
from csan.pipeline.scoring.evaluate import evaluate
from csan.project.corpus import load_corpus
from csan.project.models import locate
from csan.project.settings import Settings

if __name__ == "__main__":
    (start,) = sys.argv[1:]
    train, val, test = (list(each.values()) for each in load_corpus(Settings.load({})).splits.values())
    corrected = [replace(each, captions=each.captions[:1]) for each in train[::29][:200]]
    write_captions("corrections.json", [*corrected, *val[::20], *test])
    run = csan.train(captions="corrections.json", from_=start)
    for name, model in (("before", start), ("after", run)):
        print(f"test CIDEr {name}: {100 * csan.evaluate(model, captions='corrections.json')['final']['CIDEr']:.1f}")

    known = read_info(locate(start).file).vocabulary
    result = evaluate([locate(run.folder)], Settings({}), "train")
    pairs = zip(result.corpus.tokens("train"), result.captions["final"], strict=True)
    kept = [word in tokenize(caption) for (truth,), caption in pairs for word in set(truth) if word not in known]
    print(f"the corrected photos get {sum(kept)} of their {len(kept)} new words ({sum(kept) / len(kept):.0%})")
