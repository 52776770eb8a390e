"""What a person adds to a model's captions: mentions, a template and sentence case."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from csan import console
from csan.data.entries import Entry
from csan.data.photos.metadata import Metadata
from csan.data.photos.names import as_id
from csan.errors import CsanError, abbreviate, unknown
from csan.files import user_path
from csan.inference.generation import Caption, as_sentence
from csan.library.facts import FACTS, facts_of
from csan.library.photos import Photo, identify_for, match, note_strangers
from csan.library.texts import XmpFiles
from csan.text.mentions import MOST_MENTIONS, PERSON, PET, Mention, distinct, parse_mentions, together
from csan.text.tags import tag_names
from csan.text.template import Template

METADATA = "metadata"
_MOST_KEYWORDS = 3  # as context, beside the five tags that a model has learnt to read


@dataclass(frozen=True)
class WordingOptions:
    mentions: Sequence[str] = ()
    mentions_from: str | None = None
    template: str | None = None
    sentence_case: bool = False
    names: Path | None = None  # a table of what each name is


class Wording:
    """The options, resolved for some photos. Mistakes in them are met here, before any model is loaded."""

    def __init__(self, options: WordingOptions, photos: Sequence[Photo]) -> None:
        self._options, self._photos, self._sidecars = options, photos, XmpFiles()
        self._template = None if options.template is None else Template(options.template)
        self._fields = self._template.fields if self._template else []
        self._lacking: dict[str, int] = defaultdict(int)
        self._from_metadata = options.mentions_from == METADATA and not Path(METADATA).is_file()
        self._from_metadata |= bool(options.names and not options.mentions_from)
        self._kinds = _read_names(options.names) if options.names else {}
        self._columns = self._table()
        self.keywords: dict[str, list[str]] = {}  # by a photo's name: context, which a model may ignore
        self.mentions = self._mentions()  # likewise by name

    @property
    def quotes_description(self) -> bool:
        """Whether each caption holds the description that its photo has."""
        return "description" in self._fields and "description" not in self._columns

    def worded(self, photo: Photo, captions: Sequence[Caption]) -> list[Caption]:
        if self._template:
            values = {name: ", ".join(each) for name, each in self._facts(photo).items()}
            captions = [
                replace(each, caption=self._template.fill(values | {"caption": each.caption})) for each in captions
            ]
            for name in set(self._fields) - values.keys():
                self._lacking[name] += 1
        if self._options.sentence_case:
            captions = [as_sentence(each, [one.text for one in self.mentions.get(photo.name, ())]) for each in captions]
        return list(captions)

    def note_missing_fields(self) -> None:
        for name, number in sorted(self._lacking.items()):
            console.note(f"template: {{{name}}} is left out for {console.count(number, 'photo')} without one.")

    def _matched(self, entries: Sequence[Entry], source: Path | None) -> dict[Photo, list[str]]:
        """With a `source` to name, entries that match no photo are reported."""
        identify_for(entries, self._photos)
        found = match(entries, self._photos)
        if source:
            used = {place for places in found.values() for place in places}
            note_strangers(source, [each.name for place, each in enumerate(entries) if place not in used], self._photos)
        return {photo: [text for each in places for text in entries[each].captions] for photo, places in found.items()}

    def _table(self) -> dict[str, dict[Photo, list[str]]]:
        """By column, and then by photo."""
        columns: dict[str, dict[Photo, list[str]]] = {}
        if self._options.mentions_from and not self._from_metadata:
            from csan.data.captions.rows import read_photo_table

            table = read_photo_table(path := user_path(self._options.mentions_from), ["keywords", *self._fields])
            for title, entries in table.items():
                columns[title] = self._matched(entries, None if columns else path)
        if strangers := sorted(set(self._fields) - {*columns, *FACTS}):
            raise unknown("--template field", strangers[0], [*columns, *FACTS])
        return columns

    def _facts(self, photo: Photo) -> Metadata:
        from_table = {title: each[photo] for title, each in self._columns.items() if each.get(photo)}
        return facts_of(photo.path, self._sidecars) | from_table

    def _mentions(self) -> dict[str, list[Mention]]:
        common, found, left_out = parse_mentions(self._options.mentions), {}, []
        each_its_own = self._from_metadata or self._options.mentions_from
        for photo in self._photos if common or each_its_own else ():
            own, dropped = self._own_mentions(photo)
            own = together(distinct(map(self._with_kind, [*common, *own])))
            found[photo.name] = own[:MOST_MENTIONS]
            left_out += [
                f"'{text}' ({photo.name})" for text in (*dropped, *(each.text for each in own[MOST_MENTIONS:]))
            ]
        if left_out:
            console.warn(
                f"A caption takes at most {MOST_MENTIONS} short mentions, so {len(left_out):,} are left out: "
                f"{abbreviate(left_out, 5)}."
            )
        if each_its_own:
            console.note(
                f"mentions: {sum(map(bool, found.values())):,} of {console.count(len(found), 'photo')} have some."
            )
        return found

    def _with_kind(self, mention: Mention) -> Mention:
        kind = self._kinds.get(_folded(mention.text))
        return mention._replace(stand_in=kind, names=1) if kind and mention.stand_in in ("", PERSON, PET) else mention

    def _own_mentions(self, photo: Photo) -> tuple[list[Mention], list[str]]:
        """A photo's own, people first; and those that cannot be mentions."""
        if self._from_metadata:
            typed = self._named_in_metadata(photo)
        else:
            cells = self._columns.get("keywords", {}).get(photo, [])
            typed = [each for cell in cells for each in re.split("[;\n]" if ";" in cell else "[,\n]", cell)]
        own, dropped = [], []
        for text in filter(str.strip, typed):
            try:
                own.append(Mention.parse(text))
            except CsanError:
                dropped.append(text[:40])
        return own, dropped

    def _named_in_metadata(self, photo: Photo) -> list[str]:
        """A forced "Holiday" or "Cornwall" garbles a caption. So other keywords are context, and only if they are
        among the tags that a model has learnt to read."""
        facts = facts_of(photo.path, self._sidecars)
        keywords = facts.get("keywords", [])
        names = dict.fromkeys(facts.get("people", []), PERSON) | dict.fromkeys(facts.get("pets", []), PET)
        names |= {each: "" for each in keywords if _folded(each) in self._kinds and each not in names}
        things = [each.lower() for each in keywords if each not in names and each.lower() in _tags()]
        if things:
            self.keywords[photo.name] = things[:_MOST_KEYWORDS]
        return [f"{name}={kind}" for name, kind in names.items()]


@cache
def _tags() -> frozenset[str]:
    return frozenset(map(str.lower, tag_names()))


def _folded(name: str) -> str:
    return as_id(" ".join(name.split())).casefold()


def _read_names(path: Path) -> dict[str, str]:
    """What each name is."""
    from csan.data.captions.rows import read_table

    kinds = {}
    for where, row in read_table(path, ("name", "kind")):
        name, kind = (" ".join(row.get(title, [])) for title in ("name", "kind"))
        if name and "kind" not in row:
            raise CsanError(f"{where} does not say what {name[:40]!r} is. Give the table the header name,kind.")
        if kind:
            kinds[_folded(name)] = kind.lower()
    return kinds
