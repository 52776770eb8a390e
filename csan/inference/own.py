"""csan's own models as a captioner: the extractor, the source of drafts and the model, in that order."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, tee

from PIL import Image

from csan.cores import photos_at_once, side_by_side
from csan.data.batches import chunks
from csan.data.features.fingerprint import IMPORTED, Fingerprint
from csan.data.features.regions import Regions
from csan.data.photos.load import Photo
from csan.decoding.options import DecodeOptions
from csan.errors import CsanError
from csan.extract.choice import declared, inherit
from csan.extract.extractor import Extractor
from csan.extract.options import ExtractOptions
from csan.inference.batch import batches_of
from csan.inference.ensemble import Ensemble
from csan.inference.generation import Caption
from csan.inference.interface import Captions, PhotoCaptioner, Request
from csan.model_file import ModelInfo
from csan.project.kept_features import KeptFeatures

Drafter = tuple[PhotoCaptioner, DecodeOptions]
_PHOTOS_AT_ONCE = 16


def extractor_for(info: ModelInfo, options: ExtractOptions, model: object) -> Fingerprint:
    if info.extractor.name != IMPORTED:
        return inherit(info.extractor, options, model)
    if not options.extractor:
        raise CsanError(
            f"{model} was trained on imported features, so it cannot caption a new photo. "
            "Name the extractor that made them (--extractor detectron2-vg), or caption --features FEATS.h5."
        )
    return declared(options)


class OwnCaptioner(PhotoCaptioner):
    def __init__(
        self, models: Ensemble, options: ExtractOptions, drafter: Callable[[], Drafter | None] = lambda: None
    ) -> None:
        """`drafter` is called when a photo first needs it."""
        self.models, self._options, self._open_drafter = models, options, drafter

    @cached_property
    def fingerprint(self) -> Fingerprint:
        return extractor_for(self.models.info, self._options, self.models.name)

    @cached_property
    def extractor(self) -> Extractor:
        return Extractor(self.fingerprint, self.models.compute)

    @cached_property
    def _kept(self) -> KeptFeatures:
        return KeptFeatures(self.fingerprint, self.models.compute)

    @cached_property
    def _drafter(self) -> Drafter | None:
        return self._open_drafter()

    def reads(self, extractor: Fingerprint, width: int) -> bool:
        return self.models.info.extractor.matches(extractor) and self.models.info.feature_width == width

    def rewrites(self, options: DecodeOptions) -> bool:
        return any(model.second and fusion < 1 for model, fusion in self.models.weighted(options))

    def check(self, options: DecodeOptions) -> None:
        _ = self.fingerprint, self.models.tagger(options.word_list)

    def warm_up(self, options: DecodeOptions) -> None:
        if self._drafter:
            self._drafter[0].warm_up(self._drafter[1])
        list(self.captions([Request(Image.new("RGB", (64, 64), "grey"), drafts=["a photo"])], options))

    def captions(self, requests: Iterable[Request], options: DecodeOptions) -> Generator[Captions, None, None]:
        at_once = photos_at_once() if self.models.compute.int8 else _PHOTOS_AT_ONCE
        for batch in chunks(self._ready(requests), min(self.models.batch_size(options), at_once)):
            good = self.with_drafts([each for each in batch if isinstance(each, Request)])
            found = iter(self._caption(good, options) if good else [])
            yield from (each if isinstance(each, CsanError) else next(found) for each in batch)

    def _caption(self, requests: Sequence[Request], options: DecodeOptions) -> list[list[Caption]]:
        batches = batches_of(self.models, requests, options)
        self.without_draft += sum(each.lacks_draft(photo) for each in batches for photo in range(len(each.requests)))
        return list(chain.from_iterable(side_by_side(lambda each: each.captions(each.generate()), batches)))

    def regions(self, photos: Iterable[Photo]) -> Iterator[Regions | CsanError]:
        return self._checked(self.extractor(photos))

    def _checked(self, results: Iterable[Regions | CsanError]) -> Iterator[Regions | CsanError]:
        for result in results:
            if isinstance(result, Regions) and result.features.shape[1] != self.models.info.feature_width:
                raise CsanError(
                    f"{self.fingerprint.name} makes {result.features.shape[1]}-wide features, and the model was "
                    f"trained on {self.models.info.feature_width}-wide ones. Name the extractor that made those."
                )
            yield result

    def with_drafts(self, requests: Sequence[Request]) -> Sequence[Request]:
        """Requests that have features, with the source's drafts where they came with none."""
        if all(each.drafts is not None for each in requests) or not self._drafter:
            return requests
        (drafter, options), info = self._drafter, self.models.info
        shared = drafter.reads(info.extractor, info.feature_width)
        asked = [
            Request(each.photo, each.features if shared else None, identity=each.identity)
            for each in requests
            if each.drafts is None
        ]
        found = (
            [] if isinstance(each, CsanError) else list(map(str, each)) for each in drafter.captions(asked, options)
        )
        return [each._replace(drafts=next(found)) if each.drafts is None else each for each in requests]

    def _ready(self, requests: Iterable[Request]) -> Iterator[Request | CsanError]:
        """Each request with its features, or why it cannot be captioned."""
        remaining = iter(requests)
        if (first := next(remaining, None)) is None:
            return
        requests = chain([first], remaining)
        for each in self._extracted(requests, bool(first.identity)) if first.features is None else requests:
            try:
                if isinstance(each, Request):
                    self.models.required(each.mentions)
                yield each
            except CsanError as error:
                yield error

    def _extracted(self, requests: Iterable[Request], keep: bool) -> Iterator[Request | CsanError]:
        requests, ahead = tee(requests)
        if keep:
            found = self._checked(self._kept.through(((each.photo, each.identity) for each in ahead), self.regions))
        else:
            found = self.regions(each.photo for each in ahead)
        for request, regions in zip(requests, found, strict=True):
            yield regions if isinstance(regions, CsanError) else request._replace(features=regions.features)
