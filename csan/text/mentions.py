"""Words that a caption must contain, and the phrases that a model searches for in their place."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import inflection
import regex

from csan.errors import CsanError
from csan.text.english import listed
from csan.text.vocabulary import UNK

MOST_MENTIONS, MOST_WORDS = 4, 8  # for each photo, and in each mention
PERSON, PET = "person", "pet"
# What a model may call the bearer of a name. One of these becomes the name, and the others are then not written.
_NOUNS = {
    PERSON: "person man woman boy girl child baby guy lady kid toddler player surfer skier skateboarder snowboarder",
    PET: "dog cat puppy kitten horse pony bird parrot rabbit",
    "man": "man guy",
    "woman": "woman lady",
    "dog": "dog puppy",
    "cat": "cat kitten",
}
PEOPLE = _NOUNS[PERSON].split()
_NOT_IN_A_LINE = regex.compile(r"[\p{Cc}\p{Cs}\p{Zl}\p{Zp}]")
Phrase = tuple[int, ...]


class Mention(NamedTuple):
    text: str  # as it was typed
    stand_in: str = ""  # what it is, in words that the model knows
    names: int = 0  # how many `text` holds. A name takes the place of a whole noun phrase: "Max", never "a white Max"

    @classmethod
    def parse(cls, typed: str) -> "Mention":
        """TEXT, or TEXT=STAND-IN. After a last "=" with nothing behind it, the text may hold that sign itself."""
        text, sign, stand_in = map(str.strip, typed.rpartition("="))
        if not sign:
            text, stand_in = stand_in, ""
        if not any(map(str.isalnum, text)) or _NOT_IN_A_LINE.search(text):
            raise CsanError(f"A mention is some words on one line, or WORDS=STAND-IN, and not {typed[:60]!r}.")
        if max(len(text.split()), len(stand_in.split())) > MOST_WORDS or len(typed) > 200:
            raise CsanError(f"A mention has at most {MOST_WORDS} words and 200 characters, unlike {typed[:60]!r}.")
        # Many scripts have no capitals, and "van Dijk" starts without one.
        looks_like_name = regex.search(r"^[\p{Lu}\p{Lt}\p{Lo}]|^\p{Ll}+[ '’-].*\p{Lu}\p{Ll}", text)
        return cls(text, stand_in, int(stand_in.lower() in (PERSON, PET) or bool(stand_in and looks_like_name)))

    @property
    def nouns(self) -> list[str]:
        kind = self.stand_in.lower()
        return _NOUNS[kind].split() if self.names and kind in _NOUNS else [self.stand_in]

    def phrases(self, spell: Callable[[str], list[int]]) -> list[Phrase]:
        """The ids that the search may write for it."""

        def ids(text: str) -> Phrase:
            spellings = [spell(each) for each in (text, text.lower())]
            return next((tuple(each) for each in spellings if each and UNK not in each), ())

        if not self.stand_in:
            # Models learn where rare words go, so UNK is a fair last resort.
            return [ids(self.text) or ids(self.text.split()[-1]) or (UNK,)]
        plurals = list(filter(ids, map(inflection.pluralize, self.nouns))) if self.names > 1 else []
        known = plurals or list(filter(ids, self.nouns))
        if not known:
            raise CsanError(f"the model does not know '{self.stand_in}' either. Give '{self.text}' a commoner stand-in")
        return list(dict.fromkeys(map(ids, known)))


def parse_mentions(typed: Iterable[str]) -> list[Mention]:
    mentions = distinct(map(Mention.parse, typed))
    if len(mentions) > MOST_MENTIONS:
        raise CsanError(f"A caption can be given at most {MOST_MENTIONS} mentions, not {len(mentions)}.")
    return mentions


def distinct(mentions: Iterable[Mention]) -> list[Mention]:
    """Without those that another one holds, since each must come once: "hot dog" already mentions "dog"."""
    once = {mention.text.casefold(): mention for mention in mentions}.values()
    held = {part for each in once for part in _parts(each.text) if part != each.text}
    return [each for each in once if each.text not in held]


def _parts(text: str) -> list[str]:
    """All that `text` holds."""
    starts, ends = ([match.start() for match in regex.finditer(edge, text)] for edge in (r"(?<!\w)", r"(?!\w)"))
    return [text[start:end] for start in starts for end in ends if start < end]


def together(mentions: Sequence[Mention]) -> list[Mention]:
    """People's or pets' names of one kind as one mention, since a model says "two men" and seldom "a man" twice."""
    groups: dict[str | int, list[Mention]] = defaultdict(list)
    for place, each in enumerate(mentions):
        kind = each.stand_in.lower()
        groups[kind if each.names and (kind in _NOUNS or kind in PEOPLE) else place].append(each)
    return [
        own[0]._replace(text=listed([each.text for each in own]), names=sum(each.names for each in own))
        for own in groups.values()
    ]


def holds(text: str, words: str) -> int:
    """How many times, as whole words."""
    return len(regex.findall(rf"(?<!\w){regex.escape(words)}(?!\w)", text))


def advance(
    phrases: Sequence[Sequence[Phrase]], met: frozenset[int], begun: Phrase, word: int
) -> tuple[frozenset[int], Phrase, tuple[int, int] | None] | None:
    """Read one more word, given the mentions that are `met` and the start of a phrase that has `begun`.

    Returns those two again, and the mention that the word completes with its phrase's length. None for a repeat.
    """
    written = (*begun, word)
    endings = [written[start:] for start in range(len(written))]
    complete = [(i, len(ending)) for ending in endings for i, each in enumerate(phrases) if ending in each]
    if new := [each for each in complete if each[0] not in met]:
        # "woman" is Ann=woman's before it is Tom=person's.
        chosen = min(new, key=lambda each: (-each[1], len(phrases[each[0]])))
        return met | {chosen[0]}, (), chosen

    def starts(ending: Phrase, among: Iterable[int]) -> bool:
        return any(phrase[: len(ending)] == ending for i in among for phrase in phrases[i])

    everything = range(len(phrases))
    if complete and not any(starts(ending, set(everything) - met) for ending in endings):
        return None
    return met, next((ending for ending in endings if starts(ending, everything)), ()), None
