"""The bases, second passes and extractors that csan knows by name, and loading other people's. Needs no torch.

Stored files hold a registered name and never a path to import, so that opening one runs no code.
"""

import hashlib
import importlib
import re
import sys
import traceback
import types
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Generic, TypeVar

from csan import console
from csan.errors import CsanError, reason, unknown
from csan.options import Options

ENTRY_POINTS = "csan.plugins"


class MissingPlugin(CsanError):
    """A stored file names something that only a plugin can provide. The file itself is sound."""


@dataclass(frozen=True, kw_only=True)
class Spec:
    # csan's own are named as "module:Class", so that a cached command can tell what it needs without importing torch.
    target: str | type
    revision: int = 1  # raised whenever a change of code changes results, so that no cache serves the old ones
    options: type[Options] | None = None  # its own, which its class takes as keywords
    source: Path | None = None  # a plugin's file
    source_digest: str = field(default="", repr=False)

    def load(self) -> Any:
        if isinstance(self.target, type):
            return self.target
        module, name = self.target.split(":")
        return getattr(importlib.import_module(module), name)

    @property
    def built_in(self) -> bool:
        return isinstance(self.target, str)

    @property
    def version(self) -> str:
        """What stands for its code in a cache key."""
        return f"{self.revision}+{self.source_digest[:12]}" if self.source_digest else str(self.revision)


S = TypeVar("S", bound=Spec)
REGISTRIES: list["Registry[Any]"] = []


class Registry(Mapping[str, S], Generic[S]):
    """Installed plugins are loaded only when a name is not known without them."""

    def __init__(self, kind: str, built_in: Mapping[str, S]) -> None:
        self.kind, self.specs = kind, dict(built_in)
        REGISTRIES.append(self)

    def __getitem__(self, name: str) -> S:
        if name not in self.specs:
            load_installed()
        return self.specs[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.specs)

    def __len__(self) -> int:
        return len(self.specs)

    def add(self, name: str, spec: S) -> None:
        if not re.fullmatch(r"[a-z0-9][a-z0-9_.-]{0,63}", name):
            raise CsanError(f"'{name}' cannot name a {self.kind}. Use lower-case letters, digits, _ . and -.")
        file = getattr(sys.modules.get(spec.target.__module__), "__file__", None)
        if file and Path(file).is_file():
            path = Path(file).resolve()
            spec = replace(spec, source=path, source_digest=hashlib.sha256(path.read_bytes()).hexdigest())
        # The same file, or a notebook's cell, may be run again; and a copy of a file is that file.
        old = self.specs.get(name)
        if old and (old.built_in or (old.source != spec.source and old.source_digest != spec.source_digest)):
            raise CsanError(f"{old.source or 'csan'} has a {self.kind} called '{name}' already. Choose another name.")
        self.specs[name] = spec

    def needed_by(self, owner: object, name: str) -> S:
        """The spec that the stored file `owner` names."""
        if name not in self:
            raise MissingPlugin(
                f"{owner} needs the {self.kind} '{name}', which is not one of csan's own. "
                "Give the file that defines it with --plugin FILE.py, or install its package."
            )
        return self[name]

    def named(self, name: str) -> S:
        if name not in self:
            raise unknown(self.kind, name, self)
        return self[name]


_loaded: dict[Path, bytes] = {}
_entry_points_loaded: set[str] = set()


def load_files(paths: Iterable[str | Path]) -> None:
    """Run each plugin file, unless it has run as it is now."""
    for given in paths:
        try:
            path = Path(given).expanduser().resolve()
            content = path.read_bytes()
        except (OSError, RuntimeError) as error:
            raise CsanError(f"Cannot read the plugin {given}: {reason(error)}. Check --plugin.") from error
        if _loaded.get(path) != content:
            _run(path, content, given)
            _loaded[path] = content


def _run(path: Path, content: bytes, given: object) -> None:
    module = types.ModuleType(f"csan_plugin_{hashlib.sha256(bytes(path)).hexdigest()[:12]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    sys.path.append(str(path.parent))  # so that it can import the files beside it
    try:
        # Not through importlib, whose bytecode cache can miss an edit made within the same second.
        exec(compile(content, path, "exec"), vars(module))
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        where = f"{given}, line {lines[-1]}" if lines else given
        raise CsanError(f"The plugin {where} failed: {type(error).__name__}: {reason(error)}.") from error
    finally:
        sys.path.pop(len(sys.path) - 1 - sys.path[::-1].index(str(path.parent)))


def installed() -> list[Any]:
    from importlib.metadata import entry_points

    return list(entry_points(group=ENTRY_POINTS))


def load_installed() -> None:
    for entry in installed():
        if entry.value not in _entry_points_loaded:
            _entry_points_loaded.add(entry.value)
            try:
                entry.load()
            except Exception as error:  # one broken package must not stop the others' models
                console.warn(f"The installed plugin {entry.name} failed: {type(error).__name__}: {reason(error)}.")
