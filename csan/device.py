"""Where tensors live and at what precision."""

import ctypes
import os
import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from csan import ranks
from csan.errors import CsanError, unknown

if TYPE_CHECKING:
    import torch

PRECISIONS = ("auto", "float32", "bfloat16", "float16", "int8")
_COMPUTE_BOUND = ("cpu",)
_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8  # from glibc's malloc.h
_GENERATORS = threading.RLock()


@dataclass(frozen=True)
class Compute:
    """A request for a device and a precision. Torch is imported when it is first used."""

    device_name: str = "auto"
    precision: str = "auto"
    captioning: bool = False  # as opposed to making features, models or scores, which others build on

    def __post_init__(self) -> None:
        if self.precision not in PRECISIONS:
            raise unknown("precision", self.precision, PRECISIONS)
        kind, _, index = self.device_name.partition(":")
        if kind not in ("auto", "cpu", "cuda", "mps") or (index and not index.isdecimal()):
            raise unknown("device", self.device_name, ["auto", "cpu", "cuda", "cuda:1", "mps"])

    @cached_property
    def device(self) -> "torch.device":
        import torch

        name = self.device_name
        if name.startswith("auto"):
            name = "cuda" if torch.cuda.is_available() else "cpu"
        device = torch.device(name)
        if device.type == "mps" and not torch.backends.mps.is_available():
            raise CsanError("This PyTorch finds no Apple GPU. Use --device cpu.")
        if device.type == "cuda":
            index = ranks.local_rank() if device.index is None else device.index
            if index >= torch.cuda.device_count():
                raise CsanError(
                    f"GPU {index} is needed, but PyTorch finds {torch.cuda.device_count()} CUDA devices. "
                    "Use --device cpu or fewer processes; `csan doctor` says more."
                )
            device = torch.device("cuda", index)
            torch.cuda.set_device(device)
        return device

    @cached_property
    def dtype(self) -> "torch.dtype":
        import torch

        if self.precision == "auto":
            return torch.bfloat16 if has_bfloat16(self.device) else torch.float32
        return getattr(torch, self.precision.replace("int8", "float32"))

    @property
    def int8(self) -> bool:
        """Whether the large networks may be converted to it. All else runs in `dtype`."""
        return self.device.type == "cpu" and (
            self.precision == "int8" or (self.captioning and self.precision == "auto")
        )

    def autocast(self) -> "torch.autocast":
        import torch

        # Autocast's cache would keep a cast that was made without gradients, and that weight would stop training.
        half = self.dtype != torch.float32
        return torch.autocast(self.device.type, self.dtype if half else torch.bfloat16, half, cache_enabled=False)

    @property
    def dtype_name(self) -> str:
        return str(self.dtype).removeprefix("torch.")

    def __str__(self) -> str:
        return f"{self.device}, {self.dtype_name}{' and int8' if self.int8 else ''}"


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """For code that draws from torch's global generators. Threads take turns, and the host's state is put back."""
    import torch

    with _GENERATORS, torch.random.fork_rng(range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)):
        torch.manual_seed(seed)
        yield


def tune_process() -> None:
    """For a process of csan's own, before torch allocates. A CPU step frees and takes again hundreds of megabytes,
    and fresh pages for those are a fifth of its time. So memory comes in huge pages, and is kept for the next step."""
    if Path("/sys/kernel/mm/transparent_hugepage").exists():
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    if platform.libc_ver()[0] == "glibc":
        # Each of glibc's heaps keeps the most that it ever held, so there is only one for each core.
        for setting in ((_M_MMAP_MAX, 0), (_M_TRIM_THRESHOLD, 2**31 - 1), (_M_ARENA_MAX, os.cpu_count() or 1)):
            ctypes.CDLL(None).mallopt(*setting)
    # LLVM's and Intel's OpenMP would keep idle threads spinning for 200 ms, on the cores that ONNX Runtime needs.
    os.environ.setdefault("KMP_BLOCKTIME", "1")


def launch_bound(device: "torch.device") -> bool:
    """Whether starting an operation costs more than doing it, so that fewer and larger ones are worth some padding."""
    return device.type not in _COMPUTE_BOUND


def has_bfloat16(device: "torch.device") -> bool:
    """Whether the hardware multiplies bfloat16 natively. Emulated, it is slower than float32."""
    import torch

    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    if device.type != "cpu":
        return False
    if hasattr(torch.cpu, "get_capabilities"):
        return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    older = getattr(torch.cpu, "_is_avx512_bf16_supported", None)
    return bool(older and older())


def has_amd_cpu() -> bool:
    linux = Path("/proc/cpuinfo")
    return "AuthenticAMD" in (linux.read_text() if linux.exists() else platform.processor())


def has_onednn(*calls: str) -> bool:
    """oneDNN's own calls are private to torch, so any release may lack them. Torch's usual ones then do the work."""
    import torch

    calls += ("_is_mkldnn_bf16_supported",)
    return torch.backends.mkldnn.is_available() and all(hasattr(torch.ops.mkldnn, name) for name in calls)


def onednn_multiplies(dtype: "torch.dtype") -> bool:
    """On this CPU, given that it `has_onednn`."""
    import torch

    return dtype == torch.float32 or (dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported())
