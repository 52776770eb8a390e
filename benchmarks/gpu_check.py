"""Run the GPU tests and time csan's steps, in under ten minutes. It prints a table for a bug report."""

import argparse
import platform
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import torch

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

import csan  # noqa: E402
from benchmarks import ours  # noqa: E402
from benchmarks.timing import Work, alone  # noqa: E402
from benchmarks.workload import Workload  # noqa: E402
from csan.device import Compute, tune_process  # noqa: E402
from csan.errors import CsanError, reason  # noqa: E402

TEST_SECONDS, TIMING_SECONDS = 330, 240


def machine(compute: Compute) -> Iterator[tuple[str, str]]:
    yield "csan", f"{csan.__version__}, Python {platform.python_version()}, {platform.system()} {platform.machine()}"
    yield "PyTorch", f"{torch.__version__}, CUDA {torch.version.cuda}"
    name = "no GPU"
    if compute.device.type == "cuda":
        card = torch.cuda.get_device_properties(compute.device)
        name = f"{card.name}, {card.total_memory / 2**30:.0f} GB, capability {card.major}.{card.minor}"
    yield "device", f"{compute}: {name}"


def timings(compute: Compute, rounds: int) -> bool:
    """Print each row as it comes, and go on after a failure. Returns whether there was none."""
    load, good = Workload.load(), True
    step = partial(ours.train, load)
    single, half = (Compute(compute.device_name, each) for each in ("float32", "float16"))
    works: dict[str, Callable[[], Work]] = {
        "BUTD step": partial(step, compute),
        "BUTD + CSAN step": partial(step, compute, "csan"),
        "BUTD + CSAN step, float32": partial(step, single, "csan"),
        "Transformer step": partial(step, compute, base="transformer"),
        "self-critical step": partial(step, compute, critical=True),
        "beam 3 over 64 images": partial(ours.beam, load, compute),
    }
    if compute.device.type == "cuda":  # most processors only emulate float16
        works["BUTD + CSAN step, float16"] = partial(step, half, "csan")
    works["BUTD + CSAN step, `--compile`"] = partial(step, compute, "csan", compiled=True)
    row("operations in a BUTD + CSAN step", f"{ours.step_operations(load, compute):,}")
    for name, make in works.items():
        try:
            row(name, str(alone(make(), rounds)))
        except Exception as error:
            row(name, f"FAILED: {type(error).__name__}: {reason(error)}")
            good = False
    return good


def tests() -> bool:
    command = [sys.executable, "-m", "pytest", "-m", "gpu", "-q", "--tb=no", "-rfE", "tests/test_gpu.py"]
    try:
        done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=TEST_SECONDS)
    except subprocess.TimeoutExpired:
        row("tests", f"FAILED: not finished in {TEST_SECONDS} s")
        return False
    lines = (done.stdout or done.stderr).strip().splitlines()
    row("tests", lines[-1])
    for line in [each for each in lines if each.startswith(("FAILED", "ERROR"))][:10]:
        row("", line)
    return not done.returncode


def row(name: str, found: str) -> None:
    print(f"| {name} | {found.replace('|', '/')} |", flush=True)


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--timings", action="store_true", help="print only the rows of timings")
    options = parser.parse_args()
    compute, start = Compute(options.device), time.monotonic()
    if options.timings:
        return timings(compute, options.rounds)
    described = list(machine(compute))
    print("| check | result |\n| --- | --- |")
    for each in described:
        row(*each)
    good = tests()
    try:  # in a process of its own, which can be stopped
        good &= not subprocess.run([sys.executable, *sys.argv, "--timings"], timeout=TIMING_SECONDS).returncode
    except subprocess.TimeoutExpired:
        row("the other timings", f"FAILED: not finished in {TIMING_SECONDS} s")
        good = False
    row("this check", f"{time.monotonic() - start:.0f} s")
    return good


if __name__ == "__main__":
    tune_process()
    try:
        sys.exit(not main())
    except CsanError as error:
        sys.exit(f"Error: {error}")
