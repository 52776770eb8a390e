"""The export stage: a run's model as one portable file."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from csan import console
from csan.errors import CsanError
from csan.files import size_text
from csan.model_file import ModelInfo, read_info, read_weights, save_model
from csan.outputs import claim
from csan.project import draft_source
from csan.project.index_file import index_of
from csan.project.models import Model
from csan.project.run_data import command_inputs
from csan.project.runs import Run
from csan.project.settings import Settings


def export(
    run: Run,
    output: Path,
    half: bool = False,
    length_penalty: float | None = None,
    consensus: bool = False,
    with_index: bool = False,
    overwrite: bool = False,
) -> None:
    with claim(output, command_inputs([Model.of(run)], Settings({})), overwrite) as out:
        info, weights = _portable(read_info(run.model())), read_weights(run.model())
        info = replace(info, consensus=consensus)
        if length_penalty is not None:
            info = replace(info, length_penalty=length_penalty)
        if half:
            weights = {
                name: array.astype(np.float16) if array.ndim > 1 and array.dtype == np.float32 else array
                for name, array in weights.items()
            }
        index = index_of(Model.of(run)).arrays() if consensus or with_index else None
        if index:
            console.note("The file holds the training captions word for word, as its index.")
        elif info.drafts and info.drafts["kind"] == draft_source.NEIGHBOURS:
            raise CsanError(
                f"{run.folder} takes its drafts from its training captions. To put those in the file, add --index."
            )
        with out.writing() as temporary:
            save_model(temporary, info, weights, index)
    console.note(
        f"Wrote {output} ({size_text(output.stat().st_size)}). Use it with: csan caption PHOTO --model {output}"
    )


def _portable(info: ModelInfo) -> ModelInfo:
    """A path on this machine means nothing on another, and says something about this one."""
    if Path(info.extractor.source).is_absolute():
        console.note("The extractor's weights are a local file. Share it too; the user gives it with --weights.")
        info = replace(info, extractor=replace(info.extractor, source=Path(info.extractor.source).name))
    if info.drafts and info.drafts["kind"] in (draft_source.FILE, draft_source.MODEL):
        console.note("The drafts came from a local file or model. The user gives theirs with --drafts-from.")
        info = replace(info, drafts={"kind": draft_source.FILE, "name": ""})
    return info
