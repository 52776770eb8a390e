"""Time csan's real code paths, alone or beside the tools that it replaces. docs/performance.md has the method."""

import argparse
import json
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from benchmarks import ours, peers
from benchmarks.timing import Timing, Work, peak_flops, race
from benchmarks.workload import Workload
from csan.data.captions import read_captions
from csan.device import Compute
from csan.extract.options import has_detectron2
from csan.pipeline.results import read_results
from tests import zoo

TARGETS = {"train": 7, "train_fp32": 2.5, "beam": 5, "self_critical": 6, "extract": 3, "score": 5}
WITHOUT_BFLOAT16 = ("train_fp32", "score")
Result = tuple[str, Timing, Timing | None]  # the key, csan's time and the peer's


def say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


class Bench:
    def __init__(self, peer: bool, data: Path | None, rounds: int, device: str, folder: Path) -> None:
        self.peer, self.data, self.rounds, self.folder = peer, data, rounds, folder
        self.best, self.single = Compute(device), Compute(device, "float32")
        self.half, self.device = self.best.dtype == torch.bfloat16, self.best.device
        self.load = Workload.load()

    def pair(self, key: str, mine: Work, theirs: Callable[[], Work]) -> Result:
        timings = race({"csan": mine} | ({"peer": theirs()} if self.peer else {}), self.rounds)
        return key, timings["csan"], timings.get("peer")

    def train(self) -> Iterator[Result]:
        peaks = {each.dtype: peak_flops(each.dtype, self.device) for each in (self.single, self.best)}
        say("matrix-multiply peak: " + ", ".join(f"{rate / 1e9:.0f} GFLOP/s in {kind}" for kind, rate in peaks.items()))
        steps = {"csan, float32": (ours.train(self.load, self.single), torch.float32)}
        if self.half:
            steps["csan, bfloat16"] = ours.train(self.load, self.best), torch.bfloat16
        steps["csan, BUTD + CSAN"] = ours.train(self.load, self.best, "csan"), self.best.dtype
        if self.peer:
            steps["peer, float32"] = peers.train(self.load, self.device), torch.float32
        if self.peer and self.half:
            steps["peer, bfloat16 autocast"] = peers.train(self.load, self.device, half=True), torch.bfloat16
        timings = race({name: step for name, (step, _) in steps.items()}, self.rounds)
        butd, both = (ours.step_flops(steps[name][0]) for name in ("csan, float32", "csan, BUTD + CSAN"))
        for name, (_, kind) in steps.items():
            share = (both if "CSAN" in name else butd) / timings[name].seconds[0] / peaks[kind]
            say(f"  training step, {name}: {timings[name]}, {share:.0%} of peak")
        yield "train", timings["csan, bfloat16" if self.half else "csan, float32"], timings.get("peer, float32")
        yield "train_fp32", timings["csan, float32"], timings.get("peer, float32")

    def beam(self) -> Iterator[Result]:
        yield self.pair("beam", ours.beam(self.load, self.best), lambda: peers.beam(self.load, self.device))

    def self_critical(self) -> Iterator[Result]:
        mine = ours.train(self.load, self.best, critical=True)
        yield self.pair("self_critical", mine, lambda: peers.train(self.load, self.device, critical_in=self.folder))

    def extract(self) -> Iterator[Result]:
        if not (self.data and has_detectron2()):
            return say("extract: left out; it needs Detectron2 and --data")
        model, weights = zoo.seeded_model(zoo.zoo_config()), self.folder / "model.pkl"
        weights.write_bytes(zoo.zoo_pickle(model))
        every, each = sorted((self.data / "coco-sample" / "images").iterdir()), 1 if self.device.type == "cpu" else 12
        photos = [(every * self.rounds)[number * each :][:each] for number in range(self.rounds + 1)]
        mine = ours.extract(weights, photos, self.best)
        yield self.pair("extract", mine, lambda: peers.extract(model.to(self.device), photos))

    def score(self) -> Iterator[Result]:
        if not self.data:
            return say("score: left out; it needs --data")
        entries = read_captions([self.data / "scores" / "magic_references.json"])
        found = read_results(self.data / "scores" / "magic_results.json", entries)
        given = list(found.values()), [entries[index].captions for index in found]
        yield self.pair("score", ours.scoring(*given), lambda: peers.scoring(*given))


def main() -> None:
    parts = ["train", "beam", "self_critical", "extract", "score"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", type=Path, help="a checkout of ruotianluo/ImageCaptioning.pytorch")
    parser.add_argument("--data", type=Path, default=os.environ.get("CSAN_TEST_DATA"), help="default: CSAN_TEST_DATA")
    parser.add_argument("--json", action="store_true", help="print the ratios; without --peer, csan's seconds")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--device", default="auto")
    options = parser.parse_args()
    if options.peer:
        peers.use_checkout(options.peer.resolve())

    found = {}
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(bool(options.peer), options.data, options.rounds, options.device, Path(folder))
        say(
            f"{bench.best}; {torch.get_num_threads()} threads; PyTorch {torch.__version__}; medians of {options.rounds}"
        )
        if not bench.half:
            say(f"This processor has no bfloat16, so only {' and '.join(WITHOUT_BFLOAT16)} have targets.")
        for key, mine, theirs in (result for part in options.only for result in getattr(bench, part)()):
            found[key] = theirs.median / mine.median if theirs else mine.median
            target = f" (target {TARGETS[key]}x)" if bench.half or key in WITHOUT_BFLOAT16 else ""
            line = f"{key}: csan {mine}" + (f"; peer {theirs}; {found[key]:.2f}x{target}" if theirs else "")
            (say if options.json else print)(line)
    if options.json:
        print(json.dumps(found))


if __name__ == "__main__":
    main()
