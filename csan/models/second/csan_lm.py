"""CSAN on a pretrained language model: it reads noisy context, and looks at the regions through the paper's gate.

Its prompt is the start token, a few tokens made from the whole photo, and then the context: the photo's tags and any
drafts. Shapes: E is the language model's width, L the prompt's length, and C an image's captions or beams.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from csan.data.region_batch import RegionBatch
from csan.models.decoder import Base, Draft, Memory, SecondPass, State, Step
from csan.models.nn.attention import Attention, AttentionAware, Keys, ProjectedAttention
from csan.models.nn.dropout import Dropout
from csan.models.nn.product import Product
from csan.models.nn.rows import Rows
from csan.models.options import ModelOptions
from csan.models.packed import PackedCaptions
from csan.models.second.language_model import LanguageModel
from csan.text.vocabulary import BOS, EOS, PAD, SPECIALS, UNK, Vocabulary

_PHOTO_TOKENS, _LOOKS = 3, 5


class Prompt(NamedTuple):
    past: list[Tensor]  # as `LanguageModel` takes it
    real: Tensor  # (B, L)
    regions: list[Tensor]  # their mask (B, N) and values (B, N, H), and each look's keys (B, N, A)
    rows: Tensor  # (K, E) of the output layer
    context: Tensor  # (B, M, E): the context's tokens
    writable: Tensor  # (B, M): true where a token that the vocabulary lacks first stands
    # `past`, and every token that the latest search has written. A beam's state only says which are its own, so
    # reordering beams copies nothing.
    written: list[Tensor]


class Look(nn.Module):
    """Attention over the regions, which is added to a layer's input. It starts as nothing."""

    def __init__(self, outer: int, options: ModelOptions, block: type[Attention]) -> None:
        super().__init__()
        self.down = nn.Linear(outer, options.width)
        self.attention = block(options.width, options.width, options.attention_width)
        self.up = nn.Linear(options.width, outer, bias=False)
        nn.init.zeros_(self.up.weight)

    def forward(self, x: Tensor, regions: Keys, rows: Rows) -> tuple[Tensor, Tensor]:
        """x: (T, E). Returns it with what it saw, and the weights (T, N)."""
        size = x.detach().pow(2).mean(1, keepdim=True).sqrt()  # which grows a hundredfold through the layers
        seen, weights = self.attention(self.down(x / size), regions, rows)
        return x + size * self.up(seen), weights


class CsanLm(SecondPass):
    needs_summary = False
    copies = True
    numbers: Tensor
    centre: Tensor

    def __init__(
        self, options: ModelOptions, words: int, base: Base, language_model: str, lora_rank: int, gate: bool
    ) -> None:
        nn.Module.__init__(self)  # its embeddings and its output layer are the language model's
        self.language_model = LanguageModel(language_model, lora_rank)
        config, feature_width = self.language_model.config, base.region_layer.in_features
        self.width: int = config.hidden_size
        self.words = words
        self.drop_context = Dropout(options.context_dropout)
        self.photo = nn.Linear(feature_width, _PHOTO_TOKENS * self.width)
        self.region = nn.Linear(feature_width, options.width)
        layers = sorted({config.num_hidden_layers * (each + 1) // (_LOOKS + 1) for each in range(_LOOKS)})
        self._look_before = {layer: place for place, layer in enumerate(layers)}
        block = AttentionAware if gate else ProjectedAttention
        self.looks = nn.ModuleList(Look(self.width, options, block) for _ in layers)
        self.end = nn.Parameter(torch.zeros(self.width))  # added to EOS's row of the output layer
        self.converted: Callable[..., Sequence[Tensor]] | None = None  # which stands in for `read`
        self.output_layer: Product | None = None  # `Prompt.rows`, once for all of a converted model's searches
        self.register_buffer("numbers", torch.arange(words) % config.vocab_size)  # its own, for each of our ids
        self.register_buffer("centre", torch.zeros(feature_width))  # of whole photos

    def load_pretrained(self) -> None:
        self.language_model.load_layers()

    def adopt(self, vocabulary: Vocabulary, images: RegionBatch | None) -> None:
        tokeniser = vocabulary.tokeniser
        assert tokeniser.number
        self.numbers[SPECIALS:] = torch.tensor(list(map(tokeniser.number, vocabulary.words)))
        # Marks that the language model has read in such places: it parts the context and the caption with them.
        for special, mark in ((BOS, ":"), (EOS, "."), (UNK, "?")):
            self.numbers[special] = tokeniser.number(mark)
        if images is not None:
            self.centre.copy_(images.features[:, 0].mean(0))

    def start_from_frequencies(self, log_probs: Tensor) -> None:
        """The language model knows them."""

    def encode(self, draft: Draft) -> Memory:
        assert draft.images is not None
        (features, mask), model = draft.images, self.language_model
        whole = features[:, :1] - self.centre
        features = F.rms_norm(torch.cat([whole, features[:, 1:]], 1), features.shape[2:])
        values = self.drop_context(F.gelu(self.region(features)))
        keys = [look.attention.prepare(values, mask).keys for look in self.looks]  # type: ignore[operator, union-attr]
        mask = values.new_ones(values.shape[:2], dtype=torch.bool) if mask is None else mask
        regions = [mask, values.to(keys[0].dtype), *keys]

        rare = draft.words >= self.words
        context = torch.where(rare, draft.words - self.words, self.numbers[draft.words.masked_fill(rare, PAD)])
        repeated = (draft.words[:, :, None] == draft.words[:, None]).tril(-1).any(2)
        start = model.embeddings[model.config.bos_token_id].expand(len(features), 1, -1)
        photo = self.photo(self.drop_context(features[:, 0])).unflatten(1, (_PHOTO_TOKENS, -1))
        parts = (start, model.config.initializer_range * photo, model.embeddings[context])
        x = torch.cat([each.to(self.dtype) for each in parts], 1)
        real = F.pad(draft.words != PAD, (1 + _PHOTO_TOKENS, 0), value=True)

        slots, (images, length) = real.flatten().nonzero().squeeze(1), real.shape
        rows, causal = Rows(slots // length, slots, (images, length)), real.new_ones(images, length, length).tril()
        past = self._run(rows.collect(x), slots % length, rows, causal, regions, model.no_past(x))[2]
        known = self.output_layer.weight if self.output_layer else self.output_rows()
        return Memory(extra=Prompt(past, real, regions, known, parts[2].to(self.dtype), rare & ~repeated, []))

    def output_rows(self) -> Tensor:
        return self.language_model.embeddings[self.numbers].to(self.dtype)

    def embed(self, words: Tensor, images: Tensor, memory: Memory) -> Tensor:
        copied = memory.extra.context[images, (words - self.words).clamp(min=0)]
        return memory.extra.rows[words.clamp(max=self.words - 1)].where(words[:, None] < self.words, copied)

    def forward(self, memory: Memory, captions: PackedCaptions) -> Tensor:
        prompt, (images, each), steps = memory.extra, captions.rows.grid, len(captions.sizes)
        rows = Rows(captions.images, captions.cells, (images, each * steps))
        places = torch.arange(each * steps, device=captions.cells.device)
        own = (places[:, None] // steps == places // steps) & (places[:, None] >= places)
        visible = torch.cat([prompt.real[:, None].expand(-1, each * steps, -1), own.expand(images, -1, -1)], 2)
        positions = prompt.real.sum(1)[captions.images] + captions.cells % steps
        x = self.embed(captions.previous, captions.images, memory)
        return self._run(x, positions, rows, visible, prompt.regions, prompt.past)[0]

    def start(self, memory: Memory, rows: Rows) -> State:
        """Which places of `Prompt.written` each row sees, (R, places)."""
        memory.extra.written[:] = memory.extra.past
        return (memory.extra.real[rows.image],)

    def step(self, inputs: Tensor, state: State, memory: Memory, rows: Rows) -> Step:
        prompt, rows, each = memory.extra, rows.select(slice(None)), rows.grid[1]
        assert rows.slot is not None
        sees = torch.cat([state[0], rows.slot[:, None] % each == torch.arange(each, device=inputs.device)], 1)
        output, weights, prompt.written[:] = self._run(
            inputs, state[0].sum(1), rows, rows.spread(sees), prompt.regions, prompt.written
        )
        return Step(output, (sees,), {"regions": weights})

    def logits(self, outputs: Tensor, images: Tensor, memory: Memory) -> Tensor:
        """(T, K + M): only the rows that can be written, which are the vocabulary's and the context's."""
        prompt = memory.extra
        known = (self.output_layer(outputs) if self.output_layer else F.linear(outputs, prompt.rows)).to(self.dtype)
        known[:, EOS] += outputs.to(self.dtype) @ self.end
        rare = (prompt.context[images] @ outputs[:, :, None].to(self.dtype)).squeeze(2).to(self.dtype)
        return torch.cat([known, rare.masked_fill(~prompt.writable[images], -math.inf)], 1)

    def _run(
        self, x: Tensor, positions: Tensor, rows: Rows, visible: Tensor, regions: list[Tensor], past: list[Tensor]
    ) -> tuple[Tensor, Tensor, list[Tensor]]:
        assert rows.slot is not None
        output, weights, *present = (self.converted or self.read)(x, positions, rows.slot, visible, *regions, *past)
        return output, weights, present

    def read(
        self, x: Tensor, positions: Tensor, slots: Tensor, visible: Tensor, mask: Tensor, values: Tensor, *rest: Tensor
    ) -> Sequence[Tensor]:
        """All the costly work, from tensors to tensors so that it can be converted. `rest` is each look's keys, and
        then the past. Returns the outputs (T, E), the looks' mean weights (T, N), and the past with these tokens.
        """
        rows, seen = Rows(slots // visible.shape[1], slots, (visible.shape[0], visible.shape[1])), []

        def look(layer: int, x: Tensor) -> Tensor:
            if (place := self._look_before.get(layer)) is not None:
                x, weights = self.looks[place](x, Keys(values, rest[place], mask), rows)
                seen.append(weights.detach())
            return x

        output, present = self.language_model(x, positions, rows, visible, rest[len(self.looks) :], look)
        return output, torch.stack(seen).mean(0), *present
