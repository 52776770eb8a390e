"""Running pycocoevalcap's Java programs: with a time limit, outside site-packages, and in one locale."""

import importlib.util
import os
import re
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from csan.errors import CsanError, reason

# The programs print numbers in the user's locale, which may have a decimal comma.
_FIXED = ("-Duser.language=en", "-Duser.country=US", "-Dfile.encoding=UTF-8")
_THROWN = re.compile(r"\w\.\w*(Exception|Error)\b")


def scorer_folder() -> Path:
    spec = importlib.util.find_spec("pycocoevalcap")
    if spec is None or not spec.submodule_search_locations:
        raise CsanError("pycocoevalcap is not installed. Get it with: pip install pycocoevalcap==1.2")
    return Path(next(iter(spec.submodule_search_locations)))


def find_java() -> str:
    home = os.environ.get("JAVA_HOME")
    java = (home and shutil.which("java", path=Path(home) / "bin")) or shutil.which("java")
    if not java:
        raise CsanError("Java is not installed. Get it with: micromamba install -c conda-forge openjdk=11")
    return java


def java_version() -> int:
    try:
        said = subprocess.run([find_java(), "-version"], capture_output=True, text=True, timeout=20).stderr
    except (OSError, subprocess.TimeoutExpired) as error:
        raise CsanError(f"Java does not start ({reason(error)}). Reinstall it.") from error
    if not (match := re.search(r'version "(?:1\.)?(\d+)', said)):
        raise CsanError("Java does not tell its version. Reinstall it.")
    return int(match[1])


def time_limit(default: float) -> float:
    try:
        return float(os.environ.get("CSAN_JAVA_TIMEOUT", default))
    except ValueError:
        raise CsanError("CSAN_JAVA_TIMEOUT must be a number of seconds.") from None


def _cause(said: str) -> str:
    """From among lines of progress and stack frames: the root exception, or else the last words."""
    lines = [line for line in said.splitlines() if line[:1].strip() and not line.startswith("Picked up ")]
    thrown = [line for line in lines if line.startswith("Caused by")][-1:] or list(filter(_THROWN.search, lines))[:1]
    return "; ".join(line.rstrip(". ")[:200] for line in thrown or lines[-3:])


@contextmanager
def running(arguments: Sequence[str], seconds: float) -> Iterator["subprocess.Popen[str]"]:
    """A Java process that is gone when the block ends. Its failure, or output that makes no sense, is a CsanError."""
    expired = threading.Event()
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+", errors="replace") as errors:
        command = [find_java(), *_FIXED, "-XX:+DisplayVMOutputToStderr", f"-Djava.io.tmpdir={folder}", *arguments]
        pipe = subprocess.PIPE
        process = subprocess.Popen(command, cwd=folder, stdin=pipe, stdout=pipe, stderr=errors, encoding="utf-8")

        def stop() -> None:
            expired.set()
            process.kill()

        timer = threading.Timer(seconds, stop)
        timer.start()
        try:
            yield process
        except (OSError, ValueError, KeyError, TypeError) as error:
            if expired.is_set():
                raise CsanError(f"Java gave no answer in {seconds:.0f} s. Raise CSAN_JAVA_TIMEOUT.") from None
            with suppress(subprocess.TimeoutExpired):
                process.wait(2)  # it may still be writing why
            errors.seek(0)
            ended = f"status {process.returncode}" if process.returncode else reason(error)
            raise CsanError(f"Java failed ({_cause(errors.read()) or ended}).") from error
        finally:
            timer.cancel()
            process.kill()
            process.communicate()
