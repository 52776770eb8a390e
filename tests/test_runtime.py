import shutil
import threading
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from csan import Captioner, console, runtime
from csan.cores import shares, side_by_side
from csan.device import Compute
from csan.extract import grid
from csan.extract.choice import choose
from csan.extract.extractor import Extractor
from csan.extract.options import ExtractOptions
from csan.runtime import Convertible, converted
from tests.toys import finish, start

PHOTOS = list(np.random.default_rng(0).integers(256, size=(3, 40, 50, 3), dtype=np.uint8))
INT8, AUTO = Compute("cpu", "int8"), Compute("cpu", captioning=True)


@pytest.fixture(autouse=True)
def cache(monkeypatch):
    monkeypatch.setenv("CSAN_CACHE", str(Path("cache").absolute()))
    return Path("cache", "converted")


def features(weights, compute=INT8):
    extractor = Extractor(choose(ExtractOptions("grid", str(weights), "9", 56)), compute)
    return np.stack([each.features for each in extractor(PHOTOS)]).astype(np.float32)


class Layer(nn.Module):
    def __init__(self, after=lambda y: y):
        super().__init__()
        torch.manual_seed(0)
        self.layer, self.after = nn.Linear(256, 64), after

    def forward(self, x):
        return [self.after(self.layer(x))]


def calls():
    return [[torch.randn(rows, 256, generator=torch.Generator().manual_seed(rows))] for rows in (5, 6, 7, 8)]


def test_int8_is_close_to_float32_and_then_needs_no_network(backbone, monkeypatch):
    exact, rounded = features(backbone[3], Compute("cpu", "float32")), features(backbone[3])
    assert 0 < np.abs(rounded - exact).mean() < 0.03 * np.abs(exact).mean()
    monkeypatch.setattr(grid, "load_pretrained", None)
    np.testing.assert_equal(features(backbone[3]), rounded)


@pytest.mark.parametrize(("size", "side"), [(16, 6), (14, 7), (3, 5)])
def test_the_grid_is_torch_s_adaptive_pooling(size, side):
    cells = torch.randn(2, 3, size, size + 1)
    torch.testing.assert_close(grid._pooled(cells, side), F.adaptive_avg_pool2d(cells, side))


def test_only_captions_on_a_cpu_are_in_int8_unless_it_is_asked_for():
    asked = {each: Compute("cpu", each, captioning=True).int8 for each in ("auto", "int8", "float32", "bfloat16")}
    assert asked == {"auto": True, "int8": True, "float32": False, "bfloat16": False}
    assert not Compute("cpu").int8


def test_a_huge_token_or_channel_leaves_the_others_their_bits_and_a_batch_changes_nothing():
    loud = torch.ones(256).index_fill(0, torch.tensor([3]), 200)
    typical, exact = [[x * loud] for (x,) in calls()], Layer()
    exact.layer.weight.data[:, 3] /= 200
    (network := Layer()).load_state_dict(exact.state_dict())
    graph = converted("key", "it", lambda: Convertible(network, typical), INT8)
    x = torch.randn(9, 256) * loud
    x[0] *= 1000
    assert F.cosine_similarity(graph(x)[0], exact(x)[0]).min() > 0.98
    assert torch.equal(graph(x)[0][4:5], graph(x[4:5])[0])


def test_a_huge_weight_leaves_the_others_their_bits():
    exact = Layer()
    exact.layer.weight.data[:, 3] = 4
    (network := Layer()).load_state_dict(exact.state_dict())
    graph = converted("key", "it", lambda: Convertible(network, calls()), INT8)
    x = calls()[0][0].index_fill(1, torch.tensor([3]), 0)
    assert F.cosine_similarity(graph(x)[0], exact(x)[0]).min() > 0.95  # 0.87 without the rotation


@pytest.fixture
def three_cores():
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(1)


def test_jobs_side_by_side_have_a_thread_each_and_a_failure_gives_the_cores_back(three_cores):
    together = threading.Barrier(3, timeout=60)

    def work(job):
        together.wait()
        return job, torch.get_num_threads()

    assert side_by_side(work, shares("abcdefg")) == [("ab", 1), ("cd", 1), ("efg", 1)]
    with pytest.raises(ZeroDivisionError):
        side_by_side(lambda job: 1 / job, [1, 0, 2])
    assert side_by_side(lambda _: torch.get_num_threads(), [0]) == [3]


def test_the_number_of_cores_changes_no_caption(csan, lm_album, request):
    def found():
        captions = Captioner.load("runs/lm", precision="int8").caption(sorted(Path("images").iterdir())[:20])
        return [each.caption for each in captions], [each.log_prob for each in captions]

    texts, log_probs = found()
    request.getfixturevalue("three_cores")
    assert found() == (texts, pytest.approx(log_probs, abs=0.1))
    assert len(set(texts)) > 1


def test_an_edited_config_or_a_damaged_file_is_not_used(backbone, cache):
    shutil.copytree(backbone[3], "weights")
    before = features("weights")
    for ending, cut in product(("onnx", "weights"), (True, False)):
        (path,) = cache.glob(f"*.{ending}")
        good = path.read_bytes()
        path.write_bytes(damaged := good[: len(good) // 2] if cut else good[:100] + bytes(400) + good[500:])
        np.testing.assert_equal(features("weights"), before)
        assert path.read_bytes() != damaged
    Path("weights/preprocessor_config.json").write_text('{"image_mean": [0, 0, 0], "image_std": [1, 1, 1]}')
    assert np.abs(features("weights") - before).mean() > 0.1


@pytest.mark.parametrize(
    ("after", "cause"),
    [(lambda y: (1000 * y).sin(), "changes its results"), (lambda y: y.cummax(1)[0], "cannot be converted")],
)
def test_pytorch_stays_where_converting_fails_and_that_is_found_once(after, cause, cache):
    assert converted("key", "it", lambda: Convertible(Layer(after), calls()), INT8) is None
    (verdict,) = cache.iterdir()
    assert cause in verdict.read_text()
    assert converted("key", "it", pytest.fail, INT8) is None


@pytest.mark.parametrize("slow", [nn.Module, runtime.Graph])
def test_the_faster_is_kept(slow, monkeypatch):
    monkeypatch.setattr(runtime, "_FEWEST_WEIGHTS", 0)
    monkeypatch.setattr(runtime, "_seconds", lambda network, _: float(isinstance(network, slow)))
    assert bool(converted("key", "it", lambda: Convertible(Layer(), calls()), AUTO)) == (slow is nn.Module)


def test_the_cache_keeps_only_the_latest(cache, monkeypatch):
    monkeypatch.setattr(runtime, "_MOST_KEPT", 2)
    for key in range(3):
        converted(key, "it", lambda: Convertible(Layer(), calls()), INT8)
    assert len(list(cache.glob("*.onnx"))) == len(list(cache.glob("*.weights"))) == 2
    assert converted(2, "it", pytest.fail, INT8)


def test_a_second_caption_imports_neither_transformers_nor_the_compiler(csan, album):
    command = ("caption", "images/scene-000.png", "--precision", "int8")
    first = csan(*command).out
    shutil.rmtree("cache/photos")
    prelude = "import sys; sys.modules.update({'transformers': None, 'torch._dynamo': None, 'sympy': None})"
    assert finish(start(*command, prelude=prelude))[:2] == (0, first)


def test_the_time_left_leaves_out_starting_up(monkeypatch):
    clock, notes = iter([100, *range(101, 200)]), []
    monkeypatch.setattr(console, "time", type("Clock", (), {"monotonic": lambda: next(clock)}))
    monkeypatch.setattr(console, "note", notes.append)
    with console.progress("Captioning", 100) as advance:
        for _ in range(31):
            advance(1)
    assert notes == ["Captioning: 31%, 69 s left"]
