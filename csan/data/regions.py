"""One image's regions, and what made them."""

from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from csan.errors import CsanError

MAX_REGIONS = 2048
MAX_WIDTH = 16384
IMPORTED = "imported"


@dataclass(frozen=True)
class Regions:
    features: np.ndarray  # (N, D) float16
    boxes: np.ndarray  # (N, 4) float32: left, top, right, bottom, in the upright image's pixels
    scores: np.ndarray  # (N,) float32
    labels: np.ndarray  # (N,) int32; -1 where there is no class
    size: tuple[int, int]  # width, height; zeros where an imported file does not say

    @classmethod
    def checked(
        cls,
        features: np.ndarray,
        boxes: np.ndarray | None = None,
        scores: np.ndarray | None = None,
        labels: np.ndarray | None = None,
        size: tuple[int, int] = (0, 0),
    ) -> "Regions":
        """Convert to the stored types, refusing what would poison training."""
        if features.ndim != 2 or 0 in features.shape:
            raise CsanError(f"it has no regions (its features are shaped {features.shape})")
        count, width = features.shape
        if count > MAX_REGIONS or width > MAX_WIDTH:
            raise CsanError(f"its {count:,} x {width:,} features pass the limit of {MAX_REGIONS:,} x {MAX_WIDTH:,}")
        with np.errstate(over="ignore"):
            half = np.ascontiguousarray(features, np.float16)
        # All exponent bits set means infinity or NaN; np.isfinite is ten times slower on float16.
        if (half.view(np.uint16) & 0x7FFF).max() >= 0x7C00:
            raise CsanError("its features hold NaN, or values too large for float16")
        boxes = np.zeros((count, 4), np.float32) if boxes is None else boxes.astype(np.float32)
        scores = np.ones(count, np.float32) if scores is None else scores.astype(np.float32)
        labels = np.full(count, -1, np.int32) if labels is None else labels.astype(np.int32)
        if boxes.shape != (count, 4) or scores.shape != (count,) or labels.shape != (count,):
            raise CsanError(f"its boxes, scores or labels do not match its {count} regions")
        if not np.isfinite(boxes).all():
            raise CsanError("its boxes hold NaN")
        return cls(half, boxes, scores, labels, size)


@dataclass(frozen=True)
class Fingerprint:
    """Everything that decides an extractor's output."""

    name: str
    settings: dict[str, Any] = field(default_factory=dict)
    weights: str = ""  # SHA-256; empty for imported features, whose weights cannot be checked
    source: str = field(default="", compare=False)  # where the weights were found: a hint, not identity

    def identity(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if key != "source"}

    def matches(self, other: "Fingerprint") -> bool:
        same_weights = self.weights == other.weights or not self.weights or not other.weights
        return (self.name, self.settings) == (other.name, other.settings) and same_weights

    def __str__(self) -> str:
        details = [f"{key.replace('_', ' ')} {value}" for key, value in sorted(self.settings.items())]
        details += [f"weights {self.weights[:8]}"] if self.weights else []
        return f"{self.name} ({', '.join(details)})" if details else self.name
