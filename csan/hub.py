"""Files from the Hugging Face hub. A cached copy is used without asking the network."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from csan import console
from csan.errors import CsanError, reason

HUB_WEIGHTS = "model.safetensors"


class Pin(NamedTuple):
    commit: str
    megabytes: int
    configs: str = ""  # for a backbone, as in a `Fingerprint`
    architecture: str = ""


# The models that csan's defaults and starters use, so that no edit upstream can stop a new install.
PINS = {
    "facebook/dinov2-small": Pin(
        "ed25f3a31f01632728cabb09d1542f84ab7b0056",
        88,
        "7c679f36eb2addeb2f975c52aa6d89ecfd4ebf7032e8864ebea13813ba964252",
        "e2fbb546c9cf5a7c29dbab1d2ee1710be81e3d64e54d6d143acfa3440b3d28c4",
    ),
    "facebook/detr-resnet-50": Pin(
        "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b",
        167,
        "8024e7f87aa614f29ed0076501b103d928f6573091588ae0de2ceadd1ce19802",
        "21963bf46585d93bbe80d6d01c91f4375faf41d979b35684d7fabe49708aa864",
    ),
    "google/siglip2-base-patch16-224": Pin(
        "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
        1501,
        "bb3a5517500e86298ed2730362fe911c5935bb83ddf3650683c510b28fb33374",
        "efbc7eee4b353b1e97d1ac46ed04ed4be2717754d9ce30a749c60a70c35ae48b",
    ),
    "HuggingFaceTB/SmolLM2-135M": Pin("93efa2f097d58c2a74874c7e644dbc9b0cee75a2", 271),
}


def is_id(name: str) -> bool:
    return bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name))


def pinned(repository: str) -> str:
    return PINS[repository].commit if repository in PINS else ""


def cached(repository: str, names: Sequence[str], commit: str = "") -> Path | None:
    """The folder that holds all these files, if they are in the cache. With no commit, it is the main branch's."""
    from huggingface_hub import try_to_load_from_cache

    found = [try_to_load_from_cache(repository, name, revision=commit or None) for name in names]
    return Path(str(found[0])).parent if all(isinstance(path, str) for path in found) else None


def to_download(repositories: Iterable[str]) -> list[str]:
    """Those that are pinned and not yet in the cache, each with its size."""
    missing = [each for each in repositories if each in PINS and not cached(each, [HUB_WEIGHTS], pinned(each))]
    return [f"{each} ({PINS[each].megabytes:,} MB)" for each in missing]


def download(repository: str, names: Sequence[str], commit: str = "") -> Path:
    """As `cached`. The main branch stands in for a commit that is gone, so the caller must check what it gets."""
    from huggingface_hub import hf_hub_download

    console.note(f"Downloading {repository} from the Hugging Face hub.")
    for revision in dict.fromkeys([commit or "main", "main"]):
        try:
            folder = Path(hf_hub_download(repository, names[0], revision=revision)).parent
            for name in names[1:]:
                hf_hub_download(repository, name, revision=commit_of(folder))
            return folder
        except Exception as error:  # the hub client raises its HTTP library's errors as well as its own
            failure = error
    raise CsanError(f"the hub did not serve {repository} ({reason(failure)})") from failure


def commit_of(folder: Path) -> str:
    """Empty for a folder that is not in the hub's cache."""
    return folder.name if folder.parent.name == "snapshots" and re.fullmatch("[0-9a-f]{40}", folder.name) else ""


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Silence transformers' notes and bars, and then put the host program's settings back."""
    from transformers.utils import logging

    with ExitStack() as restore:
        logger = logging.get_logger("transformers")
        restore.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.ERROR)
        if hasattr(logging, "set_tqdm_hook"):  # unlike the older switch, it leaves huggingface_hub's bars alone
            hook = logging.set_tqdm_hook(lambda bar, args, kwargs: bar(*args, **kwargs | {"disable": True}))
            restore.callback(logging.set_tqdm_hook, hook)
        elif logging.is_progress_bar_enabled():
            logging.disable_progress_bar()
            restore.callback(logging.enable_progress_bar)
        yield
