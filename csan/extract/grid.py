"""A vision backbone's map, pooled to a grid, after one region for the whole photo."""

import inspect
import math
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from csan.cores import side_by_side
from csan.data.photos.load import load_photo, sample_photos
from csan.device import Compute
from csan.errors import CsanError, reason
from csan.extract.network import Detections, Network, load_pretrained
from csan.runtime import Convertible, Graph, converted


class Grid(Network):
    def load(self, weights: Path, key: object = None) -> None:
        self._side = math.isqrt(self.regions[0])
        build = partial(_Backbone, weights, self.image_size, self._side)

        def convertible() -> Convertible:
            photos = (load_photo(each).resize((self.image_size, self.image_size)) for each in sample_photos())
            calls = [[torch.tensor(np.asarray(each)).permute(2, 0, 1)[None].float().contiguous()] for each in photos]
            return Convertible(build(Compute("cpu", "float32")), calls)

        graph = converted(key, "the backbone", convertible, self.compute) if key else None
        self._backbone = partial(_one_by_one, graph) if graph else build(self.compute)

    def __call__(self, pixels: Tensor) -> list[Detections]:
        side, (features,) = self._side, self._backbone(pixels)
        corners = [(x, y, x + 1, y + 1) for y in range(side) for x in range(side)]
        boxes = torch.tensor([(0, 0, side, side), *corners]) * (self.image_size / side)
        return [Detections(each, boxes, torch.ones(len(boxes)), torch.full((len(boxes),), -1)) for each in features]


def _one_by_one(graph: Graph, pixels: Tensor) -> list[Tensor]:
    """A photo's activations stay in the CPU's cache, and a batch's would not."""
    return [torch.cat(side_by_side(lambda each: graph(each)[0], pixels.split(1)))]


class _Backbone(nn.Module):
    def __init__(self, weights: Path, image_size: int, side: int, compute: Compute) -> None:
        super().__init__()
        self.image_size, self.side, self.compute = image_size, side, compute
        model, scaling = load_pretrained("AutoModel", weights)
        # Left unfrozen, since torch copies the frozen weights of SigLIP's pooling head for each patch: 450 MB.
        self.model = getattr(model, "vision_model", model).to(compute.device)
        # Autocast would cast the weights again for every batch. float16 needs it, to keep sums from overflowing.
        self._dtype = torch.bfloat16 if compute.dtype == torch.bfloat16 else torch.float32
        self.model.to(self._dtype)
        self.scaling = scaling.to(compute.device)
        self.patch = getattr(self.model.config, "patch_size", None)
        self._folder = weights.parent
        inputs = inspect.signature(self.model.forward).parameters
        if "spatial_shapes" in inputs:
            raise CsanError(
                f"{self._folder} is a NaFlex model, which takes patches in place of a photo. "
                "Use one of a fixed size, such as --weights google/siglip2-base-patch16-224."
            )
        if "pixel_values" not in inputs:
            raise CsanError(f"{self._folder} is not a vision backbone. Try --weights facebook/dinov2-small.")

    def forward(self, pixels: Tensor) -> list[Tensor]:
        """(B, 3, H, W) to (B, 1 + side x side, D)."""
        any_size = {"interpolate_pos_encoding": True} if self.model.config.model_type.startswith(_FIXED_SIZE) else {}
        try:
            with self.compute.autocast():
                output = self.model(pixel_values=self.scaling(pixels).to(self._dtype), **any_size)
            whole, cells = self._split(output)
        except (TypeError, ValueError, AttributeError, IndexError, RuntimeError) as error:
            if any(sign in str(error) for sign in ("memory", "CUDA")):  # the machine's fault, and not the backbone's
                raise
            raise CsanError(
                f"{self._folder} gives no map of a {self.image_size}-pixel photo ({reason(error)}). "
                "Try the --image-size that it was trained at, or --weights facebook/dinov2-small."
            ) from error
        return [torch.cat([whole[:, None], _pooled(cells, self.side).flatten(2).transpose(1, 2)], 1)]

    def _split(self, output: Any) -> tuple[Tensor, Tensor]:
        """A convolutional map (B, D, h, w) or tokens (B, T, D), to the whole (B, D) and the map (B, D, h, w)."""
        hidden = output.last_hidden_state.float()
        if hidden.dim() == 4:
            return hidden.mean((2, 3)), hidden
        side = min(math.isqrt(int(hidden.shape[1])), self.image_size // (self.patch or 1))
        cells = hidden[:, -side * side :].transpose(1, 2).unflatten(2, (side, side))
        if hidden.shape[1] > side * side:
            return hidden[:, 0], cells
        # SigLIP has no class token: it was trained through a head that attends to the patches.
        pooled = output.get("pooler_output")
        return (hidden.mean(1) if pooled is None else pooled.float()), cells


def _pooled(cells: Tensor, side: int) -> Tensor:
    """Adaptive average pooling, as products: ONNX and Apple's GPUs pool only to sizes that divide the map's."""
    down, across = (
        torch.tensor(F.adaptive_avg_pool1d(torch.eye(int(each)), side).tolist()) for each in cells.shape[2:]
    )
    return down.T.to(cells.device) @ cells @ across.to(cells.device)


# Model types that resize their position embeddings only when asked.
_FIXED_SIZE = ("vit", "deit", "clip", "siglip")
