"""Settling on one extractor. The choice depends on options and the installation, never on the network."""

from dataclasses import replace
from pathlib import Path

from csan import console
from csan.data.fingerprint import IMPORTED, Fingerprint
from csan.errors import CsanError, unknown
from csan.extract.options import EXTRACTORS, GET_DETECTRON2, ExtractOptions, has_detectron2
from csan.extract.weights import find_weights, is_url
from csan.files import file_digest


def choose(options: ExtractOptions) -> Fingerprint:
    """The extractor that the options ask for, with its weights fetched and hashed."""
    name = options.extractor or ("detectron2" if has_detectron2() else "detr")
    if not options.extractor and name == "detr":
        console.note(f"Detectron2 is not installed, so the extractor is detr. To get it: {GET_DETECTRON2}")
    source = options.weights or EXTRACTORS[name].weights
    wanted = Fingerprint(name, options.settings(name), source=source)
    weights = weights_of(wanted, trusted=True)
    source = str(Path(source).resolve()) if not is_url(source) and Path(source).exists() else source
    return replace(wanted, weights=file_digest(weights), source=source)


def inherit(stored: Fingerprint, options: ExtractOptions, owner: object) -> Fingerprint:
    """The extractor of an existing file or model, after checking that the options do not contradict it."""
    if stored.name == IMPORTED:
        raise CsanError(f"{owner} holds imported features, so csan cannot make more like them. Use a new file.")
    if stored.name not in EXTRACTORS:
        raise unknown(f"extractor in {owner}:", stored.name, EXTRACTORS)
    name = options.extractor or stored.name
    wanted = replace(stored, name=name, settings=options.settings(name, stored))
    if options.weights and name == stored.name:
        wanted = choose(ExtractOptions(name, options.weights, **wanted.settings))
    if not wanted.matches(stored):
        asked = name if name != stored.name else wanted
        raise CsanError(f"{owner} was made with {stored}, not {asked}. Leave that option out, or use a new file.")
    return replace(wanted, weights=stored.weights)


def declared(options: ExtractOptions) -> Fingerprint:
    """The extractor that a user says made some features. Nothing can check its weights."""
    if not options.extractor:
        return Fingerprint(IMPORTED)
    source = options.weights or EXTRACTORS[options.extractor].weights
    source = str(Path(source).resolve()) if Path(source).exists() else source
    return Fingerprint(options.extractor, options.settings(options.extractor), source=source)


def weights_of(extractor: Fingerprint, trusted: bool = False) -> Path:
    """Fetch the weights, and check that they are the ones in the fingerprint.

    A fingerprint may come from a downloaded file, so a URL in it is not fetched unless `trusted`.
    """
    kind = EXTRACTORS[extractor.name]
    if kind.needs_detectron2 and not has_detectron2():
        raise CsanError(
            f"The {extractor.name} extractor needs Detectron2. Install it with: {GET_DETECTRON2}\n"
            "Or extract without it: csan extract images feats.h5 --extractor detr"
        )
    source = extractor.source or kind.weights
    try:
        path = find_weights(source, kind.hub_file, download=trusted or not is_url(source) or source == kind.weights)
    except CsanError as error:
        other = "grid" if extractor.name == "detr" else "detr"
        raise CsanError(
            f"No weights for {extractor.name}: {error}.\nGive a copy with --weights FILE, "
            f"or use another extractor: csan extract images feats.h5 --extractor {other}"
        ) from error
    if extractor.weights and file_digest(path) != extractor.weights:
        raise CsanError(f"{source} is no longer the weights of {extractor}. Give the original with --weights FILE.")
    return path
