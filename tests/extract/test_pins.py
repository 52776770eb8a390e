"""No edit on the hub breaks a model that was made before it."""

import hashlib
import http.server
import json
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from PIL import Image

from csan import hub as csan_hub
from csan.data.features.file import FeatureFile
from csan.extract.configs import CONFIGS, HUB_WEIGHTS, architecture_digest, configs_digest
from csan.model_file import read_info
from csan.project.models import STARTERS

OLD, NEW = "a" * 40, "b" * 40


@pytest.fixture
def hub():
    """A server that answers as the hub does for "maker/net". A commit is a folder, and `state` names main's."""
    home, state = Path.cwd(), {"main": OLD, "asked": []}

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            state["asked"].append(self.path)
            revision, _, name = self.path.removeprefix("/maker/net/resolve/").partition("/")
            commit = state.get(revision, revision)
            file = home / commit / name
            body = file.read_bytes() if name and file.is_file() else b""
            self.send_response(200 if body else 404)
            fault = "EntryNotFound" if (home / commit).is_dir() else "RevisionNotFound"
            headers = {"ETag": f'"{hashlib.sha256(body).hexdigest()}"'} if body else {"X-Error-Code": fault}
            for key, value in (headers | {"X-Repo-Commit": commit, "Content-Length": len(body)}).items():
                self.send_header(key, value)
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    def run(cache, *arguments):
        """In a process of its own, as the hub's client reads its address when it is imported."""
        variables = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HUB_CACHE": cache}
        command = [sys.executable, "-m", "csan", *map(str, arguments)]
        done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield run, state
        server.shutdown()


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_bytes()) | changes))


def test_a_new_install_asks_for_the_recorded_commit_and_takes_a_cosmetic_edit_in_its_place(hub, backbone):
    (run, state), config = hub, Path(NEW, "config.json")
    shutil.copytree(backbone[3], OLD)
    Image.new("RGB", (9, 9), "red").save("0.png")
    run("first", "extract", "0.png", "feats.h5", *backbone, "--weights", "maker/net")
    assert FeatureFile(Path("feats.h5")).extractor.commit == OLD

    shutil.copytree(OLD, NEW)
    edit(config, hidden_act="relu")
    state["main"] = NEW
    Image.new("RGB", (9, 9), "blue").save("1.png")
    run("second", "extract", "1.png", "feats.h5")

    edit(config, hidden_act="gelu", transformers_version="9.0", note="tidied")
    shutil.rmtree(OLD)
    Image.new("RGB", (9, 9), "green").save("2.png")
    run("third", "extract", "2.png", "feats.h5")
    assert len(FeatureFile(Path("feats.h5"))) == 3


def test_a_cached_transformers_model_loads_without_the_network(hub, blip):
    run, state = hub
    shutil.copytree(blip[0], folder := Path("cache/models--maker--net/snapshots", OLD))
    (folder.parents[1] / "refs").mkdir()
    (folder.parents[1] / "refs/main").write_text(OLD)
    Image.new("RGB", (9, 9), "red").save("0.png")
    run("cache", "caption", "0.png", "--model", "maker/net")
    assert [path for path in state["asked"] if "maker/net" in path] == []


def test_the_starters_backbones_are_pinned_as_they_were_trained():
    for path in STARTERS.values():
        extractor = read_info(path).extractor
        assert extractor.configs == csan_hub.PINS[extractor.source].configs
    for repository, pin in ((name, pin) for name, pin in csan_hub.PINS.items() if pin.configs):
        folder = csan_hub.cached(repository, CONFIGS, pin.commit) or csan_hub.download(repository, CONFIGS, pin.commit)
        assert configs_digest(folder / HUB_WEIGHTS) == pin.configs
        assert architecture_digest(folder / HUB_WEIGHTS) == pin.architecture
