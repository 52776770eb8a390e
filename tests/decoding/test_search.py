import itertools
import math
from collections import Counter

import pytest
import torch

from csan.decoding.decode import Guidance, decode
from csan.decoding.options import DecodeOptions
from csan.models.options import BASES
from csan.text.vocabulary import BOS, EOS, PAD, SPECIALS, UNK
from tests.toys import decoders, forced_logits, one_image, tiny_images, tiny_model

THREE = range(SPECIALS, SPECIALS + 3)


def small(base="butd", second="csan", seed=0):
    model = tiny_model(base, second, words=SPECIALS + 3, seed=seed)
    model.steps = 4
    return model


@torch.no_grad()
def distributions(models, image, words):
    """(len(words), K): the mixture's probabilities at each step, by teacher forcing."""
    total = 0
    for model, fusion in models:
        for (decoder, memory), share in zip(decoders(model, image), (fusion, 1 - fusion), strict=False):
            total = total + share * forced_logits(decoder, memory, words).softmax(1)[:, : decoder.words]
    return total / len(models)


def log_prob(models, image, words):
    return distributions(models, image, words)[range(len(words)), list(words)].log().sum().item()


def found_words(found, image):
    return [tuple(word for word in row if word != PAD) for row in found.words[image].tolist()]


def repeats(words, n):
    runs = [words[start : start + n] for start in range(len(words) - n + 1)]
    return len(set(runs)) < len(runs)


@pytest.mark.parametrize(
    ("base", "second", "fusion", "penalty", "no_repeat"),
    [
        *((base, "csan", 0.0, 0.0, 0) for base in BASES),
        ("transformer", "csan-copy", 0.5, 1.0, 0),
        ("transformer", "caag", 0.0, 0.0, 0),
        ("rdn", "none", 1.0, 0.0, 0),
        ("rdn", "caag", 0.5, 0.0, 0),
        ("butd", "csan", 0.3, 1.0, 0),
        ("butd", "csan", 0.0, 2.0, 1),
        ("butd", "csan", 1.0, 2.0, 2),
    ],
)
def test_a_wide_beam_equals_exhaustive_search(base, second, fusion, penalty, no_repeat):
    models, images = [(small(base, second), fusion)], tiny_images([3, 5])
    options = DecodeOptions(beam_size=128, n_best=4, length_penalty=penalty, no_repeat=no_repeat)
    found = decode(models, images, options).found
    every = [(*words, EOS) for length in (1, 2, 3) for words in itertools.product(THREE, repeat=length)]
    every = [words for words in every if not (no_repeat and repeats(words, no_repeat))]
    for index in range(2):
        scores = {words: log_prob(models, one_image(images, index), words) for words in every}
        best = sorted(scores, key=lambda words: -scores[words] / len(words) ** penalty)[:4]
        assert found_words(found, index) == best
        assert found.log_probs[index].tolist() == pytest.approx([scores[words] for words in best])


@pytest.mark.parametrize(("beams", "seed"), list(itertools.product((1, 2, 3), range(4))))
def test_a_narrow_beam_equals_a_plain_one_that_prunes_nothing(beams, seed):
    models, images = [(small(seed=seed), 0.5), (small("adaptive", seed=seed + 9), 0.0)], tiny_images([3, 5])
    found = decode(models, images, DecodeOptions(beams)).found
    for index in range(2):
        image, alive, finished = one_image(images, index), [()], []
        for _ in range(4):
            longer = [(*words, word) for words in alive for word in (*THREE, EOS) if words or word != EOS]
            kept = sorted(longer, key=lambda words: -log_prob(models, image, words))[:beams]
            finished += [words for words in kept if words[-1] == EOS]
            alive = [words for words in kept if words[-1] != EOS]
        assert found_words(found, index) == [max(finished or alive, key=lambda words: log_prob(models, image, words))]


@pytest.mark.parametrize("needed", [1, 3])
def test_beams_that_are_far_behind_go_unless_they_are_needed(needed):
    model, images, options = small(), tiny_images([3, 5]), DecodeOptions(beam_size=32, n_best=32)
    model.base.output.weight.data *= 3
    every, some = (
        decode([(model, 1.0)], images, options, guidance=Guidance(range(2), needed=each)).found
        for each in (None, needed)
    )
    for index in range(2):
        whole, kept = ([words for words in found_words(each, index) if EOS in words] for each in (every, some))
        assert needed <= some.log_probs[index].isfinite().sum()
        assert set(kept) < set(whole)
        assert kept[0] == whole[0]


@pytest.mark.parametrize(("diversity", "seed"), list(itertools.product((0.5, 100.0), range(3))))
def test_diverse_groups_equal_greedy_searches_that_pay_for_earlier_groups_words(diversity, seed):
    models, images = [(small(seed=seed), 0.5)], tiny_images([3, 5])
    found = decode(models, images, DecodeOptions(3, n_best=3, beam_groups=3, diversity=diversity)).found
    for index in range(2):
        image, groups = one_image(images, index), []
        for _ in range(3):
            words = ()
            while len(words) < 4 and EOS not in words:
                taken = [each[len(words)] for each in groups if len(each) > len(words)]
                values = {
                    word: log_prob(models, image, (*words, word)) - diversity * taken.count(word)
                    for word in (*THREE, *[EOS] * bool(words))
                }
                words += (max(values, key=values.get),)
            groups.append(words)
        expected = sorted(set(groups), key=lambda words: -log_prob(models, image, words))
        assert found_words(found, index)[: len(expected)] == expected
        scores = [log_prob(models, image, words) for words in expected] + [-math.inf] * (3 - len(expected))
        assert found.log_probs[index].tolist() == pytest.approx(scores)
        assert diversity < 100 or len({words[0] for words in expected}) == 3


def test_where_no_beam_ends_the_best_unfinished_one_is_given():
    model = small(second="none")
    model.base.output.bias.data[EOS] = -1000
    (words,) = found_words(decode([(model, 1.0)], tiny_images([3]), DecodeOptions()).found, 0)
    assert len(words) == 4
    assert set(words) <= set(THREE)


@pytest.mark.parametrize("temperature", [0.0, 1.0])
def test_special_words_and_empty_captions_are_never_written(temperature):
    model = small(second="none")
    model.base.output.bias.data[[PAD, BOS, UNK, EOS]] = 30
    found = decode([(model, 1.0)], tiny_images([3]), DecodeOptions(n_best=3, temperature=temperature)).found
    assert all(len(words) == 2 and words[0] in THREE and words[1] == EOS for words in found_words(found, 0))


@pytest.mark.parametrize("temperature", [1.0, 0.5])
def test_samples_follow_the_distribution(temperature):
    models, image = [(small(), 0.0)], tiny_images([3])
    images = image._replace(features=image.features.expand(16, -1, -1))
    torch.manual_seed(0)
    found = decode(models, images, DecodeOptions(n_best=250, temperature=temperature)).found
    firsts, odds = Counter(found.words[..., 0].flatten().tolist()), distributions(models, image, [EOS])[0, SPECIALS:]
    odds = odds ** (1 / temperature)
    assert [firsts[word] / 4000 for word in THREE] == pytest.approx((odds / odds.sum()).tolist(), abs=0.03)
    assert math.isclose(found.log_probs[0, 0], log_prob(models, image, found_words(found, 0)[0]))


def test_under_half_precision_scores_stay_in_float32():
    with torch.autocast("cpu", torch.bfloat16):
        found = decode([(small().float(), 0.5)], tiny_images(), DecodeOptions(n_best=3)).found
    assert found.log_probs.dtype == torch.float32
    assert not torch.equal(found.log_probs, found.log_probs.bfloat16().float())
