"""The caption stage: photos, or the rows of a feature file, to captions."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from csan import console
from csan.data.batches import chunks
from csan.data.drafts import Drafts
from csan.data.entries import SPLITS, split_named
from csan.data.feature_file import FeatureFile
from csan.errors import CsanError, unknown
from csan.extract.options import ExtractOptions
from csan.inference.ensemble import Ensemble, seed_sampling
from csan.inference.generation import Caption, Generation
from csan.inference.photos import HubPhotoCaptioner, PhotoCaptioner, photo_captioner
from csan.models.options import DecodeOptions
from csan.pipeline.caption.drafts import DraftStage, drafts_in_file
from csan.project.draft_source import FILE, DraftSource
from csan.project.models import Model
from csan.project.run_data import corpus_of
from csan.project.settings import DraftOptions, Settings

_ROWS_AT_ONCE = 4096


class Captioned(NamedTuple):
    image: str  # a photo's path, or an id in a feature file
    captions: list[Caption]  # best first


def open_captioner(
    models: Sequence[Model], options: ExtractOptions, settings: Settings
) -> PhotoCaptioner | HubPhotoCaptioner:
    captioner = photo_captioner(models, options, settings.get(DraftOptions), settings.compute)
    seed_sampling(settings.values.get("seed", 0))
    if isinstance(captioner, PhotoCaptioner) and captioner.source:
        if all(
            share == 1 or not model.second for model, share in captioner.models.weighted(settings.get(DecodeOptions))
        ):
            console.warn(f"{models[0]} captions with its base alone, so the drafts do not change its captions.")
    elif settings.get(DraftOptions).drafts_from:
        raise CsanError(f"{models[0]} is a transformers model, which has no second pass to take a draft.")
    return captioner


def file_drafts(photos: Sequence[Path], settings: Settings) -> list[Drafts] | None:
    """From a file that is given now. One that a run remembers is about other photos, which may have these names."""
    source = DraftSource.given(settings.get(DraftOptions))
    if not (source and source.kind == FILE):
        return None
    found = drafts_in_file(source.path, [photo.as_posix() for photo in photos])
    return [found.get(index, ()) for index in range(len(photos))]


def warn_of_missing_drafts(without: int, photos: int) -> None:
    if without:
        console.warn(
            f"{without:,} of {console.count(photos, 'photo')} had no draft, and got the base model's caption. "
            "Give drafts with --drafts-from."
        )


def caption_photos(
    photos: Sequence[Path], models: Sequence[Model], options: ExtractOptions, settings: Settings, failed: list[str]
) -> Iterator[Captioned]:
    """A photo that cannot be read is named, added to `failed` and left out."""
    drafts, captioner = file_drafts(photos, settings), open_captioner(models, options, settings)
    decoding = settings.get(DecodeOptions, {"beam_size": 1} if models[0].is_transformers else None)
    with console.progress("Captioning", len(photos)) as advance:
        for photo, result in zip(photos, captioner.captions(photos, decoding, drafts), strict=True):
            advance(1)
            if isinstance(result, CsanError):
                console.warn(f"{photo} was left out: {result}.")
                failed.append(str(photo))
            else:
                yield Captioned(str(photo), result)
    warn_of_missing_drafts(captioner.without_draft, len(photos))


def split_rows(path: Path, split: str, models: Sequence[Model], settings: Settings) -> list[int]:
    """The rows of a feature file that are in a split: by the model's run where it has one, as `evaluate` does."""
    if not (name := split_named(split)):
        raise unknown("split", split, SPLITS)
    if not (rows := list(corpus_of(models[0].run, settings | {"features": path}).splits[name])):
        raise CsanError(f"The {name} split is empty. Choose another --split.")
    return rows


def generate_rows(
    features: FeatureFile, rows: Sequence[int], models: Sequence[Model], settings: Settings, with_draft: bool = True
) -> Iterator[Generation]:
    ensemble, drafts = Ensemble.load(models, settings.compute), None
    if source := DraftSource.for_model(models[0], settings.get(DraftOptions)):
        stage = DraftStage(source, features)
        drafts = stage.drafts(rows, settings.compute, lambda: ensemble.index)
        stage.describe(rows, drafts, "photo")
    seed_sampling(settings.values.get("seed", 0))
    for part in chunks(rows, _ROWS_AT_ONCE):
        yield from ensemble.generate_rows(features, part, settings.get(DecodeOptions), drafts, with_draft)


def caption_rows(
    path: Path, models: Sequence[Model], settings: Settings, split: str | None = None
) -> Iterator[Captioned]:
    with FeatureFile(path) as features:
        rows = split_rows(path, split, models, settings) if split else range(len(features))
        for row, generated in zip(rows, generate_rows(features, rows, models, settings), strict=True):
            yield Captioned(features.ids[row], generated.captions())
