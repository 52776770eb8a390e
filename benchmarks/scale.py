"""Time and memory of each command at a tenth of COCO's size and at all of it. Linux only, and needs 40 GB of disk.

The captions are COCO's own. The photos are tiny, and a trivial network gives them features of the real size.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

STEPS = 3


def use_trivial_network(width: int) -> None:
    import torch

    from csan.extract.network import Detections, Network
    from csan.extract.options import EXTRACTORS, ExtractorSpec

    class Trivial(Network):
        def load(self, weights: None) -> None:
            self.features = torch.rand(36, width).half()

        def input_size(self, width: int, height: int) -> tuple[int, int]:
            return width, height

        def __call__(self, pixels: torch.Tensor) -> list[Detections]:
            rest = torch.zeros(36, 4), torch.ones(36), torch.zeros(36)
            return [Detections(self.features.roll(int(shift), 1), *rest) for shift in pixels.sum((1, 2, 3))]

    EXTRACTORS.add("trivial", ExtractorSpec(target=Trivial, image_size=64))


def stop_after_some_steps(started: float) -> None:
    """Report when the first step starts and how long each batch takes to load; then stop as Ctrl-C does."""
    import signal

    from csan.training import examples, update

    loads, starts, load, backward = [], [], examples.Examples.load, update.backward

    def timed_load(*given: Any) -> Any:
        start = time.time()
        batch = load(*given)
        loads.append(time.time() - start)
        return batch

    def timed_backward(*given: Any) -> Any:
        starts.append(time.time())
        if len(starts) == STEPS + 1:
            step, loading = (starts[-1] - starts[1]) / (STEPS - 1), sum(loads) / len(loads)
            print(
                f"first step after {starts[0] - started:.1f} s; {step:.2f} s a step, loading {loading / step:.1%} of it"
            )
            signal.raise_signal(signal.SIGINT)
        return backward(*given)

    examples.Examples.load, update.backward = timed_load, timed_backward  # type: ignore[method-assign]


def child(width: int, started: float, arguments: list[str]) -> None:
    from csan.cli import main

    if arguments[0] == "extract":
        use_trivial_network(width)
    if arguments[0] == "train":
        stop_after_some_steps(started)
    sys.argv[1:] = arguments
    main()


def write_data(folder: Path, share: float) -> int:
    from benchmarks.workload import coco_captions

    (folder / "images").mkdir()
    results = {}
    for part in ("train", "val"):
        coco = coco_captions(part)
        coco["images"] = coco["images"][: round(share * len(coco["images"]))]
        kept = {image["id"] for image in coco["images"]}
        coco["annotations"] = [note for note in coco["annotations"] if note["image_id"] in kept]
        (folder / f"{part}.json").write_text(json.dumps(coco))
        results |= {note["image_id"]: note["caption"] for note in coco["annotations"]}
        for image in coco["images"]:
            # A one-pixel BMP whose colour is the image's id.
            header = b"BM" + b"".join(
                n.to_bytes(4, "little") for n in (58, 0, 54, 40, 1, 1, 0x180001, 0, 4, 0, 0, 0, 0)
            )
            (folder / "images" / image["file_name"]).write_bytes(header + image["id"].to_bytes(4, "little"))
    (folder / "results.json").write_text(
        json.dumps([{"image_id": key, "caption": text} for key, text in results.items()])
    )
    return len(results)


def measure(folder: Path, width: int, *arguments: str) -> str:
    started = time.time()
    command = [sys.executable, __file__, "--child", str(width), str(started), *arguments]
    with (folder / "said.log").open("w+") as said:
        environment = os.environ | {"CSAN_CACHE": str(folder / "cache")}
        process = subprocess.Popen(command, cwd=folder, stdout=said, stderr=said, env=environment)
        _, status, usage = os.wait4(process.pid, 0)
        lines = (folder / "said.log").read_text().splitlines()
    if os.waitstatus_to_exitcode(status) != (130 if arguments[0] == "train" else 0):
        sys.exit("\n".join(lines))
    notes = "".join(f"; {line}" for line in lines if line.startswith("first step"))
    return f"  {arguments[0]}: {time.time() - started:.1f} s, peak memory {usage.ru_maxrss * 1024 / 1e9:.2f} GB{notes}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, help="where to work; default: the temporary folder")
    parser.add_argument("--width", type=int, default=2048, help="narrower features need less disk")
    parser.add_argument("--shares", type=float, nargs="+", default=[0.1, 1.0])
    options = parser.parse_args()
    captions = ("--captions", "train.json", "--captions", "val.json")
    commands = [
        ("extract", "images", "feats.h5", "--extractor", "trivial"),
        ("vocab", *captions),
        ("train", *captions, "--preset", "coco", "--batch-size", "16"),
        ("score", "results.json", *captions),
    ]
    for share in options.shares:
        with tempfile.TemporaryDirectory(dir=options.folder) as name:
            # In a process of its own: a child starts with its parent's peak memory.
            subprocess.run([sys.executable, __file__, "--write", name, str(share)], check=True)
            for command in commands:
                print(measure(Path(name), options.width, *command), flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        child(int(sys.argv[2]), float(sys.argv[3]), sys.argv[4:])
    elif sys.argv[1:2] == ["--write"]:
        print(f"{write_data(Path(sys.argv[2]), float(sys.argv[3])):,} images")
    else:
        main()
