import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from csan.metrics.diagnostics import diagnostics
from csan.metrics.scores import Scores, score
from csan.metrics.significance import intervals, paired_difference
from tests.official import official_scores, official_tokens

CANDIDATES = ["a man rides a horse", "two dogs play in the the park", "bus"]
REFERENCES = [
    ["a man rides a brown horse", "a person on a horse in a field"],
    ["two dogs play in the snow", "dogs running through deep snow"],
    ["a red bus on a street", "a bus parked near the curb"],
]


def write_case(candidates=CANDIDATES, name="results.json"):
    images = [{"id": 7 + index, "file_name": f"COCO_val2014_{7 + index:012}.jpg"} for index in range(3)]
    notes = [{"image_id": 7 + index, "caption": each} for index, own in enumerate(REFERENCES) for each in own]
    Path("refs.json").write_text(json.dumps({"images": images, "annotations": notes}))
    Path(name).write_text(json.dumps([{"image_id": 7 + n, "caption": each} for n, each in enumerate(candidates)]))
    return name, "--captions", "refs.json"


def test_known_values(csan):
    bleu = {"Bleu_1": 0.57598741, "Bleu_2": 0.56005841, "Bleu_3": 0.51101868, "Bleu_4": 0.46164804}
    assert csan("score", *write_case(), "--json").json == pytest.approx(
        bleu | {"ROUGE_L": 0.64253045, "CIDEr": 2.77618415}
    )
    assert csan("score", *write_case(), "--metrics", "CIDEr").out.split()[::2] == ["CIDEr", "277.6"]


words = st.sampled_from(["aa", "bb", "cc", "dd"])
image = st.tuples(
    st.lists(words, max_size=9), st.lists(st.lists(words, min_size=1, max_size=9), min_size=1, max_size=4)
)


@given(st.lists(image, min_size=1, max_size=5))
def test_any_captions_score_as_in_pycocoevalcap(images):
    candidates, references = [" ".join(own) for own, _ in images], [list(map(" ".join, own)) for _, own in images]
    ours, (corpus, per_image) = score(candidates, references), official_scores(candidates, references)
    assert ours.corpus == pytest.approx(corpus, abs=1e-9)
    for name, values in per_image.items():
        np.testing.assert_allclose(ours.per_image[name], values, atol=1e-9)


def test_a_published_system_scores_as_in_pycocoevalcap(csan, data):
    results, references = data / "scores" / "magic_results.json", data / "scores" / "magic_references.json"
    candidates, notes = json.loads(results.read_bytes()), json.loads(references.read_bytes())["annotations"]
    truths = {each["image_id"]: [] for each in candidates}
    for note, tokens in zip(notes, official_tokens([each["caption"] for each in notes]), strict=True):
        truths[note["image_id"]].append(tokens)
    expected, _ = official_scores(official_tokens([each["caption"] for each in candidates]), list(truths.values()))
    ours = csan("score", results, "--captions", references, "--metrics", "bleu,rouge,cider,meteor", "--json").json
    assert ours == pytest.approx(expected | {"METEOR": 0.173621}, abs=1e-4)


def test_missing_repeated_and_unknown_images(csan):
    assert "2 images; the other 1 in the references have no result" in csan("score", *write_case(CANDIDATES[:2])).err
    assert "CIDEr is always 0 on a single image" in csan("score", *write_case(CANDIDATES[:1])).err
    assert "has 1 image with no references: 10" in csan.error("score", *write_case([*CANDIDATES, "more"]))
    Path("twice.json").write_text(json.dumps([{"image_id": name, "caption": "a"} for name in (7, "000000000007.jpg")]))
    assert "record 2 repeats image" in csan.error("score", "twice.json", "--captions", "refs.json")
    assert "is not a result" in csan.error("score", "refs.json", "--captions", "refs.json")
    assert "Did you mean 'cider'" in csan.error("score", *write_case(), "--metrics", "cidr")


def test_compare_gives_b_minus_a_and_needs_the_same_images(csan):
    write_case([own[0] for own in REFERENCES], "better.json")
    found = csan("compare", write_case()[0], "better.json", "--captions", "refs.json", "--json").json
    assert set(found["ROUGE_L"]) == {"difference", "low", "high", "p"}
    assert found["ROUGE_L"]["difference"] == pytest.approx(1 - 0.64253045)
    assert 0 < found["ROUGE_L"]["low"] < found["ROUGE_L"]["difference"] < found["ROUGE_L"]["high"]
    same = csan("compare", "better.json", "better.json", "--captions", "refs.json", "--json").json
    assert all(each == {"difference": 0, "low": 0, "high": 0, "p": None} for each in same.values())
    assert "same images" in csan.error("compare", "better.json", *write_case(CANDIDATES[:2]))


def test_the_bootstrap_is_paired_and_as_wide_as_theory_says():
    chance = np.random.default_rng(0)
    first = chance.normal(1, 1, 900)
    second = first + chance.normal(0.02, 0.1, 900)
    a, b = (Scores(900, {"CIDEr": each.mean()}, {"CIDEr": each}) for each in (first, second))
    gap, (low, high) = paired_difference(a, b)["CIDEr"], intervals(a)["CIDEr"]
    assert gap["high"] - gap["low"] == pytest.approx(2 * 1.96 * (second - first).std() / 30, rel=0.1)
    assert high - low == pytest.approx(2 * 1.96 * first.std() / 30, rel=0.1)
    assert gap["p"] < 0.01


def test_resampled_bleu_pools_its_counts():
    twice = score([CANDIDATES[0], *CANDIDATES[:2]], [REFERENCES[0], *REFERENCES[:2]])
    assert score(CANDIDATES, REFERENCES).resampled(np.array([[2, 1, 0]]))["Bleu_4"] == pytest.approx(
        twice.corpus["Bleu_4"]
    )


def test_diagnostics():
    found = diagnostics(["A dog.", "a dog", "a man with a", "a cat"], {"a dog"})
    assert found == {"distinct": 0.75, "copied": 0.5, "bad_endings": 0.25}
