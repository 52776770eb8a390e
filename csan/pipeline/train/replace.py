"""Replacing a run. Its model stays until the new one is whole, and only files that csan wrote are deleted."""

from contextlib import suppress
from pathlib import Path

from csan.files import read_cached
from csan.project.run_files import BASE, EVALUATIONS, INDEX, LOG, MODEL, STATE, TENSORBOARD
from csan.project.runs import RECORD, TRAINED_ON

_FILES = (STATE, MODEL, BASE, INDEX, LOG, TRAINED_ON)
_EVALUATED = (
    "captions.json",
    "swapped-captions.json",
    "scores.json",
    "base.json",
    "final.json",
    "draft.json",
    "swapped.json",
)
_EVENTS = f"{TENSORBOARD}/events.out.tfevents.*"


def staging(folder: Path) -> Path:
    """Where the run that will replace `folder`'s is trained."""
    return folder / ".next"


def clear(folder: Path) -> None:
    """Delete a run's results, but not its record."""
    for name in _FILES:
        (folder / name).unlink(missing_ok=True)
    _clear_derived(folder)


def _clear_derived(folder: Path) -> None:
    evaluations = [each.parent for each in folder.glob(f"{EVALUATIONS}/*-????????/captions.json")]
    for path in [*(each / name for each in evaluations for name in _EVALUATED), *folder.glob(_EVENTS)]:
        path.unlink(missing_ok=True)
    for each in (*evaluations, folder / EVALUATIONS, folder / TENSORBOARD):
        with suppress(OSError):  # it holds something of the user's
            each.rmdir()


def adopt_staged(folder: Path) -> bool:
    """Move a finished replacement in, if there is one. The record goes last, so this can be done again after a kill."""
    staged = staging(folder)
    if not read_cached(staged / RECORD).get("finished"):
        return False
    if (staged / STATE).exists():  # nothing has moved yet
        _clear_derived(folder)
    for path in [*(staged / name for name in _FILES), *staged.glob(_EVENTS), staged / RECORD]:
        if path.exists():
            target = folder / path.relative_to(staged)
            target.parent.mkdir(exist_ok=True)
            path.replace(target)
    for each in (staged / TENSORBOARD, staged):
        with suppress(OSError):
            each.rmdir()
    return True
