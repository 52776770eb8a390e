"""Carrying out a training plan: the first weights, the loop, and what is said after each epoch."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from csan import console, ranks
from csan.data.region_batch import RegionBatch
from csan.device import Compute
from csan.errors import CsanError
from csan.inference.ensemble import Ensemble
from csan.inference.hints import Hinter, with_hints
from csan.inference.index import Index, whole_photo
from csan.inference.index_file import build_index, save_index, starting_index
from csan.inference.tags import Tagger, fitted, with_tags
from csan.inference.word_vectors import WordList, is_aligned, shipped_tags, usable_words
from csan.model_file import load_model, read_info, rewrite_model
from csan.models.two_pass import TwoPass
from csan.pipeline.train.plan import Plan
from csan.project.models import Model
from csan.project.presets import FEW_CAPTIONS, FEWEST_TO_CHOOSE
from csan.project.run_files import BASE, MODEL, TENSORBOARD
from csan.text.drafts import Drafts, EncodedDraft
from csan.text.vocabulary import EOS
from csan.training.examples import Examples, Rewrite
from csan.training.loop import Record, Trainer
from csan.training.new_words import start_new_words
from csan.training.validation import BEAM, ScoringSet, Validation

Photos = Callable[[], np.ndarray]  # the training photos' `whole_photo`, read only if a language model needs them
_STATISTICS_IMAGES = 256
_SHOWN = {
    "base_loss": "loss {:.2f}",
    "second_loss": "second loss {:.2f}",
    "base_reward": "reward {:.2f}",
    "second_reward": "second reward {:.2f}",
}
_SCORES = {"base_cider": "base", "second_cider": "second pass", "fused_cider": "fused"}


def fit(plan: Plan, folder: Path, home: Path, compute: Compute, tensorboard: bool) -> dict[str, Any]:
    """Train in `folder` a run that will be kept in `home`. Returns what its record gains."""
    features, rows = plan.corpus.features, list(plan.corpus.splits["train"])
    info = replace(plan.info, drafts=plan.drafts.source.record(home)) if plan.drafts else plan.info
    index = cache(lambda: build_index(plan.corpus, starting_index(plan.start) if plan.start else None))
    photos = cache(lambda: np.stack([whole_photo(features.features(row), features.extractor) for row in rows]))
    words, own_hints = _with_hints(plan, _word_list(plan, compute, photos), photos)
    if plan.start and sum(map(len, plan.tokens)) < FEW_CAPTIONS:
        # A model overfits on so few captions, and consensus steadies it, if the index is mostly of other photos.
        info = replace(info, consensus=len(index().vectors) > 2 * len(rows))
    drafts = _drafts(plan, compute, index)
    model = _first_model(plan, examples := _examples(plan, drafts, words, own_hints, photos))

    validation = None
    if len(held_out := plan.corpus.splits["val"]) > 1:  # CIDEr is always 0 on one image
        seen = ScoringSet(features, rows[: len(held_out)], plan.corpus.tokens("train")[: len(held_out)])
        unseen = ScoringSet(features, list(held_out), plan.corpus.tokens("val"), drafts)
        validation = Validation(unseen, seen, plan.fusions, plan.options.freeze_base, words)
    if not (plan.corpus.trains_on_all or (validation and validation.decides)):
        console.note(
            f"train: choosing among epochs takes {FEWEST_TO_CHOOSE} validation photos, and there are "
            f"{len(held_out)}, so the last epoch will be kept."
        )

    trainer = Trainer(model, info, examples, validation, plan.options, compute, folder, words)
    cut = sum(len(caption) > info.max_length + 1 for each in examples.references for caption in each)
    console.note(
        f"train: {info.options.base} + {info.options.second_pass}, width {info.options.width} "
        f"({sum(each.numel() for each in trainer.model.parameters()) / 1e6:.1f} M weights), "
        f"{console.count(trainer.epochs, 'epoch')} of {console.count(trainer.steps, 'step')} ({compute}), "
        f"in {home}. {cut:,} captions are cut to {info.max_length} words."
    )
    with features, _board(folder, tensorboard) as plot:

        def on_epoch(record: Record) -> None:
            console.note(_epoch_line(record, trainer.epochs))
            plot(record)

        start = _starting_score(plan, validation, compute)
        progress = trainer.run(on_epoch)
        result: dict[str, Any] = {
            "best": progress.best,
            "seconds": round(progress.seconds, 1),
            "precision": "int8" if compute.int8 else compute.dtype_name,
        }
        result |= start
    built = index()
    ranks.on_first(lambda: save_index(folder, built))
    if plan.start:  # which knows what is unfamiliar to the index, as the usual calibration cannot
        result["confidence"] = plan.start.calibrations()
    if validation and validation.decides:
        with features:
            members = [load_model(folder / MODEL, compute.device)]
            result |= validation.held_out.try_out(Ensemble(members, compute, Model(str(home), folder / MODEL), built))
        if info.consensus and result["consensus"]["with"] <= result["consensus"]["without"]:
            ranks.on_first(lambda: _without_consensus(folder))
    return result


def _without_consensus(folder: Path) -> None:
    for path in (folder / BASE, folder / MODEL):
        rewrite_model(path, replace(read_info(path), consensus=False))


def _word_list(plan: Plan, compute: Compute, photos: Photos) -> WordList | None:
    """A language model reads tags wherever the features can give them. A starting model's list stays."""
    if plan.start and (words := usable_words(plan.start.file)):
        return words
    extractor = plan.info.extractor
    if not (plan.info.options.language_model and is_aligned(extractor)):
        return None
    return fitted(ranks.on_first(lambda: shipped_tags(extractor, compute)), photos(), plan.corpus.tokens("train"))


def _with_hints(plan: Plan, words: WordList | None, photos: Photos) -> tuple[WordList | None, list[str]]:
    """A language model's list with its regression, and the training photos' hints. Corrections keep the start's."""
    if not (words and plan.info.options.language_model):
        return words, []
    if plan.start and (not words.hint_words.size or sum(map(len, plan.tokens)) < FEW_CAPTIONS):
        hinter = Hinter(words)
        return words, hinter.hints(hinter.chances(photos()))
    private = [word.lower() for word in plan.info.private_words or ()]
    return with_hints(words, photos(), plan.corpus.tokens("train"), private)


def _starting_score(plan: Plan, validation: Validation | None, compute: Compute) -> dict[str, float]:
    if not (plan.start and validation):
        return {}
    info, model = load_model(plan.start.file, compute.device)
    held_out = validation.held_out if info.drafts else replace(validation.held_out, drafts=None)
    cider = held_out.score(Ensemble([(info, model)], compute, words=validation.words), BEAM)
    console.note(f"train: the starting model's validation CIDEr is {100 * cider:.1f}.")
    return {"start_cider": cider}


def _drafts(plan: Plan, compute: Compute, index: Callable[[], Index]) -> dict[int, Drafts] | None:
    if not plan.drafts:
        return None
    rows = [*plan.corpus.splits["train"], *plan.corpus.splits["val"]]
    drafts = plan.drafts.drafts(rows, compute, index)
    if drafts.keys().isdisjoint(plan.corpus.splits["train"]):
        example = plan.corpus.features.ids[rows[0]]
        raise CsanError(
            f"{plan.drafts.source} has no draft for any training photo, such as {example}. Check --drafts-from."
        )
    plan.drafts.describe(rows, drafts, "training and validation photo")
    return drafts


def _examples(
    plan: Plan, drafts: Mapping[int, Drafts] | None, words: WordList | None, own_hints: list[str], photos: Photos
) -> Examples:
    vocabulary, rows = plan.info.vocabulary, list(plan.corpus.splits["train"])
    references = [[[*vocabulary.encode(sentence), EOS] for sentence in each] for each in plan.tokens]
    examples = Examples(plan.corpus.features, rows, references, plan.info.max_length)
    pretrained = bool(plan.info.options.language_model)
    if pretrained and words:
        tags = [each.tags for each in Tagger(words)(photos())]
        context = zip(rows, tags, own_hints, strict=True)
        drafts = {row: with_tags(own, hinted, (drafts or {}).get(row, ())) for row, own, hinted in context}
    if drafts is None:
        return examples
    copies, rewrites = plan.info.options.specs[1].load().copies, list[Rewrite | None]()
    for row, sentences, plain in zip(rows, plan.tokens, references, strict=True):
        draft = EncodedDraft.of(drafts.get(row, ()), vocabulary)
        spelt = [[*draft.encode(each, vocabulary), EOS] for each in sentences] if draft and copies else plain
        rewrites.append(Rewrite(draft.ids, spelt) if draft else None)
    return replace(examples, rewrites=rewrites, copies_from=len(vocabulary) if copies and not pretrained else 0)


def _first_model(plan: Plan, examples: Examples) -> TwoPass:
    torch.manual_seed(plan.options.seed)
    model = plan.info.build()
    counts = torch.ones(len(plan.info.vocabulary), dtype=torch.long)
    counts[: len(examples.word_counts)] += torch.from_numpy(examples.word_counts)
    for decoder in filter(None, (model.base, model.second)):
        decoder.start_from_frequencies((counts / counts.sum()).log())
    if plan.start is None:
        rows = examples.rows[:: -(-len(examples.rows) // _STATISTICS_IMAGES)]
        sample = [examples.features.features(row) for row in rows]
        model.standardise_like(torch.from_numpy(np.concatenate(sample)).float())
        if model.second:
            model.second.adopt(plan.info.vocabulary, model.standardised(RegionBatch.pad(sample)))
        return model

    info, source = load_model(plan.start.file, torch.device("cpu"))
    same_second = info.options.second_pass == plan.info.options.second_pass and not plan.options.copy_base
    weights = model.state_dict()
    for name, old in source.state_dict().items():
        if same_second or not name.startswith("second."):
            weights[name][tuple(map(slice, old.shape))].copy_(old)  # new words come after the old ones
    if plan.options.copy_base and model.second:
        model.second.copy_from(model.base)
    if model.second:
        model.second.adopt(plan.info.vocabulary, None)
    if len(info.vocabulary) < len(plan.info.vocabulary):
        start_new_words(model, len(info.vocabulary), plan.info.vocabulary, examples, plan.options)
    return model


def _epoch_line(record: Record, epochs: int) -> str:
    line = f"epoch {record['epoch']}/{epochs}: "
    line += ", ".join(text.format(record[key]) for key, text in _SHOWN.items() if key in record)
    if scores := [f"{name} {100 * record[key]:.1f}" for key, name in _SCORES.items() if key in record]:
        line += f"; validation CIDEr: {', '.join(scores)}"
    return f"{line} ({console.duration(record['seconds'])})"


@contextmanager
def _board(folder: Path, wanted: bool) -> Iterator[Callable[[Record], None]]:
    if not (wanted and ranks.is_first()):
        yield lambda record: None
        return
    try:
        with warnings.catch_warnings(action="ignore"):
            from torch.utils.tensorboard import SummaryWriter
    except ImportError:
        raise CsanError("--tensorboard needs TensorBoard. Install it with: pip install tensorboard") from None
    with SummaryWriter(str(folder / TENSORBOARD)) as writer:

        def plot(record: Record) -> None:
            for name, value in record.items():
                if isinstance(value, float):
                    writer.add_scalar(name, value, record["epoch"])

        yield plot
