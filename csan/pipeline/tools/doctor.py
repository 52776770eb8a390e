"""Checks of this machine, each with its remedy."""

import platform
import shutil
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch

import csan
from csan.device import Compute, has_bfloat16
from csan.errors import CsanError, reason
from csan.extract.options import EXTRACTORS, GET_DETECTRON2, ExtractOptions, has_detectron2
from csan.extract.weights import find_weights
from csan.metrics import java, spice
from csan.pipeline.tools import deep_checks
from csan.project.settings import Settings

_CUDA_12 = (
    "For a CUDA 12 driver, a V100 or a P100, get a build that has them: "
    "pip install --force-reinstall torch torchvision --index-url https://download.pytorch.org/whl/cu126"
    " (with conda, make the environment again from environment-cuda.yml)."
)


class Check(NamedTuple):
    name: str
    state: str  # "ok"; "missing", for what only some commands need; or "failed"
    found: str


def doctor(settings: Settings, deep: bool) -> list[Check]:
    compute = settings.compute
    versions = f"csan {csan.__version__}, Python {platform.python_version()}, PyTorch {torch.__version__}"
    with_weights = [name for name, spec in EXTRACTORS.items() if spec.weights]
    checks = [
        Check("versions", "ok", versions),
        _check("device", partial(_device, compute), "failed"),
        _check("precision", partial(_precision, compute), "failed"),
        _check("torchvision", _torchvision, "failed"),
        _check("Detectron2", _detectron2, "failed" if has_detectron2() else "missing"),
        *(_check(f"{name} weights", partial(_weights, name), "missing") for name in with_weights),
        _check("METEOR", lambda: f"Java {java.java_version()}, {java.scorer_folder().name}", "missing"),
        _check("SPICE", lambda: f"{len(spice.class_path())} class path entries found", "missing"),
    ]
    if deep:
        checks.append(
            _check("extraction", partial(deep_checks.extraction, settings.get(ExtractOptions), compute), "failed")
        )
        checks.append(_check("training", partial(deep_checks.training, compute), "failed"))
    return checks


def _check(name: str, probe: Callable[[], str], otherwise: str) -> Check:
    try:
        return Check(name, "ok", probe())
    except CsanError as error:
        return Check(name, otherwise, " ".join(str(error).split()))
    except (ImportError, OSError, RuntimeError) as error:
        return Check(name, "failed", f"{reason(error)}. Reinstall it together with PyTorch, so that the builds match.")


def _device(compute: Compute) -> str:
    if compute.device_name not in ("cpu", "mps") and shutil.which("nvidia-smi") and not torch.cuda.is_available():
        why = f"is built for CUDA {torch.version.cuda}" if torch.version.cuda else "is a CPU build"
        raise CsanError(
            f"There is an NVIDIA driver, but PyTorch, which {why}, cannot use a GPU. {_CUDA_12} "
            "In Docker, give --gpus all. Or use --device cpu."
        )
    device = compute.device
    if device.type == "cuda":
        card = torch.cuda.get_device_properties(device)
        _launch_kernel(device, f"{card.name} (sm_{card.major}{card.minor})")
        return f"{card.name}, {card.total_memory / 2**30:.0f} GiB, one of {torch.cuda.device_count()}"
    return f"{device}, {torch.get_num_threads()} threads"


def _launch_kernel(device: torch.device, card: str) -> None:
    """PyTorch lists a card that it has no kernels for, and fails only when it first uses it."""
    try:
        ones = torch.ones(8, 8, device=device)
        (ones @ ones).sum().item()
    except RuntimeError as error:
        remedy = "Free its memory." if "out of memory" in str(error) else _CUDA_12
        raise CsanError(f"PyTorch cannot run on the {card}: {reason(error)}. {remedy} Or use --device cpu.") from error


def _precision(compute: Compute) -> str:
    native = "has native bfloat16" if has_bfloat16(compute.device) else "has no native bfloat16"
    return f"{str(compute.dtype).removeprefix('torch.')}; this device {native}"


def _torchvision() -> str:
    import torchvision

    torchvision.ops.nms(torch.ones(1, 4), torch.ones(1), 0.5)
    return str(torchvision.__version__)


def _detectron2() -> str:
    if not has_detectron2():
        raise CsanError(f"So the default extractor is detr. To get it: {GET_DETECTRON2}")
    from csan.extract.faster_rcnn import get_cfg

    get_cfg()
    return "installed, so it is the default extractor"


def _weights(name: str) -> str:
    kind = EXTRACTORS[name]
    try:
        find_weights(kind.weights, kind.hub_file, download=False)
    except CsanError:
        raise CsanError("Not downloaded yet. `csan extract` fetches them, or takes --weights FILE.") from None
    return "downloaded"
