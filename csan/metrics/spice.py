"""SPICE (Anderson et al., 2016), through its own program."""

import json
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from csan.errors import CsanError
from csan.files import cache_folder
from csan.metrics.java import java_version, running, scorer_folder, time_limit

CORENLP_JARS = ("stanford-corenlp-3.6.0.jar", "stanford-corenlp-3.6.0-models.jar")
_CORENLP_ZIP = "https://nlp.stanford.edu/software/stanford-corenlp-full-2015-12-09.zip"


def class_path() -> list[Path]:
    """All that SPICE needs, or an error that says what is missing."""
    home = scorer_folder() / "spice"
    if (version := java_version()) > 11:
        raise CsanError(f"it needs Java 8 or 11, and this is {version}. Point JAVA_HOME at one of them.")
    ours = Path(os.environ.get("CSAN_CORENLP") or cache_folder() / "corenlp").absolute()
    for folder in (ours, home / "lib"):
        if all((folder / name).is_file() for name in CORENLP_JARS):
            return [home / "spice-1.0.jar", home / "lib" / "*", *(folder / name for name in CORENLP_JARS)]
    raise CsanError(f"it needs {' and '.join(CORENLP_JARS)} in {ours}. They are in {_CORENLP_ZIP}")


def spice(candidates: Sequence[str], references: Sequence[Sequence[str]]) -> tuple[float, np.ndarray]:
    """The mean, and each image's score. Takes tokenised text."""
    jars = os.pathsep.join(map(str, class_path()))
    pairs = enumerate(zip(candidates, references, strict=True))
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "in.json"), Path(folder, "out.json")
        source.write_text(
            json.dumps([{"image_id": index, "test": test, "refs": refs} for index, (test, refs) in pairs])
        )
        # No -cache: its native library does not load on macOS or Arm.
        arguments = ["-Xmx8G", "-cp", jars, "edu.anu.spice.SpiceScorer", str(source), "-out", str(target), "-silent"]
        with running(arguments, time_limit(600 + 0.5 * len(candidates))) as process:
            assert process.stdout
            process.stdout.read()
            if process.wait():
                raise OSError(f"status {process.returncode}")
            scores = {
                int(item["image_id"]): float(item["scores"]["All"]["f"]) for item in json.loads(target.read_bytes())
            }
            each = np.array([scores[index] for index in range(len(candidates))])
    return float(each.mean()), each
