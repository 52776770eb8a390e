"""Sharing small jobs among a CPU's cores. Each job then stays in one core's cache, and waits for no other thread."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

T = TypeVar("T")
U = TypeVar("U")
_PHOTOS_A_CORE = 6  # more would gain little time, and take more memory


def side_by_side(work: Callable[[T], U], jobs: Sequence[T]) -> list[U]:
    """`map`, with one thread for each job. Jobs that are too few to busy half of the cores take turns with them all."""
    cores = torch.get_num_threads()
    if not 1 < cores < 2 * len(jobs):
        return list(map(work, jobs))
    torch.set_num_threads(1)  # which new threads start with
    try:
        with ThreadPoolExecutor(cores) as pool:
            return list(pool.map(work, jobs))
    finally:
        torch.set_num_threads(cores)


def photos_at_once() -> int:
    return _PHOTOS_A_CORE * torch.get_num_threads()


def shares(items: Sequence[T]) -> list[Sequence[T]]:
    """In order, one for each core."""
    count = min(torch.get_num_threads(), len(items))
    return [items[len(items) * each // count : len(items) * (each + 1) // count] for each in range(count)]
