"""The train stage: find the run that these inputs and settings make, and finish it if it is not."""

import contextlib
import shutil
from collections.abc import Collection
from dataclasses import asdict
from pathlib import Path
from typing import Any

from csan import console, ranks
from csan.data.options import TableOptions
from csan.errors import CsanError, NewerFormat, abbreviate
from csan.files import digest, is_taken, lock, read_cached, relative_to, write_json
from csan.model_file import read_weights
from csan.pipeline.train.plan import Plan, make_plan
from csan.project.cache import changes
from csan.project.corpus import load_corpus
from csan.project.run_files import BASE, EVALUATIONS, LOG, MODEL, STATE
from csan.project.runs import RECORD, RUNS, TRAINED_ON, Run, run_folders
from csan.project.settings import Settings

_FUSION_NAMES = {1.0: "the base alone", 0.5: "both passes fused", 0.0: "the second pass"}


def train(
    settings: Settings, overwrite: bool = False, tensorboard: bool = False, only: Collection[str] | None = None
) -> Run:
    plan = make_plan(settings, load_corpus(settings, only))
    folder = settings.path("run") or default_folder(plan)
    with ranks.held_by_first(lock(folder)):
        run = ranks.on_first(lambda: _prepare(folder, plan, settings, overwrite))
        if run.finished:
            console.note(f"train: {folder} is up to date; nothing to do.")
            return run
        from csan.pipeline.train.fit import fit

        plan.words.describe()
        progress = fit(plan, folder, settings.compute, tensorboard)
        result = {"finished": True, "best": progress.best, "seconds": round(progress.seconds, 1)}
        run = ranks.on_first(lambda: Run.write(folder, **run.record | result))
    _conclude(run)
    return run


def default_folder(plan: Plan) -> Path:
    """Named by its key, so other settings or data never overwrite it, and going back to them costs nothing."""
    return RUNS / f"{plan.info.options.base}-{plan.info.options.second_pass}-{digest(plan.key)[:8]}"


def _prepare(folder: Path, plan: Plan, settings: Settings, overwrite: bool) -> Run:
    """The finished run, or one that is ready to start or resume."""
    inputs = _inputs(folder, plan, settings)
    if (folder / RECORD).exists():
        run = Run.open(folder)
        for stale in [*folder.glob(".*.[0-9]*.tmp"), *folder.glob(".tmp??????")]:  # ours and safetensors', after a kill
            stale.unlink()
        changed = changes(run.key, plan.key)
        if not changed and not overwrite:
            return _reuse(run, inputs)
        if not overwrite and any((folder / name).exists() for name in (MODEL, STATE)):
            raise CsanError(
                f"{folder} holds {'a finished' if run.finished else 'an unfinished'} run with other inputs: "
                f"{abbreviate(changed)} changed. Choose another --run, or replace it with --overwrite."
            )
        if plan.start and plan.start.resolve().parent == folder.resolve():
            raise CsanError(f"{folder} is the model that this run starts from. Choose another --run.")
        Run.write(folder, **run.record | {"finished": False})
        for name in (STATE, MODEL, BASE, LOG):
            (folder / name).unlink(missing_ok=True)
        for name in (EVALUATIONS, "tensorboard"):
            shutil.rmtree(folder / name, ignore_errors=True)
    elif is_taken(folder):
        raise CsanError(f"{folder} already exists and is not a run. Choose a new or empty folder for --run.")
    elif earlier := run_folders():
        with contextlib.suppress(CsanError):  # another run's damage is no reason to stop this one
            if changed := changes(Run.open(earlier[0]).key, plan.key):
                console.note(f"train: since {earlier[0]}, {abbreviate(changed)} changed.")

    run = Run.write(folder, key=plan.key, inputs=inputs, finished=False)
    _record_photos(folder, plan)
    return run


def _reuse(run: Run, inputs: dict[str, Any]) -> Run:
    for name in (MODEL, BASE) if run.finished else ():
        try:
            read_weights(run.folder / name)
        except NewerFormat:
            raise
        except CsanError:
            console.warn(f"{run.folder / name} is damaged or missing, so training starts again.")
            (run.folder / STATE).unlink(missing_ok=True)
            return Run.write(run.folder, **run.record | {"inputs": inputs, "finished": False})
    if inputs != run.record["inputs"]:  # the same data, moved
        return Run.write(run.folder, **run.record | {"inputs": inputs})
    run.mark_newest()
    return run


def _inputs(folder: Path, plan: Plan, settings: Settings) -> dict[str, Any]:
    def stored(path: Path | None) -> str | None:
        return relative_to(path.resolve(), folder.resolve()) if path else None

    return asdict(settings.get(TableOptions)) | {
        "features": stored(plan.corpus.features.path),
        "captions": [stored(path) for path in plan.corpus.captions],
        "splits": stored(settings.path("splits")),
        "from": stored(plan.start),
        "split_seed": plan.key["settings"]["split_seed"],
    }


def _record_photos(folder: Path, plan: Plan) -> None:
    hashes = {plan.corpus.features.hashes[row][:16] for row in plan.corpus.splits["train"]}
    if plan.start:
        hashes.update(read_cached(plan.start.with_name(TRAINED_ON)).get("hashes", []))
    write_json(folder / TRAINED_ON, {"hashes": sorted(hashes)})


def _conclude(run: Run) -> None:
    best = run.record["best"]["final"]
    score = "" if best["cider"] is None else f", validation CIDEr {100 * best['cider']:.1f}"
    console.note(f"train: kept {_FUSION_NAMES[best['fusion']]} from epoch {best['epoch']}{score}, in {run.folder}.")
    if run.lost_self_critical():
        console.note("train: self-critical training did not raise validation CIDEr, so the earlier model stays.")
