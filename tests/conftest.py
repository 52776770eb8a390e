import contextlib
import io
import json
import logging
import os
import shutil
import sys
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import hypothesis
import pytest
import torch

from csan import registry
from csan.cli import main
from csan.device import Compute
from csan.inference.word_vectors import shipped_tags
from csan.model_file import read_info, read_weights, save_model
from csan.pipeline.tools.scenes import SHAPES, draw_scenes
from csan.project import store
from tests.toys import BLIP_WORDS, QUICK, save_tiny_clip, save_tiny_llama, write_toy

hypothesis.settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")
# The test models are so small that a second thread only waits.
torch.set_num_threads(1)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """CI has everything but a GPU, so there any other skip means that a check has silently stopped running."""
    report = yield
    if report.skipped and os.environ.get("CSAN_TEST_STRICT") and not item.get_closest_marker("gpu"):
        report.outcome, report.longrepr = "failed", f"skipped under CSAN_TEST_STRICT: {report.longrepr}"
    return report


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    with mock.patch.dict(os.environ, CSAN_CACHE=str(tmp_path_factory.mktemp("cache"))):
        yield


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch, own_cache):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    shutil.rmtree(store.folder(), ignore_errors=True)  # a test may patch a model, whose captions are then not another's


@pytest.fixture
def caplog(caplog, monkeypatch):
    """An earlier test's command line has taken over csan's log."""
    monkeypatch.setattr(logging.getLogger("csan"), "propagate", True)
    caplog.set_level("INFO", "csan")
    return caplog


@pytest.fixture
def forget_plugins():
    """Call it to be as a new process is. It is also called after the test."""
    own = [(table, dict(table.specs)) for table in registry.REGISTRIES]

    def forget():
        for table, specs in own:
            table.specs = dict(specs)
        registry._loaded.clear()
        registry._entry_points_loaded.clear()

    yield forget
    forget()


@pytest.fixture(scope="session")
def data():
    if not os.environ.get("CSAN_TEST_DATA"):
        pytest.skip("needs real photos and captions: set CSAN_TEST_DATA (see docs/contributing.md)")
    return _DATA


_DATA = Path(os.environ.get("CSAN_TEST_DATA", "")).absolute()


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


class Cli:
    """Runs the real command line in this process."""

    def attempt(self, *arguments):
        out, err = io.StringIO(), io.StringIO()
        with (
            mock.patch.object(sys, "argv", ["csan", *map(str, arguments)]),
            contextlib.redirect_stdout(out),
            contextlib.redirect_stderr(err),
            pytest.raises(SystemExit) as stop,
        ):
            main()
        return Outcome(stop.value.code, out.getvalue(), err.getvalue())

    def __call__(self, *arguments):
        outcome = self.attempt(*arguments)
        assert outcome.status == 0, outcome.err
        return outcome

    def error(self, *arguments):
        """The message of a command that must fail in a line or two."""
        outcome = self.attempt(*arguments)
        assert outcome.status == 1, outcome
        message = outcome.err[outcome.err.index("Error: ") :]
        assert len(message.splitlines()) <= 2, message
        return message


@pytest.fixture(scope="session")
def csan():
    return Cli()


@pytest.fixture
def toy():
    """feats.h5 and captions.csv in the working folder."""
    write_toy(Path())


@pytest.fixture(scope="session")
def backbone(tmp_path_factory):
    """A very small seeded DINOv2 in a folder, for tests of everything around the network."""
    from transformers import Dinov2Config, Dinov2Model

    folder = tmp_path_factory.mktemp("backbone")
    torch.manual_seed(0)
    sizes = {"hidden_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 56}
    Dinov2Model(Dinov2Config(**sizes, initializer_range=0.1)).save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(json.dumps({"image_mean": [0.5] * 3, "image_std": [0.25] * 3}))
    return ("--extractor", "grid", "--weights", folder, "--image-size", 56, "--regions", 4)


@pytest.fixture(scope="session")
def _album(tmp_path_factory, csan, backbone, own_cache):
    folder = tmp_path_factory.mktemp("album")
    draw_scenes(folder, 60)
    with contextlib.chdir(folder):
        csan("extract", "images", "feats.h5", *backbone)
        csan("train", *QUICK, "--epochs", 12, "--keep", "fused", "--run", "runs/first")
    return folder


@pytest.fixture
def album(_album):
    """images/, captions.csv, feats.h5 and a trained runs/first in the working folder."""
    shutil.copytree(_album, ".", dirs_exist_ok=True)


def few_tags():
    return mock.patch("csan.inference.word_vectors.tag_names", lambda: [*SHAPES, "kite", "moon", "coin", "arrow"])


@pytest.fixture(scope="session")
def _tagged_album(tmp_path_factory, csan, own_cache):
    folder = tmp_path_factory.mktemp("open")
    draw_scenes(folder, 60)
    save_tiny_clip(clip := tmp_path_factory.mktemp("clip"))
    with contextlib.chdir(folder):
        grid = ("--extractor", "grid", "--weights", clip, "--image-size", 32, "--regions", 4)
        csan("extract", "images", "feats.h5", *grid)
        csan("train", *QUICK, "--epochs", 12, "--keep", "fused", "--run", "runs/first")
        info = read_info(model := Path("runs/first/model.safetensors"))
        with few_tags():
            save_model(model, info, read_weights(model), words=shipped_tags(info.extractor, Compute()).arrays())
    return folder


@pytest.fixture
def tagged_album(_tagged_album):
    """As `album`, with a very small seeded CLIP's features, and a word list as format 3 stored them."""
    shutil.copytree(_tagged_album, ".", dirs_exist_ok=True)


@pytest.fixture(scope="session")
def _lm_album(tmp_path_factory, _tagged_album, csan, llama):
    shutil.copytree(_tagged_album, folder := tmp_path_factory.mktemp("lm"), dirs_exist_ok=True)
    with contextlib.chdir(folder), few_tags():
        sizes = ("--width", 16, "--epochs", 10, "--lr", 0.02)
        csan("train", "--second-pass", "csan-lm", "--language-model", llama, *sizes, "--run", "runs/lm")
    return folder


@pytest.fixture
def lm_album(_lm_album):
    """As `tagged_album`, with csan-lm on a very small seeded Llama in runs/lm."""
    shutil.copytree(_lm_album, ".", dirs_exist_ok=True)


@pytest.fixture
def cpp_compiler():
    if not shutil.which(os.environ.get("CXX", "g++")):
        pytest.skip("needs g++")


@pytest.fixture
def browser():
    api = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium).new_context(
            viewport={"width": 360, "height": 740}, offline=True
        )


@pytest.fixture(scope="session")
def blip(tmp_path_factory):
    import transformers as t

    folder, sizes = tmp_path_factory.mktemp("blip"), {"hidden_size": 16, "intermediate_size": 32}
    sizes |= {"num_hidden_layers": 1, "num_attention_heads": 2, "initializer_range": 0.5}
    ids = {"vocab_size": len(BLIP_WORDS), "pad_token_id": 0, "bos_token_id": 2, "sep_token_id": 3, "eos_token_id": 3}
    config = t.BlipConfig(
        text_config=sizes | ids | {"encoder_hidden_size": 16},
        vision_config=sizes | {"image_size": 32, "patch_size": 16},
        initializer_range=0.5,
    )
    torch.manual_seed(3)
    model = t.BlipForConditionalGeneration(config).eval()
    model.text_decoder.cls.predictions.bias.data[[0, 1, 2, 4]] = -50
    tokenizer = t.BertTokenizer({word: index for index, word in enumerate(BLIP_WORDS)})
    processor = t.BlipProcessor(t.BlipImageProcessor(size={"height": 32, "width": 32}), tokenizer)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder, model, processor


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    save_tiny_llama(folder := tmp_path_factory.mktemp("llama"))
    return str(folder)
