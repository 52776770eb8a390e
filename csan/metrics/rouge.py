"""ROUGE-L (Lin, 2004), as the official scorer computes it."""

from collections.abc import Sequence

BETA = 1.2


def rouge_l(candidate: Sequence[str], references: Sequence[Sequence[str]]) -> float:
    candidate = candidate or [""]  # the official scorer splits an empty string into one empty token
    places: dict[str, int] = {}
    for index, token in enumerate(candidate):
        places[token] = places.get(token, 0) | 1 << index
    everywhere = (1 << len(candidate)) - 1

    precision = recall = 0.0
    for reference in references:
        # The longest common subsequence, a row of the usual table at a time in one integer's bits.
        row = everywhere
        for token in reference or [""]:
            if token in places:
                matched = row & places[token]
                row = (row + matched) | (row - matched)
        common = len(candidate) - (row & everywhere).bit_count()
        precision, recall = max(precision, common / len(candidate)), max(recall, common / max(len(reference), 1))
    return (1 + BETA**2) * precision * recall / (recall + BETA**2 * precision) if precision else 0.0
