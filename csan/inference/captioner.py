"""The one captioner: of the command, the server, the review app and Python. It loads its model when it must."""

import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import repeat
from typing import Any, Literal, TypedDict, Unpack, overload

import numpy as np

from csan import console
from csan.data.batches import chunks
from csan.data.photos.load import Photo, is_one_photo, rereadable
from csan.decoding.options import DecodeOptions
from csan.errors import CsanError, unknown
from csan.extract.options import ExtractOptions
from csan.files import digest
from csan.inference import kept_captions
from csan.inference.choice import least_confidence, models_key, open_captioner, warn_of_changed_plugins
from csan.inference.draft_source import FILE, DraftSource
from csan.inference.generation import Caption, as_sentence
from csan.inference.interface import Captions, PhotoCaptioner, Request
from csan.keys import stage_key
from csan.model_file import read_info
from csan.project.models import Model, Server, locate
from csan.project.settings import DraftOptions, MachineOptions, Settings, path_text
from csan.text.mentions import Mention, parse_mentions

_AT_ONCE = 128  # requests that are looked up together
_NOTHING_ASKED = Request()[2:-1]

PathLike = str | os.PathLike[str]
Mentions = str | Sequence[str] | None  # one photo's


class Decoding(TypedDict, total=False):
    beam_size: int
    length_penalty: float | None
    no_repeat: int
    beam_groups: int
    diversity: float
    consensus: bool | None
    fusion: float | None
    sentence_case: bool


class Captioner:
    """Captions photos with a trained model. Threads may share one, and their calls then take turns.

    >>> captioner = Captioner.load("runs/my-run")
    >>> captioner.caption("photo.jpg").caption
    """

    def __init__(self, models: Sequence[Model], extraction: ExtractOptions, settings: Settings) -> None:
        """In Python, use `Captioner.load`."""
        self.models, self._extraction, self.settings = models, extraction, settings
        self.name = "+".join(each.public_name for each in models)
        self.decoding = settings.get(DecodeOptions, models[0].decoding)
        self._drafting = settings.get(DraftOptions)
        self._source = DraftSource.for_model(models[0], self._drafting)
        self._info = read_info(models[0].file) if models[0].is_own else None
        self._turn = threading.RLock()
        self.computed = 0  # how many of the results of `captions` the cache did not have
        if self._info and self._drafting.prompt is not None and not (self._source and self._source.prompt is not None):
            console.warn("--prompt is for a transformers model or a server, so it is not used.")
        warn_of_changed_plugins(models)

    @property
    def has_keywords(self) -> bool:
        return bool(self._info and self._info.open_vocabulary)

    @property
    def has_confidence(self) -> bool:
        return not isinstance(self.models[0], Server)

    @property
    def least_confidence(self) -> float | None:
        """Below this, a caption is more likely plain wrong than not. None where confidence is not calibrated."""
        return least_confidence(self.models[0], self._info.decoding(self.decoding)) if self._info else None

    @cached_property
    def reader(self) -> PhotoCaptioner:
        """The loaded model."""
        compute = replace(self.settings.compute, captioning=True)
        reader = open_captioner(self.models, self._extraction, self._drafting, compute)
        if self._source and not reader.rewrites(self.decoding):
            console.warn(f"{self.models[0]} captions with its base alone, so the drafts do not change its captions.")
        return reader

    @classmethod
    def load(
        cls,
        path: PathLike | Sequence[PathLike] = "starter-large",
        *,
        device: str = "auto",
        precision: str = "auto",
        extractor: str | None = None,
        weights: PathLike | None = None,
        drafts_from: PathLike | None = None,
        prompt: str | None = None,
        word_list: PathLike | None = None,
    ) -> "Captioner":
        """`path` is a run, a model file, a starter's name, a hub id or a server; several make an ensemble.

        `weights` locates the extractor's weights if they have moved. `extractor` names the one that made a
        model's imported features. `drafts_from` is a model or "neighbours", and `prompt` is for a transformers model.
        `word_list` is a file of the things to name. Raises CsanError, whose message gives the remedy.
        """
        names = path if isinstance(path, list | tuple) and path else [path]
        models = [locate(path_text("path", each)) for each in names]
        extraction = ExtractOptions(extractor, None if weights is None else path_text("weights", weights))
        files = {"drafts_from": drafts_from, "word_list": word_list}
        given = {name: path_text(name, value) for name, value in files.items() if value is not None}
        settings = Settings({"device": device, "precision": precision, "prompt": prompt, **given})
        return cls(models, extraction, settings).for_any_photo()

    def for_any_photo(self) -> "Captioner":
        """Load it, for photos that come without names, and meet any mistake in its options."""
        if (source := DraftSource.given(self._drafting)) and source.kind == FILE:
            raise CsanError("drafts_from takes a model or 'neighbours'. Give a text with caption(photo, draft=...).")
        self.reader.check(self.decoding)
        return self

    def warm_up(self) -> None:
        """Load the extractor and all else now, so that the first photo is as quick as the rest."""
        with self._turn:
            self.reader.warm_up(self.decoding)

    def kept(self, requests: Sequence[Request]) -> list[kept_captions.Kept | None]:
        """The captions that the cache has. It loads no model."""
        keys = list(map(self._key_of, requests))
        found = kept_captions.recall(keys)
        return list(map(found.get, keys))

    def captions(self, requests: Iterable[Request]) -> Iterator[Captions]:
        """Through the cache, in order. There may be more than `n_best`: the search's other beams."""
        for some in chunks(requests, _AT_ONCE):
            keys = list(map(self._key_of, some))
            known: dict[str | int, Captions] = {
                key: kept.captions() for key, kept in kept_captions.recall(keys).items()
            }
            names = [key or place for place, key in enumerate(keys)]  # copies of a picture share one
            todo = {name: request for name, request in zip(names, some, strict=True) if name not in known}
            fresh = self._computed(todo.values())
            for name, key in zip(names, keys, strict=True):
                if name not in known:
                    known[name] = result = next(fresh)
                    self.computed += 1
                    photo, identity = todo[name].photo, todo[name].identity
                    if identity and identity.still_fits(photo) and not isinstance(result, CsanError):
                        kept_captions.keep(key, result)
                yield known[name]

    def _computed(self, requests: Iterable[Request]) -> Iterator[Captions]:
        """The model is loaded when the first is asked for."""
        yield from self.reader.captions(requests, self._with_alternatives(self.decoding))

    def _with_alternatives(self, options: DecodeOptions) -> DecodeOptions:
        """Every beam is kept, so that `review` and `caption` share one search. A wider one would change the best."""
        options = self._info.decoding(options) if self._info else options
        plain_search = self._info and not options.temperature and options.beam_groups == 1
        return replace(options, n_best=options.beams) if plain_search else options

    @cached_property
    def _key(self) -> str:
        """All that decides a photo's captions, besides its request."""
        decoding = self._with_alternatives(self.decoding)
        groups = decoding, self._drafting, self._extraction, self.settings.get(MachineOptions)
        models = models_key(self.models, self._drafting)
        return stage_key("caption", *groups, models=models, code=kept_captions.code_digest())[:24]

    def _key_of(self, request: Request) -> str:
        if not request.identity:
            return ""
        asked = request[2:-1]  # all but the photo itself
        return self._key + request.identity.view + ("" if asked == _NOTHING_ASKED else digest(asked))

    @overload
    def caption(  # type: ignore[overload-overlap]
        self,
        photos: Photo,
        *,
        draft: str | None = ...,
        mention: Mentions = ...,
        n_best: None = ...,
        **decoding: Unpack[Decoding],
    ) -> Caption: ...
    @overload
    def caption(  # type: ignore[overload-overlap]
        self,
        photos: Photo,
        *,
        draft: str | None = ...,
        mention: Mentions = ...,
        n_best: int,
        **decoding: Unpack[Decoding],
    ) -> list[Caption]: ...
    @overload
    def caption(
        self,
        photos: Iterable[Photo],
        *,
        draft: Sequence[str | None] | None = ...,
        mention: Sequence[Mentions] | None = ...,
        n_best: None = ...,
        **decoding: Unpack[Decoding],
    ) -> list[Caption]: ...
    @overload
    def caption(
        self,
        photos: Iterable[Photo],
        *,
        draft: Sequence[str | None] | None = ...,
        mention: Sequence[Mentions] | None = ...,
        n_best: int,
        **decoding: Unpack[Decoding],
    ) -> list[list[Caption]]: ...
    @overload
    def caption(
        self,
        photos: Any,
        *,
        errors: Literal["raise", "return"],
        draft: Any = ...,
        mention: Any = ...,
        n_best: int | None = ...,
        **decoding: Unpack[Decoding],
    ) -> Any: ...
    def caption(
        self,
        photos: Any,
        *,
        draft: Any = None,
        mention: Any = None,
        n_best: int | None = None,
        errors: str = "raise",
        **decoding: Unpack[Decoding],
    ) -> Any:
        """One caption for one photo, or a list for many, which are batched. With `n_best`, a list in place of each.

        A photo is a path, a file's bytes, an open binary file, a PIL image, or an RGB array (H, W, 3) of uint8 or of
        floats from 0 to 1. `draft` is a text for the second pass to rewrite, and `mention` is a text, or several, that
        the caption must contain. For many photos, each is a list with an entry or None for each photo.
        With errors="return", a CsanError stands in the place of a photo that cannot be captioned.
        """
        for name in decoding.keys() - Decoding.__annotations__.keys():
            raise unknown("option", name, Decoding.__annotations__)
        if errors not in ("raise", "return"):
            raise unknown("errors", errors, ("raise", "return"))
        options = DecodeOptions.of({**self.decoding.flat(), **decoding, "n_best": 1 if n_best is None else n_best})
        stacked = isinstance(photos, np.ndarray) and photos.ndim == 4
        single = (is_one_photo(photos) and not stacked) or isinstance(photos, dict) or not isinstance(photos, Iterable)
        many = [photos] if single else photos if draft is None and mention is None else list(photos)
        drafts = repeat(None) if draft is None else _drafts([draft] if single else draft, len(many))
        mentions = repeat(()) if mention is None else _mentions([mention] if single else mention, len(many))
        if draft is not None and self._info and not self.reader.rewrites(options):
            console.warn(f"{self.models[0]} captions with its base alone, so the draft is not used.")

        asked: list[tuple[str, list[str]]] = []  # each photo's name and its mentions' texts

        def requests() -> Iterator[Request]:
            for photo, own_drafts, own in zip(many, drafts, mentions, strict=False):
                name = str(photo) if isinstance(photo, str | os.PathLike) else f"photo {len(asked)}"
                asked.append((name, [each.text for each in own]))
                yield Request(rereadable(photo), None, own_drafts, own)

        results: list[Any] = []
        with self._turn:
            for place, result in enumerate(self.reader.captions(requests(), self._with_alternatives(options))):
                name, typed = asked[place]
                if not isinstance(result, CsanError):
                    result = [as_sentence(each, typed) for each in result] if decoding.get("sentence_case") else result
                    results.append(result[0] if n_best is None else result[:n_best])
                elif errors == "return":
                    results.append(result)
                else:
                    raise CsanError(f"Cannot caption {name}: {result}.")
        return results[0] if single else results


def _drafts(texts: object, photos: int) -> list[list[str]]:
    if not (isinstance(texts, list | tuple) and len(texts) == photos and all(isinstance(t, str | None) for t in texts)):
        raise CsanError("draft takes a text for one photo, and for several a list with a text or None for each.")
    return [[text] if text else [] for text in texts]


def _mentions(given: object, photos: int) -> list[list[Mention]]:
    if isinstance(given, list | tuple) and len(given) == photos:
        lists = [[each] if isinstance(each, str) else each or [] for each in given]
        if all(isinstance(each, list | tuple) and all(isinstance(text, str) for text in each) for each in lists):
            return list(map(parse_mentions, lists))
    raise CsanError("mention takes a text or a list of them for one photo, and for several a list with one such each.")
