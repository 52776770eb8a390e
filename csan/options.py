"""Declaring an option once, for the command line, csan.toml and Python alike."""

import math
from collections.abc import Collection
from dataclasses import Field, dataclass, field, fields
from typing import Any, get_args

from csan.errors import CsanError, unknown

_TYPE_NAMES = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}


def option(
    default: Any, help: str, low: float = 0, high: float = math.inf, choices: Collection[str] | None = None
) -> Any:
    return field(default=default, metadata={"help": help, "low": low, "high": high, "choices": choices})


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def value_type(spec: Field[Any]) -> Any:
    """`int` for both `int` and `int | None`."""
    return (get_args(spec.type) or (spec.type,))[0]


@dataclass(frozen=True)
class Options:
    """Checks each field's type, range and choices."""

    def __post_init__(self) -> None:
        for spec in fields(self):
            value, kind, rules = getattr(self, spec.name), value_type(spec), spec.metadata
            if not rules or (value is None and spec.default is None):
                continue
            if type(value) is int and kind in (float, str):  # as people write `lr = 1` and `regions = 36`
                value = kind(value)
                object.__setattr__(self, spec.name, value)
            if type(value) is not kind:
                raise CsanError(f"{flag(spec.name)} takes {_TYPE_NAMES[kind]}, not {value!r}.")
            if rules["choices"] is not None and value not in rules["choices"]:
                raise unknown(flag(spec.name), value, rules["choices"])
            if kind in (int, float) and not (rules["low"] <= value <= rules["high"] and value < math.inf):
                low, high = rules["low"], rules["high"]
                bounds = f"at least {low}" if high == math.inf else f"from {low} to {high}"
                raise CsanError(f"{flag(spec.name)} must be {bounds}, not {value}.")
