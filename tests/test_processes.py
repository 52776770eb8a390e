"""Two gloo processes on loopback."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from csan.pipeline.tools.scenes import draw_scenes
from tests.test_faults import STRIKE, TRAIN_OFTEN, assert_same_features, content
from tests.toys import QUICK, finish, start

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="several processes have been tried on Linux only")
TWO = ("--processes", 2, "--device", "cpu", "--precision", "float32")
ROOT = str(Path(__file__).parent.parent)


def test_gradients_equal_one_process_on_the_joined_batch(toy):
    from tests.two_processes import gradients

    command = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
    ]
    command += ["--local-addr=127.0.0.1", "-m", "tests.two_processes"]
    subprocess.run([sys.executable, *command], env=os.environ | {"PYTHONPATH": ROOT}, check=True, timeout=240)
    expected = gradients()
    assert all(each.any() for each in expected.values())
    for rank in (0, 1):
        torch.testing.assert_close(torch.load(f"{rank}.pt"), expected, rtol=1e-5, atol=1e-7)


def test_each_photo_is_extracted_and_scored_once(csan, backbone):
    draw_scenes(Path(), 41)
    options = (
        *backbone,
        *QUICK,
        "--batch-size",
        1,
        "--epochs",
        1,
        "--self-critical-epochs",
        1,
        "--beam-size",
        96,
        "--json",
    )
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text(
        "import sys, traceback\n"
        "def note(event, given):\n"
        "    photo = event == 'open' and str(given[0]).endswith('.png')\n"
        "    if photo and '_decode' in (f.f_code.co_name for f, _ in traceback.walk_stack(sys._getframe())):\n"
        "        print(given[0], file=open('decoded.log', 'a'), flush=True)\n"
        "sys.addaudithook(note)\n"
    )
    status, out, said = finish(start("run", "images", "captions.csv", *options, *TWO, env={"PYTHONPATH": "site"}))
    assert status == 0, said
    decoded = Path("decoded.log").read_text().split()
    assert len(decoded) == len(set(decoded)) == 41
    csan("extract", "images", "one.h5", *backbone, "--precision", "float32")
    assert_same_features(content("feats.h5"), content("one.h5"))

    (captions,) = Path("runs").glob("*/evaluations/*/captions.json")
    together = captions.read_bytes()
    captions.unlink()
    assert csan("evaluate", "--beam-size", 96, "--json", "--precision", "float32").json == json.loads(out)
    assert captions.read_bytes() == together


def test_a_killed_process_ends_the_job_and_another_number_resumes_it(csan, toy):
    train = ("train", *QUICK, "--epochs", 300, "--batch-size", 15, "--run", "r")
    assert finish(start(*train, prelude=TRAIN_OFTEN + STRIKE.format(call=7, signal=9)))[0] == -9
    job = start(*train, *TWO)
    said = [job.stderr.readline()]
    while said[-1] and not said[-1].startswith("epoch 2/"):
        said.append(job.stderr.readline())
    assert any("resuming at epoch 1" in each for each in said), said

    def children(pid):
        return [
            int(each)
            for task in Path(f"/proc/{pid}/task").iterdir()
            for each in (task / "children").read_text().split()
        ]

    workers = children(children(job.pid)[0])
    os.kill(workers[1], signal.SIGKILL)
    status, _, rest = finish(job)
    assert status not in (0, 130), rest
    assert not any(Path(f"/proc/{pid}").exists() for pid in workers)
    assert "resuming at epoch" in finish(start(*train, prelude=STRIKE.format(call=2, signal=9)))[2]
