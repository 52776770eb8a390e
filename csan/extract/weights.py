"""Finding an extractor's weights: a file, a folder, a Hugging Face hub id or a URL."""

import http.client
import re
import urllib.request
from collections.abc import Callable
from pathlib import Path
from urllib.parse import urlsplit

from csan import console, hub
from csan.errors import CsanError, reason
from csan.extract.configs import CONFIGS
from csan.files import atomic, cache_folder, digest, file_digest
from csan.hub import HUB_WEIGHTS

_SILENT_SECONDS = 10


def is_url(source: str) -> bool:
    return source.startswith(("http://", "https://"))


def find_weights(
    source: str, hub_file: str, download: bool = True, commit: str = "", fits: Callable[[Path], bool] = bool
) -> Path:
    """The weights file. A model from a folder or the hub has its config.json beside it.

    A hub model comes from `commit`, or from a cached copy of another that `fits`.
    """
    if is_url(source):
        target = cache_folder() / "weights" / digest(source)[:12] / Path(urlsplit(source).path).name
        if not (target.is_file() and _hash_fits(target, target.name)):
            if not download:
                raise CsanError(f"{source} has not been downloaded")
            _download(source, target)
        return target
    path = Path(source).expanduser()
    path = path / hub_file if path.is_dir() else path
    if path.is_file():
        return path
    if hub.is_id(source) and path.suffix not in (".pkl", ".pth", ".bin", ".safetensors"):
        return _from_hub(source, hub_file, download, commit or hub.pinned(source), fits)
    raise CsanError(f"there is no file {path}")


def _from_hub(repository: str, name: str, download: bool, commit: str, fits: Callable[[Path], bool]) -> Path:
    names = [*CONFIGS, name] if name == HUB_WEIGHTS else [name]
    if folder := hub.cached(repository, names, commit):
        return folder / name
    if (folder := hub.cached(repository, names)) and fits(folder / name):
        return folder / name
    if not download:
        raise CsanError(f"{repository} has not been downloaded")
    return hub.download(repository, names, commit) / name


def _hash_fits(path: Path, name: str) -> bool:
    """Detectron2's zoo puts the start of a file's MD5 in its name."""
    promised = re.fullmatch(r"model_final_([0-9a-f]{6})\.pkl", name)
    return not promised or file_digest(path, "md5").startswith(promised[1])


def _download(url: str, target: Path) -> None:
    with atomic(target) as temporary, temporary.open("wb") as file:
        try:
            with urllib.request.urlopen(url, timeout=_SILENT_SECONDS) as response:
                expected = int(response.headers.get("Content-Length", 0))
                with console.progress(f"Downloading {target.name}", max(expected, 1)) as advance:
                    while chunk := response.read(1 << 20):
                        if not file.tell() and chunk.lstrip().startswith(b"<"):
                            raise CsanError(f"{url} sent a web page in place of the weights")
                        advance(file.write(chunk))
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise CsanError(f"the download of {url} failed ({reason(error)})") from error
        file.flush()
        if file.tell() < expected:
            raise CsanError(f"the download of {url} was cut short at {file.tell():,} of {expected:,} bytes")
        if not _hash_fits(temporary, target.name):
            raise CsanError(f"the download of {url} does not match the hash in its name")
