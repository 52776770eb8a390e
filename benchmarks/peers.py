"""The other side: ruotianluo/ImageCaptioning.pytorch, stock Detectron2 and pycocoevalcap."""

import contextlib
import io
import pickle
import sys
from argparse import Namespace
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks import workload as w
from benchmarks.timing import Work
from csan.extract.checkpoints import read_checkpoint
from csan.models.options import TRANSFORMER_HEADS
from tests.official import official_scores, official_tokens
from tests.zoo import stock_inference, zoo_config

OPTIONS = Namespace(
    vocab={str(index): f"w{index}" for index in range(1, w.WORDS + 1)},
    vocab_size=w.WORDS,
    input_encoding_size=w.WIDTH,
    rnn_size=w.WIDTH,
    att_hid_size=w.ATTENTION,
    fc_feat_size=w.FEATURE_WIDTH,
    att_feat_size=w.FEATURE_WIDTH,
    num_layers=2,
    drop_prob_lm=0.5,
    max_length=20,
    label_smoothing=0,
    # Its sample-mean baseline, which like csan's default needs no greedy pass.
    structure_loss_type="new_self_critical",
    structure_loss_weight=1,
    struc_use_logsoftmax=True,
    train_sample_n=w.CAPTIONS,
    train_sample_method="sample",
    train_beam_size=1,
    cider_reward_weight=1,
    bleu_reward_weight=0,
    use_ppo=0,
    entropy_reward_weight=0,
    self_cider_reward_weight=0,
)
TRANSFORMER = Namespace(
    **vars(OPTIONS)
    | dict.fromkeys(("d_model", "input_encoding_size"), w.TRANSFORMER_WIDTH)
    | dict.fromkeys(("N_enc", "N_dec"), w.TRANSFORMER_LAYERS)
    | {"d_ff": 2 * w.TRANSFORMER_WIDTH, "num_att_heads": TRANSFORMER_HEADS, "dropout": w.TRANSFORMER_DROPOUT}
)


def quietly() -> Any:
    return contextlib.redirect_stdout(io.StringIO())


def use_checkout(folder: Path) -> None:
    sys.path += [str(folder), str(folder / "cider")]


class _Paced:
    """The peer's model, made to end its free-running captions at given lengths. Its end token is 0."""

    def __init__(self, device: torch.device, transformer: bool = False) -> None:
        with quietly():
            from captioning.models.AttModel import UpDownModel
            from captioning.models.TransformerModel import TransformerModel

        self.model = (TransformerModel(TRANSFORMER) if transformer else UpDownModel(OPTIONS)).to(device)
        self.lengths: torch.Tensor | None = None
        self.written = 0
        if not transformer:
            self.model.logit.register_forward_hook(self._pace)

    def _pace(self, _: Any, __: Any, logits: torch.Tensor) -> torch.Tensor:
        if self.lengths is None:
            return logits
        self.written += 1
        return w.end_on_time(
            logits, 0, self.written - 1, self.lengths.repeat_interleave(len(logits) // len(self.lengths))
        )


def _give_reward(load: w.Workload, folder: Path) -> None:
    from captioning.utils import rewards
    from pyciderevalcap.ciderD.ciderD import CiderD

    counts: Counter[tuple[str, ...]] = Counter()
    for own in load.captions:
        sentences = [[*map(str, each), "0"] for each in own]
        counts.update({tuple(s[i : i + n]) for s in sentences for n in (1, 2, 3, 4) for i in range(len(s) - n + 1)})
    (folder / "counts.p").write_bytes(pickle.dumps({"document_frequency": counts, "ref_len": len(load.captions)}))
    rewards.CiderD_scorer = CiderD(df=str(folder / "counts"))


def train(
    load: w.Workload,
    device: torch.device,
    half: bool = False,
    critical_in: Path | None = None,
    transformer: bool = False,
) -> Work:
    """The body of its tools/train.py loop. Self-critical if given a folder for the reward's table."""
    paced = _Paced(device, transformer)
    with quietly():
        from captioning.modules.loss_wrapper import LossWrapper

    wrapped, optimiser = LossWrapper(paced.model, OPTIONS), torch.optim.Adam(paced.model.parameters(), 1e-5)
    features = load.features[: w.IMAGES].float()
    if critical_in:
        _give_reward(load, critical_in)

    def step(number: int) -> None:
        labels = np.array(
            [[[0, *each, *[0] * (w.MAX_LENGTH + 1 - len(each))] for each in own] for own in load.batch(number)]
        )
        masks = np.arange(w.MAX_LENGTH + 2) < (labels != 0).sum(2, keepdims=True) + 2
        paced.lengths, paced.written = load.sample_lengths(number) if critical_in else None, 0
        given = [
            each.to(device) for each in (features.mean(1), features, torch.tensor(labels), torch.tensor(masks).float())
        ]
        optimiser.zero_grad()
        with quietly(), torch.autocast(device.type, torch.bfloat16, enabled=half):
            out = wrapped(
                *given, None, list(labels[..., 1:-1]), torch.arange(w.IMAGES), False, bool(critical_in), False
            )
        out["loss"].mean().backward()
        torch.nn.utils.clip_grad_value_(paced.model.parameters(), 0.1)
        optimiser.step()

    return step


def beam(load: w.Workload, device: torch.device) -> Work:
    paced, features = _Paced(device), load.features.float()
    paced.model.eval()

    @torch.no_grad()
    def search(_: int) -> None:
        paced.lengths, paced.written = load.beam_lengths(), 0
        given = features.to(device)
        words, _ = paced.model(given.mean(1), given, None, opt={"beam_size": 3, "sample_n": 1}, mode="sample")
        assert (words != 0).sum(1).tolist() == paced.lengths.tolist()

    return search


def extract(weights: Path, photos: list[list[Path]], device: torch.device) -> Work:
    """It is spared the choosing of boxes, which csan's side does."""
    import csan.extract.faster_rcnn  # noqa: F401, I001  (which imports Detectron2 quietly)
    from detectron2.modeling import build_model

    model = build_model(zoo_config()).eval()
    model.load_state_dict(read_checkpoint(weights), strict=False)  # all but the anchors, which it computes
    model.to(device)
    return lambda number: [stock_inference(model, photo, 600) for photo in photos[number]]


def scoring(candidates: list[str], references: list[list[str]]) -> Work:
    def work(_: int) -> object:
        truths = iter(official_tokens([each for own in references for each in own]))
        return official_scores(official_tokens(candidates), [[next(truths) for _ in own] for own in references])

    return work
