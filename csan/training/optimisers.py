"""AdamW, alone or with Muon for the matrices inside a model."""

from itertools import islice

import torch
from torch import nn
from torch.optim import Optimizer

from csan.models.decoder import Decoder
from csan.project.train_options import TrainOptions

_NEWTON_SCHULZ_STEPS = 3  # of the usual five, which would take longer than a small model's backward pass


def trainable(model: nn.Module) -> list[nn.Parameter]:
    return [parameter for parameter in model.parameters() if parameter.requires_grad]


def make_optimiser(model: nn.Module, options: TrainOptions) -> Optimizer:
    hidden = _hidden_matrices(model) if options.optimiser == "muon" else []
    weights = [each for each in trainable(model) if id(each) not in set(map(id, hidden))]
    groups = [
        {"params": [each for each in weights if each.dim() > 1], "weight_decay": options.weight_decay},
        {"params": [each for each in weights if each.dim() <= 1], "weight_decay": 0.0},
    ]
    adam = torch.optim.AdamW(groups, options.lr, (options.beta1, options.beta2), fused=True)
    if not hidden:
        return adam
    # Its steps are scaled to the size of AdamW's, so that one rate serves both.
    muon = torch.optim.Muon(
        hidden, options.lr, options.weight_decay, ns_steps=_NEWTON_SCHULZ_STEPS, adjust_lr_fn="match_rms_adamw"
    )
    return _Together(adam, muon)


def _hidden_matrices(model: nn.Module) -> list[nn.Parameter]:
    """Not those with a row for each word: Muon would move a rare word as far as a common one."""
    layers = [getattr(each, "output", None) for each in model.modules() if isinstance(each, Decoder)]
    layers += [each for each in model.modules() if isinstance(each, nn.Embedding)]
    by_word = {id(each) for layer in layers if isinstance(layer, nn.Module) for each in layer.parameters()}
    return [each for each in trainable(model) if each.dim() == 2 and id(each) not in by_word]


class _Together(Optimizer):
    """Several optimisers as one, with one state to save and one set of gradients to unscale."""

    def __init__(self, *parts: Optimizer) -> None:
        super().__init__([group for part in parts for group in part.param_groups], {})
        self._parts = parts

    def step(self) -> None:  # type: ignore[override]
        groups = iter(self.param_groups)  # loading a state replaces both these and `state`
        for part in self._parts:
            part.param_groups, part.state = list(islice(groups, len(part.param_groups))), self.state
            part.step()
