"""The step interface that training, sampling and beam search share.

Shapes: B images, N regions, D feature width, H hidden and embedding width, K words, M draft words,
R rows (the captions or beams being stepped).
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

from torch import Tensor, nn

from csan.data.region_batch import RegionBatch
from csan.models.attention import Keys
from csan.models.layers import Dropout, StepEmbedding, StepLinear, compute_dtype
from csan.models.options import ModelOptions
from csan.models.rows import Rows

State = tuple[Tensor, ...]  # each (R, ...). The first is the summary: the topmost vector carried to the next step


class Projected(NamedTuple):
    """The features' only large products, before dropout, so that the draft and the loss share them."""

    regions: Tensor  # (B, N, H)
    mean: Tensor | None  # (B, H)
    mask: Tensor | None  # (B, N)


class Memory(NamedTuple):
    """All that a decoder computes once an image."""

    image_input: Tensor | None = None  # (B, ...) the image's part of the first layer's input
    regions: Keys | None = None
    draft: Keys | None = None
    encoded: Tensor | None = None  # (B, N, H): U, the regions that a base hands to the second pass
    base: "Memory | None" = None  # for a second pass that steps its base


class Draft(NamedTuple):
    words: Tensor  # (B, M), EOS included, PAD after it
    summary: Tensor  # (B, H): hT, from the step at which that image's draft ended
    memory: Memory  # the base's, without dropout


class Step(NamedTuple):
    output: Tensor  # (R, H), to be turned into logits
    state: State
    attention: dict[str, Tensor]  # attention over "regions" (R, N) and "draft" (R, M), and the "gate" (R, H)


class Decoder(nn.Module, ABC):
    vectors = 4  # (R, H) tensors in the state

    def __init__(self, options: ModelOptions, words: int) -> None:
        super().__init__()
        self.width = options.width
        self.embedding = StepEmbedding(words, options.width)
        self.output = StepLinear(options.width, words)
        self.drop = Dropout(options.dropout)

    def word(self, words: Tensor) -> Tensor:
        """x_t: (...) to (..., H)."""
        return self.drop(self.embedding(words).relu())

    def start(self, rows: int) -> State:
        return (self.output.weight.new_zeros(rows, self.width),) * self.vectors

    @abstractmethod
    def embed(self, words: Tensor, images: Tensor, memory: Memory) -> Tensor:
        """The part of a step's work that needs no state, so training does it for all steps at once.

        words, images: (T,), each previous word and the index of its image. Returns (T, ...).
        """

    @abstractmethod
    def step(self, inputs: Tensor, state: State, memory: Memory, rows: Rows) -> Step:
        """inputs: (R, ...) from `embed`."""

    def logits(self, output: Tensor) -> Tensor:
        """(T, H) to (T, K). Apart from `step`, so that training computes it once, for real tokens only."""
        return self.output(self.drop(output))

    def extra_loss(self, outputs: Tensor, positions: Tensor) -> Tensor | float:
        """Summed over tokens. outputs: (T, H); positions: (T,), t / length of each token's caption."""
        return 0.0


class Base(Decoder):
    """A model that captions from the regions alone."""

    def __init__(self, options: ModelOptions, words: int, feature_width: int, with_mean: bool = True) -> None:
        super().__init__(options, words)
        self.region_layer = nn.Linear(feature_width, options.width)
        self.mean_layer = nn.Linear(feature_width, options.width) if with_mean else None

    def project(self, images: RegionBatch) -> Projected:
        features, mask = images
        mean = self.mean_layer(masked_mean(features, mask)).relu() if self.mean_layer else None
        return Projected(self.region_layer(features.to(compute_dtype(features))).relu(), mean, mask)

    @abstractmethod
    def encode(self, projected: Projected) -> Memory:
        """Must fill `encoded` and `regions`."""


class SecondPass(Decoder):
    """A model that captions again, given the base's draft."""

    def __init__(self, options: ModelOptions, words: int, base: Base) -> None:
        super().__init__(options, words)
        self.drop_context = Dropout(options.context_dropout)

    @abstractmethod
    def encode(self, draft: Draft) -> Memory: ...

    def copy_from(self, base: Base) -> None:
        """Start from a trained base's layers, where they play the same part."""
        self.embedding.load_state_dict(base.embedding.state_dict())
        self.output.load_state_dict(base.output.state_dict())


def masked_mean(x: Tensor, mask: Tensor | None) -> Tensor:
    """(B, N, d) to (B, d), over the real regions."""
    if mask is None:
        return x.mean(1)
    return x.masked_fill(~mask[..., None], 0).sum(1) / mask.sum(1, keepdim=True)


def select(state: State, index: Tensor | slice) -> State:
    return tuple(each[index] for each in state)
