"""The tables of models, and the options that shape and decode them. Needs no torch."""

from dataclasses import dataclass

from csan.errors import CsanError
from csan.options import Options, option

BASES = {"butd": "butd:Butd", "rdn": "rdn:Rdn", "aoanet": "aoanet:AoaNet", "adaptive": "adaptive:Adaptive"}
SECOND_PASSES = {
    "csan": "csan:Csan",
    "csaa": "csan:DraftOnly",
    "no-attention": "csan:NoAttention",
    "plain": "csan:PlainAttention",
    "caag": "caag:Caag",
    "none": None,
}
AOANET_HEADS = 8


@dataclass(frozen=True)
class ModelOptions(Options):
    base: str = option("butd", "The model that drafts a caption.", choices=BASES)
    second_pass: str = option("csan", "The model that rewrites the draft.", choices=SECOND_PASSES)
    width: int = option(256, "Embedding and hidden size. Default: from the amount of data.", 8, 8192)
    attention_width: int = option(128, "Attention size. Default: half the width, at most 512.", 4, 8192)
    dropout: float = option(0.3, "Dropout rate.", 0, 0.95)
    context_dropout: float = option(0.1, "Dropout on the summary, draft and regions of the second pass.", 0, 0.95)
    refiner_layers: int = option(6, "Layers in AoANet's refiner.", 0, 48)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.base == "aoanet" and self.width % AOANET_HEADS:
            raise CsanError(f"AoANet has {AOANET_HEADS} heads, so --width must be a multiple of {AOANET_HEADS}.")


@dataclass(frozen=True)
class DecodeOptions(Options):
    beam_size: int = option(3, "Beams to keep; 1 is greedy.", 1, 256)
    length_penalty: float | None = option(
        None, "Rank by log-probability / length ** this. Default: the model's (0).", 0, 4
    )
    no_repeat: int = option(0, "Never repeat a run of this many words; 0 allows repeats.", 0, 16)
    n_best: int = option(1, "Captions for each image: the best, or that many samples.", 1, 256)
    temperature: float = option(0.0, "Sample at this temperature; 0 searches.", 0, 100)
    fusion: float | None = option(
        None, "The base's share of each word's probability: 0 is the second pass alone. Default: the run's.", 0, 1
    )
