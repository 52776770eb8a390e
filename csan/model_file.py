"""The model file: weights, and all else that captioning a photo takes. docs/formats.md describes it."""

import hashlib
import json
import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import safetensors
import safetensors.numpy
from pydantic import AfterValidator, BaseModel, Field, FiniteFloat, InstanceOf, TypeAdapter

from csan.data.features.file import FeatureFile
from csan.data.features.fingerprint import Fingerprint
from csan.decoding.options import DecodeOptions
from csan.device import seeded
from csan.errors import CsanError, check_version, reason
from csan.files import atomic, file_stamp
from csan.models.options import BASES, SECOND_PASSES, ModelOptions
from csan.registry import MissingPlugin
from csan.text.tokenisers import KEEPS_CASE, PTB, tokeniser_for
from csan.text.vocabulary import Vocabulary

if TYPE_CHECKING:
    import torch

    from csan.models.two_pass import TwoPass

FORMAT = "csan-model"
VERSION = 4
INDEX, WORDS = "index/", "words/"  # before the names of the arrays that are not weights
Arrays = Mapping[str, np.ndarray]


class _StoredCalibration(BaseModel, extra="forbid"):
    weights: list[FiniteFloat] = Field(min_length=6, max_length=8)
    bias: FiniteFloat
    familiar: FiniteFloat
    graded: bool = False
    least: FiniteFloat = 0.0


class _StoredSource(BaseModel, extra="forbid"):
    kind: str
    name: str
    prompt: str | None = None


class _StoredCredit(BaseModel):
    name: str
    terms: str


def _checked_as(shape: Any) -> AfterValidator:
    """The value stays as JSON has it."""

    def check(value: Any) -> Any:
        TypeAdapter(shape).validate_python(value)
        return value

    return AfterValidator(check)


Calibrations = Annotated[dict[str, Any], _checked_as(dict[str, _StoredCalibration])]


@dataclass(frozen=True)
class ModelInfo:
    options: InstanceOf[ModelOptions]
    words: list[str]
    feature_width: int
    max_length: Annotated[int, Field(ge=1, le=512)]
    extractor: InstanceOf[Fingerprint]
    fusion: Annotated[float, Field(ge=0, le=1)] = 0.0  # the base's share of each word's probability
    training: dict[str, Any] = field(default_factory=dict)  # the settings, for the record
    length_penalty: Annotated[float, Field(ge=0, le=4)] = 0.0
    consensus: bool = False
    drafts: Annotated[dict[str, str], _checked_as(_StoredSource)] | None = None  # their source, if not the base
    confidence: Calibrations = field(default_factory=dict)  # in an exported file
    terms: str = ""  # of use, as its exporter stated them
    tuned_from: Annotated[list[dict[str, str]], _checked_as(list[_StoredCredit])] = field(default_factory=list)
    tokeniser: str = PTB.name
    open_vocabulary: bool = False  # whether the file holds a word list
    private_words: list[str] | None = None  # that a person's own captions added; None if it has learnt from none
    bound_words: list[str] = field(default_factory=list)  # those of them that are kept for photos like their own
    no_repeat: Annotated[int, Field(ge=0, le=16)] = 0
    unseen_pairs: list[tuple[str, str]] = field(default_factory=list)  # of words, which it may not write
    unsaid_words: list[str] = field(default_factory=list)  # that it may write only where they are asked for

    def decoding(self, options: DecodeOptions) -> DecodeOptions:
        """`options`, with this model's defaults where they have no choice of their own."""
        # Consensus would overrule a request for a greedy, sampled or diverse caption.
        searches = options.beam_size > 1 and options.beam_groups == 1 and not options.temperature
        own: dict[str, Any] = {"length_penalty": self.length_penalty, "consensus": self.consensus and searches}
        own["no_repeat"] = self.no_repeat or None
        return replace(options, **{name: value for name, value in own.items() if getattr(options, name) is None})

    @property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.words, tokeniser_for(KEEPS_CASE[self.tokeniser], self.options.language_model))

    def build(self, pretrained: bool = True) -> "TwoPass":
        """Unless `pretrained`, a language model has no layers."""
        from csan.models.two_pass import TwoPass

        model = TwoPass(self.options, len(self.vocabulary), self.feature_width, self.max_length)
        if pretrained and model.second:
            model.second.load_pretrained()
        return model


_HEADER = TypeAdapter(ModelInfo)


def write_arrays(path: Path, kind: str, version: int, header: dict[str, Any], arrays: Arrays) -> None:
    """A safetensors file with a JSON header and a digest of both. One metadata key keeps the bytes repeatable."""
    header = json.loads(json.dumps({"format": kind, "version": version, **header}))
    metadata = {"csan": json.dumps({**header, "digest": _digest(header, arrays)})}
    with atomic(path) as temporary:
        temporary.touch()
        mode = temporary.stat().st_mode
        try:
            safetensors.numpy.save_file(dict(arrays), temporary, metadata)
        except safetensors.SafetensorError as error:
            raise OSError(reason(error)) from error
        temporary.chmod(mode)  # safetensors makes its files private, whatever the umask


def read_header(path: Path, kind: str, version: int) -> dict[str, Any]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = json.loads((file.metadata() or {})["csan"])
        if header["format"] != kind or not isinstance(header["digest"], str):
            raise KeyError(kind)
    except (KeyError, TypeError):
        raise CsanError(f"{path} is not a {kind.replace('-', ' ')} file. `csan export` writes model files.") from None
    except (safetensors.SafetensorError, OSError, ValueError, RecursionError) as error:
        raise damaged(path, reason(error)) from error
    check_version(path, header.get("version"), version)
    return header


def read_arrays(path: Path, kind: str, version: int) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    header = read_header(path, kind, version)
    try:
        arrays = safetensors.numpy.load_file(path)
    except (safetensors.SafetensorError, OSError, TypeError) as error:
        raise damaged(path, reason(error)) from error
    if header.pop("digest") != _digest(header, arrays):
        raise damaged(path, "its content does not match its digest")
    return header, arrays


def _digest(header: dict[str, Any], arrays: Arrays) -> str:
    total = hashlib.sha256(json.dumps(header, sort_keys=True).encode())
    for name in sorted(arrays):
        total.update(name.encode())
        total.update(np.ascontiguousarray(arrays[name]).data)
    return total.hexdigest()


def damaged(path: Path, cause: str) -> CsanError:
    return CsanError(f"{path} is damaged, or csan did not write it ({cause}). Fetch or train it again.")


def as_arrays(tensors: Mapping[str, "torch.Tensor"]) -> dict[str, np.ndarray]:
    return {name: tensor.detach().cpu().contiguous().numpy() for name, tensor in tensors.items()}


def save_model(
    path: Path, info: ModelInfo, weights: Arrays, index: Arrays | None = None, words: Arrays | None = None
) -> None:
    header = asdict(info) | {"options": info.options.flat(), "extractor": info.extractor.record()}
    parts = {"": weights, INDEX: index or {}, WORDS: words or {}}
    arrays = {prefix + name: array for prefix, part in parts.items() for name, array in part.items()}
    write_arrays(path, FORMAT, VERSION, header | {"open_vocabulary": bool(words)}, arrays)


def rewrite_model(path: Path, info: ModelInfo, weights: Arrays | None = None) -> None:
    """In place, keeping its index and its word list."""
    save_model(path, info, weights or read_weights(path), read_part(path, INDEX), read_part(path, WORDS))


def is_safetensors(path: Path) -> bool:
    try:
        with safetensors.safe_open(path, "numpy"):
            return True
    except (safetensors.SafetensorError, OSError):
        return False


def model_digest(path: Path) -> str:
    return str(read_header(path, FORMAT, VERSION)["digest"])


def format_version(path: Path) -> int:
    return int(read_header(path, FORMAT, VERSION)["version"])


def read_info(path: Path) -> ModelInfo:
    """Everything but the weights, without importing torch."""
    header = read_header(path, FORMAT, VERSION)
    if (tokeniser := str(header.get("tokeniser", PTB.name))) not in KEEPS_CASE:
        raise CsanError(f"{path} splits words with the tokeniser {tokeniser!r}, which this csan lacks. Upgrade csan.")
    try:
        BASES.needed_by(path, header["options"]["base"])
        SECOND_PASSES.needed_by(path, header["options"]["second_pass"])
        parts = {"options": ModelOptions.of(header["options"]), "extractor": Fingerprint(**header["extractor"])}
        return _HEADER.validate_python(header | parts)
    except MissingPlugin:
        raise
    except (KeyError, TypeError, ValueError, AttributeError, CsanError) as error:
        raise damaged(path, reason(error)) from error


def check_features(info: ModelInfo, features: FeatureFile, model: object) -> None:
    """Features from another extractor would give fluent nonsense, even at the same width."""
    if not info.extractor.matches(features.extractor) or info.feature_width != features.width:
        raise CsanError(
            f"{model} needs {info.feature_width}-wide features from {info.extractor}, but {features.path} has "
            f"{features.width}-wide ones from {features.extractor}.\n"
            f"Make them with: csan extract IMAGES NEW.h5 --like {model}"
        )


def count_weights(path: Path, prefix: str = "") -> int:
    with safetensors.safe_open(path, "numpy") as file:
        names = [name for name in file.offset_keys() if name.startswith(prefix) and not name.startswith((INDEX, WORDS))]
        return sum(math.prod(file.get_slice(name).get_shape()) for name in names)


def read_weights(path: Path) -> dict[str, np.ndarray]:
    return _read_some(path, lambda name: not name.startswith((INDEX, WORDS)))


def read_part(path: Path, prefix: str) -> dict[str, np.ndarray]:
    """The arrays of the model's INDEX or WORDS; none if it lacks that."""
    arrays = _read_some(path, lambda name: name.startswith(prefix))
    return {name.removeprefix(prefix): array for name, array in arrays.items()}


def _read_some(path: Path, wanted: Callable[[str], bool]) -> dict[str, np.ndarray]:
    read_header(path, FORMAT, VERSION)
    with safetensors.safe_open(path, "numpy") as file:
        if names := list(filter(wanted, file.offset_keys())):
            _check_whole(path, file_stamp(path))
        return {name: file.get_tensor(name) for name in names}


@lru_cache
def _check_whole(path: Path, stamp: str) -> None:
    """Once for all of a file's parts."""
    read_arrays(path, FORMAT, VERSION)


def load_model(path: Path, device: "torch.device", pretrained: bool = True) -> tuple[ModelInfo, "TwoPass"]:
    """The network in float32, ready to decode. For `pretrained`, see `ModelInfo.build`."""
    import torch

    from csan.models.empty import without_weights

    info = read_info(path)
    weights = {name: torch.tensor(array) for name, array in read_weights(path).items()}
    weights = {name: each.float() if each.is_floating_point() else each for name, each in weights.items()}
    # csan's own models are built empty, so that sizes in a header allocate nothing. A plugin's is built for real,
    # which keeps its tied weights tied and makes the buffers that it does not store. So is a language model.
    empty = all(spec.built_in and not spec.pretrained for spec in info.options.specs)
    try:
        with without_weights() if empty else seeded(0):
            model = info.build(pretrained)
        model.load_state_dict(weights, strict=pretrained, assign=empty)
    except RuntimeError as error:
        if empty:
            raise damaged(path, "its weights do not fit its settings") from error
        raise CsanError(
            f"The weights in {path} do not fit the plugin's code as it is now. "
            "Give --plugin the version that trained it, or train again."
        ) from error
    return info, model.to(device).eval()
