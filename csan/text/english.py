"""The little English grammar that putting a mention into a sentence takes."""

from collections.abc import Sequence

import regex

_VOWEL_SOUND = regex.compile(
    r"(?!eu|ewe|one\b|uni|uk|us[aeu]|ut[ei]|ur[aei])[aeiou]|hour|heir|hono|x-|8|1[18]\b", regex.I
)
_DETERMINER = "an?|the|this|that|these|his|her|its|their|another|one|two|three|four|five|six|some|several|many"
_LINK = (
    "and|or|of|in|on|at|to|by|for|from|with|without|as|while|near|next|beside|behind|under|over|above|below|into|onto"
    "|through|across|along|around|against|between|inside|outside|up|down|off|out|is|are|has|have|who|there"
)
_COLOUR = "black|white|brown|gr[ae]y|tan|orange|red|yellow|green|blue|ginger"
_ADJECTIVE = f"{_COLOUR}|young|younger|old|older|elderly|little|small|big|large|cute|adult|male|female|asian|baby"
_WORD = rf"(?!(?:{_DETERMINER}|{_LINK})\b)[\w-]+"
# After a determiner, all is taken for a modifier up to a verb: "a smiling young", and not "a woman holding".
_BEFORE_A_NOUN = regex.compile(
    rf"""(?<![\w'-])
    (?:(?:(?:{_DETERMINER})\ )?(?:(?:{_ADJECTIVE})\ )?(?:group|couple|pair|bunch|crowd|family|team)\ of\ )?
    (?:
        (?:(?:an?|the)\ few|{_DETERMINER})\ (?:{_WORD}(?<=ing)\ )?
        (?:(?:{_COLOUR})(?:,|\ and)\ (?=(?:{_COLOUR})\ )|{_WORD}(?<!ing|[^si]s),?\ ){{0,4}}
      | (?:(?:{_COLOUR})\ and\ (?=(?:{_COLOUR})\ )|(?:{_ADJECTIVE})\ )*
    )$""",
    regex.I | regex.VERBOSE,
)
_FUNCTION_WORDS = (
    "a an the of on in with and at to its by is are from over under next near beside his her their against up"
)
FUNCTION_WORDS = frozenset(_FUNCTION_WORDS.split())


def article(words: str) -> str:
    return "an" if _VOWEL_SOUND.match(words) else "a"


def before_noun_phrase(before: str) -> str:
    """The words before a noun, without its determiner and modifiers: "next to a small black" gives "next to"."""
    return _BEFORE_A_NOUN.sub("", f"{before} ", count=1).rstrip()


def listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
