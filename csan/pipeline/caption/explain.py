"""The explain stage: caption one photo, then replay the caption to see what each word attended to."""

from dataclasses import replace
from pathlib import Path

import torch

from csan.data.region_batch import RegionBatch
from csan.data.vocabulary import EOS, PAD, SPECIALS
from csan.errors import CsanError
from csan.extract.options import ExtractOptions
from csan.extract.photos import load_photo
from csan.files import atomic
from csan.inference.captioner import PhotoCaptioner
from csan.models.options import DecodeOptions
from csan.models.teacher import PackedCaptions, teacher_force
from csan.pipeline.caption.stage import load_models
from csan.pipeline.caption.writers import check_free
from csan.project.settings import Settings
from csan.report.picture import Explanation, Word, draw

_KINDS = ("png", "jpg", "jpeg", "svg", "pdf")
_LOOKED = "Under each word: where it looked in the photo"
_NOTES = {
    "base": f"{_LOOKED}. This model captions with its base alone.",
    "second": f"{_LOOKED}; the gate between draft and photo; the draft words that it attended to most.",
}


def explain(
    photo: Path, model: str | None, options: ExtractOptions, settings: Settings, output: Path, overwrite: bool
) -> str:
    """Writes the picture, and returns the caption."""
    if (kind := output.suffix.lower()[1:]) not in _KINDS:
        raise CsanError(f"--output must end in one of .{' .'.join(_KINDS)}, not '{output.suffix}'.")
    if output.resolve() == photo.resolve():
        raise CsanError("--output is the photo itself. Choose another name.")
    check_free(output, overwrite)
    explanation = trace(photo, PhotoCaptioner(load_models([model] if model else [], settings), options), settings)
    with atomic(output) as temporary:
        draw(explanation, temporary, kind)
    return explanation.caption


@torch.no_grad()
def trace(path: Path, reader: PhotoCaptioner, settings: Settings) -> Explanation:
    try:
        photo = load_photo(path)
    except CsanError as error:
        raise CsanError(f"Cannot read {path}: {error}.") from error
    if isinstance(regions := next(reader.regions([photo])), CsanError):
        raise CsanError(f"Cannot caption {path}: {regions}.")
    models, options = reader.models, replace(settings.get(DecodeOptions), n_best=1)
    (info, model), device = models.members[0], models.compute.device
    images = RegionBatch.pad([regions.features])
    caption = [word for word in models.generate(images, options)[0].captions[0] if word not in (PAD, EOS)]

    fusion = info.fusion if options.fusion is None else options.fusion
    with models.compute.autocast():
        draft = model.draft(model.project(images.to(device)))
        second = model.second if fusion < 1 else None
        decoder, memory = (second, second.encode(draft)) if second else (model.base, draft.memory)
        steps = teacher_force(decoder, memory, PackedCaptions.pack([[caption]]).to(device))

    drafted = [word for word in draft.words[0].tolist() if word != PAD]
    words = []
    for word, step in zip(models.vocabulary.decode(caption), steps, strict=True):
        attention = {name: weights[0].float().cpu().numpy() for name, weights in step.attention.items()}
        on_draft = attention["draft"][: len(drafted)] if "draft" in attention else None
        words.append(
            Word(
                word,
                attention.get("regions"),
                on_draft,
                float(attention["gate"].mean()) if "gate" in attention else None,
            )
        )
    note = _NOTES["second" if second else "base"]
    if second and fusion:
        note += f" These are the second pass's; the base has a {fusion:.0%} say in each word."
    draft_words = [models.vocabulary.decode([word])[0] if word >= SPECIALS else "(end)" for word in drafted]
    return Explanation(photo, regions.boxes, models.text(drafted), draft_words, models.text(caption), words, note)
