"""What made a set of features."""

from dataclasses import asdict, dataclass, field
from typing import Any

IMPORTED = "imported"


@dataclass(frozen=True)
class Fingerprint:
    """Everything that decides an extractor's output."""

    name: str
    settings: dict[str, Any] = field(default_factory=dict)
    weights: str = ""  # SHA-256; empty for imported features, whose weights cannot be checked
    source: str = field(default="", compare=False)  # where the weights were found: a hint, not identity

    def __post_init__(self) -> None:
        """It may come from anyone's file, whose reader reports this as damage."""
        texts = all(isinstance(each, str) for each in (self.name, self.weights, self.source))
        if not (texts and isinstance(self.settings, dict) and self.settings.keys() <= {"regions", "image_size"}):
            raise ValueError("its extractor is not one that csan describes")

    def identity(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if key != "source"}

    def matches(self, other: "Fingerprint") -> bool:
        same_weights = self.weights == other.weights or not self.weights or not other.weights
        return (self.name, self.settings) == (other.name, other.settings) and same_weights

    def __str__(self) -> str:
        details = [f"{key.replace('_', ' ')} {value}" for key, value in sorted(self.settings.items())]
        details += [f"weights {self.weights[:8]}"] if self.weights else []
        return f"{self.name} ({', '.join(details)})" if details else self.name
