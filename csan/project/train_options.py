"""How a model is trained. Needs no torch."""

from dataclasses import dataclass
from typing import Any

from csan.errors import CsanError
from csan.models.options import ignored_options
from csan.options import Options, option
from csan.registry import Registry, Spec

# The ways of decoding that compete to be the final model, as the base's share of each word's probability.
KEEP = {"best": (1.0, 0.5, 0.0), "fused": (0.5,), "second": (0.0,)}
REWARDS = Registry("reward", {"cider": Spec(target="csan.training.reward:Cider")})
SELF_CRITICAL = ("self_critical_lr", "self_critical_reward", "samples", "sample_temperature", "baseline")
_CROSS_ENTROPY = ("lr", "schedule", "label_smoothing", "scheduled_sampling", "scheduled_sampling_every")


@dataclass(frozen=True)
class TrainOptions(Options):
    epochs: int = option(10, "Cross-entropy epochs. Default: from the amount of data.", 0, 100_000)
    batch_size: int = option(
        16, "Images a step, with their captions, over all processes. Default: from the data.", 1, 65536
    )
    captions_per_image: int = option(0, "An epoch draws at most this many of an image's captions; 0 is all.", 0)
    lr: float = option(2e-3, "Peak learning rate. Default: from the width and the batch size.", 1e-12, 1e6)
    schedule: str = option("linear", "How the rate falls.", choices=("linear", "step", "constant"))
    beta1: float = option(0.9, "Adam's first beta.", 0, 0.9999)
    beta2: float = option(0.99, "Adam's second beta.", 0, 0.99999)
    weight_decay: float = option(0.1, "Decoupled weight decay, on matrices.", 0, 100)
    clip: float = option(0.1, "Clamp each gradient element to this; 0 is off.")
    label_smoothing: float = option(0.1, "The probability that is moved to the other words.", 0, 0.9)
    scheduled_sampling: float = option(0.0, "The cap on scheduled sampling's probability; 0 is off.", 0, 1)
    scheduled_sampling_every: int = option(5, "Epochs for each rise of 0.05 in that probability.", 1)
    average: float = option(0.0, "Keep a moving average of the weights over this many epochs; 0 is off.", 0, 1000)
    freeze_base: bool = option(False, "With --from: train the second pass only.")
    copy_base: bool = option(False, "With --from: start a new second pass from the base's layers.")
    self_critical_epochs: int = option(0, "Self-critical epochs, after cross-entropy.", 0, 100_000)
    self_critical_lr: float = option(2e-4, "Their learning rate.", 1e-12, 1e6)
    self_critical_reward: str = option("cider", "Their reward: cider, or one that a plugin registers.")
    samples: int = option(5, "Samples an image in a self-critical step.", 1, 256)
    sample_temperature: float = option(0.6, "The temperature that they are drawn at.", 0.01, 100)
    baseline: str = option("mean", "What a sample's reward is compared with.", choices=("mean", "greedy"))
    keep: str = option("best", "The final model: whichever validates best, or a fixed one.", choices=KEEP)
    validate_every: int = option(1, "Epochs between validations; each stage's last is always validated.", 1)
    compile: bool = option(False, "Use torch.compile, and on a GPU, CUDA graphs. It changes only the speed.")
    seed: int = option(0, "Seeds the weights, the order of images and dropout.", 0, 2**32 - 1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.baseline == "mean" and self.samples < 2:
            raise CsanError("--baseline mean needs --samples 2 or more. Raise it, or use --baseline greedy.")


def in_effect(settings: dict[str, Any]) -> dict[str, Any]:
    """Without the options that cannot change this run, so that changing one does not train it again."""
    unused = ignored_options(settings.get("base", ""), settings.get("second_pass", "")) | {"compile"}
    unused |= set(() if settings.get("self_critical_epochs") else SELF_CRITICAL)
    unused |= set(() if settings.get("epochs") else _CROSS_ENTROPY)
    unused |= set(["keep"] if settings.get("second_pass") == "none" else ())
    unused |= set(() if settings.get("captions_per_image") and settings.get("epochs") else ["captions_per_image"])
    unused |= set(() if settings.get("scheduled_sampling") else ["scheduled_sampling_every"])
    return {name: value for name, value in settings.items() if name not in unused}
