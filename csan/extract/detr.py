"""DETR's boxes, pooled from its ResNet's last stage."""

from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torchvision.ops import box_convert

from csan.errors import CsanError
from csan.extract.network import Detections, Network, fit, fold_norm, keep_best, load_pretrained

_RESNET = "DetrConvEncoder"  # private to transformers. Without it the stock model runs, in float32.


class Detr(Network):
    known_repeatable = True

    def load(self, weights: Path) -> None:
        model, scaling = load_pretrained("AutoModelForObjectDetection", weights)
        if model.config.model_type != "detr":
            raise CsanError(f"{weights.parent} is not a DETR model. Try --weights facebook/detr-resnet-50.")
        self._maps: list[Tensor] = []
        # Found by what it is, as its name differs between releases: the ResNet's own convolutions have no bias.
        projections = [each for each in model.modules() if isinstance(each, nn.Conv2d) and each.bias is not None]
        if len(projections) != 1:
            raise CsanError("This release of transformers builds DETR in a way that csan does not know. Upgrade csan.")
        projections[0].register_forward_pre_hook(lambda _, given: self._maps.append(given[0]))
        for each in list(model.modules()):
            if type(each).__name__ == _RESNET:
                self._speed_up(each)
        self.model = model.to(self.compute.device, memory_format=torch.channels_last)
        self.scaling = scaling.to(self.compute.device)

    def _speed_up(self, resnet: nn.Module) -> None:
        for parent in list(resnet.modules()):
            for (_, conv), (name, norm) in pairwise(list(parent.named_children())):
                if isinstance(conv, nn.Conv2d) and hasattr(norm, "running_var"):
                    fold_norm(conv, norm)
                    setattr(parent, name, nn.Identity())
        forward = resnet.forward

        def last_stage(*given: Any, **named: Any) -> list[tuple[Tensor, Tensor]]:
            # Only the ResNet runs in half precision: in the transformer, rounding moves the boxes.
            with self.compute.autocast():
                cells, mask = forward(*given, **named)[-1]
            return [(cells.float(), mask)]

        resnet.forward = last_stage

    def input_size(self, width: int, height: int) -> tuple[int, int]:
        # Small photos are not enlarged: time grows with the pixels.
        return fit(width, height, min(self.image_size, width, height))

    def __call__(self, pixels: Tensor) -> list[Detections]:
        output = self.model(pixel_values=self.scaling(pixels))
        scores, labels = output.logits.softmax(-1)[..., :-1].max(-1)
        boxes = box_convert(output.pred_boxes, "cxcywh", "xyxy").clamp(0, 1)
        height, width = pixels.shape[2:]
        found = []
        for index, cells in enumerate(self._maps.pop()):
            keep = keep_best(scores[index], self.regions)
            kept = boxes[index, keep]
            in_pixels = kept * kept.new_tensor([width, height, width, height])
            found.append(Detections(box_means(cells, kept), in_pixels, scores[index, keep], labels[index, keep]))
        return found


def box_means(cells: Tensor, boxes: Tensor) -> Tensor:
    """The mean of the map (D, h, w) over each box (N, 4; from 0 to 1), weighting cells by overlap: (N, D)."""

    def overlap(start: Tensor, end: Tensor, count: int) -> Tensor:
        edges = torch.linspace(0, 1, count + 1, device=cells.device)
        start = start.clamp(max=1 - 1e-4)  # an empty box still takes the cell that it lies in
        end = torch.maximum(end, start + 1e-4)
        share = (torch.minimum(end[:, None], edges[1:]) - torch.maximum(start[:, None], edges[:-1])).clamp(min=0)
        return share / share.sum(1, keepdim=True)

    rows, columns = overlap(boxes[:, 1], boxes[:, 3], cells.shape[1]), overlap(boxes[:, 0], boxes[:, 2], cells.shape[2])
    return (rows[:, :, None] * columns[:, None]).flatten(1) @ cells.flatten(1).T
