"""A word list with each thing's place in the backbone's space: making it, keeping it, and reading a user's own."""

import csv
import io
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields
from pathlib import Path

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
from csan.text.tags import tag_names

MOST_THINGS, _LONGEST_NAME = 20_000, 80
_FORMAT, _VERSION, _AT_ONCE = "csan-words", 1, 512
_PROMPT = "a photo of a {}."


@dataclass(frozen=True)
class WordList:
    text: np.ndarray  # a tab-separated table in UTF-8, with a header, and the names in its first column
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
    def names(self) -> list[str]:
        return [row[0] for row in csv.reader(io.StringIO(self.text.tobytes().decode(), newline=""), "excel-tab")][1:]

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


def pack(names: Sequence[str], vectors: np.ndarray, projection: np.ndarray) -> WordList:
    centre = vectors.mean(0)
    scale = np.abs(vectors - centre).max(0).clip(min=1e-9) / 127
    csv.writer(table := io.StringIO(), "excel-tab").writerows([name] for name in ("name", *names))
    text = np.frombuffer(table.getvalue().encode(errors="replace"), np.uint8)
    return WordList(text, ((vectors - centre) / scale).round().astype(np.int8), scale, centre, projection)


def stored_words(path: Path) -> WordList:
    try:
        words = WordList(**read_part(path, WORDS))
        hints_fit = words.hint_weights.shape == (len(words.hint_centre) + 1, len(words.hint_words.tobytes().split()))
        if len(words.names) != len(words.vectors) or words.biases.size not in (0, len(words.codes)) or not hints_fit:
            raise ValueError("the parts of its word list do not fit together")
    except (TypeError, ValueError, IndexError, csv.Error) as error:
        raise damaged(path, reason(error)) from error
    return words


def usable_words(path: Path) -> WordList | None:
    """A model's word list, if it has one. One from before format 4 has no regression for keywords, and odd names, so
    starter-large's stands in for it wherever it can."""
    if not (info := read_info(path)).open_vocabulary:
        return None
    words = stored_words(path)
    return words if words.weights.any() else _starters_words(info.extractor) or words


def _starters_words(extractor: Fingerprint) -> WordList | None:
    starter = STARTERS["starter-large"]
    same_backbone = starter.is_file() and read_info(starter).extractor.weights == extractor.weights
    return stored_words(starter) if same_backbone else None


def is_aligned(extractor: Fingerprint) -> bool:
    """Whether its features share a space with texts."""
    weights = weights_of(extractor) if extractor.name == "grid" else None
    return bool(weights and read_json(weights.with_name("config.json")).get("model_type") in ("siglip", "clip"))


def shipped_tags(extractor: Fingerprint, compute: Compute) -> WordList:
    """starter-large holds them for its own backbone, which saves a quarter of an hour on a CPU."""
    if words := _starters_words(extractor):
        return WordList(words.text, words.codes, words.scale, words.centre, words.projection)
    return _embedded(tag_names(), extractor, compute)


def listed_words(path: str, extractor: Fingerprint, compute: Compute) -> WordList:
    """A user's list: a name a line, or a table with a `name` column."""
    names: dict[str, str] = {}
    for where, row in read_table(user_path(path), ("name",)):
        name = " ".join(" ".join(row.get("name", [])).split())
        if len(name) > _LONGEST_NAME or len(names) == MOST_THINGS:
            raise CsanError(f"{where}: a word list has at most {MOST_THINGS:,} names, of {_LONGEST_NAME} characters.")
        if name:
            names.setdefault(name.casefold(), name)
    if not names:
        raise CsanError(f"{path} lists nothing. Give a name a line, or a table with a column called name.")
    return _embedded(list(names.values()), extractor, compute)


def _embedded(names: Sequence[str], extractor: Fingerprint, compute: Compute) -> WordList:
    """Kept in the cache in parts, so that the text tower is loaded only for a list that is new, and can be stopped."""
    texts, parts, clip = [_PROMPT.format(name.lower()) for name in names], [], None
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
    return pack(names, np.concatenate([each["vectors"] for each in parts]), parts[0]["projection"])


def _text_tower(extractor: Fingerprint) -> Model:
    weights = weights_of(extractor)
    assert weights
    config = weights.with_name("config.json")
    # Extraction takes no tokeniser from the hub. It comes from the same commit as the weights.
    from_hub = bool(hub.commit_of(weights.parent)) and not user_path(extractor.source).exists()
    return Model(extractor.source if from_hub else str(weights.parent), config, local=not from_hub)
