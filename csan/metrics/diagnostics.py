"""What scores hide: copying, collapse and sentences that stop in mid-phrase."""

from collections.abc import Container, Sequence

from csan.data.tokens import tokenize

BAD_ENDINGS = frozenset("a an the of in on at with to for and is his her their".split())  # noqa: SIM905


def sentence(caption: str) -> str:
    return " ".join(tokenize(caption))


def diagnostics(captions: Sequence[str], training: Container[str]) -> dict[str, float]:
    """Shares of `captions`. `training` holds the training captions, as `sentence` gives them."""
    sentences = list(map(sentence, captions))
    return {
        "distinct": len(set(sentences)) / len(sentences),
        "copied": sum(each in training for each in sentences) / len(sentences),
        "bad_endings": sum(each.rpartition(" ")[2] in BAD_ENDINGS for each in sentences) / len(sentences),
    }


def share_changed(before: Sequence[str], after: Sequence[str]) -> float:
    return sum(a != b for a, b in zip(before, after, strict=True)) / len(before)
