"""The captioner that stands for some models, and what can be said of it without torch."""

from collections.abc import Sequence

from csan import console, hub
from csan.decoding.options import DecodeOptions
from csan.device import Compute
from csan.errors import CsanError
from csan.extract.options import ExtractOptions
from csan.inference import confidence
from csan.inference.draft_source import FILE, NEIGHBOURS, DraftSource, check_depth
from csan.inference.interface import PhotoCaptioner
from csan.model_file import read_info
from csan.project.models import STARTERS, Model, Server
from csan.project.run_files import INDEX
from csan.project.settings import DraftOptions
from csan.text.english import listed


def least_confidence(model: Model, options: DecodeOptions) -> float:
    """The confidence below which a caption from one of csan's models is more likely plain wrong than not."""
    mode = confidence.mode(True, bool(options.consensus))
    return confidence.calibration(model.calibrations(), mode).least


def models_key(models: Sequence[Model], drafting: DraftOptions, depth: int = 0) -> list[object]:
    """The models, what their confidence rests on, and the same for each model that drafts for them."""
    first = models[0]
    check_depth(depth, first)
    source = DraftSource.for_model(first, drafting)
    key: list[object] = [[each.digest() for each in models], source and [source.kind, source.prompt]]
    key += [first.calibrations(), first.run and (first.run.folder / INDEX).exists()]
    if source and source.is_model:
        key += models_key([source.model()], DraftOptions(prompt=source.prompt), depth + 1)
    return key


def warn_of_changed_plugins(models: Sequence[Model]) -> None:
    for model in models:
        code = read_info(model.file).options.code() if model.run else {}
        if model.run and any(model.run.key.get(name) != value for name, value in code.items() if "+" in value):
            console.warn(f"A plugin's code has changed since {model} was trained, so its captions may be wrong.")


def _announce_downloads(model: Model, extraction: ExtractOptions) -> None:
    """Before the first of them starts, so that a user can stop and choose the small starter."""
    info = read_info(model.file)
    needed = [extraction.weights or info.extractor.source, (info.options.language_model or "").partition("@")[0]]
    if missing := hub.to_download(needed):
        console.note(
            f"To caption photos, {model} downloads {listed(missing)} from the Hugging Face hub, once. "
            "--model starter is far smaller, and less often right."
        )


def open_captioner(
    models: Sequence[Model], extraction: ExtractOptions, drafting: DraftOptions, compute: Compute, depth: int = 0
) -> PhotoCaptioner:
    first = models[0]
    check_depth(depth, first)
    source = DraftSource.for_model(first, drafting)
    if len(models) == 1 and not first.is_own:
        if source:
            raise CsanError(f"{first} is {first.kind}, so it has no second pass to take a draft.")
        if isinstance(first, Server):
            from csan.inference.remote import RemoteCaptioner

            return RemoteCaptioner(first, drafting.prompt)
        from csan.inference.hub import HubCaptioner

        return HubCaptioner(first, drafting.prompt, compute)
    if first.file == STARTERS["starter-large"]:
        _announce_downloads(first, extraction)
    from csan.inference.ensemble import Ensemble
    from csan.inference.neighbour_drafts import Neighbours
    from csan.inference.own import Drafter, OwnCaptioner

    ensemble = Ensemble.load(models, compute)

    def drafter() -> Drafter | None:
        if source is None or source.kind == FILE:  # a file knows its photos by name, so the caller looks them up
            return None
        if source.kind == NEIGHBOURS:
            return Neighbours(ensemble.index, ensemble.info.extractor), DecodeOptions()
        model, prompt = source.model(), DraftOptions(prompt=source.prompt)
        return open_captioner([model], ExtractOptions(), prompt, compute, depth + 1), DecodeOptions.of(model.decoding)

    return OwnCaptioner(ensemble, extraction, drafter)
