"""What lets a stage skip its work: content hashes, remembered so that a repeat reads no file."""

import contextlib
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from csan import console
from csan.errors import CsanError, reason
from csan.files import cache_folder, digest, file_digest, read_cached, write_json

# A file can change again within one tick of a coarse clock (FAT's is two seconds) and keep its times.
SETTLE_SECONDS = 2.0


def content_hashes(files: Mapping[str, Path], owner: Path) -> tuple[dict[str, str], dict[str, str]]:
    """Each file's hash, and the reason for each that cannot be read. `owner` is the output that they feed."""
    memo_path = cache_folder() / "hashes" / f"{digest(str(owner.resolve()))[:24]}.json"
    memo = read_cached(memo_path)
    memo = memo["files"] if memo.get("digest") == digest(memo.get("files")) and "files" in memo else {}
    here, settled = str(Path.cwd()), time.time() - SETTLE_SECONDS
    hashes, failed, unread, keep = {}, {}, {}, {}
    for name, path in files.items():
        try:
            stat = path.stat()
        except OSError as error:
            failed[name] = reason(error)
            continue
        stamp = f"{here}|{path}|{stat.st_size}|{stat.st_mtime_ns}|{stat.st_ctime_ns}"
        if stamp in memo:
            hashes[name] = keep[stamp] = memo[stamp]
        else:
            unread[name] = stamp if stat.st_ctime < settled else None

    pool = ThreadPoolExecutor(4)
    try:
        with console.progress("Hashing", len(unread)) as advance:
            for name, result in zip(unread, pool.map(_hash, (files[name] for name in unread)), strict=True):
                if isinstance(result, OSError):
                    failed[name] = reason(result)
                else:
                    hashes[name] = result
                    if known := unread[name]:
                        keep[known] = result
                advance(1)
    finally:
        pool.shutdown(cancel_futures=True)
    if keep != memo:
        with contextlib.suppress(CsanError):  # a read-only cache costs only time
            write_json(memo_path, {"files": keep, "digest": digest(keep)})
    return hashes, failed


def _hash(path: Path) -> str | OSError:
    try:
        return file_digest(path)
    except OSError as error:
        return error


def changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    """How two keys differ, in words. Settings show their values; hashed inputs only their names."""
    found = []
    for name in dict.fromkeys([*new, *old]):
        before, after = old.get(name), new.get(name)
        if isinstance(before, dict) and isinstance(after, dict):
            found += changes(before, after)
        elif before != after:
            hashed = any(isinstance(value, str) and len(value) == 64 for value in (before, after))
            shown = ["unset" if value is None else str(value) for value in (before, after)]
            found.append(f"the {name}" if hashed else f"{name} ({' to '.join(shown)})")
    return found
