from types import SimpleNamespace

import numpy as np

from csan.inference.hints import Hinter, with_hints
from csan.inference.word_vectors import pack

COLOURS = ("red", "green", "blue")


def hints(words, photos):
    hinter = Hinter(words)
    return hinter.hints(hinter.chances(photos))


def test_hints_come_from_the_photo_and_never_from_its_own_captions():
    chance = np.random.default_rng(0)
    photos = (3 * np.eye(64)[np.arange(130) % 3] + chance.normal(0, 0.3, (130, 64))).astype(np.float32)
    luck = [[f"word{each}" for each in chance.choice(60, 3, replace=False)] for _ in range(100)]
    captions = [[["a", COLOURS[row % 3], "ann", *luck[row]]] for row in range(100)]
    empty = pack(["kite"], np.ones((1, 64), np.float32), np.zeros((0, 0), np.float32))
    words, own = with_hints(empty, photos[:100], captions, private=["ann"])

    found = [each.split() for each in (*own, *hints(words, photos[100:]))]
    assert np.mean([each[0] == COLOURS[row % 3] for row, each in enumerate(found)]) > 0.95
    assert not {"a", "ann"} & set().union(*found)

    def lucky(texts):
        return np.mean([word in text.split() for text, drawn in zip(texts, luck, strict=True) for word in drawn])

    assert lucky(own) < 0.2 < 0.6 < lucky(hints(words, photos[:100]))
    assert hints(empty, photos[:2]) == ["", ""]


def test_a_captions_support_is_the_chance_of_its_least_likely_known_word():
    known = np.frombuffer(b"dog red cats", np.uint8)
    hinter = Hinter(SimpleNamespace(hint_words=known, hint_centre=None, hint_weights=np.zeros((1, 3))))
    captions = ["A red dog.", "a dog called Max", "two cats", "Max"]
    assert hinter.support(captions, np.array([0.5, 0.25, 0.0]), {"Tabby cat": 0.75, "dog": 0.1}) == [0.25, 0.5, 0.75, 1]
