"""METEOR 1.5 (Denkowski and Lavie, 2014), through its own program."""

from collections.abc import Sequence

import numpy as np

from csan.metrics.java import running, scorer_folder, time_limit


def meteor(candidates: Sequence[str], references: Sequence[Sequence[str]]) -> tuple[float, np.ndarray]:
    """The corpus score, which pools statistics and is not a mean, and each image's. Takes tokenised text."""
    home = scorer_folder() / "meteor"
    arguments = ["-Xmx2G", "-jar", str(home / "meteor-1.5.jar"), "-", "-", "-stdio", "-l", "en", "-norm"]
    arguments += ["-a", str(home / "data" / "paraphrase-en.gz")]  # its own search fails on a path with a space
    with running(arguments, time_limit(180 + 0.05 * len(candidates))) as process:
        assert process.stdin and process.stdout
        write, read = process.stdin, process.stdout.readline

        def send(*parts: str) -> None:
            # A separator or a line end inside a caption would pair every later one with the wrong image.
            print(" ||| ".join(" ".join(part.replace("|||", " ").split()) for part in parts), file=write, flush=True)

        statistics = []
        for candidate, own in zip(candidates, references, strict=True):
            send("SCORE", *own, candidate)
            statistics.append(read().strip())
        send("EVAL", *statistics)
        each = np.array([float(read()) for _ in candidates])
        return float(read()), each
