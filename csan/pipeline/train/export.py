"""The export stage: a run's model as one portable file."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from csan import console
from csan.files import size_text
from csan.model_file import read_info, read_weights, save_model
from csan.project.runs import Run


def export(run: Run, output: Path, half: bool, length_penalty: float | None = None) -> None:
    info, weights = read_info(run.model()), read_weights(run.model())
    if Path(info.extractor.source).is_absolute():
        # A path on this machine means nothing on another, and says something about this one.
        console.note("The extractor's weights are a local file. Share it too; the user gives it with --weights.")
        info = replace(info, extractor=replace(info.extractor, source=Path(info.extractor.source).name))
    if length_penalty is not None:
        info = replace(info, length_penalty=length_penalty)
    if half:
        weights = {name: array.astype(np.float16) if array.ndim > 1 else array for name, array in weights.items()}
    save_model(output, info, weights)
    console.note(
        f"Wrote {output} ({size_text(output.stat().st_size)}). Use it with: csan caption PHOTO --model {output}"
    )
