"""The last training state: all that a resumed run needs to end as an unbroken one would."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import nn

from csan.model_file import as_arrays, read_arrays, write_arrays

FORMAT = "csan-state"
VERSION = 1


@dataclass
class Progress:
    epoch: int = 0
    step: int = 0
    seconds: float = 0.0
    sums: list[list[float]] = field(default_factory=lambda: [[0.0, 0.0], [0.0, 0.0]])  # this epoch's, for the log
    best: dict[str, dict[str, Any]] = field(default_factory=dict)  # for "base" and "final": epoch, cider, fusion
    log: list[dict[str, Any]] = field(default_factory=list)
    scaler: dict[str, Any] = field(default_factory=dict)  # in float16, the loss scale and when it next grows


def save_state(
    path: Path, progress: Progress, networks: dict[str, nn.Module], optimiser: torch.optim.Optimizer
) -> None:
    tensors = {f"{role}/{name}": each for role, net in networks.items() for name, each in net.state_dict().items()}
    for index, moments in optimiser.state_dict()["state"].items():
        tensors |= {f"optimiser/{index}/{name}": each for name, each in moments.items()}
    write_arrays(path, FORMAT, VERSION, {"progress": asdict(progress)}, as_arrays(tensors))


def load_state(path: Path, networks: dict[str, nn.Module], optimiser: torch.optim.Optimizer) -> Progress:
    header, arrays = read_arrays(path, FORMAT, VERSION)
    groups: dict[str, dict[str, torch.Tensor]] = {}
    for key in list(arrays):  # one at a time, so that the state is never held twice
        group, _, name = key.rpartition("/")
        groups.setdefault(group, {})[name] = torch.tensor(arrays.pop(key))
    for role, network in networks.items():
        network.load_state_dict(groups.pop(role))
    moments = {int(group.removeprefix("optimiser/")): each for group, each in groups.items()}
    optimiser.load_state_dict({"state": moments, "param_groups": optimiser.state_dict()["param_groups"]})
    return Progress(**header["progress"])
