"""Building a model whose weights are about to be loaded."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

_DRAWS = ("uniform_", "normal_", "kaiming_uniform_")


class _NoDraws(TorchFunctionMode):
    """On the meta device, a draw does nothing but import torch's compiler, which takes up to a second."""

    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function.__name__ in _DRAWS:
            return args[0] if args else kwargs["tensor"]
        return function(*args, **kwargs or {})


@contextmanager
def without_weights() -> Iterator[None]:
    """Modules made here have shapes, and neither memory nor values."""
    with torch.device("meta"), _NoDraws():
        yield
