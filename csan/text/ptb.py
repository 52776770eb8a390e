"""Penn Treebank tokens as the official COCO scorer makes them, and the way back to readable text."""

import unicodedata
from collections.abc import Sequence
from functools import cache, lru_cache
from itertools import chain

import regex

# Scripts written without spaces are split by character.
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_LETTER = rf"[[\p{{L}}\p{{M}}\u200c\u200d]--[{UNSPACED}]]"
_ALNUM = rf"[{_LETTER}\p{{Nd}}]"
_WORD = rf"{_LETTER}{_ALNUM}*(?:[.!?]{_LETTER}{_ALNUM}*)*"
_PART = rf"(?:[dol]'(?={_ALNUM}{{2}}))?{_ALNUM}+"
CLITIC = r"'(?:s|m|d|re|ve|ll)"
_ABBREVIATIONS = (
    "mr mrs ms dr drs prof sen rep gov gen col lt maj sgt cpl pvt capt adm rev hon pres st ste ave blvd rd mt ft ct "
    "sq jr sr bros co cos corp inc ltd plc dept bldg univ assn intl est etc vs cf al tel ph ph.d "
    "jan feb mar apr jun jul aug sep sept oct nov dec mon tue tues wed thu thurs fri "
    "ala ariz calif colo conn fla ga ind kan ky md mich minn mo mont neb nev okla penn tenn va vt wis wyo"
)

# As in a lexer, the longest match wins, and the first of equals. Group 1, if any, is the token:
# the rest is context that counts towards the length.
_RULES = (
    r"(can)not|(gon|wan)na|(got)ta|(lem|gim)me",
    r"</?[a-z!?][^>]*>",
    r"https?://[^\s\"<>|()]*[^\s\"<>|.!?(){},-]",
    rf"{_ALNUM}[\w.+-]*@{_ALNUM}+(?:[.-]{_ALNUM}+)*|[@#]{_WORD}",
    rf"({_WORD}){CLITIC}",
    r"([a-z]*[a-mo-z])n't",
    rf"(n't|{CLITIC})(?!{_LETTER})",
    _WORD,
    rf"'n'|'n(?!{_LETTER})|'em\b|'till?\b|'cause\b|'[2-9]0s|'\d\d$|dunkin'|somethin'|ol'|c'mon|y'(?=[a-z])",
    rf"(?-i:[A-HJ-XZn])'{_LETTER}{{2,}}|{_LETTER}+[aeiouy]'(?-i:[aeiouA-Z]){_LETTER}*",
    r"[-+]?(?:\d*(?:[.:,]\d+)+|\d+)",
    rf"(?:{'|'.join(map(regex.escape, _ABBREVIATIONS.split()))})\.|[a-z](?:\.[a-z])*\.",
    rf"({_WORD}\.)[,;:]",
    rf"{_PART}(?:[-_\u2010\u2011]{_PART})*",
    r"[a-z0-9][a-z0-9.,]*(?:-(?:[a-z](?:\.[a-z])+\.|[a-z0-9]+))+",
    r"[a-z0-9]+(?:-[a-z]+){0,2}(?:/[a-z0-9]+(?:-[a-z]+){0,2}){1,2}",
    r"(?-i:[A-Z]+(?:[+&][A-Z]+)+|[A-Z]*\$)|c\+\+",
    r"[?!]+|\.{3,}|\*+|_+|#+|@+|<<|>>",
    r"\X",
)
_SAME_AS = str.maketrans({"‘": "`", "’": "'", "“": '"', "”": '"', "–": " ", "—": " ", "…": " ", "\xad": ""})
_DOTTED_I = "İ".lower()  # two code points, where Turkish has a plain i
_BRACKETS = {"(": "-lrb-", ")": "-rrb-", "[": "-lsb-", "]": "-rsb-", "{": "-lcb-", "}": "-rcb-"}
_RENAMED = _BRACKETS | {"¢": "cents", "½": "1/2", "¼": "1/4", "¾": "3/4"}
_CURRENCIES = {"£": "#", "€": "$"}
_DROPPED = regex.compile(r"""['"`?!,:;\-。、，！？：；「」«»„।؟،\p{Cc}\p{Cf}\p{Cs}]|\.+""")
_HAS_UNSPACED = regex.compile(f"[{UNSPACED}]")
_FUSED = frozenset(("cannot", "gonna", "wanna", "gotta", "lemme", "gimme"))
_GLUED = regex.compile(
    rf" (?=(?:n't|{CLITIC}|[%)\]}}]|[?!]+)(?: |$))|(?<=(?:^| )[$#£€(\[{{]) |(?<=\b(?:gon|wan)) (?=na\b)"
    rf"|(?<=[{UNSPACED}]\p{{M}}*) (?=[{UNSPACED}])"
)
_UNBRACKETED = {token: bracket for bracket, token in _BRACKETS.items()}


def tokenize(caption: str, currencies: bool = False) -> list[str]:
    """Lower-case tokens without punctuation: "A man's dog." gives a, man, 's, dog.

    Unless `currencies`, £ becomes # and € becomes $, as they do in the scorer.
    """
    tokens = list(chain.from_iterable(map(_split, caption.split())))
    return tokens if currencies or caption.isascii() else [_CURRENCIES.get(token, token) for token in tokens]


@lru_cache(maxsize=1 << 17)
def _split(chunk: str) -> tuple[str, ...]:
    """The tokens of a stretch of text that holds no space."""
    word = chunk.lower()
    if word.isascii() and word.isalpha() and word not in _FUSED:
        return (word,)
    if word.isascii() and word[-1] in ".," and (bare := word[:-1]).isalpha() and bare not in _KEEP_STOP_OR_FUSED:
        return (bare,)
    chunk = unicodedata.normalize("NFC", chunk).translate(_SAME_AS).replace("&amp;", "&")
    tokens, start = [], 0
    while start < len(chunk):
        # A bounded view keeps the work linear on text that has no spaces.
        view = chunk[start : start + 100]
        match = max(filter(None, (rule.match(view) for rule in _lexer())), key=lambda found: found.end())
        token = match[match.lastindex or 0]
        start += len(token)
        if not (token.isspace() or _DROPPED.fullmatch(token)):
            tokens.append(_RENAMED.get(token, token.lower().replace(_DOTTED_I, "i")))
    return tuple(tokens)


@cache
def _lexer() -> list[regex.Pattern[str]]:
    """Slow to compile, and plain words do without it."""
    return [regex.compile(rule, regex.VERSION1 | regex.IGNORECASE) for rule in _RULES]


_KEEP_STOP_OR_FUSED = _FUSED | {*_ABBREVIATIONS.split(), *"abcdefghijklmnopqrstuvwxyz"}


def is_unspaced(text: str) -> bool:
    return bool(_HAS_UNSPACED.search(text))


def detokenize(tokens: Sequence[str]) -> str:
    """Tokens as a person would write them: a, man, 's, dog gives "a man's dog"."""
    return _GLUED.sub("", " ".join(_UNBRACKETED.get(token, token) for token in tokens))
