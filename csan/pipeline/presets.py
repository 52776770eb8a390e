"""Named recipes, and the defaults that depend on how much data there is."""

import math
from typing import Any

# Only the defaults have been measured. These follow their sources, and have not been run on their data sets.
_UP_DOWN = {
    "width": 1000,
    "attention_width": 512,
    "dropout": 0.5,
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

_EPOCHS, _FEWEST_STEPS, _FEWEST_TUNING_STEPS = 8, 600, 200


def size_defaults(captions: int) -> dict[str, Any]:
    """A model that `captions` training captions can fill."""
    width = 128 if captions < 5000 else 256 if captions < 80_000 else 512 if captions < 300_000 else 1000
    large = width > 256
    return {"width": width, "dropout": 0.5 if large else 0.3, "batch_size": 8 if captions < 5000 else 32}


def training_defaults(images: int, width: int, batch_size: int, fine_tuning: bool) -> dict[str, Any]:
    """A rate that suits the width, and enough epochs that a small set still gets some hundreds of steps."""
    steps = math.ceil(images / batch_size)
    fewest = _FEWEST_TUNING_STEPS if fine_tuning else _FEWEST_STEPS
    epochs = min(max(_EPOCHS * (2 if width > 256 else 1), math.ceil(fewest / steps)), 100)
    return {
        "attention_width": max(min(width // 2, 512), 4),
        "lr": round(4e-3 * min(256 / width, 1) / (8 if fine_tuning else 1), 6),
        "epochs": epochs,
    }
