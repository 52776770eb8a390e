"""The training loop: cross-entropy epochs, then self-critical ones."""

import copy
import json
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from csan import console, ranks
from csan.device import Compute
from csan.errors import CsanError, NewerFormat
from csan.files import write_bytes
from csan.inference.word_vectors import WordList
from csan.model_file import ModelInfo, as_arrays, read_weights, save_model
from csan.models.two_pass import TwoPass, without_dropout
from csan.project.run_files import BASE, LOG, MODEL, STATE
from csan.project.train_options import REWARDS, TrainOptions
from csan.training import update
from csan.training.checkpoint import Progress, load_state, save_state
from csan.training.examples import Examples
from csan.training.reward import Rewarder
from csan.training.validation import Validation

SAVE_SECONDS = 40.0
Record = dict[str, Any]


class Trainer:
    def __init__(
        self,
        model: TwoPass,
        info: ModelInfo,
        examples: Examples,
        validation: Validation | None,
        options: TrainOptions,
        compute: Compute,
        folder: Path,
        words: WordList | None = None,
    ) -> None:
        self.model = model.to(compute.device).train()
        if options.freeze_base:
            model.base.requires_grad_(False).eval()
        self.info, self.examples, self.validation = info, examples, validation
        self._words = words.arrays() if words else None
        self.options, self.compute, self.folder = options, compute, folder
        # What is validated and kept: the moving average if there is one.
        self.kept = copy.deepcopy(model).requires_grad_(False).eval() if options.average else model
        self.networks: dict[str, torch.nn.Module] = {"model": model} | (
            {"average": self.kept} if options.average else {}
        )
        self.optimiser = update.make_optimiser(model, options)
        self.scaler = update.make_scaler(compute)
        self.graphs = update.start_compiling(model, compute.device) if options.compile else None
        self.progress = Progress()
        self.steps = examples.steps(options.batch_size)
        self.epochs = options.epochs + options.self_critical_epochs
        self._sums = torch.zeros(len(update.PARTS), 2, device=compute.device)
        self._saved = time.monotonic()

    @cached_property
    def reward(self) -> Rewarder:
        return Rewarder(
            REWARDS[self.options.self_critical_reward].load(), self.examples.references, self.info.vocabulary
        )

    def run(self, on_epoch: Callable[[Record], None]) -> Progress:
        """Train to the end, from the last state if there is one."""
        self._resume()
        now = self.progress
        self._saved = time.monotonic()
        if not now.log and not self.options.epochs:
            self._close_epoch({"epoch": 0, "stage": "start"}, validate=True)  # the weights that the stage must beat
        with console.progress("Training", self.epochs * self.steps, now.epoch * self.steps + now.step) as advance:
            while now.epoch < self.epochs:
                self._train_epoch(advance)
                record = self._summary()
                now.epoch, now.step = now.epoch + 1, 0
                stage_ends = now.epoch in (self.options.epochs, self.epochs)
                self._close_epoch(record, stage_ends or now.epoch % self.options.validate_every == 0)
                on_epoch(record)
        return now

    def _resume(self) -> None:
        if not (self.folder / STATE).exists():
            return
        try:
            progress = load_state(self.folder / STATE, self.networks, self.optimiser)
        except NewerFormat:
            raise
        except CsanError:
            console.warn(f"{self.folder / STATE} is damaged, so training starts again.")
            return
        self.progress = progress
        if progress.scaler:
            self.scaler.load_state_dict(progress.scaler)
        console.note(f"train: resuming at epoch {progress.epoch + 1} of {self.epochs}, step {progress.step}.")

    def _train_epoch(self, advance: Callable[[int], None]) -> None:
        now, options = self.progress, self.options
        reward = self.reward if now.epoch >= options.epochs else None
        sampling = update.sampling_probability(options, now.epoch)
        examples = self.examples
        if options.captions_per_image and not reward:  # which needs them all
            examples = examples.drawn(options.captions_per_image, options.seed, now.epoch)
        batches = examples.batches(
            options.batch_size, options.seed, now.epoch, now.step, self.compute.device, hide=not reward
        )
        with _interrupt_deferred() as interrupted:
            for batch in batches:
                update.seed_step(options.seed, now.epoch, now.step)
                self._sums += update.backward(
                    self.model, batch, options, self.compute, sampling, reward, self.scaler, self.graphs
                )
                rate = update.learning_rate(options, now.epoch, now.step, self.steps)
                update.apply_gradients(self.model, self.optimiser, rate, options.clip, self.scaler)
                now.step += 1
                self._average(now.epoch * self.steps + now.step)
                advance(1)
                # Every process must take the same branch. The vote is a host tensor, so a GPU does not stall.
                votes = torch.tensor([interrupted(), time.monotonic() - self._saved > SAVE_SECONDS], dtype=torch.int)
                stop, due = ranks.add_up(votes).tolist()
                if stop or due or now.step == self.steps:
                    self._save()
                if stop:
                    raise KeyboardInterrupt

    @torch.no_grad()
    def _average(self, updates: int) -> None:
        if self.options.average:
            # The window starts short, so that the random first weights leave no trace.
            window = max(min(self.options.average * self.steps, updates / 4), 1)
            for kept, weight in zip(self.kept.parameters(), self.model.parameters(), strict=True):
                if weight.requires_grad:
                    kept.lerp_(weight, 1 / window)
            for kept_buffer, buffer in zip(self.kept.buffers(), self.model.buffers(), strict=True):
                kept_buffer.copy_(buffer)  # a batch norm's statistics are averages already

    def _summary(self) -> Record:
        now = self.progress
        critical = now.epoch >= self.options.epochs
        record: Record = {"epoch": now.epoch + 1, "stage": "self-critical" if critical else "cross-entropy"}
        record["lr"] = update.learning_rate(self.options, now.epoch, self.steps - 1, self.steps)
        for part, (total, count) in zip(update.PARTS, now.sums, strict=True):
            if count:
                record[f"{part}_{'reward' if critical else 'loss'}"] = total / count
        now.sums = Progress().sums
        return record

    def _close_epoch(self, record: Record, validate: bool) -> None:
        now = self.progress
        if self.validation and validate:
            with without_dropout(self.kept):
                scores, notes = self.validation(self.info, self.kept, self.compute)
            fusion = max(self.validation.fusions, key=scores.__getitem__)
            names = {1.0: "base_cider", 0.0: "second_cider"}
            record |= {names.get(each, "fused_cider"): score for each, score in scores.items()} | notes
            self._keep_if_best("base", BASE, 1.0, scores[1.0])
            self._keep_if_best("final", MODEL, fusion, scores[fusion])
        elif validate:
            self._keep_if_best("base", BASE, 1.0, None)
            self._keep_if_best("final", MODEL, self.info.fusion, None)
        if now.epoch == self.options.epochs < self.epochs:
            self._start_self_critical()
        now.log.append(record)
        record["seconds"] = round(now.seconds + time.monotonic() - self._saved, 1)
        self._save()

    def _keep_if_best(self, role: str, name: str, fusion: float, cider: float | None) -> None:
        best = self.progress.best.get(role)
        if not (best and self.validation and self.validation.decides) or cider > best["cider"]:
            self.progress.best[role] = {"epoch": self.progress.epoch, "cider": cider, "fusion": fusion}
            info = replace(self.info, fusion=fusion)
            weights = as_arrays(self.kept.state_dict())
            ranks.on_first(lambda: save_model(self.folder / name, info, weights, words=self._words))

    def _start_self_critical(self) -> None:
        """From the best weights, with a fresh optimiser: the old one's moments belong to another loss."""
        weights = {name: torch.tensor(array) for name, array in read_weights(self.folder / MODEL).items()}
        for network in self.networks.values():
            network.load_state_dict(weights)
        self.optimiser = update.make_optimiser(self.model, self.options)

    def _save(self) -> None:
        now = self.progress
        sums = ranks.add_up(self._sums).cpu()
        if not (sums.isfinite().all() and all(weight.isfinite().all() for weight in self.model.parameters())):
            raise CsanError(
                f"The loss turned NaN in epoch {now.epoch + 1}, so training stopped. {self.folder} keeps its last "
                "good state. Try a lower --lr, or --precision float32."
            )
        now.sums = (torch.tensor(now.sums, dtype=torch.float64) + sums).tolist()
        self._sums.zero_()
        now.scaler = self.scaler.state_dict()
        now.seconds += time.monotonic() - self._saved
        self._saved = time.monotonic()

        def write() -> None:
            save_state(self.folder / STATE, now, self.networks, self.optimiser)
            write_bytes(self.folder / LOG, "".join(json.dumps(record) + "\n" for record in now.log).encode())

        ranks.on_first(write)


@contextmanager
def _interrupt_deferred() -> Iterator[Callable[[], bool]]:
    """Let Ctrl-C wait for the end of a step, so that no work is lost. A second one acts at once."""
    if threading.current_thread() is not threading.main_thread():
        yield lambda: False
        return
    presses = []

    def note(*_: object) -> None:
        presses.append(1)
        # Under torchrun one press arrives twice: from the terminal and from the launcher.
        if len(presses) > (1 if ranks.size() == 1 else 2):
            raise KeyboardInterrupt

    before = {number: signal.signal(number, note) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield lambda: bool(presses)
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    if presses:
        raise KeyboardInterrupt
