"""Scoring a model during training."""

from collections.abc import Sequence
from dataclasses import dataclass

from csan.data.feature_file import FeatureFile
from csan.data.vocabulary import Vocabulary
from csan.device import Compute
from csan.inference.generation import Generation, generate_rows
from csan.metrics.cider import cider
from csan.metrics.ngrams import Overlap
from csan.models.options import DecodeOptions
from csan.models.two_pass import TwoPass


@dataclass(frozen=True)
class ScoringSet:
    """Images to score on, with their references as tokens."""

    features: FeatureFile
    rows: Sequence[int]
    references: Sequence[Sequence[Sequence[str]]]
    vocabulary: Vocabulary

    def generate(self, model: TwoPass, fusion: float, options: DecodeOptions, compute: Compute) -> list[Generation]:
        return generate_rows([(model, fusion)], self.features, self.rows, options, compute)

    def cider(self, captions: Sequence[Sequence[int]]) -> float:
        candidates = [self.vocabulary.decode(words) for words in captions]
        return float(cider(Overlap.of_tokens(candidates, self.references)).mean())


@dataclass(frozen=True)
class Validation:
    held_out: ScoringSet
    seen: ScoringSet  # as many training images: a base that drafts them much better misleads its second pass
    fusions: tuple[float, ...]

    def __call__(self, model: TwoPass, compute: Compute) -> tuple[dict[float, float], dict[str, float]]:
        """CIDEr for the base and for each fusion; and figures about the drafts, for the log."""
        scores, notes = {}, {}
        for fusion in dict.fromkeys([1.0, *self.fusions]):
            generated = self.held_out.generate(model, fusion, DecodeOptions(), compute)
            scores[fusion] = self.held_out.cider([each.captions[0] for each in generated])
        if fusion < 1:
            words = self.held_out.vocabulary.decode
            greedy = self.seen.generate(model, 1.0, DecodeOptions(beam_size=1), compute)
            notes = {
                "draft_cider_train": self.seen.cider([each.captions[0] for each in greedy]),
                "draft_cider_val": self.held_out.cider([each.draft for each in generated]),
                "same_as_draft": sum(words(each.draft) == words(each.captions[0]) for each in generated)
                / len(generated),
            }
        return scores, notes
