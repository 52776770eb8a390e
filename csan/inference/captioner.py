"""The Python interface: load a model, caption photos."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import tee
from pathlib import Path
from typing import overload

import numpy as np
from PIL import Image

from csan.data.batches import chunks
from csan.data.fingerprint import IMPORTED, Fingerprint
from csan.data.region_batch import RegionBatch
from csan.data.regions import Regions
from csan.device import Compute
from csan.errors import CsanError
from csan.extract.choice import declared, inherit
from csan.extract.extractor import Extractor
from csan.extract.options import ExtractOptions
from csan.extract.photos import Photo
from csan.inference.ensemble import Ensemble
from csan.inference.generation import Generation
from csan.model_file import ModelInfo
from csan.models.options import DecodeOptions
from csan.project.runs import find_model

_PHOTOS_AT_ONCE = 16


@dataclass(frozen=True)
class Caption:
    caption: str
    draft: str  # the base model's, which the second pass rewrote
    log_prob: float  # of `caption`, its end included

    def __str__(self) -> str:
        return self.caption


def as_captions(models: Ensemble, generated: Generation) -> list[Caption]:
    draft = models.text(generated.draft)
    return [Caption(models.text(words), draft, value) for words, value in zip(*generated[:2], strict=True)]


def extractor_for(info: ModelInfo, options: ExtractOptions, model: object) -> Fingerprint:
    if info.extractor.name != IMPORTED:
        return inherit(info.extractor, options, model)
    if not options.extractor:
        raise CsanError(
            f"{model} was trained on imported features, so it cannot caption a new photo. "
            "Name the extractor that made them (--extractor detectron2-vg), or caption --features FEATS.h5."
        )
    return declared(options)


class PhotoCaptioner:
    """Some models, and the extractor that they were trained with."""

    def __init__(self, models: Ensemble, options: ExtractOptions) -> None:
        self.models = models
        self.fingerprint = extractor_for(models.info, options, models.paths[0])

    @cached_property
    def extractor(self) -> Extractor:
        return Extractor(self.fingerprint, self.models.compute)

    def regions(self, photos: Iterable[Photo]) -> Iterator[Regions | CsanError]:
        for result in self.extractor(photos):
            if isinstance(result, Regions) and result.features.shape[1] != self.models.info.feature_width:
                raise CsanError(
                    f"{self.fingerprint.name} makes {result.features.shape[1]}-wide features, and the model was "
                    f"trained on {self.models.info.feature_width}-wide ones. Name the extractor that made those."
                )
            yield result

    def captions(self, photos: Iterable[Photo], options: DecodeOptions) -> Iterator[list[Caption] | CsanError]:
        """Each photo's captions, best first, or why it has none; in order, and in constant memory."""
        for batch in chunks(self.regions(photos), _PHOTOS_AT_ONCE):
            good = [each.features for each in batch if isinstance(each, Regions)]
            generated = iter(self.models.generate(RegionBatch.pad(good), options) if good else [])
            for each in batch:
                yield each if isinstance(each, CsanError) else as_captions(self.models, next(generated))


class Captioner:
    """Captions photos with a trained model.

    >>> captioner = Captioner.load("runs/my-run")
    >>> captioner.caption("photo.jpg").caption
    """

    def __init__(self, reader: PhotoCaptioner) -> None:
        """Use `Captioner.load`."""
        self._reader = reader

    @classmethod
    def load(
        cls,
        path: str | Path | Sequence[str | Path] = "starter",
        *,
        device: str = "auto",
        precision: str = "auto",
        extractor: str | None = None,
        weights: str | Path | None = None,
    ) -> "Captioner":
        """`path` is a run folder, a model file or "starter"; several make an ensemble.

        `weights` locates the extractor's weights if they have moved. `extractor` names the one that made a
        model's imported features. Raises CsanError, whose message gives the remedy.
        """
        paths = [find_model(each) for each in ([path] if isinstance(path, str | Path) else path)]
        options = ExtractOptions(extractor, None if weights is None else str(weights))
        return cls(PhotoCaptioner(Ensemble(paths, Compute(device, precision)), options))

    @overload
    def caption(  # type: ignore[overload-overlap]
        self, photos: Photo, *, beam_size: int = ..., length_penalty: float | None = ..., no_repeat: int = ...
    ) -> Caption: ...
    @overload
    def caption(
        self, photos: Iterable[Photo], *, beam_size: int = ..., length_penalty: float | None = ..., no_repeat: int = ...
    ) -> list[Caption]: ...
    def caption(
        self,
        photos: Photo | Iterable[Photo],
        *,
        beam_size: int = DecodeOptions.beam_size,
        length_penalty: float | None = DecodeOptions.length_penalty,
        no_repeat: int = DecodeOptions.no_repeat,
    ) -> Caption | list[Caption]:
        """One caption for one photo, or a list for many, which are batched.

        A photo is a path, a PIL image, or an RGB array (H, W, 3) of uint8 or of floats from 0 to 1.
        """
        single = isinstance(photos, str | Path | Image.Image) or (isinstance(photos, np.ndarray) and photos.ndim < 4)
        given, named = tee([photos] if single else photos)  # type: ignore[arg-type]
        options = DecodeOptions(beam_size, length_penalty, no_repeat)
        captions: list[Caption] = []
        for photo, result in zip(named, self._reader.captions(given, options), strict=True):  # type: ignore[arg-type]
            if isinstance(result, CsanError):
                name = photo if isinstance(photo, str | Path) else f"photo {len(captions)}"
                raise CsanError(f"Cannot caption {name}: {result}.")
            captions.append(result[0])
        return captions[0] if single else captions
