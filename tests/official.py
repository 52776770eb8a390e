"""pycocoevalcap, as the reference. The benchmark uses it too, so this needs no pytest."""

import importlib.util
import shutil
from pathlib import Path
from unittest import SkipTest


def scorer_folder(java=True):
    if not (spec := importlib.util.find_spec("pycocoevalcap")):
        raise SkipTest("needs pycocoevalcap")
    if java and not shutil.which("java"):
        raise SkipTest("needs Java")
    return Path(next(iter(spec.submodule_search_locations)))


def official_tokens(captions):
    scorer_folder()
    from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

    tokens = PTBTokenizer().tokenize({0: [{"caption": each.replace("\r", " ")} for each in captions]})
    return tokens[0]


def official_scores(candidates, references):
    """Takes tokenised text. Returns the corpus scores, and each image's ROUGE-L and CIDEr."""
    scorer_folder(java=False)
    from pycocoevalcap.bleu.bleu import Bleu
    from pycocoevalcap.cider.cider import Cider
    from pycocoevalcap.rouge.rouge import Rouge

    given = dict(enumerate(references)), {index: [each] for index, each in enumerate(candidates)}
    bleu, rouge, cider = (
        Bleu().compute_score(*given, verbose=0),
        Rouge().compute_score(*given),
        Cider().compute_score(*given),
    )
    corpus = {f"Bleu_{n}": value for n, value in enumerate(bleu[0], 1)} | {"ROUGE_L": rouge[0], "CIDEr": cider[0]}
    return corpus, {"ROUGE_L": rouge[1], "CIDEr": cider[1]}
