"""Time csan's real code paths, alone or beside the tools that it replaces. docs/performance.md has the method."""

import argparse
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from unittest import mock

import torch

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from benchmarks import ours, peers
from benchmarks.timing import Entry, Side, Timing, Work, peak_flops, python, race
from benchmarks.workload import Workload, has_coco
from csan.data.captions.read import read_captions
from csan.data.captions.results import read_results
from csan.device import Compute
from csan.extract.options import has_detectron2
from tests import zoo

TARGETS = {
    "train": 9,
    "train_csan": 4,
    "train_fp32": 2.5,
    "transformer": 5,
    "beam": 10,
    "self_critical": 8,
    "extract": 3.5,
    "score": 7,
    "first_caption": 0.5,
}
WITHOUT_BFLOAT16 = ("train_fp32", "score", "first_caption")
Result = tuple[str, Timing, Timing | None]  # the key, csan's time and the peer's


def say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


class Bench:
    def __init__(
        self, peer: Path | None, data: Path | None, rounds: int, device: str, compiled: bool, folder: Path
    ) -> None:
        self.data, self.rounds, self.folder = data, rounds, folder
        self.best, self.single = Compute(device), Compute(device, "float32")
        self.half, self.device = self.best.dtype == torch.bfloat16, self.best.device
        self.load = Workload.load()
        self.step = partial(ours.train, self.load, compiled=compiled)
        self.mine, self.theirs = Side(tuned=True), Side() if peer else None
        if self.theirs:
            self.theirs.call(peers.use_checkout, peer)

    def pair(self, key: str, mine: Callable[[], Work], theirs: Callable[[], Work]) -> Result:
        entries = {"csan": Entry(self.mine, mine)} | ({"peer": Entry(self.theirs, theirs)} if self.theirs else {})
        timings = race(entries, self.rounds)
        return key, timings["csan"], timings.get("peer")

    def train(self) -> Iterator[Result]:
        kinds = {"float32": self.single} | ({"bfloat16": self.best} if self.half else {})
        best = list(kinds)[-1]
        peaks = {kind: self.mine.call(peak_flops, each.dtype, self.device) for kind, each in kinds.items()}
        say("matrix-multiply peak: " + ", ".join(f"{rate / 1e9:.0f} GFLOP/s in {kind}" for kind, rate in peaks.items()))
        entries = {f"csan, {k}": Entry(self.mine, partial(self.step, each)) for k, each in kinds.items()}
        entries[f"csan with CSAN, {best}"] = Entry(self.mine, partial(self.step, self.best, "csan"))
        for kind in kinds if self.theirs else ():
            entries[f"peer, {kind}"] = Entry(
                self.theirs, partial(peers.train, self.load, self.device, kind != "float32")
            )
        timings = race(entries, self.rounds)
        butd, both = (self.mine.call(ours.step_flops, self.load, self.best, second) for second in ("none", "csan"))
        for name, timing in timings.items():
            # The work that the first timed batch needs, over that batch's time.
            share = (both if "CSAN" in name else butd) / timing.seconds[0] / peaks[name.rpartition(" ")[2]]
            say(f"  training step, {name}: {timing}, {share:.0%} of peak")
        yield "train", timings[f"csan, {best}"], timings.get("peer, float32")
        yield "train_csan", timings[f"csan with CSAN, {best}"], timings.get("peer, float32")
        yield "train_fp32", timings["csan, float32"], timings.get("peer, float32")

    def transformer(self) -> Iterator[Result]:
        mine = partial(self.step, self.best, base="transformer")
        yield self.pair("transformer", mine, partial(peers.train, self.load, self.device, transformer=True))

    def beam(self) -> Iterator[Result]:
        yield self.pair("beam", partial(ours.beam, self.load, self.best), partial(peers.beam, self.load, self.device))

    def self_critical(self) -> Iterator[Result]:
        mine = partial(self.step, self.best, critical=True)
        yield self.pair("self_critical", mine, partial(peers.train, self.load, self.device, critical_in=self.folder))

    def extract(self) -> Iterator[Result]:
        if not (self.data and has_detectron2()):
            return say("extract: left out; it needs Detectron2 and --data")
        import csan.extract.faster_rcnn  # noqa: F401  (which imports Detectron2 quietly)

        weights = self.folder / "model.pkl"
        weights.write_bytes(zoo.zoo_pickle(zoo.seeded_model(zoo.zoo_config())))
        every, each = sorted((self.data / "coco-sample" / "images").iterdir()), 1 if self.device.type == "cpu" else 12
        photos = [(every * self.rounds)[number * each :][:each] for number in range(self.rounds + 1)]
        mine = partial(ours.extract, weights, photos, self.best)
        yield self.pair("extract", mine, partial(peers.extract, weights, photos, self.device))

    def score(self) -> Iterator[Result]:
        if not self.data:
            return say("score: left out; it needs --data")
        if self.theirs and not (has_coco() and shutil.which("java")):
            return say("score: left out; its peer needs Java and pycocoevalcap")
        entries = read_captions([self.data / "scores" / "magic_references.json"])
        found = read_results(self.data / "scores" / "magic_results.json", entries)
        given = list(found.values()), [entries[index].captions for index in found]
        yield self.pair("score", partial(ours.scoring, *given), partial(peers.scoring, *given))

    def first_caption(self) -> Iterator[Result]:
        """Its peer is Python importing torch."""
        photo = str(Path(__file__).parent.parent / "csan" / "photos" / "chelsea.jpg")
        commands = {
            "csan": ["-m", "csan", "caption", photo, "--model", "starter-large"],
            "torch": ["-c", "import torch"],
        }
        # With no room in the cache, no caption is kept.
        with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, CSAN_CACHE=cache, CSAN_CACHE_GB="0"):
            entries = {name: Entry(Side(), partial(python, each)) for name, each in commands.items()}
            timings = race(entries, self.rounds)
        say(f"  import torch: {timings['torch']}")
        yield "first_caption", timings["csan"], timings["torch"] if self.theirs else None


def main() -> None:
    parts = ["train", "transformer", "beam", "self_critical", "extract", "score", "first_caption", "operations"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", type=Path, help="a checkout of ruotianluo/ImageCaptioning.pytorch")
    parser.add_argument("--data", type=Path, default=os.environ.get("CSAN_TEST_DATA"), help="default: CSAN_TEST_DATA")
    parser.add_argument("--json", action="store_true", help="print the ratios; without --peer, csan's seconds")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--compile", action="store_true", help="train as `csan train --compile` does")
    options = parser.parse_args()
    if options.peer and not (options.peer / "cider" / "pyciderevalcap").is_dir():
        parser.error(f"{options.peer} is not a checkout of ImageCaptioning.pytorch with its cider submodule")

    found = {}
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(options.peer, options.data, options.rounds, options.device, options.compile, Path(folder))
        say(
            f"{bench.best}; {torch.get_num_threads()} threads; PyTorch {torch.__version__}; medians of {options.rounds}"
        )
        if not bench.half:
            say(f"This processor has no bfloat16, so only {' and '.join(WITHOUT_BFLOAT16)} have targets.")
        if not has_coco():
            say("The captions are generated, with COCO's lengths. For its own: pip install pycocoevalcap==1.2")
        timed = [part for part in options.only if part != "operations"]
        for key, mine, theirs in (result for part in timed for result in getattr(bench, part)()):
            found[key] = theirs.median / mine.median if theirs else mine.median
            target = f" (target {TARGETS[key]}x)" if bench.half or key in WITHOUT_BFLOAT16 else ""
            line = f"{key}: csan {mine}" + (f"; peer {theirs}; {found[key]:.2f}x{target}" if theirs else "")
            (say if options.json else print)(line)
        if "operations" in options.only:
            found["operations"] = bench.mine.call(ours.step_operations, bench.load, bench.best)
            (say if options.json else print)(
                f"operations: {found['operations']:,} in a BUTD + CSAN step on a GPU's path"
            )
    if options.json:
        print(json.dumps(found))


if __name__ == "__main__":
    main()
