"""Timing contenders in turn, so that a machine's changing speed falls on all alike."""

import contextlib
import multiprocessing
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from csan.device import tune_process
from csan.models.nn.product import Product

Work = Callable[[int], object]  # takes the round's number, and does that round's work
_NO_KERNEL = ("empty", "new_empty", "_unsafe_view", "squeeze_")
_prepared: dict[str, Work] = {}


class Timing(NamedTuple):
    seconds: list[float]

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    def __str__(self) -> str:
        return f"{self.median:.3f} s ({min(self.seconds):.3f} to {max(self.seconds):.3f})"


class Side:
    """One tool's own process, so that neither runs with the other's allocator settings or caches."""

    def __init__(self, tuned: bool = False) -> None:
        self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        with (
            mock.patch.dict(os.environ, THP_MEM_ALLOC_ENABLE="1", KMP_BLOCKTIME="1")
            if tuned
            else contextlib.nullcontext()
        ):
            self.call(tune_process if tuned else os.getpid)  # the new process imports torch before it runs this

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return self._pool.submit(function, *arguments).result()


class Entry(NamedTuple):
    side: Side
    make: Callable[[], Work]


def _prepare(name: str, make: Callable[[], Work]) -> None:
    _prepared[name] = make()


def _forget(name: str) -> None:
    del _prepared[name]


def _time(name: str, number: int) -> float:
    start = time.perf_counter()
    _prepared[name](number)
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - start


def race(entries: Mapping[str, Entry], rounds: int) -> dict[str, Timing]:
    """Round 0 warms up, and is not counted."""
    for name, (side, make) in entries.items():
        side.call(_prepare, name, make)
    times = [{name: side.call(_time, name, n) for name, (side, _) in entries.items()} for n in range(rounds + 1)]
    for name, (side, _) in entries.items():
        side.call(_forget, name)
    return {name: Timing([each[name] for each in times[1:]]) for name in entries}


def alone(work: Work, rounds: int) -> Timing:
    """In this process, after a round that warms up."""
    _prepared["alone"] = work
    seconds = [_time("alone", number) for number in range(rounds + 1)]
    _forget("alone")
    return Timing(seconds[1:])


def python(arguments: list[str]) -> Work:
    """A new process, from its start to its end."""
    return lambda _: subprocess.run([sys.executable, *arguments], check=True, capture_output=True)


class OperationCounter(TorchDispatchMode):
    """Counts the calls that reach a device's kernels, which are all but views and allocations."""

    count = 0

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.count += not (function.is_view or function.__name__.startswith(_NO_KERNEL))
        return function(*args, **kwargs or {})


def peak_flops(dtype: torch.dtype, device: torch.device) -> float:
    """The best rate of a large matrix product, by BLAS or by csan's oneDNN path, which on AMD can be the faster."""
    size = 2048 if device.type == "cpu" else 8192
    a = torch.randn(size, size, dtype=dtype, device=device)
    products = [a.matmul, Product(a)]
    _prepare("product", lambda: lambda number: products[number % 2](a))
    return 2 * size**3 / min(_time("product", number) for number in range(16))
