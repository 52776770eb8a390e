"""Carrying out a training plan: the first weights, the loop, and what is said after each epoch."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch

from csan import console, ranks
from csan.data.vocabulary import EOS
from csan.device import Compute
from csan.errors import CsanError
from csan.model_file import load_model
from csan.models.two_pass import TwoPass
from csan.pipeline.train.plan import Plan
from csan.training.checkpoint import Progress
from csan.training.examples import Examples
from csan.training.loop import Record, Trainer
from csan.training.validation import ScoringSet, Validation

_STATISTICS_IMAGES = 256
_SHOWN = {
    "base_loss": "loss {:.2f}",
    "second_loss": "second loss {:.2f}",
    "base_reward": "reward {:.2f}",
    "second_reward": "second reward {:.2f}",
}
_SCORES = {"base_cider": "base", "second_cider": "second pass", "fused_cider": "fused"}


def fit(plan: Plan, folder: Path, compute: Compute, tensorboard: bool) -> Progress:
    info, features = plan.info, plan.corpus.features
    vocabulary, rows = info.vocabulary, list(plan.corpus.splits["train"])
    references = [[[*vocabulary.encode(sentence), EOS] for sentence in each] for each in plan.tokens]
    examples = Examples(features, rows, references, info.max_length)

    validation = None
    if len(held_out := plan.corpus.splits["val"]) > 1:  # CIDEr is always 0 on one image
        seen = ScoringSet(features, rows[: len(held_out)], plan.tokens[: len(held_out)], vocabulary)
        unseen = ScoringSet(features, list(held_out), plan.corpus.tokens("val"), vocabulary)
        validation = Validation(unseen, seen, plan.fusions)
    else:
        console.warn("There are too few validation images to choose an epoch, so the last one is kept.")

    trainer = Trainer(_first_model(plan, examples), info, examples, validation, plan.options, compute, folder)
    cut = sum(len(caption) > info.max_length + 1 for each in references for caption in each)
    console.note(
        f"train: {info.options.base} + {info.options.second_pass}, width {info.options.width} "
        f"({sum(each.numel() for each in trainer.model.parameters()) / 1e6:.1f} M weights), "
        f"{console.count(trainer.epochs, 'epoch')} of {console.count(trainer.steps, 'step')} ({compute}), "
        f"in {folder}. {cut:,} captions are cut to {info.max_length} words."
    )
    with features, _board(folder, tensorboard) as plot:

        def on_epoch(record: Record) -> None:
            console.note(_epoch_line(record, trainer.epochs))
            plot(record)

        return trainer.run(on_epoch)


def _first_model(plan: Plan, examples: Examples) -> TwoPass:
    torch.manual_seed(plan.options.seed)
    model = plan.info.build()
    # Start from the word frequencies, which the first hundreds of steps would otherwise go to learning.
    words = np.fromiter((word for each in examples.references for caption in each for word in caption), np.int64)
    counts = torch.from_numpy(np.bincount(words, minlength=len(plan.info.vocabulary)) + 1)
    for decoder in filter(None, (model.base, model.second)):
        decoder.output.bias.data.copy_((counts / counts.sum()).log())
    if plan.start is None:
        rows = examples.rows[:: -(-len(examples.rows) // _STATISTICS_IMAGES)]
        model.standardise_like(torch.from_numpy(np.concatenate([examples.features.features(r) for r in rows])).float())
        return model

    info, source = load_model(plan.start, torch.device("cpu"))
    same_second = info.options.second_pass == plan.info.options.second_pass and not plan.options.copy_base
    weights = model.state_dict()
    for name, old in source.state_dict().items():
        if same_second or not name.startswith("second."):
            # New words come after the old ones, and keep their fresh rows.
            (weights[name][: len(old)] if old.dim() else weights[name]).copy_(old)
    if plan.options.copy_base and model.second:
        model.second.copy_from(model.base)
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
    with SummaryWriter(str(folder / "tensorboard")) as writer:

        def plot(record: Record) -> None:
            for name, value in record.items():
                if isinstance(value, float):
                    writer.add_scalar(name, value, record["epoch"])

        yield plot
