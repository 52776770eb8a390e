"""The caption stage: photos, or the rows of a feature file, to captions."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from csan import console
from csan.data.batches import chunks
from csan.data.feature_file import FeatureFile
from csan.errors import CsanError
from csan.extract.options import ExtractOptions
from csan.inference.captioner import Caption, PhotoCaptioner, as_captions
from csan.inference.ensemble import Ensemble, seed_sampling
from csan.models.options import DecodeOptions
from csan.project.runs import find_model
from csan.project.settings import Settings

_ROWS_AT_ONCE = 4096


class Captioned(NamedTuple):
    image: str  # a photo's path, or an id in a feature file
    captions: list[Caption]  # best first


def load_models(names: Sequence[str], settings: Settings) -> Ensemble:
    paths = [find_model(name) for name in names] or [find_model(settings.path("run"))]
    seed_sampling(settings.values.get("seed", 0))
    return Ensemble(paths, settings.compute)


def caption_photos(
    photos: Sequence[Path], models: Ensemble, options: ExtractOptions, settings: Settings, failed: list[str]
) -> Iterator[Captioned]:
    """A photo that cannot be read is named, added to `failed` and left out."""
    reader = PhotoCaptioner(models, options)
    with console.progress("Captioning", len(photos)) as advance:
        for photo, result in zip(photos, reader.captions(photos, settings.get(DecodeOptions)), strict=True):
            advance(1)
            if isinstance(result, CsanError):
                console.warn(f"{photo} was left out: {result}.")
                failed.append(str(photo))
            else:
                yield Captioned(str(photo), result)


def caption_rows(path: Path, models: Ensemble, settings: Settings) -> Iterator[Captioned]:
    with FeatureFile(path) as features:
        for rows in chunks(range(len(features)), _ROWS_AT_ONCE):
            for row, generated in zip(
                rows, models.generate_rows(features, rows, settings.get(DecodeOptions)), strict=True
            ):
                yield Captioned(features.ids[row], as_captions(models, generated))
