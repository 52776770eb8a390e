"""The evaluate stage: caption a split with the base and with the final model, and score both beside the draft."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

from csan import console, ranks
from csan.data.entries import SPLITS, split_named
from csan.decoding.options import DecodeOptions
from csan.errors import CsanError, abbreviate, unknown
from csan.files import cache_folder, digest, read_cached
from csan.inference.draft_source import DraftSource
from csan.keys import changes, chosen, readable_key
from csan.metrics.scores import NATIVE
from csan.model_file import check_features, model_digest, read_info
from csan.pipeline.advice import warn_if_collapsed, warn_if_garbled
from csan.pipeline.caption.drafts import DataSets, DraftStage, ModelCaptions
from csan.pipeline.scoring.grounded import Evidence, Scorer
from csan.pipeline.scoring.per_image import claim_table, write_table
from csan.pipeline.scoring.score import warn_if_few
from csan.pipeline.scoring.summary import cached, store, summarise
from csan.project.corpus import Corpus, set_name
from csan.project.models import Model, require_own
from csan.project.run_data import command_inputs, corpus_of
from csan.project.run_files import EVALUATIONS
from csan.project.settings import DraftOptions, MachineOptions, Settings
from csan.text.drafts import Drafts

VERSION = 2
Captions = dict[str, list[str]]


@dataclass(frozen=True)
class Evaluation:
    corpus: Corpus
    split: str
    folder: Path
    captions: Captions  # "base", "final", "draft" and perhaps "swapped", in the split's order
    summary: dict[str, Any]  # see `summarise`
    source: DraftSource | None  # of the drafts, if they came from outside
    one_pass: bool  # whether "base" and "final" are one model
    options: DecodeOptions | None = None
    drafts: Sequence[Drafts] = ()  # each image's, if they came from outside

    @property
    def heading(self) -> str:
        drafts = f"; drafts from {self.source}" if self.source and self.source.name else ""
        images, extractor = len(self.captions["final"]), self.corpus.features.extractor
        return f"{images:,} {self.split} images; features from {extractor}{drafts}; scores x 100"


def evaluate(
    models: Sequence[Model],
    settings: Settings,
    split: str | None = "test",
    metrics: Sequence[str] = NATIVE,
    swap: bool = False,
    evidence: Evidence | None = None,
) -> Evaluation:
    """Several models caption as an ensemble. The results are kept in the first's run, or else in the cache.

    With no `split`, it is the test split, or where that is empty the nearest thing to it.
    `swap` captions once more with each photo given another's draft, to show how much the drafts are used.
    """
    if split and not split_named(split):
        raise unknown("split", split, SPLITS)
    (evidence := evidence or Evidence()).check(metrics)
    corpus = corpus_of(models[0].run, settings)
    split = split_named(split or "") or next(name for name in reversed(SPLITS) if corpus.splits[name])
    if corpus.trains_on_all and split != "train":
        console.note(f"{models[0]} holds no photos out, so it is scored on those that it trained on.")
        split = "train"
    if not corpus.splits[split]:
        raise CsanError(f"The {split} split is empty. Choose another --split, or add photos.")
    _warn_if_trained_on(models, corpus, split)
    hub = len(models) == 1 and not models[0].is_own
    job = (_HubJob if hub else _Job)(models, corpus, split, settings)
    if swap and job.one_pass:
        raise CsanError(f"{models[0]} captions without a second pass, so it has no drafts to swap.")

    if settings.values.get("n_best", 1) > 1:
        console.warn("A score takes one caption a photo, so --n-best is not used.")
    if settings.values.get("prompt") is not None and not (hub or (job.source and job.source.prompt is not None)):
        console.warn("--prompt is for a transformers model or a server, so it is not used.")
    key, run = job.key(), models[0].run
    folder = (run.folder if run else cache_folder()) / EVALUATIONS / f"{split}-{digest(key)[:8]}"
    captions = ranks.on_first(lambda: cached(folder / "captions.json", key))
    fresh = captions is None
    if captions is None:
        if run:
            _say_what_changed(folder, split, key)
        captions = job.captions()
        ranks.on_first(lambda: store(folder / "captions.json", key, captions))
    job.describe(captions)
    drafts = captions.pop("drafts", ())
    if swap:
        swapped = ranks.on_first(lambda: cached(folder / "swapped-captions.json", key)) or job.swapped(captions)
        ranks.on_first(lambda: store(folder / "swapped-captions.json", key, swapped))
        captions["swapped"] = swapped

    roles = ["draft"] * bool(job.source) + ["base", "final"] + ["swapped"] * swap
    entries = corpus.splits[split]
    photos = list(map(corpus.features.photo_path, entries)) if "clipscore" in metrics else None
    scorer = Scorer(list(entries.values()), metrics, evidence, settings, photos)
    summary = ranks.on_first(lambda: summarise(corpus, split, folder, captions, roles, scorer))
    state = "captions and scores are in" if fresh else "the captions are up to date, with nothing to do, in"
    kept = read_cached(folder / "scores.json")
    console.note(f"evaluate: {state} {folder}." if kept else f"evaluate: nothing could be kept in {folder}.")
    warn_if_few(len(entries), metrics)
    if not hub:
        warn_if_collapsed(captions["final"])
        warn_if_garbled(captions["final"])
    return Evaluation(corpus, split, folder, captions, summary, job.source, job.one_pass, job.options, drafts)


def evaluate_into(
    table: Path | None,
    overwrite: bool,
    models: Sequence[Model],
    settings: Settings,
    split: str,
    metrics: Sequence[str],
    swap: bool,
    evidence: Evidence,
) -> Evaluation:
    """`evaluate`, with each image's final caption and its scores written to `table`."""
    inputs = chain(command_inputs(models, settings, scores=True), evidence.files())
    with claim_table(table, inputs, overwrite) as out:
        result = evaluate(models, settings, split, metrics, swap, evidence)
        if out and result.summary["per_image"]:
            names = [entry.name for entry in result.corpus.splits[result.split].values()]
            write_table(out, names, result.captions["final"], result.summary["per_image"])
    return result


class _Job:
    """Captioning a split with csan's models."""

    def __init__(self, models: Sequence[Model], corpus: Corpus, split: str, settings: Settings) -> None:
        self.models, self.corpus, self.split, self.settings = models, corpus, split, settings
        self.rows = list(corpus.splits[split])
        self.source = DraftSource.for_model(models[0], settings.get(DraftOptions))
        given, trained = settings.paths("data"), Settings(models[0].run.inputs if models[0].run else {}).paths("data")
        sets = DataSets(set_name(given[0]), list(map(set_name, trained))) if len(given) == 1 else None
        self.stage = DraftStage(self.source, corpus.features, corpus.splits[split], sets=sets) if self.source else None
        self._settle()

    def _settle(self) -> None:
        infos = [read_info(require_own(each).file) for each in self.models]
        check_features(infos[0], self.corpus.features, self.models[0])
        self.options = replace(infos[0].decoding(self.settings.get(DecodeOptions)), n_best=1)
        self.code = {name: version for info in infos for name, version in info.options.code().items()}
        self.one_pass = all(info.options.second_pass == "none" for info in infos)
        fusion = min(info.fusion for info in infos) if self.options.fusion is None else self.options.fusion
        if self.source and (self.one_pass or fusion == 1):
            console.warn(f"{self.models[0]} captions with its base alone, so the drafts do not change its captions.")

    def _identity(self) -> str:
        return digest([model_digest(file) for each in self.models for file in (each.base_file, each.file)])

    def key(self) -> dict[str, Any]:
        options = replace(self.options, seed=self.options.seed if self.options.temperature else 0)
        inputs = {
            "version": VERSION,
            "model": self._identity(),
            "photos": self.corpus.photos_key(self.split),
            "features": self.corpus.features_key(self.split),
            "extractor": digest(self.corpus.features.extractor.identity()),
            "drafts": self.stage.key(self.rows) if self.stage else None,
        }
        machine = MachineOptions(precision=self.settings.compute.precision)
        return readable_key(chosen(options, machine), inputs, self.code)

    def _generate(self, drafts: Mapping[int, Drafts] | None, bases: bool = False) -> list[Any]:
        from csan.inference.batch import generate_rows
        from csan.inference.ensemble import Ensemble

        models = Ensemble.load(self.models, self.settings.compute, bases)
        options = replace(self.options, fusion=1.0) if bases else self.options
        with self.corpus.features as features:
            return generate_rows(models, features, self.rows, options, drafts, with_draft=not bases)

    def _drafts(self) -> dict[int, Drafts] | None:
        from csan.inference.index_file import index_of

        index = lambda: index_of(self.models[0])  # noqa: E731
        return self.stage.drafts(self.rows, self.settings.compute, index) if self.stage else None

    def captions(self) -> dict[str, Any]:
        drafts = self._drafts()
        final = self._generate(drafts)
        base = final if self.one_pass else self._generate(None, bases=True)
        captions: dict[str, Any] = {"base": [each.best for each in base], "final": [each.best for each in final]}
        if drafts is None:
            return captions | {"draft": [each.draft for each in final]}
        # Where a photo has no draft, the base's caption stands in for one.
        captions["draft"] = [each.draft or own.best for each, own in zip(final, base, strict=True)]
        return captions | {"drafts": [list(drafts.get(row, ())) for row in self.rows]}

    def describe(self, captions: Mapping[str, Any]) -> None:
        if self.stage:
            drafts = {row: each for row, each in zip(self.rows, captions["drafts"], strict=True) if each}
            self.stage.describe(self.rows, drafts, f"{self.split} photo")

    def swapped(self, captions: Captions) -> list[str]:
        drafts = self._drafts()
        if drafts is None:
            drafts = {row: [text] for row, text in zip(self.rows, captions["draft"], strict=True)}
        # From half the split away, since photos whose names are close are often alike.
        texts, half = list(drafts.values()), len(drafts) // 2
        return [each.best for each in self._generate(dict(zip(drafts, texts[half:] + texts[:half], strict=True)))]


class _HubJob(_Job):
    """Captioning a split's photos with a model that is not csan's."""

    def _settle(self) -> None:
        if self.source:
            raise CsanError(f"{self.models[0]} is {self.models[0].kind}, so it has no second pass to take a draft.")
        self.options = replace(self.settings.get(DecodeOptions, self.models[0].decoding), n_best=1)
        if self.options.temperature:
            raise CsanError(f"evaluate does not sample from {self.models[0].kind}. Leave out --temperature.")
        self.code, self.one_pass = {}, True
        prompt = self.settings.get(DraftOptions).prompt
        self.hub = ModelCaptions(self.models[0], prompt, self.options, self.corpus.features)

    def _identity(self) -> str:
        return self.hub.key

    def captions(self) -> dict[str, Any]:
        found = self.hub.captions(self.rows, self.settings.compute)
        if len(found) < len(self.rows):
            raise CsanError(f"A score needs every {self.split} photo. The warnings above say why some have no caption.")
        return {role: list(found.values()) for role in ("base", "final", "draft")}


def _say_what_changed(folder: Path, split: str, key: dict[str, Any]) -> None:
    earlier = sorted(folder.parent.glob(f"{split}-*/captions.json"), key=lambda path: path.stat().st_mtime_ns)
    old = read_cached(earlier[-1]).get("key", {}) if earlier else {}
    defaults = DecodeOptions().flat() | MachineOptions().flat()
    if old.get("version") == VERSION and (changed := changes(old, key, defaults)):
        console.note(f"evaluate: {abbreviate(changed)} changed.")


def _warn_if_trained_on(models: Sequence[Model], corpus: Corpus, split: str) -> None:
    trained = set().union(*(model.trained_on() for model in models))
    features = corpus.features
    if seen := [features.ids[row] for row in corpus.splits[split] if features.hashes[row][:16] in trained]:
        console.warn(
            f"The model trained on {len(seen):,} of these {len(corpus.splits[split]):,} photos, or on copies of "
            f"them, which flatters its scores: {abbreviate(seen, 3)}."
        )
