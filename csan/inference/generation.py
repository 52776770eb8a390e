"""What captioning gives for an image."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

import regex


@dataclass(frozen=True)
class Caption:
    caption: str
    draft: str  # what the second pass was given to rewrite: the base model's caption, or one from outside
    log_prob: float  # of `caption`, its end included
    confidence: float = 0.0  # from 0 to 1: see docs/review.md
    keywords: tuple[str, ...] | None = None  # best first; None unless the model has a word list

    def __str__(self) -> str:
        return self.caption

    def as_dict(self) -> dict[str, Any]:
        """For JSON. It has `keywords` only for a model with a word list."""
        record = asdict(self)
        del record["keywords"]
        return record if self.keywords is None else record | {"keywords": list(self.keywords)}


def as_sentence(caption: Caption, as_typed: Sequence[str] = ()) -> Caption:
    """With a capital and a full stop, its draft too. A start that is among `as_typed` keeps its small letter."""
    capital = not caption.caption.startswith(tuple(as_typed))
    return replace(caption, caption=sentence(caption.caption, capital), draft=sentence(caption.draft))


def sentence(text: str, capital: bool = True) -> str:
    if capital:
        text = regex.sub(r"^(\p{P}*)(\p{Ll})", lambda match: match[1] + match[2].title(), text)
    if not text or regex.search(r"[\p{Sentence_Terminal}…][\p{Pe}\p{Pf}\"']*$", text):
        return text
    return text + ("。" if regex.search(r"[\p{Han}\p{Hiragana}\p{Katakana}]$", text) else ".")


class Captioned(NamedTuple):
    image: str  # a photo's path, or an id in a feature file
    captions: list[Caption]  # best first
    checked: bool | None = None  # whether a person's text stands here; None where no corrections were given


class Candidate(NamedTuple):
    text: str
    log_prob: float
    ids: Sequence[int] = ()  # as the search wrote it
    support: float = 1.0  # see `Hinter.support`


class Generation(NamedTuple):
    candidates: list[Candidate]  # best first
    draft: str
    samples: Sequence[str] = ()  # from the model, for consensus

    @property
    def best(self) -> str:
        return self.candidates[0].text
