"""Choosing among beams by their agreement with similar photos' captions (Devlin et al., 2015; Mao et al., 2015)."""

from collections.abc import Sequence

import numpy as np

from csan.inference.generation import Generation
from csan.metrics.cider import cider
from csan.metrics.ngrams import Overlap
from csan.project.neighbours import Index, Tokens, word_ids

NEIGHBOURS, BEAMS = 12, 12


def agreement(index: Index, photos: np.ndarray, candidates: Sequence[Sequence[Tokens]]) -> list[np.ndarray]:
    """Each candidate's CIDEr-D against the captions of its photo's neighbours. photos: (B, D)."""
    references = [
        [word_ids(caption) for each in nearest for caption in index.captions(each)] or [[]]
        for nearest, _ in index.nearest(photos, NEIGHBOURS)
    ]
    sizes = list(map(len, candidates))
    sentences = [word_ids(tokens) for each in candidates for tokens in each]
    scores = cider(Overlap(sentences, references, np.repeat(np.arange(len(sizes)), sizes)), index.frequencies)
    return np.split(scores, np.cumsum(sizes)[:-1])


def rerank(index: Index, photos: np.ndarray, generations: Sequence[Generation], keep: int) -> list[Generation]:
    """Each photo's `keep` captions that agree most. Ties keep the search's order."""
    reranked = []
    for each, scores in zip(generations, agreement(index, photos, [each.tokens for each in generations]), strict=True):
        order = np.argsort(-scores, kind="stable")[:keep]
        reranked.append(
            each._replace(tokens=[each.tokens[i] for i in order], log_probs=[each.log_probs[i] for i in order])
        )
    return reranked
