"""The explain stage: caption one photo, then replay the caption to see what each word attended to."""

from dataclasses import replace
from pathlib import Path

import torch

from csan.data.drafts import EncodedDraft
from csan.data.region_batch import RegionBatch, pad_words
from csan.data.vocabulary import PAD
from csan.errors import CsanError
from csan.extract.options import ExtractOptions
from csan.extract.photos import load_photo
from csan.inference.photos import PhotoCaptioner
from csan.models.options import DecodeOptions
from csan.models.packed import PackedCaptions
from csan.models.teacher import teacher_force
from csan.outputs import claim
from csan.pipeline.caption.stage import file_drafts, open_captioner, warn_of_missing_drafts
from csan.project.models import locate, require_own
from csan.project.run_data import command_inputs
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
    models = [require_own(locate(model or settings.path("run")))]
    with claim(output, [photo, *command_inputs(models, settings)], overwrite) as out:
        reader = open_captioner(models, options, settings)
        assert isinstance(reader, PhotoCaptioner)
        explanation = trace(photo, reader, settings)
        with out.writing() as temporary:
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
    drafts = file_drafts([path], settings) or reader.drafts([photo], [regions.features])
    generated, vocabulary = models.generate([regions.features], options, drafts)[0], models.vocabulary
    outside = EncodedDraft.of(drafts[0], vocabulary) if drafts else None
    warn_of_missing_drafts(int(bool(drafts) and not outside), 1)

    fusion = 1.0 if drafts and not outside else info.fusion if options.fusion is None else options.fusion
    second, tokens = model.second if fusion < 1 else None, generated.tokens[0]
    caption = outside.encode(tokens, vocabulary) if outside and second and second.copies else vocabulary.encode(tokens)
    with models.compute.autocast():
        projected = model.project(RegionBatch.pad([regions.features]).to(device))
        draft = model.draft(projected, words=pad_words([outside.ids], device) if outside else None)
        decoder, memory = (second, second.encode(draft)) if second else (model.base, draft.memory)
        steps = teacher_force(decoder, memory, PackedCaptions.pack([[caption]]).to(device))

    own = ["".join(vocabulary.decode([word])) for word in draft.words[0].tolist() if word != PAD] if not outside else []
    drafted = outside.tokens if outside else own
    words = []
    for word, step in zip(tokens, steps, strict=True):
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
    draft_words = [word or "(end)" for word in drafted]
    return Explanation(photo, regions.boxes, generated.draft, draft_words, generated.best, words, note)
