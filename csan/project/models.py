"""Finding the MODEL that a user means: a run, a model file, a starter, a transformers model or a server."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from pydantic import TypeAdapter

from csan import console, hub
from csan.errors import CsanError, reason
from csan.files import digest, is_litter, read_cached, user_path
from csan.hashes import content_hashes
from csan.model_file import Calibrations, is_safetensors, model_digest, read_info
from csan.project.run_files import BASE, MODEL
from csan.project.runs import RECORD, TRAINED_ON, Run, find_run, run_folders
from csan.text.private import EVERYDAY

STARTERS = {name: Path(__file__).parent.parent / name / MODEL for name in ("starter", "starter-large")}
STARTER_TERMS = "For non-commercial research and education, as its training photos are. So are models tuned from it."
_CONFIG = "config.json"
_ADDRESS = re.compile(r"https?://", re.IGNORECASE)
_SERVER = re.compile(r"https?://[^\s@?#/][^\s@?#]*#.+", re.IGNORECASE)
_FILE_ENDINGS = (".safetensors", ".json", ".jsonl", ".csv", ".tsv", ".txt", ".xlsx", ".h5", ".pt", ".pth", ".bin")


class NoSuchModel(CsanError):
    pass


@dataclass(frozen=True)
class Model:
    name: str
    file: Path  # a csan model file, or a transformers model's config.json
    run: Run | None = None
    local: bool = True  # whether `name` is a path, as opposed to a starter's name or a hub id
    kind: ClassVar[str] = "a transformers model"  # for messages, unless `is_own`

    def __str__(self) -> str:
        return self.name

    @classmethod
    def of(cls, run: Run) -> "Model":
        return cls(str(run.folder), run.model(), run)

    @property
    def is_own(self) -> bool:
        """Whether it is one of csan's models, and so has a model file."""
        return self.file.name != _CONFIG

    @property
    def decoding(self) -> dict[str, Any]:
        """Its defaults for DecodeOptions. Beams make a large model several times slower."""
        return {} if self.is_own else {"beam_size": 1}

    @property
    def base_file(self) -> Path:
        """A run keeps its base at that model's own best epoch."""
        return self.run.model(BASE) if self.run else self.file

    def digest(self) -> str:
        """Of all that decides its captions, the code of its networks included."""
        if self.is_own:
            code = read_info(self.file).options.code()
            return digest([model_digest(self.file), code]) if code else model_digest(self.file)
        folder = self.file.parent
        if not self.local:
            return digest([self.name, folder.name])  # the hub's cache names a folder by its commit
        files = {path.name: path for path in folder.iterdir() if path.is_file() and not is_litter(path.name)}
        return digest(content_hashes(files, folder)[0])

    def calibrations(self) -> dict[str, Any]:
        """Of confidence. A run's come after its model file, and are kept in its record."""
        if not self.run:
            return read_info(self.file).confidence if self.is_own else {}
        try:
            return TypeAdapter(Calibrations).validate_python(self.run.record.get("confidence", {}))
        except ValueError:
            raise CsanError(
                f"{self.run.folder / RECORD} is damaged. Its model works alone: --model {self.file}"
            ) from None

    @property
    def public_name(self) -> str:
        """Without the folders that it lies in."""
        return (
            self.name
            if not self.local
            else (self.file.absolute().parent if self.file.name == MODEL else self.file).name
        )

    def lineage(self) -> list[dict[str, str]]:
        """What a model that is tuned from this one must credit."""
        info = read_info(self.file)
        return [{"name": self.public_name, "terms": info.terms}, *info.tuned_from]

    def trained_on(self) -> set[str]:
        """The start of each training photo's content hash, where that is known."""
        return set(read_cached(self.file.with_name(TRAINED_ON)).get("hashes", []))


class Server(Model):
    """`ADDRESS#NAME`: a model that an OpenAI-compatible server runs. It is known by that name, and has no file."""

    kind = "a server"

    def __init__(self, name: str) -> None:
        # The name is printed and goes into cache keys, so it may hold no secret. Nor is a faulty one repeated here.
        if not _SERVER.fullmatch(name):
            raise CsanError(
                "Give a server as http://HOST:PORT/v1#NAME, where NAME is its name for the model. "
                "A key goes in the variable CSAN_REMOTE_KEY, never in the address."
            )
        super().__init__(name, Path(os.devnull), local=False)

    @property
    def is_own(self) -> bool:
        return False

    @property
    def address(self) -> str:
        return self.name.partition("#")[0]

    @property
    def public_name(self) -> str:
        return self.name.partition("#")[2]

    def digest(self) -> str:
        return digest([self.name, 2])  # raised when replies are read otherwise, so that no cache serves the old ones

    def trained_on(self) -> set[str]:
        return set()


def public_words() -> list[str]:
    """Words that are nobody's secret, commonest first: the starter's, the everyday ones, and their plurals."""
    words = [*read_info(_starter("starter").file).words, *EVERYDAY.read_text("utf-8").split()]
    return list(dict.fromkeys([*words, *(f"{word}s" for word in words)]))


def is_hub_id(name: str) -> bool:
    return hub.is_id(name) and Path(name).suffix not in _FILE_ENDINGS


def is_address(name: str | Path) -> bool:
    return bool(_ADDRESS.match(str(name)))


def locate(name: str | Path | None) -> Model:
    """By default the newest run, else the large starter."""
    if name is None:
        if _has_a_run():
            return Model.of(find_run(None))
        console.note("No run in this folder, so using the starter-large model.")
        return _starter("starter-large")
    if is_address(name):
        return Server(str(name))
    path, text = user_path(name), str(name)
    if text and path.is_dir():
        if (path / RECORD).exists() or not any((path / each).is_file() for each in (_CONFIG, MODEL)):
            return Model.of(find_run(path))
        return Model(text, path / (_CONFIG if (path / _CONFIG).is_file() else MODEL))
    if path.is_file():
        return Model(text, path)
    if text in STARTERS:
        return _starter(text)
    # A mistyped path must not reach the network.
    if is_hub_id(text) and not (path.parent.exists() or path.parts[0] == "runs"):
        return Model(text, _from_hub(text), local=False)
    raise NoSuchModel(
        f"There is no model or run '{text}'. Give a run folder, a model file, `starter`, `starter-large` or a hub id."
    )


def locate_all(names: Sequence[str | Path] | None, default: Path | None) -> list[Model]:
    return [locate(name) for name in names or [default]]  # type: ignore[list-item]


def locate_to_score(names: Sequence[str | Path] | None, default: Path | None) -> list[Model]:
    """The starter only by name: its scores must not pass for those of a run that is missing."""
    if not (names or default or _has_a_run()):
        raise CsanError("There is no trained run in this folder. Run `csan train`, or give --model.")
    return locate_all(names, default)


def _has_a_run() -> bool:
    return any((each / MODEL).exists() for each in run_folders())


def names_a_model(name: str | Path) -> bool:
    """Where an argument may also be a file or folder of captions."""
    if is_address(name):
        return True
    path = user_path(name)
    if path.is_dir():
        return any((path / each).exists() for each in (RECORD, _CONFIG, MODEL))
    return (
        path.suffix == ".safetensors" or is_safetensors(path) if path.exists() else path.suffix not in _FILE_ENDINGS[1:]
    )


def find_model(name: str | Path | None) -> Path:
    """The model file, where only one of csan's own will do."""
    return require_own(locate(name)).file


def require_own(model: Model) -> Model:
    if not model.is_own:
        raise CsanError(
            f"{model} is {model.kind}, and this needs one of csan's. "
            "It can caption, be evaluated, or give drafts with --drafts-from."
        )
    return model


def _starter(name: str) -> Model:
    if not STARTERS[name].is_file():
        raise CsanError(f"This installation has no {name} model. Run `csan train`, or give --model.")
    return Model(name, STARTERS[name], local=False)


def _from_hub(repository: str) -> Path:
    """A cached copy is used without asking the network, so that a model never changes under a user."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import RemoteEntryNotFoundError

    for name in (_CONFIG, MODEL):
        if isinstance(cached := try_to_load_from_cache(repository, name), str):
            return Path(cached)
    console.note(f"Downloading {repository} from the Hugging Face hub.")
    try:
        with suppress(RemoteEntryNotFoundError):
            return Path(hf_hub_download(repository, _CONFIG))
        return Path(hf_hub_download(repository, MODEL))
    except Exception as error:  # the hub client raises its HTTP library's errors as well as its own
        raise NoSuchModel(
            f"There is no model or run '{repository}' here, and the hub did not serve it ({reason(error)})."
        ) from error
