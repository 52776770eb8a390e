"""What a few captions show cannot be said. A model that learns from so few is too unsure to avoid it by itself."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise, product

END = ""
_EXPECTED = 3  # times that chance would bring two words together, from which never doing so means something
_COMMONEST = 12  # words that count as common however few the captions are


def seen_pairs(sentences: Iterable[Sequence[str]]) -> set[tuple[str, str]]:
    return {pair for each in sentences for pair in pairwise([*each, END])}


def unseen_pairs(sentences: Sequence[Sequence[str]]) -> list[tuple[str, str]]:
    """Common words that never meet, as "a in"; and words that are used again and again, and never end a caption or
    follow themselves."""
    counts = Counter(word for each in sentences for word in each)
    commonest, total = counts.most_common(), counts.total()
    repeated = [word for word, count in commonest if count > 1]
    pairs = [(word, after) for word in repeated for after in (END, word)]
    pairs += product(repeated[:_COMMONEST], repeated[:_COMMONEST])
    for first, count in commonest:
        for second, other in commonest:
            if count * other < _EXPECTED * total:
                break
            pairs.append((first, second))
    seen = seen_pairs(sentences)
    return [pair for pair in dict.fromkeys(pairs) if pair not in seen]
