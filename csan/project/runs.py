"""Run folders. docs/formats.md describes them."""

import contextlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, Field, StrictBool, ValidationError, model_validator

from csan import console
from csan.errors import CsanError, check_version
from csan.files import file_digest, read_cached, read_json, real_path, write_json
from csan.project.run_files import MODEL
from csan.project.train_options import in_effect

FORMAT = "csan-run"
VERSION = 3
RECORD = "run.json"
TRAINED_ON = "trained-on.json"
RUNS = Path("runs")
_PATHS = ("features", "splits", "from", "drafts_from")
# Options that stored runs may name, with the value at which each did nothing.
_DELETED = [("drafts", "greedy"), ("draft_noise", 0), ("base_gradients", False), ("open_vocabulary", False)]


class _Settings(BaseModel, strict=True):
    base: str
    second_pass: str
    epochs: int
    self_critical_epochs: int


class _Key(BaseModel):
    settings: _Settings


class _Inputs(BaseModel, strict=True):
    features: str | None = None
    captions: list[str] = []
    data: list[str] = []
    splits: str | None = None
    start: str | None = Field(None, alias="from")
    drafts_from: str | None = None


class _Best(BaseModel, strict=True):
    epoch: int
    cider: float | None
    fusion: float


class _Bests(BaseModel):
    base: _Best
    final: _Best


class _Record(BaseModel):
    """The parts of a record that csan relies on."""

    key: _Key
    inputs: _Inputs
    finished: StrictBool
    best: _Bests | None = None

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if (self.finished and not self.best) or not (self.inputs.features or self.inputs.data):
            raise ValueError("it lacks its best epochs or its data")
        return self


@dataclass(frozen=True)
class Run:
    folder: Path
    record: dict[str, Any]

    @classmethod
    def open(cls, folder: Path) -> "Run":
        path = folder / RECORD
        if not path.is_file():
            raise CsanError(f"{folder} is not a run folder: it has no {RECORD}. `csan status` lists the runs here.")
        record = read_json(path)
        if not isinstance(record, dict) or record.get("format") != FORMAT:
            raise CsanError(f"{path} was not written by csan. Choose another run folder.")
        check_version(path, record.get("version"), VERSION)
        try:
            _Record.model_validate(record)
        except ValidationError:
            raise CsanError(f"{path} is damaged. Its model still works alone: --model {folder / MODEL}") from None
        return cls(folder, record)

    @classmethod
    def write(cls, folder: Path, **record: Any) -> "Run":
        record = {"format": FORMAT, "version": VERSION} | record
        write_json(folder / RECORD, record)
        return cls(folder, record)

    @property
    def finished(self) -> bool:
        return bool(self.record["finished"])

    @property
    def key(self) -> dict[str, Any]:
        """What decided this run, to be set against a plan's key."""
        stored = self.record["key"]
        settings = {name: value for name, value in stored["settings"].items() if (name, value) not in _DELETED}
        return stored | {"settings": in_effect(settings)}

    @property
    def settings(self) -> dict[str, Any]:
        return self.key["settings"]

    def lost_self_critical(self, model: str = "final") -> bool:
        """Whether that stage ran, and validation still chose the "final" or "base" weights from before it."""
        ran = self.settings["self_critical_epochs"] > 0
        return ran and self.finished and self.record["best"][model]["epoch"] <= self.settings["epochs"]

    @property
    def inputs(self) -> dict[str, Any]:
        """The settings that find this run's data again, from wherever the user now is."""

        def located(stored: str) -> str:
            # Stored from the real folder, so `..` must be followed through any link, too.
            return short(real_path(real_path(self.folder) / stored))

        inputs = dict(self.record["inputs"])
        inputs |= {key: located(inputs[key]) for key in _PATHS if inputs.get(key)}
        return inputs | {key: [located(each) for each in inputs[key]] for key in ("captions", "data") if key in inputs}

    def code_changed(self) -> bool:
        """Whether a plugin's file is no longer as it was in training. Runs from before version 3 do not say."""
        files = {real_path(self.folder) / path: value for path, value in self.record.get("plugins", {}).items()}
        return any(path.is_file() and file_digest(path) != value for path, value in files.items())

    def model(self, name: str = MODEL) -> Path:
        if not (self.folder / name).is_file():
            raise CsanError(f"{self.folder} has no {name} yet. Run its train command again to finish it.")
        return self.folder / name

    def mark_newest(self) -> None:
        with contextlib.suppress(OSError):
            os.utime(self.folder / RECORD)


def short(path: Path) -> str:
    here = Path.cwd().resolve()
    return str(path.relative_to(here) if path.is_relative_to(here) else path)


def run_folders() -> list[Path]:
    """The runs in the working folder, newest first."""
    records = [path for pattern in (RECORD, f"*/{RECORD}", f"{RUNS}/*/{RECORD}") for path in Path().glob(pattern)]
    records = [path for path in records if not path.parent.name.startswith(".")]
    ours = [path for path in records if (path.parent / MODEL).exists() or read_cached(path).get("format") == FORMAT]
    return [path.parent for path in sorted(ours, key=lambda path: path.stat().st_mtime_ns, reverse=True)]


def find_run(folder: Path | None) -> Run:
    """The run named, or else the newest that has a model."""
    if folder is None:
        folder = next((each for each in run_folders() if (each / MODEL).exists()), None)
        if folder is None:
            raise CsanError("There is no trained run in this folder. Run `csan train`, or give --run DIR.")
        console.note(f"Using the newest run, {folder}.")
    run = Run.open(folder)
    if not run.finished:
        console.warn(f"{folder} has not finished training; this is its best model so far.")
    return run
