"""Named recipes, and the defaults that depend on how much data there is."""

import math
from typing import Any

# Only the defaults have been measured. These follow their sources, and have not been run on their data sets.
_UP_DOWN = {
    "width": 1000,
    "attention_width": 512,
    "dropout": 0.5,
    "context_dropout": 0.5,
    "batch_size": 10,
    "lr": 5e-4,
    "schedule": "step",
    "beta2": 0.999,
    "weight_decay": 0.0,
    "epochs": 30,
    "label_smoothing": 0.0,
    "scheduled_sampling": 0.25,
    "average": 0.0,
    "self_critical_lr": 5e-5,
    "sample_temperature": 1.0,
}
PRESETS: dict[str, dict[str, Any]] = {
    # Section 4.2 as printed. It gives no layer sizes, so they are BUTD's.
    "paper": _UP_DOWN
    | {"batch_size": 16, "lr": 1e-5, "schedule": "constant", "beta1": 0.8, "epochs": 60}
    | {"scheduled_sampling": 0.0, "clip": 0.0, "keep": "second"},
    "coco": _UP_DOWN | {"max_length": 16},
    "coco-aoanet": _UP_DOWN
    | {"base": "aoanet", "width": 1024, "lr": 2e-4, "epochs": 25, "label_smoothing": 0.2, "max_length": 16}
    | {"scheduled_sampling": 0.5, "self_critical_lr": 2e-5},
    "flickr30k": _UP_DOWN,
}

# Measured on Flickr8k at this width and batch size; other sizes are scaled from it.
_WIDTH, _BATCH, _RATE, _EPOCHS = 256, 32, 8e-3, 12
_TUNING_EPOCHS = 3
_FEWEST_STEPS, _MOST_EPOCHS = 600, 100
_FEWEST_TUNING_STEPS, _MOST_TUNING_EPOCHS = 200, 20  # by then the corrections are learnt, and more would only forget
_PRETRAINED_SHARE = 1 / 3  # of those epochs and steps, for a language model, which has less to learn
# With fewer validation photos, luck would choose among epochs, fusions and ways of decoding.
FEWEST_TO_CHOOSE = 100
FEW_CAPTIONS = 5000


def size_defaults(captions: int, fine_tuning: bool = False) -> dict[str, Any]:
    """A model that `captions` training captions can fill."""
    if captions < FEW_CAPTIONS:
        sizes = {"width": 128, "batch_size": 16 if fine_tuning or captions >= FEW_CAPTIONS // 2 else 8}
        return sizes | ({"min_count": 1} if fine_tuning else {})  # a correction may use its new word just once
    return {"width": _WIDTH if captions < 80_000 else 512 if captions < 300_000 else 1000, "batch_size": _BATCH}


def training_defaults(
    images: int, width: int, batch_size: int, fine_tuning: bool, pretrained: bool = False
) -> dict[str, Any]:
    """A rate that suits the width and the batch, and enough epochs that a small set gets some hundreds of steps."""
    steps, share = math.ceil(images / batch_size), _PRETRAINED_SHARE if pretrained else 1
    usual = math.ceil(share * (_TUNING_EPOCHS if fine_tuning else _EPOCHS))
    fewest = math.ceil(share * (_FEWEST_TUNING_STEPS if fine_tuning else _FEWEST_STEPS) / steps)
    rate = _RATE * min(_WIDTH / width, 1) * min(batch_size / _BATCH, 1) ** 0.5 / (4 if fine_tuning else 1)
    return {
        "attention_width": max(min(width // 2, 512), 4),
        "lr": round(rate, 6),
        "epochs": min(max(usual, fewest), _MOST_TUNING_EPOCHS if fine_tuning else _MOST_EPOCHS),
    }
