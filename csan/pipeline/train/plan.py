"""Resolving settings against the data into everything that decides a training run. Needs no torch."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from csan.data.options import DataOptions
from csan.errors import CsanError
from csan.model_file import ModelInfo, check_features, model_digest, read_info
from csan.models.options import ModelOptions
from csan.options import flag
from csan.pipeline.train.vocab import Words
from csan.project.corpus import Corpus
from csan.project.presets import size_defaults, training_defaults
from csan.project.runs import find_model
from csan.project.settings import Settings
from csan.project.train_options import KEEP, TrainOptions, in_effect

_FIXED_BY_WEIGHTS = ("base", "width", "attention_width", "refiner_layers")


@dataclass(frozen=True)
class Plan:
    corpus: Corpus
    tokens: list[list[list[str]]]  # for each training image, its captions
    words: Words
    info: ModelInfo
    options: TrainOptions
    start: Path | None  # the model file whose weights training starts from
    key: dict[str, Any]

    @property
    def fusions(self) -> tuple[float, ...]:
        return (1.0,) if self.info.options.second_pass == "none" else KEEP[self.options.keep]


def make_plan(settings: Settings, corpus: Corpus) -> Plan:
    start = find_model(settings.values["from"]) if "from" in settings.values else None
    source = read_info(start) if start else None
    if source:
        check_features(source, corpus.features, settings.values["from"])
    tokens = corpus.tokens("train")
    sentences = [sentence for each in tokens for sentence in each]
    if not sentences:
        raise CsanError("No image is in the training split. Add photos and captions, or check --splits.")

    fitting = int(np.percentile([len(sentence) for sentence in sentences], 99, method="higher"))
    defaults = size_defaults(len(sentences)) | {
        "max_length": min(max(fitting, source.max_length if source else 1), 512)
    }
    if source:
        defaults |= asdict(source.options)
        for name in _FIXED_BY_WEIGHTS:
            if settings.values.get(name, defaults[name]) != defaults[name]:
                raise CsanError(f"The starting model has {flag(name)} {defaults[name]}. Leave that option out.")
    width, batch_size = settings.get(ModelOptions, defaults).width, settings.get(TrainOptions, defaults).batch_size
    fine_tuning = bool(source) and not settings.get(TrainOptions).freeze_base
    defaults = training_defaults(len(tokens), width, batch_size, fine_tuning) | defaults
    data, model, options = (
        settings.get(DataOptions, defaults),
        settings.get(ModelOptions, defaults),
        settings.get(TrainOptions, defaults),
    )
    _check_options(model, options, source)

    words = Words.of(sentences, data.min_count, source.vocabulary if source else None)
    words = words if "min_count" in settings.values else words.enough_to_caption()
    if not words.vocabulary.words:
        raise CsanError(f"No word occurs {words.min_count} times in the training captions. Lower --min-count.")

    resolved = in_effect(asdict(model) | asdict(options) | asdict(data) | {"min_count": words.min_count})
    features = corpus.features
    key = {"settings": resolved, **corpus.key(), "starting model": model_digest(start) if start else None}
    # With no validation split to choose on, the mean of both passes is the safest guess.
    fusion = 1.0 if model.second_pass == "none" else 0.0 if options.keep == "second" else 0.5
    info = ModelInfo(
        model, words.vocabulary.words, features.width, data.max_length, features.extractor, fusion, resolved
    )
    return Plan(corpus, tokens, words, info, options, start, key)


def _check_options(model: ModelOptions, options: TrainOptions, source: ModelInfo | None) -> None:
    for name in ("freeze_base", "copy_base"):
        if getattr(options, name) and (source is None or model.second_pass == "none"):
            raise CsanError(f"{flag(name)} needs a trained base (--from MODEL) and a --second-pass.")
    if not options.epochs and not (source and options.self_critical_epochs):
        raise CsanError("--epochs 0 needs --from MODEL and --self-critical-epochs N.")
