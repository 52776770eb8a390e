"""The words that a photo's captions are likely to have, by logistic regression from the whole photo.

A language model is too dear to train for the many epochs in which it would learn to see a colour or a setting. The
regression learns that cheaply, and the language model need only learn how far to trust it.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from csan.inference.index import unit
from csan.inference.word_vectors import WordList
from csan.text.english import FUNCTION_WORDS
from csan.text.ptb import tokenize

_MOST_HINTS, _LEAST_CHANCE = 10, 0.08  # so an unfamiliar photo has few, which tells the model that it is
_MOST_WORDS, _FEWEST_PHOTOS, _FOLDS = 3000, 3, 5
_EPOCHS, _FEWEST_STEPS, _BATCH, _RATE = 3, 100, 256, 0.1
_PRIOR_SPREAD = 6.0  # of the weights. It was chosen on held-out photos of studies/wide


class Hinter:
    def __init__(self, words: WordList) -> None:
        self.known = words.hint_words.tobytes().decode().split()
        self._columns = {word: place for place, word in enumerate(self.known)}
        self._centre, self._weights = words.hint_centre, words.hint_weights.astype(np.float32)

    def chances(self, photos: np.ndarray) -> np.ndarray:
        """(B, D) to (B, V): the chance that a caption of the photo has each of the `known` words."""
        if not self.known:
            return np.zeros((len(photos), 0), np.float32)
        return _chances(_inputs(photos, self._centre), torch.from_numpy(self._weights))

    def hints(self, chances: np.ndarray) -> list[str]:
        """Each photo's likeliest words, in that order."""
        likeliest = np.argsort(-chances, axis=1, kind="stable")[:, :_MOST_HINTS]
        return [
            " ".join(self.known[word] for word in words if own[word] >= _LEAST_CHANCE)
            for words, own in zip(likeliest, chances, strict=True)
        ]

    def support(self, captions: Sequence[str], chances: np.ndarray, tags: Mapping[str, float]) -> list[float]:
        """The chance of each caption's least likely word, by one photo's chances (V,) or its tags', whichever is more.

        One wrong detail spoils a caption. A word that is not `known`, such as a person's name, is not judged.
        """
        best = chances.copy()
        for name, chance in tags.items():
            columns = self._places(word + ending for word in tokenize(name) for ending in ("", "s"))
            best[columns] = best[columns].clip(min=chance)
        return [float(best[self._places(tokenize(each))].min(initial=1)) for each in captions]

    def _places(self, words: Iterable[str]) -> list[int]:
        return [self._columns[word] for word in words if word in self._columns]


def with_hints(
    words: WordList, photos: np.ndarray, captions: Sequence[Sequence[Sequence[str]]], private: Collection[str] = ()
) -> tuple[WordList, list[str]]:
    """The list with a regression on these photos, and their own hints. captions: each photo's, as the scorer's tokens.

    A photo's hints come from a regression that has not seen it, so they are as noisy as a new photo's.
    """
    counts, unwanted = Counter(word for each in captions for word in set().union(*each)), {*FUNCTION_WORDS, *private}
    usable = [word for word, count in counts.items() if count >= _FEWEST_PHOTOS and word not in unwanted]
    if not (known := sorted(usable, key=lambda word: (-counts[word], word))[:_MOST_WORDS]):
        return words, [""] * len(photos)
    centre, shares = unit(photos).mean(0), _shares(captions, known)
    inputs, chance = _inputs(photos, centre), torch.Generator().manual_seed(0)
    folds = torch.randperm(len(photos), generator=chance) % _FOLDS
    fits = [_regression(inputs[folds != fold], shares[folds != fold], chance) for fold in range(_FOLDS)]

    text = np.frombuffer(" ".join(known).encode(errors="replace"), np.uint8)
    words = replace(words, hint_words=text, hint_centre=centre, hint_weights=torch.stack(fits).mean(0).half().numpy())
    hinter, own = Hinter(words), np.empty(len(photos), object)
    for fold, weights in enumerate(fits):
        own[(folds == fold).numpy()] = hinter.hints(_chances(inputs[folds == fold], weights))
    return words, own.tolist()


def _shares(captions: Sequence[Sequence[Sequence[str]]], known: Sequence[str]) -> Tensor:
    """(photos, V): of each photo's captions, those that have the word."""
    columns, found = {word: place for place, word in enumerate(known)}, np.zeros((len(captions), len(known)), "f2")
    for row, own in zip(found, captions, strict=True):
        for caption in own:
            row[[columns[word] for word in caption if word in columns]] += 1 / len(own)
    return torch.from_numpy(found)


def _regression(inputs: Tensor, shares: Tensor, chance: torch.Generator) -> Tensor:
    """(D + 1, V), with the bias last."""
    weights = torch.zeros(inputs.shape[1], shares.shape[1])
    weights[-1] = shares.mean(0, dtype=torch.float32).logit(eps=1e-4)
    optimiser = torch.optim.Adam([weights.requires_grad_()], _RATE, fused=True)
    steps = max(_EPOCHS * len(inputs) // _BATCH, _FEWEST_STEPS)
    order = torch.cat([torch.randperm(len(inputs), generator=chance) for _ in range(steps * _BATCH // len(inputs) + 1)])
    for step, rows in enumerate(order.split(_BATCH)[:steps]):
        optimiser.param_groups[0]["lr"] = _RATE * (1 - step / steps)
        optimiser.zero_grad()
        F.binary_cross_entropy_with_logits(inputs[rows] @ weights, shares[rows].float(), reduction="sum").backward()
        assert weights.grad is not None
        weights.grad[:-1].add_(weights.detach()[:-1], alpha=_BATCH / len(inputs) / _PRIOR_SPREAD**2)
        optimiser.step()
    return weights.detach()


def _chances(inputs: Tensor, weights: Tensor) -> np.ndarray:
    return (inputs @ weights).sigmoid().numpy()


def _inputs(photos: np.ndarray, centre: np.ndarray) -> Tensor:
    """(B, D + 1), with a constant last."""
    return F.pad(torch.from_numpy(unit(unit(photos) - centre)), (0, 1), value=1.0)
