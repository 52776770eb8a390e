"""Running a network with int8 products in ONNX Runtime. It is converted once, checked, and kept in the cache.

A converted network also starts sooner: importing transformers takes ten times as long as captioning a photo.
"""

import io
import os
import tempfile
import threading
import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import csan
from csan import console
from csan.device import Compute
from csan.errors import CsanError, reason
from csan.files import cache_folder, digest, read_cached, write_bytes, write_json
from csan.hashes import remembered_digest
from csan.int8 import quantise

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # before the runtime is imported, or it reports its use to its makers

_LEAST_COSINE = 0.95  # with PyTorch's float32, on average over the first output's vectors
_FEWEST_WEIGHTS = 5_000_000  # a smaller network gains nothing
_MOST_KEPT = 8  # each tuned language model has its own
Call = Sequence[Tensor]


class Convertible(NamedTuple):
    network: nn.Module  # from tensors to a tuple of them. Converting spoils it
    calls: Sequence[Call]  # typical arguments: every other one tunes the rounding, and the rest check the result


class Graph:
    """A converted network. It is called as the network was, and uses as many threads as torch does in the caller's."""

    def __init__(self, path: Path) -> None:
        self._path, self._sessions, self._opening = path, dict[int, Any](), threading.Lock()

    def __call__(self, *inputs: Tensor) -> list[Tensor]:
        session, names = self._session(torch.get_num_threads())
        arrays = {name: inputs[int(name.removeprefix("x"))].contiguous().numpy() for name in names}
        return list(map(torch.from_numpy, session.run(None, arrays)))

    def _session(self, threads: int) -> Any:
        """Each holds a copy of the weights, so a folder's last few photos do not get a second."""
        with self._opening:
            if not self._sessions or (threads < min(self._sessions) and all(map(Path.exists, _files(self._path)))):
                session = _session(self._path)
                self._sessions[threads] = session, [each.name for each in session.get_inputs()]
            return self._sessions.get(threads) or self._sessions[min(self._sessions)]


def converted(key: object, what: str, build: Callable[[], Convertible], compute: Compute) -> Graph | None:
    """None where PyTorch should do the work. `key` holds all that decides the network."""
    import onnxruntime

    versions = [csan.__version__, torch.__version__, onnxruntime.__version__, torch.backends.cpu.get_cpu_capability()]
    path = cache_folder() / "converted" / f"{digest([key, versions, compute.precision, str(compute)])[:24]}.onnx"
    verdict = path.with_suffix(".json")
    record = read_cached(verdict)
    if "refusal" in record:
        return None
    if all(map(Path.exists, _files(path))) and record.get("digests") == _digests(path):
        with suppress(OSError):
            verdict.touch()  # for `_forget_oldest`
        return Graph(path)
    try:
        write_json(verdict, {})
    except CsanError:  # a cache that cannot be written is not worth the work
        return None
    source = build()
    try:
        refusal = _convert(source, what, path, compute)
        write_json(verdict, {"refusal": refusal} if refusal else {"digests": _digests(path)})
        _forget_oldest(path.parent)
    except (OSError, CsanError):
        return None
    return None if refusal else Graph(path)


def _files(path: Path) -> tuple[Path, Path]:
    """The graph and its weights. In one file, they would be in memory three times over while they load."""
    return path, path.with_suffix(".weights")


def _digests(path: Path) -> list[str]:
    return list(map(remembered_digest, _files(path)))


def _convert(source: Convertible, what: str, path: Path, compute: Compute) -> str:
    """Returns why PyTorch is better, or else writes `path`."""
    forced = compute.precision == "int8"
    if (
        not forced
        and sum(each.numel() for each in (*source.network.parameters(), *source.network.buffers())) < _FEWEST_WEIGHTS
    ):
        return "it is small"
    console.note(f"Converting {what} for this CPU. That is done once, and takes up to half a minute.")
    with tempfile.TemporaryDirectory() as folder:
        try:
            refusal = _tried(source, Path(folder, path.name), compute, forced)
        except OSError:
            raise
        except Exception as error:  # neither library has a common error class, and a failure costs only time
            refusal = f"it cannot be converted ({reason(error)})"
        if refusal:
            console.note(f"PyTorch will run {what}, since {refusal}.")
        else:
            for file in _files(path):
                write_bytes(file, Path(folder, file.name).read_bytes())
    return refusal


@torch.no_grad()
def _tried(source: Convertible, path: Path, compute: Compute, forced: bool) -> str:
    network, tuning, checks = source.network, source.calls[::2], source.calls[1::2]
    with console.progress("Converting", 4) as advance:
        expected = [network(*call) for call in checks]
        with compute.autocast():
            theirs = _seconds(network, checks[-1])
        advance(1)
        quantise(network, tuning)
        advance(1)
        exported = _exported(network, source.calls)
        advance(1)
        _session(exported, optimised=path)
        graph = Graph(path)
        pairs = ((graph(*call)[0], exact[0]) for call, exact in zip(checks, expected, strict=True))
        cosine = float(torch.cat([F.cosine_similarity(*pair, dim=-1).flatten() for pair in pairs]).mean())
    if not cosine >= _LEAST_COSINE:
        return f"int8 changes its results too much (their cosine is {cosine:.2f})"
    return "it is faster here" if not forced and theirs < _seconds(graph, checks[-1]) else ""


def _exported(network: nn.Module, calls: Sequence[Call]) -> bytes:
    """Sizes that differ among the calls stay open."""
    names = [f"x{place}" for place in range(len(calls[0]))]
    shapes = [[each.shape for each in alike] for alike in zip(*calls, strict=True)]
    axes = {
        name: {axis: f"{name}_{axis}" for axis, sizes in enumerate(zip(*own, strict=True)) if len(set(sizes)) > 1}
        for name, own in zip(names, shapes, strict=True)
    }
    content: Any = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # the newer exporter takes minutes
        torch.onnx.export(
            network.eval(),
            tuple(calls[0]),
            content,
            dynamo=False,
            opset_version=20,
            input_names=names,
            dynamic_axes=axes,
        )
    return content.getvalue()


def _session(model: Path | bytes, optimised: Path | None = None) -> Any:
    """Optimising takes seconds, so it is done only to write the `optimised` file."""
    import onnxruntime

    options, levels = onnxruntime.SessionOptions(), onnxruntime.GraphOptimizationLevel
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
    options.graph_optimization_level = levels.ORT_ENABLE_EXTENDED if optimised else levels.ORT_DISABLE_ALL
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False  # they keep room for every size that they met
    if optimised:
        options.optimized_model_filepath, weights = str(optimised), _files(optimised)[1].name
        options.add_session_config_entry("session.optimized_model_external_initializers_file_name", weights)
    options.add_session_config_entry("session.force_spinning_stop", "1")  # torch's threads work between the calls
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def _seconds(network: Callable[..., Any], call: Call) -> float:
    """The least CPU time of a few tries, which other programs barely move."""
    times = []
    for _ in range(3):
        start = time.process_time()
        network(*call)
        times.append(time.process_time() - start)
    return min(times)


def _forget_oldest(folder: Path) -> None:
    for path in sorted(folder.glob("*.onnx"), key=lambda each: -each.with_suffix(".json").stat().st_mtime)[_MOST_KEPT:]:
        for file in _files(path):
            file.unlink(missing_ok=True)
