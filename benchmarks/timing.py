"""Timing contenders in turn, so that a machine's changing speed falls on all alike."""

import statistics
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

import torch

Work = Callable[[int], object]  # takes the round's number, and does that round's work


class Timing(NamedTuple):
    seconds: list[float]

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    def __str__(self) -> str:
        return f"{self.median:.3f} s ({min(self.seconds):.3f} to {max(self.seconds):.3f})"


def race(contenders: Mapping[str, Work], rounds: int) -> dict[str, Timing]:
    """Round 0 warms up, and is not counted."""
    timings = {name: Timing([]) for name in contenders}
    for number in range(rounds + 1):
        for name, work in contenders.items():
            start = time.perf_counter()
            work(number)
            if torch.cuda.is_available():
                torch.cuda.synchronize()
            if number:
                timings[name].seconds.append(time.perf_counter() - start)
    return timings


def peak_flops(dtype: torch.dtype, device: torch.device) -> float:
    """The best rate of a large matrix product."""
    size = 2048 if device.type == "cpu" else 8192
    a = torch.randn(size, size, dtype=dtype, device=device)
    return 2 * size**3 / min(race({"product": lambda _: a @ a}, 8)["product"].seconds)
