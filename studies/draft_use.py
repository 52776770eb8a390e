"""What a trained second pass relies on: swap each of its inputs for another photo's, and see what its score loses.

python studies/draft_use.py RUN_OR_MODEL --features feats.h5 --captions Flickr8k/Flickr8k.token.txt
"""

import argparse
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import torch

from csan.data.batches import chunks, read_regions
from csan.model_file import check_features, load_model
from csan.models.decoder import Draft
from csan.models.layers import cached_weights
from csan.models.options import DecodeOptions
from csan.models.search import WeightedDecoder, beam_search
from csan.project.corpus import Corpus, load_corpus
from csan.project.runs import find_model
from csan.project.settings import Settings
from csan.training.validation import ScoringSet

# Each takes a photo's own draft and another photo's.
SWAPS: dict[str, Callable[[Draft, Draft], Draft]] = {
    "nothing": lambda own, other: own,
    "the draft's words": lambda own, other: own._replace(words=other.words),
    "the draft's summary": lambda own, other: own._replace(summary=other.summary),
    "the regions": lambda own, other: own._replace(memory=other.memory),
}


@torch.no_grad()
def swapped_scores(path: Path, corpus: Corpus) -> dict[str, float]:
    """The second pass's validation CIDEr, at beam 3, for each of SWAPS."""
    info, model = load_model(path, torch.device("cpu"))
    check_features(info, corpus.features, path)
    if model.second is None:
        raise SystemExit(f"{path} has no second pass.")
    rows = list(corpus.splits["val"])
    # Half the split away, as neighbours in a data set are often of one scene.
    others = rows[len(rows) // 2 :] + rows[: len(rows) // 2]
    captions = defaultdict(list)
    with corpus.features as features, cached_weights(model):
        for pair in zip(chunks(rows, 64), chunks(others, 64), strict=True):
            own, other = (model.draft(model.project(read_regions(features, batch))) for batch in pair)
            for name, swap in SWAPS.items():
                weighted = WeightedDecoder(model.second, model.second.encode(swap(own, other)))
                found = beam_search([weighted], len(own.words), model.steps, DecodeOptions())
                captions[name] += found.words[:, 0].tolist()
    sample = ScoringSet(corpus.features, rows, corpus.tokens("val"), info.vocabulary)
    return {name: sample.cider(each) for name, each in captions.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    for name in ("features", "captions", "splits"):
        parser.add_argument(f"--{name}")
    given = vars(parser.parse_args())
    path = find_model(given.pop("model"))
    print("| taken from another photo | validation CIDEr |\n| --- | ---: |")
    for name, score in swapped_scores(path, load_corpus(Settings(given))).items():
        print(f"| {name} | {100 * score:.1f} |")


if __name__ == "__main__":
    main()
