"""Warnings for captions and scores that mean less than they seem to."""

from collections.abc import Sequence

from csan import console
from csan.metrics.diagnostics import is_garbled

_COLLAPSED, _GARBLED = 0.1, 0.25
_LOST, _MANY_LOST = 0.2, 0.25  # a confidence, and the share of captions below it


def warn_if_collapsed(captions: Sequence[str]) -> None:
    if len(captions) > 2 and len(set(captions)) <= max(_COLLAPSED * len(captions), 1):
        console.warn("Nearly every photo gets the same caption. Train longer, or on more photos.")


def warn_if_garbled(captions: Sequence[str]) -> None:
    garbled = list(filter(is_garbled, captions))
    if len(garbled) > _GARBLED * len(captions):
        console.warn(
            f"{len(garbled):,} of {console.count(len(captions), 'caption')} stop in mid-phrase or make no sentence, "
            f'such as "{garbled[0]}". The model has seen too few captions. Train it on more photos, or start '
            "--from starter-large."
        )


def note_if_unfamiliar(confidences: Sequence[float]) -> None:
    """For the small starter's captions."""
    if sum(each < _LOST for each in confidences) > _MANY_LOST * len(confidences):
        console.note("The starter has seen few photos like these. --model starter-large knows many more things.")
