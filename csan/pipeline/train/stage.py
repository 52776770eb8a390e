"""The train stage: find the run that these inputs and settings make, and finish it if it is not."""

import contextlib
import glob
from collections.abc import Collection
from dataclasses import asdict
from pathlib import Path
from typing import Any

from csan import console, ranks
from csan.data.options import DataOptions, TableOptions
from csan.device import seeded
from csan.errors import CsanError, NewerFormat, abbreviate
from csan.files import is_taken, lock, real_path, relative_to, write_json
from csan.inference.draft_source import MODEL as MODEL_SOURCE
from csan.keys import changes
from csan.model_file import read_info, read_weights
from csan.outputs import check_folder
from csan.pipeline.train import replace
from csan.pipeline.train.plan import Plan, make_plan
from csan.project.corpus import load_corpus
from csan.project.run_files import BASE, MODEL, STATE
from csan.project.runs import RECORD, RUNS, TRAINED_ON, Run, run_folders
from csan.project.settings import Settings
from csan.project.train_options import TrainOptions

_DEFAULTS = TrainOptions().flat() | DataOptions().flat()  # for an option that is newer than a run
_FUSION_NAMES = {1.0: "the base alone", 0.0: "the second pass"}


def train(
    settings: Settings,
    overwrite: bool = False,
    tensorboard: bool = False,
    only: Collection[str] | None = None,
    exact: bool = False,
) -> Run:
    """`only` limits the data to some ids of the feature file. For `exact`, see `default_folder`."""
    plan = make_plan(settings, load_corpus(settings, only, tuning="from" in settings.values))
    folder = settings.path("run") or default_folder(plan, exact)
    check_folder(folder)
    with ranks.held_by_first(lock(folder)):
        run = ranks.on_first(lambda: _prepare(folder, plan, _inputs(folder, plan, settings, only), overwrite))
        if run.finished:
            console.note(f"train: {folder} is up to date; nothing to do.")
            return run
        from csan.pipeline.train.fit import fit

        if plan.words.counts:
            plan.words.describe()
        with seeded(plan.options.seed):
            result = fit(plan, run.folder, folder, settings.compute, tensorboard)
        specs, home = plan.info.options.specs, real_path(folder)
        result["plugins"] = {relative_to(spec.source, home): spec.source_digest for spec in specs if spec.source}
        result["features"] = plan.corpus.features_key("train", "val")
        ranks.on_first(lambda: Run.write(run.folder, **run.record | result | {"finished": True}))
        if run.folder != folder:
            ranks.on_first(lambda: replace.adopt_staged(folder))
        run = Run.open(folder)
    _conclude(run)
    return run


def default_folder(plan: Plan, exact: bool = False) -> Path:
    """Named by its key, so other settings or data never overwrite it, and going back to them costs nothing.

    A run that is unfinished, or of format 1, does not say its precision. It stands for any, unless `exact`.
    """
    prefix = f"{plan.info.options.base}-{plan.info.options.second_pass}"
    own = RUNS / f"{prefix}-{plan.digest[:8]}"
    # The same run has another name if it was trained with the precision left open, or under a wider key.
    for folder in [own, *sorted(RUNS.glob(f"{glob.escape(prefix)}-{'[0-9a-f]' * 8}"))]:
        with contextlib.suppress(CsanError):
            run = Run.open(folder)
            if not _changes(run, plan) and (folder == own or not exact or "precision" in run.record):
                return folder
    return own


def nearest_run(plan: Plan) -> str:
    """A sentence on how the most alike run here differs, if there is one."""
    differences = []
    for folder in run_folders():
        with contextlib.suppress(CsanError):  # another run's damage is no reason to stop this one
            differences.append((_changes(Run.open(folder), plan), folder))
    changed, folder = min(differences, key=lambda each: len(each[0]), default=([], Path()))
    return f" Since {folder}, {abbreviate(changed)} changed." if changed else ""


def _changes(run: Run, plan: Plan) -> list[str]:
    """An unfinished run may go on at any precision, which is the remedy for a loss that overflows, and with features
    that were made again, which is the remedy for damaged ones."""
    found = changes(run.key, plan.key, _DEFAULTS)
    found += ["the features"] * plan.corpus.has_other_features(run.key, run.record.get("features"))
    if plan.precision not in ("auto", used := run.record.get("precision", plan.precision)):
        found.append(f"precision ({used} to {plan.precision})")
    return found


def _prepare(folder: Path, plan: Plan, inputs: dict[str, Any], overwrite: bool) -> Run:
    """The finished run, or one that is ready to start or resume: in `folder`, or beside the one that it replaces."""
    just_replaced = replace.adopt_staged(folder)
    if (folder / RECORD).exists():
        run = Run.open(folder)
        # Ours and safetensors', after a kill.
        for stale in [*folder.glob(".*.[0-9]*.tmp"), *folder.glob(".tmp??????")]:
            stale.unlink()
        changed = _changes(run, plan)
        if not changed and (just_replaced or not overwrite):
            return _reuse(run, inputs)
        if not overwrite and any((folder / name).exists() for name in (MODEL, STATE)):
            raise CsanError(
                f"{folder} holds {'a finished' if run.finished else 'an unfinished'} run with other inputs: "
                f"{abbreviate(changed)} changed. Choose another --run, or replace it with --overwrite."
            )
        sources = [plan.start] + (
            [plan.drafts.source.model()] if plan.drafts and plan.drafts.source.kind == MODEL_SOURCE else []
        )
        if any(each and real_path(each.file).parent == real_path(folder) for each in sources):
            raise CsanError(f"{folder} is a model that this run needs. Choose another --run.")
        if (folder / MODEL).exists():
            console.note(f"train: the model in {folder} stays until the new one is finished.")
            folder = replace.staging(folder)
            with contextlib.suppress(CsanError):
                if not _changes(staged := Run.open(folder), plan):
                    return _reuse(staged, inputs)
        replace.clear(folder)
    elif is_taken(folder):
        raise CsanError(f"'{folder}' already exists and is not a run. Choose a new or empty folder for --run.")
    elif earlier := run_folders():
        with contextlib.suppress(CsanError):  # another run's damage is no reason to stop this one
            if changed := _changes(Run.open(earlier[0]), plan):
                console.note(f"train: since {earlier[0]}, {abbreviate(changed)} changed.")

    run = Run.write(folder, key=plan.key, inputs=inputs, finished=False)
    hashes = plan.corpus.training_hashes()
    write_json(folder / TRAINED_ON, {"hashes": sorted(hashes | (plan.start.trained_on() if plan.start else set()))})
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
    if inputs != {name: value for name, value in run.record["inputs"].items() if value is not None}:
        return Run.write(run.folder, **run.record | {"inputs": inputs})  # the same data, moved
    run.mark_newest()
    return run


def _inputs(folder: Path, plan: Plan, settings: Settings, only: Collection[str] | None) -> dict[str, Any]:
    def stored(path: Path | None) -> str | None:
        return relative_to(real_path(path), real_path(folder)) if path else None

    source, features = plan.drafts.source if plan.drafts else None, plan.corpus.features
    inputs = {name: value for name, value in asdict(settings.get(TableOptions)).items() if name in settings.values} | {
        "features": stored(features.path),
        "captions": [stored(path) for path in plan.corpus.captions],
        "splits": stored(settings.path("splits")),
        "from": stored(plan.start.file if plan.start else None),
        "drafts_from": stored(source.path if source and source.is_path else None),
        "trial": settings.values.get("trial"),
        "trains_on_all": plan.corpus.trains_on_all or None,
        "split_seed": plan.key["settings"]["split_seed"],
        # So that every later command sees the photos that this one saw.
        "left_out": (sorted(set(features.ids) - set(only)) or None) if only is not None else None,
    }
    if folders := settings.paths("data"):
        inputs |= {"data": list(map(stored, folders)), "features": None, "captions": None}
    return {name: value for name, value in inputs.items() if value is not None}


def _conclude(run: Run) -> None:
    best = run.record["best"]["final"]
    score = "" if best["cider"] is None else f", validation CIDEr {100 * best['cider']:.1f}"
    kept = _FUSION_NAMES.get(best["fusion"], "both passes fused")
    console.note(f"train: kept {kept} from epoch {best['epoch']}{score}, in {run.folder}.")
    if best["cider"] is not None and best["cider"] < (start := run.record.get("start_cider", 0)):
        console.note(
            f"train: that is below the starting model's {100 * start:.1f}. Unless the validation photos are too few to "
            "tell, keep that model, or try more captions or a lower --lr."
        )
    if run.lost_self_critical():
        console.note("train: self-critical training did not raise validation CIDEr, so the earlier model stays.")
    if gain := run.record.get("consensus"):
        console.note(
            f"train: decoding with --consensus adds {100 * (gain['with'] - gain['without']):+.1f} CIDEr "
            f"({100 * gain['without']:.1f} to {100 * gain['with']:.1f}) on {gain['images']:,} validation images."
        )
    if read_info(run.model()).consensus:
        console.note(
            "train: this model decodes with consensus, which steadies one that is tuned on few captions. "
            "--no-consensus turns that off."
        )
