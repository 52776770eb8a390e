"""What captioning gives for an image."""

from dataclasses import dataclass
from typing import NamedTuple

from csan.data.tokens import detokenize


@dataclass(frozen=True)
class Caption:
    caption: str
    draft: str  # what the second pass was given to rewrite: the base model's caption, or one from outside
    log_prob: float  # of `caption`, its end included

    def __str__(self) -> str:
        return self.caption


class Generation(NamedTuple):
    tokens: list[list[str]]  # each caption's, best first
    log_probs: list[float]
    draft: str

    @property
    def best(self) -> str:
        return detokenize(self.tokens[0])

    def captions(self) -> list[Caption]:
        pairs = zip(self.tokens, self.log_probs, strict=True)
        return [Caption(detokenize(tokens), self.draft, log_prob) for tokens, log_prob in pairs]
