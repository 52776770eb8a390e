"""The table of extractors, and the options that choose among them. Needs no torch."""

import importlib.util
import math
import re
from dataclasses import dataclass
from typing import Any

from csan.data.regions import Fingerprint
from csan.errors import CsanError, unknown


@dataclass(frozen=True)
class Kind:
    network: str  # module:class
    weights: str  # a hub id or a URL
    image_size: int
    hub_file: str = "model.safetensors"
    needs_detectron2: bool = False


_ZOO = "https://dl.fbaipublicfiles.com/detectron2/COCO-Detection"

EXTRACTORS = {
    "detectron2": Kind(
        "faster_rcnn:FasterRcnn",
        f"{_ZOO}/faster_rcnn_R_101_C4_3x/138204752/model_final_298dad.pkl",
        600,
        needs_detectron2=True,
    ),
    "detectron2-vg": Kind(
        "faster_rcnn:VisualGenomeRcnn", "unc-nlp/frcnn-vg-finetuned", 600, "pytorch_model.bin", needs_detectron2=True
    ),
    "detr": Kind("detr:Detr", "facebook/detr-resnet-50", 480),
    "grid": Kind("grid:Grid", "facebook/dinov2-small", 224),
}
GET_DETECTRON2 = "micromamba install -c conda-forge detectron2"
_MOST_BOXES, _MOST_CELLS = 100, 1024


def has_detectron2() -> bool:
    return importlib.util.find_spec("detectron2") is not None


def region_range(regions: str) -> tuple[int, int]:
    """'36' is exactly 36 regions; '10-100' is the confident ones, within those bounds."""
    match = re.fullmatch(r"(\d{1,6})(?:-(\d{1,6}))?", regions)
    low, high = (int(match[1]), int(match[2] or match[1])) if match else (0, 0)
    if not 0 < low <= high:
        raise CsanError(f"--regions takes a number such as 36 or a range such as 10-100, not '{regions}'.")
    return low, high


@dataclass(frozen=True)
class ExtractOptions:
    """None leaves the choice to an existing file, and then to the extractor's default."""

    extractor: str | None = None
    weights: str | None = None
    regions: str | None = None
    image_size: int | None = None

    def __post_init__(self) -> None:
        if self.extractor is not None and self.extractor not in EXTRACTORS:
            raise unknown("extractor", self.extractor, EXTRACTORS)
        if self.regions is not None:
            region_range(self.regions)
        if self.image_size is not None and not 32 <= self.image_size <= 2048:
            raise CsanError(f"--image-size must be from 32 to 2048, not {self.image_size}.")

    def settings(self, name: str, inherited: Fingerprint | None = None) -> dict[str, Any]:
        """The settings that go in extractor `name`'s fingerprint."""
        settings = {"regions": "36", "image_size": EXTRACTORS[name].image_size}
        settings |= inherited.settings if inherited else {}
        settings |= {key: value for key in ("regions", "image_size") if (value := getattr(self, key)) is not None}
        low, high = region_range(str(settings["regions"]))
        if name == "grid" and not (low == high == math.isqrt(high) ** 2 <= _MOST_CELLS):
            raise CsanError(f"A grid needs a square number of --regions up to {_MOST_CELLS}, such as 36 or 49.")
        if name != "grid" and high > _MOST_BOXES:
            raise CsanError(f"{name} keeps at most {_MOST_BOXES} --regions.")
        return settings
