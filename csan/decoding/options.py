"""How captions are searched for. Needs no torch."""

from dataclasses import dataclass

from csan.errors import CsanError
from csan.options import Options, option


@dataclass(frozen=True)
class DecodeOptions(Options):
    beam_size: int = option(3, "Beams to keep; 1 is greedy.", 1, 256)
    length_penalty: float | None = option(
        None, "Rank by log-probability / length ** this. Default: the model's (0).", 0, 4
    )
    no_repeat: int | None = option(
        None, "Never repeat a run of this many words; 0 allows repeats. Default: the model's (0).", 0, 16
    )
    n_best: int = option(1, "Captions for each image: the best, or that many samples.", 1, 256)
    temperature: float = option(0.0, "Sample at this temperature; 0 searches.", 0, 100)
    fusion: float | None = option(
        None, "The base's share of each word's probability: 0 is the second pass alone. Default: the run's.", 0, 1
    )
    beam_groups: int = option(1, "Diverse beam search: share the beams among this many groups.", 1, 256)
    diversity: float = option(0.5, "Its penalty on a word that an earlier group chose at the same step.", 0, 1000)
    consensus: bool | None = option(
        None, "Of many beams, choose the one most like similar photos' captions. Default: the model's.", revision=3
    )
    word_list: str | None = option(
        None, "Your own names for tags and keywords, one a line. It needs a model like starter-large.", file=True
    )
    seed: int = option(0, "Seeds sampling.", 0, 2**32 - 1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.beam_groups > 1 and self.temperature:
            raise CsanError("--beam-groups searches and --temperature samples. Leave one out.")

    @property
    def beams(self) -> int:
        return max(self.beam_size, self.n_best)
