"""What every extractor's network provides, and the pieces that several share."""

import json
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from csan.device import Compute
from csan.errors import CsanError, abbreviate, reason
from csan.hub import HUB_WEIGHTS, quiet_transformers

CONFIDENT = 0.2
_SMALLEST_SIDE = 32


class Detections(NamedTuple):
    features: Tensor  # (N, D)
    boxes: Tensor | None = None  # (N, 4): left, top, right, bottom, in the resized photo's pixels
    scores: Tensor | None = None  # (N,)
    labels: Tensor | None = None  # (N,)


class Network(ABC):
    known_repeatable = False  # otherwise it is tried twice on one picture before its features are stored

    def __init__(
        self, weights: Path | None, image_size: int, regions: tuple[int, int], compute: Compute, **options: Any
    ) -> None:
        """`regions` is the fewest and the most that a photo should get."""
        self.image_size, self.regions, self.compute = image_size, regions, compute
        self.load(weights, **options)

    @abstractmethod
    def load(self, *args: Any, **kwargs: Any) -> None:
        """`load(weights, **options)` builds the network on `self.compute.device`.

        `weights` is a file, or None for an extractor that has none. `options` are the extractor's own.
        """

    def input_size(self, width: int, height: int) -> tuple[int, int]:
        """The width and height that a photo is resized to."""
        # Squashed rather than cropped: a caption may speak of anything in the frame.
        return self.image_size, self.image_size

    @abstractmethod
    def __call__(self, pixels: Tensor) -> list[Detections]:
        """pixels: (B, 3, H, W) RGB from 0 to 255. The photos share a size, so nothing is padded."""


def fit(width: int, height: int, short: int) -> tuple[int, int]:
    """Scale the short side to `short`, unless the long side would pass 5/3 of it (600 and 1000)."""
    scale = min(short / min(width, height), short * 5 / 3 / max(width, height))
    return max(int(width * scale + 0.5), _SMALLEST_SIDE), max(int(height * scale + 0.5), _SMALLEST_SIDE)


def keep_best(scores: Tensor, regions: tuple[int, int]) -> Tensor:
    """Indices of the confident boxes, best first, their number clamped to `regions`. scores: (P,)."""
    low, high = regions
    count = low if low == high else min(max(int((scores >= CONFIDENT).sum()), low), high)
    return scores.argsort(descending=True, stable=True)[:count]


def load_pretrained(auto_class: str, weights: Path) -> tuple[Any, nn.Module]:
    """A transformers model, with no tensor left random and no code from its folder; and its input scaling."""
    import transformers

    try:
        if weights.name != HUB_WEIGHTS:  # transformers would load another file than the one that was hashed
            raise ValueError(f"{weights.name} is not {HUB_WEIGHTS}")
        with quiet_transformers():
            model, report = getattr(transformers, auto_class).from_pretrained(
                weights.parent,
                use_safetensors=True,
                trust_remote_code=False,
                dtype=torch.float32,
                output_loading_info=True,
            )
        config = json.loads(weights.with_name("preprocessor_config.json").read_bytes())
        scaling = _Standardise(config["image_mean"], config["image_std"])
    except Exception as error:  # transformers has no common error class
        raise CsanError(
            f"Cannot load {weights.parent} ({reason(error)}). --weights takes the hub id or folder of a vision "
            "model with model.safetensors, config.json and preprocessor_config.json."
        ) from error
    # A classifier's checkpoint has no pooler, and csan does not use it.
    if missing := sorted(name for name in report["missing_keys"] if "pooler" not in name):
        raise CsanError(f"{weights} lacks {abbreviate(missing, 3)}. It is not this extractor's kind of model.")
    return model.eval(), scaling


class _Standardise(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, mean: list[float], std: list[float]) -> None:
        super().__init__()
        self.register_buffer("mean", 255 * torch.tensor(mean).view(3, 1, 1))
        self.register_buffer("std", 255 * torch.tensor(std).view(3, 1, 1))

    def forward(self, pixels: Tensor) -> Tensor:
        return (pixels - self.mean) / self.std


def fold_norm(conv: nn.Conv2d, norm: Any, eps: float = 1e-5) -> None:
    """Move a frozen batch norm into the convolution before it, which saves two passes over its output."""
    assert conv.bias is None
    conv.weight, conv.bias = nn.utils.fusion.fuse_conv_bn_weights(
        conv.weight, None, norm.running_mean, norm.running_var, eps, norm.weight, norm.bias
    )
