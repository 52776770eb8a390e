import numpy as np

from csan.inference.tags import Tagger, fitted
from csan.inference.word_vectors import pack

NAMES = ["dog", "cat", "bus", "tree", "cake", "boat", "lamp", "kite", "yo-yo"]


def test_a_keyword_is_a_clear_match_that_captions_bear_out():
    places = np.eye(10, dtype=np.float32)
    words = pack(NAMES, places[:9], np.zeros((0, 0), np.float32))
    chance = np.random.default_rng(0)
    shown = chance.integers(8, size=400)
    # Every photo matches "yo-yo" as well as what it shows, and no caption says so.
    photos = places[shown] + places[8] + chance.normal(0, 0.1, (400, 10))
    tagger = Tagger(fitted(words, photos, [[["two", f"{NAMES[each]}s"]] for each in shown]))
    cat, nothing = places[1] + places[8], places[9] + 0.1
    of_cat, of_nothing = tagger(np.stack([cat, nothing]))
    assert set(of_cat.tags[:2]) == {"cat", "yo-yo"}
    assert (of_cat.keywords, of_nothing.keywords) == (("cat",), ())
