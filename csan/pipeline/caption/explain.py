"""The explain stage: caption one photo, then replay the caption to see what lay behind each word."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from csan.data.photos.load import load_photo
from csan.data.region_batch import RegionBatch, pad_words
from csan.decoding.decode import weighted_decoders
from csan.decoding.filters import USUAL, Forbid, filtered
from csan.decoding.options import DecodeOptions
from csan.decoding.stepper import Stepper, WeightedDecoder
from csan.errors import CsanError
from csan.extract.options import ExtractOptions
from csan.inference.batch import Batch
from csan.inference.interface import Request
from csan.inference.own import OwnCaptioner
from csan.models.nn.rows import Rows
from csan.outputs import claim
from csan.pipeline.caption.stage import captioner_for, file_drafts, warn_of_missing_drafts
from csan.project.models import locate, require_own
from csan.project.run_data import command_inputs
from csan.project.settings import Settings
from csan.report.picture import Explanation, Word, draw
from csan.text.vocabulary import BOS, EOS, PAD, UNK

_KINDS = ("png", "jpg", "jpeg", "svg", "pdf")
_RUNNERS_UP, _END = 3, "(end)"
_LOOKED = "Under each word: where it looked, and its probability beside the likeliest other words'."
_NOTES = {
    "base": f"{_LOOKED} This model captions with its base alone.",
    "second": f"{_LOOKED} Then its probability when the draft's words are hidden. A draft's word that loses half of "
    "its probability that way is marked as copied.",
}


def explain(
    photo: Path, model: str | None, options: ExtractOptions, settings: Settings, output: Path, overwrite: bool
) -> str:
    """Writes the picture, and returns the caption."""
    if (kind := output.suffix.lower()[1:]) not in _KINDS:
        raise CsanError(f"--output must end in one of .{' .'.join(_KINDS)}, not '{output.suffix}'.")
    models = [require_own(locate(model or settings.path("run")))]
    with claim(output, [photo, *command_inputs(models, settings)], overwrite) as out:
        reader = captioner_for(models, options, settings)
        assert isinstance(reader, OwnCaptioner)
        explanation = trace(photo, reader, settings)
        with out.writing() as temporary:
            draw(explanation, temporary, kind)
    return explanation.caption


@torch.no_grad()
def trace(path: Path, reader: OwnCaptioner, settings: Settings) -> Explanation:
    try:
        photo = load_photo(path)
    except CsanError as error:
        raise CsanError(f"Cannot read {path}: {error}.") from error
    if isinstance(regions := next(reader.regions([photo])), CsanError):
        raise CsanError(f"Cannot caption {path}: {regions}.")
    models, given = reader.models, file_drafts([path], settings)
    requests = reader.with_drafts([Request(photo, regions.features, given[0] if given else None)])
    batch = Batch(models, requests, replace(settings.get(DecodeOptions), n_best=1))
    (generated,), (speller,), device = batch.generate(), batch.spellers, models.compute.device
    warn_of_missing_drafts(int(batch.lacks_draft(0)), 1)

    weighted = models.weighted(replace(batch.options, fusion=1.0) if batch.lacks_draft(0) else batch.options)
    (model, fusion), outside = weighted[0], speller.draft
    forbidden = batch.guidance([0]).forbidden
    second = model.second if fusion < 1 else None
    ids = [word for word in generated.candidates[0].ids if word not in (EOS, PAD)]
    images = RegionBatch.pad([regions.features]).to(device)
    with models.compute.autocast():
        decoders, draft = weighted_decoders(
            weighted, images, drafts=pad_words([outside.ids], device) if outside else None, forbidden=forbidden
        )
        steps, blind = _replay(decoders, forbidden, ids, device), None
        if second and draft is not None:
            hidden = draft.where((draft == PAD) | (draft == EOS), UNK)
            blind = _replay(weighted_decoders(weighted, images, drafts=hidden)[0], forbidden, ids, device)

    def spelt(word: int) -> str:
        return speller.shown(speller.word(word)) or _END

    drafted: list[str] = []
    if second and draft is not None:
        tokens = outside.tokens if outside else [speller.word(word) for word in draft[0].tolist() if word != PAD]
        drafted = [speller.shown(token) or _END for token in tokens]
    words: list[Word] = []
    for t, (word, (probabilities, attention)) in enumerate(zip(ids, steps, strict=True)):
        text = spelt(word)
        likeliest = np.argsort(-probabilities)[: _RUNNERS_UP + 1].tolist()
        others = [each for each in likeliest if each != word]
        runners_up = [(spelt(each), float(probabilities[each])) for each in others[:_RUNNERS_UP] if probabilities[each]]
        # A word that the vocabulary lacks can come only from the draft.
        without = None if blind is None else float(blind[t][0][word]) if word < len(models.vocabulary) else 0.0
        copied = without is not None and text in drafted and without < probabilities[word] / 2
        on_draft = attention["draft"][: len(drafted)] if "draft" in attention else None
        if copied and on_draft is not None and drafted[on_draft.argmax()] != text:
            on_draft = np.array([token == text for token in drafted], np.float32)  # copying has an attention of its own
        words.append(
            Word(
                text, float(probabilities[word]), runners_up, attention.get("regions"), on_draft, without, bool(copied)
            )
        )
    note = _NOTES["second" if second else "base"]
    if second and fusion:
        note += f" The base gives {fusion:.0%} of each word's probability, and the attention is the second pass's."
    confidence = batch.captions([generated])[0][0].confidence
    shown = "\n".join(" ".join(each.split()) for each in batch.context(0) or [generated.draft]) if second else ""
    return Explanation(photo, regions.boxes, shown, drafted, generated.best, confidence, words, note)


def _replay(
    decoders: Sequence[WeightedDecoder], forbidden: Forbid | None, caption: Sequence[int], device: torch.device
) -> list[tuple[np.ndarray, dict[str, np.ndarray]]]:
    """At each word: every word's probability (K,), as the search saw it, and the last decoder's attention."""
    rows, written = Rows.full(1, 1, device), torch.tensor([[BOS, *caption]], device=device)
    replay, found = Stepper(decoders, rows), []
    filters = USUAL if forbidden is None else (*USUAL, forbidden)
    for t in range(len(caption)):
        log_probs = filtered(replay.step(written[:, t]), written[:, 1 : t + 1], rows, filters)
        attention = {name: weights[0].float().cpu().numpy() for name, weights in replay.last[-1].attention.items()}
        found.append((log_probs[0].float().exp().cpu().numpy(), attention))
    return found
