"""What every output is promised: no lost file, and a clear error for a name that cannot be one."""

import errno
import os
import subprocess
import sys
from pathlib import Path

import pytest

from csan.errors import CsanError
from csan.files import lock
from csan.outputs import check_folder, claim

pytestmark = pytest.mark.skipif(os.name != "posix", reason="uses links, pipes and flock")
OUT = Path("out.json")


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")


def write(path, **options):
    with claim(Path(path), **options) as output:
        output.write_bytes(b"new")


def names():
    return sorted(each.name for each in Path().iterdir())


def refuse(number):
    def refused(*_, **__):
        raise OSError(number, os.strerror(number))

    return refused


@pytest.mark.parametrize("name", ["out.json", "x" * 250])
def test_an_old_file_is_replaced_only_on_request_and_keeps_its_mode(name):
    path = Path(name)
    path.write_bytes(b"old")
    path.chmod(0o600)
    with pytest.raises(CsanError, match="--overwrite"):
        write(path)
    with pytest.raises(KeyError), claim(path, overwrite=True) as output, output.writing() as temporary:
        temporary.write_bytes(b"half")
        raise KeyError
    assert path.read_bytes() == b"old"
    write(path, overwrite=True)
    assert (path.read_bytes(), path.stat().st_mode & 0o777, names()) == (b"new", 0o600, [name])


@pytest.mark.parametrize("hard_links", [True, False])
def test_a_file_that_appears_during_the_work_is_kept(monkeypatch, hard_links):
    if not hard_links:
        monkeypatch.setattr(os, "link", refuse(errno.EPERM))
    with pytest.raises(CsanError, match="already exists"), claim(OUT) as output:
        OUT.write_bytes(b"theirs")
        output.write_bytes(b"ours")
    write("other")
    assert (OUT.read_bytes(), Path("other").read_bytes(), names()) == (b"theirs", b"new", ["other", "out.json"])


def test_an_input_is_refused_under_any_name():
    OUT.write_bytes(b"old")
    Path("soft").symlink_to(OUT)
    Path("hard").hardlink_to(OUT)
    for name in (OUT, OUT.absolute(), "soft", "hard"):
        with pytest.raises(CsanError, match="inputs"):
            write(name, inputs=[Path("missing"), OUT], overwrite=True)
    assert OUT.read_bytes() == b"old"


def test_a_link_is_followed():
    OUT.symlink_to("disk/real.json")
    for overwrite in (False, True):
        write(OUT, overwrite=overwrite)
        assert OUT.is_symlink() and Path("disk/real.json").read_bytes() == b"new"


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        *((name, "is a folder") for name in (".", "", "/", "..", "new/..")),
        ("loop", "symbolic links"),
        ("loop/a", "symbolic links"),
        ("file/a", "Not a directory"),
        ("pipe", "pipe"),
        ("x" * 300, "too long"),
    ],
)
def test_a_name_that_cannot_be_a_file(name, cause):
    Path("loop").symlink_to("loop")
    Path("file").touch()
    os.mkfifo("pipe")
    with pytest.raises(CsanError, match=cause):
        write(name, overwrite=True)
    assert names() == ["file", "loop", "pipe"]


def test_a_name_that_cannot_be_a_folder():
    OUT.touch()
    with pytest.raises(CsanError, match="is a file"):
        check_folder(OUT)
    with pytest.raises(CsanError, match="top of the disk"), lock(Path("/")):
        pass


@pytest.mark.parametrize("flock", [True, False])
def test_one_writer_at_a_time_and_a_killed_one_is_cleared(monkeypatch, flock):
    killed = "import os, pathlib, csan.files\nwith csan.files.lock(pathlib.Path('out.json')): os._exit(7)"
    if not flock:
        monkeypatch.setattr("fcntl.flock", refuse(errno.ENOLCK))
        killed = f"import fcntl\ndef no(*_): raise OSError({errno.ENOLCK}, '')\nfcntl.flock = no\n{killed}"
    assert subprocess.run([sys.executable, "-c", killed]).returncode == 7
    Path(".out.json.123.tmp").touch()
    Path(".out.json.1-mine.tmp").touch()
    Path("link").symlink_to(OUT)
    with claim(OUT) as output:
        with pytest.raises(CsanError, match="Another csan command"):
            write("link")
        output.write_bytes(b"new")
    assert names() == [".out.json.1-mine.tmp", "link", "out.json"]
