"""Reading Detectron2 checkpoints. They are pickles, so nothing but arrays is let out of them."""

import pickle
from collections import OrderedDict
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from csan.errors import CsanError, reason

_TORCH_MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")  # opens PyTorch's older format


class _Dtype:
    def __init__(self, code: str, *_: object) -> None:
        self.dtype = np.dtype(code)
        if self.dtype.kind not in "fiub":
            raise pickle.UnpicklingError(f"it holds an array of {self.dtype}")

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _Array:
    """Stands in for NumPy's own unpickling, which can be made to treat bytes as pointers."""

    def __init__(self, *_: object) -> None:
        self.array = np.empty(0)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        shape, kind, fortran, data = state[-4:]
        data = data.encode("latin1") if isinstance(data, str) else data
        self.array = np.frombuffer(data, kind.dtype).reshape(shape, order="F" if fortran else "C")

    @classmethod
    def from_buffer(cls, data: bytes, kind: _Dtype, shape: tuple[int, ...], order: str) -> "_Array":
        made = cls()
        made.__setstate__((shape, kind, order == "F", data))
        return made


_ALLOWED = {
    "collections.OrderedDict": OrderedDict,
    "_codecs.encode": lambda text, _: text.encode("latin1"),
    "numpy.dtype": _Dtype,
    "numpy.ndarray": None,
    "numpy.core.multiarray._reconstruct": _Array,
    "numpy.core.multiarray.scalar": lambda kind, data: _Array.from_buffer(data, kind, (), "C"),
    "numpy.core.numeric._frombuffer": _Array.from_buffer,
}


class _ArraysOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        key = f"{module}.{name}".replace("numpy._core", "numpy.core")
        if key not in _ALLOWED:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}, and csan loads nothing but arrays")
        return _ALLOWED[key]


def _content(path: Path) -> Any:
    """By its first bytes, as published files are named freely: pytorch_model.bin may be any of these."""
    with path.open("rb") as file:
        head = file.read(64)
        file.seek(0)
        if head[8:9] == b"{" and int.from_bytes(head[:8], "little") < path.stat().st_size:
            return safetensors.torch.load_file(path)
        if head.lstrip().startswith(b"<"):
            raise ValueError("it is a web page")
        if head.startswith(b"PK") or _TORCH_MAGIC in head:
            return torch.load(file, map_location="cpu", weights_only=True)
        return _ArraysOnly(file, encoding="latin1").load()


def read_checkpoint(path: Path) -> dict[str, Tensor]:
    """Detectron2's pickle of arrays, either of PyTorch's formats, or safetensors."""
    try:
        content = _content(path)
        return {
            str(name): (
                torch.from_numpy(value.array.astype(np.float32)) if isinstance(value, _Array) else value.float()
            )
            for name, value in content.get("model", content).items()
            if not str(name).endswith("num_batches_tracked")  # a counter, which frozen batch norms lack
        }
    except Exception as error:  # a broken pickle can raise anything
        cause = "it holds more than tensors, or is cut short" if "weights_only" in str(error) else reason(error)
        raise CsanError(f"{path} is not a usable checkpoint: {cause}. Download it again.") from error
