"""A word list with each thing's place in the backbone's space: making it, keeping it, and reading a user's own."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields
from pathlib import Path

import inflection
import numpy as np

from csan import console, hub
from csan.data.captions.rows import read_table
from csan.data.features.fingerprint import Fingerprint
from csan.device import Compute
from csan.errors import CsanError, reason
from csan.extract.choice import weights_of
from csan.files import cache_folder, digest, read_json, user_path
from csan.inference.clip import Clip
from csan.inference.index import unit
from csan.model_file import WORDS, damaged, read_arrays, read_info, read_part, write_arrays
from csan.project.models import STARTERS, Model
from csan.text.things import SHIPPED, TAGS, Thing, format_things, parse_things

MOST_THINGS, _LONGEST_NAME = 20_000, 80
_FORMAT, _VERSION, _AT_ONCE = "csan-words", 1, 512
_PROMPT = "a photo of a {}."


@dataclass(frozen=True)
class WordList:
    text: np.ndarray  # UTF-8, as things.tsv
    codes: np.ndarray  # (things, P) int8, which `scale` and `centre` (P,) turn into vectors
    scale: np.ndarray
    centre: np.ndarray
    projection: np.ndarray  # (D + 1, P) from a standardised region 0 to that space; empty where it lies there already
    weights: np.ndarray = field(default_factory=lambda: np.zeros(4, np.float32))  # of `Tagger.chances`
    biases: np.ndarray = field(default_factory=lambda: np.zeros(0, np.float32))  # (things,) there; empty if unfitted
    # See hints.py: V words in UTF-8, with spaces between; the photos' centre (D,); and (D + 1, V), with a bias last.
    hint_words: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint8))
    hint_centre: np.ndarray = field(default_factory=lambda: np.zeros(0, np.float32))
    hint_weights: np.ndarray = field(default_factory=lambda: np.zeros((1, 0), np.float16))

    @property
    def things(self) -> list[Thing]:
        return parse_things(self.text.tobytes().decode())

    @property
    def vectors(self) -> np.ndarray:
        return self.codes * self.scale + self.centre

    def arrays(self) -> dict[str, np.ndarray]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    def placed(self, photos: np.ndarray) -> np.ndarray:
        """(B, D) from `whole_photo` to (B, P), of unit length."""
        if self.projection.size:
            standard = (photos - photos.mean(1, keepdims=True)) / photos.std(1, keepdims=True).clip(min=1e-6)
            photos = standard @ self.projection[:-1] + self.projection[-1]
        return unit(photos)


def pack(things: Sequence[Thing], vectors: np.ndarray, projection: np.ndarray) -> WordList:
    centre = vectors.mean(0)
    scale = np.abs(vectors - centre).max(0).clip(min=1e-9) / 127
    text = np.frombuffer(format_things(things).encode(errors="replace"), np.uint8)
    return WordList(text, ((vectors - centre) / scale).round().astype(np.int8), scale, centre, projection)


def stored_words(path: Path) -> WordList:
    try:
        words = WordList(**read_part(path, WORDS))
        hints_fit = words.hint_weights.shape == (len(words.hint_centre) + 1, len(words.hint_words.tobytes().split()))
        if len(words.things) != len(words.vectors) or words.biases.size not in (0, len(words.codes)) or not hints_fit:
            raise ValueError("the parts of its word list do not fit together")
    except (TypeError, ValueError) as error:
        raise damaged(path, reason(error)) from error
    return words


def is_aligned(extractor: Fingerprint) -> bool:
    """Whether its features share a space with texts."""
    weights = weights_of(extractor) if extractor.name == "grid" else None
    return bool(weights and read_json(weights.with_name("config.json")).get("model_type") in ("siglip", "clip"))


def check_aligned(extractor: Fingerprint) -> None:
    if not is_aligned(extractor):
        raise CsanError(
            f"--open-vocabulary needs features that are aligned with text, and these are from {extractor}. Make "
            "some with: csan extract IMAGES NEW.h5 --extractor grid --weights google/siglip2-base-patch16-224"
        )


def shipped_words(extractor: Fingerprint, compute: Compute) -> WordList:
    """starter-large holds them for its own backbone, which saves a quarter of an hour on a CPU."""
    starter = STARTERS["starter-large"]
    if (
        starter.is_file()
        and (info := read_info(starter)).open_vocabulary
        and info.extractor.weights == extractor.weights
    ):
        return stored_words(starter)
    return _embedded(parse_things(SHIPPED.read_text("utf-8")), extractor, compute)


def shipped_tags(extractor: Fingerprint, compute: Compute) -> WordList:
    return _embedded([Thing(name, "") for name in TAGS.read_text("utf-8").splitlines()], extractor, compute)


def listed_words(path: str, extractor: Fingerprint, compute: Compute) -> WordList:
    """A user's list: a name a line, or a table with a `name` column, and perhaps `plural` and `broader`."""
    things: dict[str, Thing] = {}
    for where, row in read_table(user_path(path), ("name", "plural", "broader")):
        name, plural, broader = (" ".join(" ".join(row.get(key, [])).split()) for key in ("name", "plural", "broader"))
        if max(len(name), len(plural)) > _LONGEST_NAME or len(things) == MOST_THINGS:
            raise CsanError(f"{where}: a word list has at most {MOST_THINGS:,} names, of {_LONGEST_NAME} characters.")
        if name:
            things.setdefault(name.casefold(), Thing(name, plural or inflection.pluralize(name), "", broader))
    if not things:
        raise CsanError(f"{path} lists nothing. Give a name a line, or a table with a column called name.")
    return _embedded(list(things.values()), extractor, compute)


def _embedded(things: Sequence[Thing], extractor: Fingerprint, compute: Compute) -> WordList:
    """Kept in the cache in parts, so that the text tower is loaded only for a list that is new, and can be stopped."""
    texts, parts, clip = [_PROMPT.format(each.name.lower()) for each in things], [], None
    for start in range(0, len(texts), _AT_ONCE):
        part = texts[start : start + _AT_ONCE]
        path = cache_folder() / "words" / f"{digest([extractor.weights, part])[:24]}.safetensors"
        try:
            parts.append(read_arrays(path, _FORMAT, _VERSION)[1])
        except CsanError:
            if clip is None:
                console.note(f"words: placing {console.count(len(texts) - start, 'name')} with the text tower, once.")
                clip = Clip(_text_tower(extractor), compute)
            with compute.autocast():  # the vectors are rounded to eight bits anyway
                vectors = clip.texts(part)
            parts.append({"vectors": vectors, "projection": clip.class_projection()})
            with suppress(CsanError):
                write_arrays(path, _FORMAT, _VERSION, {}, parts[-1])
    return pack(things, np.concatenate([each["vectors"] for each in parts]), parts[0]["projection"])


def _text_tower(extractor: Fingerprint) -> Model:
    weights = weights_of(extractor)
    assert weights
    config = weights.with_name("config.json")
    # Extraction takes no tokeniser from the hub. It comes from the same commit as the weights.
    from_hub = bool(hub.commit_of(weights.parent)) and not user_path(extractor.source).exists()
    return Model(extractor.source if from_hub else str(weights.parent), config, local=not from_hub)
