"""Features as padded tensors, read ahead of the model."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from csan.data.feature_file import FeatureFile

T, U = TypeVar("T"), TypeVar("U")


class Images(NamedTuple):
    features: Tensor  # (B, N, D) float16, zero where padded
    mask: Tensor | None  # (B, N), true for real regions; None where nothing is padded

    @classmethod
    def pad(cls, features: Sequence[np.ndarray]) -> "Images":
        """features: for each image, (its regions, D)."""
        counts = np.array([len(each) for each in features])
        padded = np.zeros((len(features), counts.max(), features[0].shape[1]), np.float16)
        for target, each in zip(padded, features, strict=True):
            target[: len(each)] = each
        mask = np.arange(counts.max()) < counts[:, None]
        return cls(torch.from_numpy(padded), None if mask.all() else torch.from_numpy(mask))

    @classmethod
    def read(cls, file: FeatureFile, rows: Iterable[int]) -> "Images":
        return cls.pad([file.features(row) for row in rows])

    def to(self, device: torch.device) -> "Images":
        return Images(send(self.features, device), None if self.mask is None else send(self.mask, device))


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy to a GPU from pinned memory, so that the host does not wait."""
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def chunks(items: Iterable[T], size: int) -> Iterator[list[T]]:
    remaining = iter(items)
    while chunk := list(islice(remaining, size)):
        yield chunk


def read_ahead(load: Callable[[T], U], items: Iterable[T], depth: int = 2) -> Iterator[U]:
    """`map`, on a thread that stays `depth` items ahead. No worker process, so nothing to fork or pickle."""
    remaining = iter(items)
    with ThreadPoolExecutor(1) as pool:
        ahead = deque(pool.submit(load, item) for item in islice(remaining, depth))
        while ahead:
            ahead.extend(pool.submit(load, item) for item in islice(remaining, 1))
            yield ahead.popleft().result()
