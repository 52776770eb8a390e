"""The evaluate stage: caption a split with the base and with the final model, and score both."""

from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from csan import console, ranks
from csan.data.entries import SPLITS, split_named
from csan.data.options import TableOptions
from csan.data.results import results_bytes
from csan.errors import CsanError, abbreviate, unknown
from csan.files import digest, read_cached, write_if_changed, write_json
from csan.metrics.diagnostics import diagnostics, sentence, share_changed
from csan.metrics.scores import NATIVE, score
from csan.metrics.significance import intervals, paired_difference
from csan.model_file import check_features, model_digest, read_info
from csan.models.options import DecodeOptions
from csan.pipeline.scoring.score import warn_if_single
from csan.project.cache import changes
from csan.project.corpus import Corpus, load_corpus
from csan.project.run_files import BASE, EVALUATIONS, MODEL
from csan.project.runs import Run
from csan.project.settings import Settings

VERSION = 1
_FILES = {"base": BASE, "final": MODEL}
_COLLAPSED = 0.1


@dataclass(frozen=True)
class Evaluation:
    corpus: Corpus
    split: str
    folder: Path
    captions: dict[str, list[str]]  # "base", "final" and "draft", in the split's order
    # "scores", "intervals" and "diagnostics", each for "base" and "final"; "difference"; "changed"; "failed"
    summary: dict[str, Any]


def corpus_of(run: Run, settings: Settings, only: Collection[str] | None = None) -> Corpus:
    """The run's own data, but for what `settings` name."""
    names = ("features", "captions", "splits", *asdict(TableOptions()))
    given = {name: settings.values[name] for name in names if name in settings.values}
    own = Settings(run.inputs)
    if "captions" in given and Settings(given).captions != own.captions:
        own = own | {"splits": None}
    return load_corpus(own | given, only, quiet=not given or only is not None)


def evaluate(
    runs: Sequence[Run],
    settings: Settings,
    split: str | None = "test",
    metrics: Sequence[str] = NATIVE,
    only: Collection[str] | None = None,
) -> Evaluation:
    """Several runs caption as an ensemble. The results are kept in the first.

    With no `split`, it is the test split, or where that is empty the nearest thing to it.
    """
    if split and not split_named(split):
        raise unknown("split", split, SPLITS)
    corpus = corpus_of(runs[0], settings, only)
    split = split_named(split or "") or next(name for name in reversed(SPLITS) if corpus.splits[name])
    if not corpus.splits[split]:
        raise CsanError(f"The {split} split is empty. Choose another --split, or add photos.")
    info = read_info(runs[0].model())
    check_features(info, corpus.features, runs[0].folder)
    _warn_if_trained_on(runs, corpus, split)

    options = replace(info.decoding(settings.get(DecodeOptions)), n_best=1)
    key: dict[str, Any] = {
        "version": VERSION,
        "model": digest([model_digest(run.model(name)) for run in runs for name in _FILES.values()]),
        "photos": corpus.photos_key(split),
        "extractor": digest(corpus.features.extractor.identity()),
        "decoding": asdict(options) | {"seed": settings.values.get("seed", 0) if options.temperature else None},
    }
    folder = runs[0].folder / EVALUATIONS / f"{split}-{digest(key)[:8]}"
    captions = ranks.on_first(lambda: _cached(folder / "captions.json", key))
    fresh = captions is None
    if captions is None:
        _say_what_changed(folder, split, key)
        captions = _caption(runs, corpus, split, options, settings)
        ranks.on_first(lambda: _store(folder / "captions.json", key, captions))

    summary = ranks.on_first(lambda: _summary(corpus, split, folder, captions, metrics))
    state = "captions and scores are in" if fresh else "the captions are up to date, with nothing to do, in"
    console.note(f"evaluate: {state} {folder}.")
    warn_if_single(len(corpus.splits[split]), metrics)
    if len(captions["final"]) > 2 and len(set(captions["final"])) <= max(_COLLAPSED * len(captions["final"]), 1):
        console.warn("Nearly every photo gets the same caption. Train longer, or on more photos.")
    return Evaluation(corpus, split, folder, captions, summary)


def _cached(path: Path, key: object) -> Any:
    entry = read_cached(path)
    whole = entry.get("key") == key and entry.get("digest") == digest(entry.get("value"))
    return entry["value"] if whole else None


def _store(path: Path, key: object, value: object) -> None:
    write_json(path, {"key": key, "value": value, "digest": digest(value)})


def _say_what_changed(folder: Path, split: str, key: dict[str, Any]) -> None:
    earlier = sorted(folder.parent.glob(f"{split}-*/captions.json"), key=lambda path: path.stat().st_mtime_ns)
    if earlier and (old := read_cached(earlier[-1]).get("key")) and (changed := changes(old, key)):
        console.note(f"evaluate: {abbreviate(changed)} changed.")


def _warn_if_trained_on(runs: Sequence[Run], corpus: Corpus, split: str) -> None:
    trained = set().union(*(run.trained_on() for run in runs))
    features = corpus.features
    if seen := [features.ids[row] for row in corpus.splits[split] if features.hashes[row][:16] in trained]:
        console.warn(
            f"The model trained on {len(seen):,} of these {len(corpus.splits[split]):,} photos, or on copies of "
            f"them, which flatters its scores: {abbreviate(seen, 3)}."
        )


def _caption(
    runs: Sequence[Run], corpus: Corpus, split: str, options: DecodeOptions, settings: Settings
) -> dict[str, list[str]]:
    from csan.inference.ensemble import Ensemble, seed_sampling

    captions, rows = {}, list(corpus.splits[split])
    with corpus.features as features:
        for role, name in _FILES.items():
            models = Ensemble([run.model(name) for run in runs], settings.compute)
            seed_sampling(settings.values.get("seed", 0) + ranks.rank())
            final = role == "final"
            generated = models.generate_rows(features, rows, options if final else replace(options, fusion=1.0), final)
            captions[role] = [models.text(each.captions[0]) for each in generated]
    return captions | {"draft": [models.text(each.draft) for each in generated]}


def _summary(
    corpus: Corpus, split: str, folder: Path, captions: dict[str, list[str]], metrics: Sequence[str]
) -> dict[str, Any]:
    entries = list(corpus.splits[split].values())
    ids = [entry.name if entry.number is None else entry.number for entry in entries]
    for role in _FILES:
        write_if_changed(folder / f"{role}.json", results_bytes(zip(ids, captions[role], strict=True)))

    key = {
        "captions": digest(captions),
        "references": corpus.captions_key(split, "train"),
        "metrics": list(metrics),
        "version": 2,
    }
    if summary := _cached(folder / "scores.json", key):
        return dict(summary)
    scores = {role: score(captions[role], [entry.captions for entry in entries], metrics) for role in _FILES}
    training = {sentence(caption) for entry in corpus.splits["train"].values() for caption in entry.captions}
    summary = {
        "scores": {role: each.corpus for role, each in scores.items()},
        "intervals": {role: intervals(each) for role, each in scores.items()},
        "difference": paired_difference(scores["base"], scores["final"]),
        "diagnostics": {role: diagnostics(captions[role], training) for role in _FILES},
        "changed": share_changed(captions["base"], captions["final"]),
        "failed": scores["base"].failed | scores["final"].failed,
    }
    if not summary["failed"]:
        _store(folder / "scores.json", key, summary)
    return summary
