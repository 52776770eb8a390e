"""A GRU decoder with attention, as a plugin.

csan train --plugin examples/own_decoder.py --base gru --gru-layers 2
"""

import torch
from torch import nn

from csan.plugins import Base, Step, option, register_base


@register_base("gru", options={"gru_layers": option(1, "Stacked GRU layers.", 1, 8)})
class Gru(Base):
    """`Base` projects the regions, embeds the words and turns outputs into logits, all at the model's width H."""

    def __init__(self, options, words, feature_width, gru_layers):
        super().__init__(options, words, feature_width)
        width = options.width
        self.query = nn.Linear(width, width)
        self.cells = nn.ModuleList(nn.GRUCell(width if layer else 2 * width, width) for layer in range(gru_layers))

    def start(self, memory, rows):
        """One (R, H) state for each layer. R counts captions or beams, and `rows.image` gives each one's image."""
        return (memory.image_input[rows.image].tanh(),) * len(self.cells)

    def step(self, inputs, state, memory, rows):
        """inputs: (R, H), the previous words' embeddings."""
        regions = memory.encoded[rows.image]  # (R, N, H)
        scores = (regions @ self.query(state[-1])[:, :, None]).squeeze(2) / self.width**0.5
        if memory.mask is not None:  # images may have different numbers of regions
            scores = scores.masked_fill(~memory.mask[rows.image], -torch.inf)
        weights = scores.softmax(1)  # (R, N)
        x = torch.cat([inputs, (weights[:, None] @ regions).squeeze(1)], 1)

        states = []
        for cell, h in zip(self.cells, state, strict=True):
            x = cell(x, h)
            states.append(x)
        return Step(x, tuple(states), {"regions": weights})
