"""The demo: every stage, on scenes that it draws itself."""

from pathlib import Path

from csan import console
from csan.errors import CsanError
from csan.files import is_litter, write_bytes
from csan.metrics.scores import NATIVE
from csan.pipeline.evaluate import Evaluation
from csan.pipeline.run import run_all
from csan.pipeline.scenes import SIZE, draw_scenes
from csan.pipeline.settings import Settings

SCENES = 300
_MARK = "README.txt"
_ABOUT = b"`csan demo` drew these scenes and generated their captions. Delete the folder whenever you like.\n"
_RECIPE = {"extractor": "grid", "image_size": SIZE, "regions": "16", "width": 64, "epochs": 15, "validate_every": 5}


def demo(folder: Path, machine: Settings) -> Evaluation:
    ours = (folder / _MARK).is_file() and (folder / _MARK).read_bytes() == _ABOUT
    if (
        not ours
        and folder.exists()
        and (folder.is_file() or any(not is_litter(each.name) for each in folder.iterdir()))
    ):
        raise CsanError(f"{folder} already exists and is not the demo's. Choose another with --folder.")
    write_bytes(folder / _MARK, _ABOUT)
    console.note(f"demo: drawing {SCENES} scenes with captions in {folder}.")
    draw_scenes(folder, SCENES)
    # Two levels down, so that `csan caption` in the user's folder never takes this run for theirs.
    paths = {"features": folder / "feats.h5", "captions": folder / "captions.csv", "run": folder / "runs" / "demo"}
    return run_all(folder / "images", machine | _RECIPE | paths, NATIVE)[2]
