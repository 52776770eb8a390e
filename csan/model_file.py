"""The model file: weights, and all else that captioning a photo takes. docs/formats.md describes it."""

import hashlib
import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import safetensors
import safetensors.numpy

from csan.data import tokens
from csan.data.feature_file import FeatureFile
from csan.data.fingerprint import Fingerprint
from csan.data.options import DataOptions
from csan.data.vocabulary import Vocabulary
from csan.errors import CsanError, check_version, reason
from csan.files import atomic
from csan.models.options import DecodeOptions, ModelOptions

if TYPE_CHECKING:
    import torch

    from csan.models.two_pass import TwoPass

FORMAT = "csan-model"
VERSION = 1
Arrays = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class ModelInfo:
    options: ModelOptions
    words: list[str]
    feature_width: int
    max_length: int
    extractor: Fingerprint
    fusion: float = 0.0  # the base's share of each word's probability, as chosen on validation
    training: dict[str, Any] = field(default_factory=dict)  # the settings, for the record
    length_penalty: float = 0.0

    def decoding(self, options: DecodeOptions) -> DecodeOptions:
        """`options`, with this model's length penalty unless they have their own."""
        return replace(options, length_penalty=self.length_penalty) if options.length_penalty is None else options

    @property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.words)

    def build(self) -> "TwoPass":
        from csan.models.two_pass import TwoPass

        return TwoPass(self.options, len(self.vocabulary), self.feature_width, self.max_length)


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


def save_model(path: Path, info: ModelInfo, weights: Arrays) -> None:
    write_arrays(path, FORMAT, VERSION, {**asdict(info), "tokeniser": tokens.NAME}, weights)


def model_digest(path: Path) -> str:
    return str(read_header(path, FORMAT, VERSION)["digest"])


def read_info(path: Path) -> ModelInfo:
    """Everything but the weights, without importing torch."""
    header = read_header(path, FORMAT, VERSION)
    try:
        return ModelInfo(
            ModelOptions(**header["options"]),
            [str(word) for word in header["words"]],
            int(header["feature_width"]),
            DataOptions(max_length=header["max_length"]).max_length,
            Fingerprint(**header["extractor"]),
            DecodeOptions(fusion=header["fusion"]).fusion or 0.0,
            dict(header["training"]),
            DecodeOptions(length_penalty=header.get("length_penalty")).length_penalty or 0.0,
        )
    except (KeyError, TypeError, ValueError, CsanError) as error:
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
        return sum(
            math.prod(file.get_slice(name).get_shape()) for name in file.offset_keys() if name.startswith(prefix)
        )


def read_weights(path: Path) -> dict[str, np.ndarray]:
    return read_arrays(path, FORMAT, VERSION)[1]


def load_model(path: Path, device: "torch.device") -> tuple[ModelInfo, "TwoPass"]:
    """The network in float32, ready to decode."""
    import torch

    info, weights = read_info(path), read_weights(path)
    try:
        with torch.device("meta"):  # sizes in a header must not allocate anything
            model = info.build()
        model.load_state_dict({name: torch.tensor(array).float() for name, array in weights.items()}, assign=True)
    except RuntimeError as error:
        raise damaged(path, "its weights do not fit its settings") from error
    return info, model.to(device).eval()
