"""One set of settings from three sources: an option beats csan.toml, which beats the preset."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, TypeVar

from csan.data.options import DataOptions, TableOptions
from csan.device import PRECISIONS, Compute
from csan.errors import CsanError, reason, unknown
from csan.extract.options import ExtractOptions
from csan.models.options import DecodeOptions, ModelOptions
from csan.options import Options, option
from csan.project.presets import PRESETS
from csan.project.train_options import TrainOptions

FILE = Path("csan.toml")
Group = TypeVar("Group", bound=Options)


@dataclass(frozen=True)
class MachineOptions(Options):
    device: str = option("auto", "cpu, cuda, cuda:1 or mps. Default: CUDA where there is one, else the CPU.")
    precision: str = option("auto", "Default: the fastest that the device has.", choices=PRECISIONS)


@dataclass(frozen=True)
class RecipeOptions(Options):
    preset: str | None = option(None, "A published recipe, under your own options.", choices=PRESETS)


GROUPS = (
    ExtractOptions,
    TableOptions,
    DataOptions,
    ModelOptions,
    TrainOptions,
    DecodeOptions,
    MachineOptions,
    RecipeOptions,
)
PATHS = ("features", "captions", "splits", "run", "from")
KEYS = (*PATHS, *(spec.name for group in GROUPS for spec in fields(group) if spec.metadata))


class Settings:
    """Holds only what was asked for, so that a stage can tell a choice from a default."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        given = {key: value for key, value in given.items() if value is not None and value != []}
        preset = RecipeOptions(given.get("preset")).preset
        self.values = (PRESETS[preset] if preset else {}) | given

    @classmethod
    def load(cls, options: Mapping[str, Any]) -> "Settings":
        stored = checked(read_toml(FILE), FILE) if FILE.exists() else {}
        return cls(stored | {key: value for key, value in options.items() if value is not None and value != []})

    def __or__(self, more: Mapping[str, Any]) -> "Settings":
        return Settings(self.values | dict(more))

    def get(self, group: type[Group], defaults: Mapping[str, Any] | None = None) -> Group:
        merged = dict(defaults or {}) | self.values
        return group(**{spec.name: merged[spec.name] for spec in fields(group) if spec.name in merged})

    def check(self) -> None:
        for group in GROUPS:
            self.get(group)

    def path(self, key: str) -> Path | None:
        return Path(self.values[key]).expanduser() if key in self.values else None

    @property
    def captions(self) -> list[Path]:
        value = self.values.get("captions", [])
        return [Path(each).expanduser() for each in (value if isinstance(value, list) else [value])]

    @property
    def compute(self) -> Compute:
        machine = self.get(MachineOptions)
        return Compute(machine.device, machine.precision)


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise CsanError(f"Cannot read {path}: {reason(error)}.") from error


def checked(table: Mapping[str, Any], where: object) -> dict[str, Any]:
    """A TOML table's settings. Keys may be spelled as options are: batch-size or batch_size."""
    values = {key.replace("-", "_"): value for key, value in table.items()}
    try:
        for key, value in values.items():
            if key not in KEYS:
                raise unknown("key", key, KEYS)
            several = value if key == "captions" and isinstance(value, list) else [value]
            if key in PATHS and not all(isinstance(each, str) for each in several):
                raise CsanError(f"{key} takes a path in quotes, not {value!r}.")
        Settings(values).check()
    except CsanError as error:
        raise CsanError(f"{where}: {error}") from None
    return values
