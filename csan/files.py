"""Atomic writes, locks and digests."""

import glob
import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock
import platformdirs

from csan.errors import CsanError, reason


def cache_folder() -> Path:
    """Where downloads and remembered hashes go. Deleting it loses only time."""
    return Path(os.environ.get("CSAN_CACHE") or platformdirs.user_cache_dir("csan"))


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary name that replaces `path` only if the block succeeds."""
    temporary = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else reason(error)
        raise CsanError(f"Cannot write {path}: {cause}. Fix that and run the same command again.") from error
    finally:
        if temporary.exists():
            temporary.unlink()


def write_bytes(path: Path, content: bytes) -> None:
    with atomic(path) as temporary:
        temporary.write_bytes(content)


def write_if_changed(path: Path, content: bytes) -> None:
    if not path.is_file() or path.read_bytes() != content:
        write_bytes(path, content)


def write_json(path: Path, value: object) -> None:
    write_bytes(path, json.dumps(value, indent=1).encode() + b"\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise CsanError(f"Cannot read {path}: {reason(error)}.") from error
    except (ValueError, RecursionError) as error:
        raise CsanError(f"{path} is not valid JSON: {reason(error)}. Is it cut short?") from error


def read_cached(path: Path) -> dict[str, Any]:
    """A JSON cache entry. A missing or damaged one is empty, so that it is rebuilt."""
    try:
        entry = read_json(path)
    except CsanError:
        return {}
    return entry if isinstance(entry, dict) else {}


@contextmanager
def lock(output: Path) -> Iterator[None]:
    """Hold `output` for one command. The system releases it if the process dies."""
    output = output.resolve()
    guard = filelock.FileLock(output.with_name(f".{output.name}.lock"), timeout=0)
    try:
        guard.acquire()
    except filelock.Timeout:
        raise CsanError(f"Another csan command is writing {output.name}. Wait for it, or stop it.") from None
    except OSError as error:
        raise CsanError(f"Cannot write in {output.parent}: {reason(error)}. Choose another folder.") from error
    try:
        # A killed writer leaves its temporary files behind, and no live one can own them now.
        for stale in output.parent.glob(f".{glob.escape(output.name)}.[0-9]*.tmp"):
            stale.unlink()
        yield
    finally:
        guard.release()


def require_space(output: Path, needed: int) -> None:
    free = shutil.disk_usage(output.resolve().parent).free
    if free < needed:
        raise CsanError(
            f"{output} needs {size_text(needed)} of free space, and its disk has {size_text(free)}. "
            "Free some, or write to another disk."
        )


def size_text(size: int) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"


def file_digest(path: Path, algorithm: str = "sha256") -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest()


def digest(value: object) -> str:
    """SHA-256 of a JSON value, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def relative_to(path: Path, folder: Path) -> str:
    """How to store a path, so that a project still works after its folder has moved."""
    try:
        return Path(os.path.relpath(path, folder)).as_posix()
    except ValueError:  # another Windows drive
        return path.absolute().as_posix()


def is_litter(name: str) -> bool:
    """Hidden files, and what macOS, Office and NAS boxes leave in folders."""
    return name.startswith((".", "~$")) or name in ("__MACOSX", "@eaDir", "$RECYCLE.BIN")


def is_taken(folder: Path) -> bool:
    """Whether writing a folder here would mix with what someone else keeps there."""
    return folder.is_file() or (folder.is_dir() and any(not is_litter(each.name) for each in folder.iterdir()))
