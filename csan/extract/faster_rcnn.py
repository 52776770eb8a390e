"""Detectron2's Faster R-CNN C4: the pooled res5 of each kept proposal."""

import contextlib
import io
import re
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from csan.errors import CsanError, abbreviate
from csan.extract.bottleneck import Bottleneck
from csan.extract.boxes import best_surviving, roi_align
from csan.extract.checkpoints import read_checkpoint
from csan.extract.network import Detections, Network, fit, fold_norm, keep_best

# Importing Detectron2 can print a traceback from iopath's telemetry, and deprecation warnings.
with contextlib.redirect_stderr(io.StringIO()), warnings.catch_warnings(action="ignore"):
    from detectron2.config import get_cfg
    from detectron2.modeling import build_model
    from detectron2.structures import Boxes, ImageList

PROPOSALS = 300
_STRIDE, _BINS = 16, 14
_CPU_BOXES = 30  # through res5 at once, so that the activations stay in the cache
_ANCHORS = "proposal_generator.anchor_generator.cell_anchors.0"
_UNUSED = re.compile(r"pixel_(mean|std)|roi_heads\.(mask_head|box_predictor\.(cls_embedding|fc_attr|attr_score))\..*")


class FasterRcnn(Network):
    """The zoo's COCO-Detection/faster_rcnn_R_101_C4_3x, or any C4 model with another depth or other classes."""

    known_repeatable = True

    def config(self, weights: dict[str, Tensor]) -> Any:
        config = get_cfg()
        model = config.MODEL
        model.DEVICE = "cpu"
        model.RESNETS.DEPTH = 101 if any(name.startswith("backbone.res4.6.") for name in weights) else 50
        model.ROI_HEADS.NAME = "Res5ROIHeads"
        model.ROI_HEADS.NUM_CLASSES = len(weights.get("roi_heads.box_predictor.cls_score.bias", range(81))) - 1
        model.RPN.PRE_NMS_TOPK_TEST, model.RPN.POST_NMS_TOPK_TEST = 6000, PROPOSALS
        return config

    def load(self, weights: Path) -> None:
        tensors = read_checkpoint(weights)
        self.model = model = build_model(self.config(tensors)).eval().requires_grad_(False)
        _load_strictly(model, tensors, weights)
        for conv in [each for each in model.modules() if getattr(each, "norm", None) is not None]:
            fold_norm(conv, conv.norm, conv.norm.eps)
            conv.norm = None
        self.adapt()
        for stage in (*model.backbone.stages, model.roi_heads.res5):
            for index, block in enumerate(stage):
                stage[index] = Bottleneck(block.conv1, block.conv2, block.conv3, block.shortcut)
        model.to(self.compute.device, memory_format=torch.channels_last)
        hidden = model.proposal_generator.rpn_head.conv
        for part in (model.backbone, hidden, model.roi_heads.res5):
            part.to(self.compute.dtype)
        # The proposals' scores and offsets stay in float32, as rounding them would change which boxes exist.
        hidden.register_forward_hook(lambda _, __, output: output.float())

    def adapt(self) -> None:
        """Change what no config key can."""

    def input_size(self, width: int, height: int) -> tuple[int, int]:
        return fit(width, height, self.image_size)

    def backbone(self, pixels: Tensor) -> Tensor:
        """RGB (B, 3, H, W) to res4, (B, 1024, H / 16, W / 16)."""
        blue_first = (pixels.flip(1) - self.model.pixel_mean) / self.model.pixel_std
        return self.model.backbone(blue_first.to(self.compute.dtype, memory_format=torch.channels_last))["res4"]

    def proposals(self, pixels: Tensor, cells: Tensor) -> list[Tensor]:
        """Each photo's boxes, (P, 4)."""
        images = ImageList(pixels, [tuple(pixels.shape[2:])] * len(pixels))
        with warnings.catch_warnings(action="ignore"):
            found, _ = self.model.proposal_generator(images, {"res4": cells})
        return [each.proposal_boxes.tensor for each in found]

    def res5(self, cells: Tensor, groups: Sequence[Tensor]) -> Iterator[Tensor]:
        """One photo's res4, to a map (P, 2048, b, b) for each group of boxes (P, 4).

        res5 starts with 1 x 1 convolutions, which commute with ROIAlign's sums. So they run once on the photo's cells,
        which are far fewer than the boxes' bins. Bins that their stride would skip are not pooled.
        """
        block, later = self.model.roi_heads.res5[0], self.model.roi_heads.res5[1:]
        maps = [(F.conv2d(cells[None], each.weight)[0], each.stride[0]) for each in (block.first.conv, block.shortcut)]
        for boxes in groups:
            hidden, skipped = (roi_align(each, boxes / _STRIDE, _BINS, stride) for each, stride in maps)
            yield later(block.finish(hidden.add_(block.first.conv.bias[:, None, None]).relu_(), skipped))

    def describe(self, cells: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
        """One photo's res4 and its boxes, to features (P, 2048) and class probabilities (P, classes + 1)."""
        maps = self.res5(cells, boxes.split(_CPU_BOXES if cells.is_cpu else PROPOSALS))
        features = torch.cat([each.permute(0, 2, 3, 1).mean((1, 2), dtype=torch.float32) for each in maps])
        return features, self.model.roi_heads.box_predictor.cls_score(features).softmax(1)

    def __call__(self, pixels: Tensor) -> list[Detections]:
        maps, found = self.backbone(pixels), []
        for cells, boxes in zip(maps, self.proposals(pixels, maps), strict=True):
            if not len(boxes):  # only broken weights do this; the photo is then refused for having no regions
                found.append(Detections(boxes, boxes, boxes[:, 0], boxes[:, 0]))
                continue
            features, probabilities = self.describe(cells, boxes)
            scores, labels = best_surviving(boxes, probabilities[:, :-1])
            keep = keep_best(scores, self.regions)
            found.append(Detections(features[keep], boxes[keep], scores[keep], labels[keep]))
        return found


class VisualGenomeRcnn(FasterRcnn):
    """The bottom-up-attention model (Anderson et al., 2018), as converted from Caffe for LXMERT."""

    def config(self, weights: dict[str, Tensor]) -> Any:
        config = super().config(weights)
        model = config.MODEL
        model.ROI_HEADS.NUM_CLASSES = 1600
        model.RPN.CONV_DIMS = [512]
        model.ANCHOR_GENERATOR.SIZES = [[64, 128, 256, 512]]
        model.ROI_BOX_HEAD.POOLER_TYPE = "ROIPool"
        model.PIXEL_MEAN = [102.9801, 115.9465, 122.7717]
        return config

    def adapt(self) -> None:
        # Neither change has a config key or alters a shape: without them the weights load, and features are wrong.
        stem, res5 = self.model.backbone.stem, self.model.roi_heads.res5
        self.model.backbone.stem = nn.Sequential(stem.conv1, nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, ceil_mode=True))
        res5[0].conv1.stride = res5[0].shortcut.stride = (1, 1)
        for block in res5:
            block.conv2.padding = block.conv2.dilation = (2, 2)

    def res5(self, cells: Tensor, groups: Sequence[Tensor]) -> Iterator[Tensor]:
        """ROIPool takes maxima, so it must come first."""
        for boxes in groups:
            pooled = self.model.roi_heads.pooler([cells[None].float()], [Boxes(boxes)])
            yield self.model.roi_heads.res5(pooled.to(self.compute.dtype, memory_format=torch.channels_last))


def _load_strictly(model: nn.Module, tensors: dict[str, Tensor], path: Path) -> None:
    """Detectron2's own loader skips what does not fit with a log line, and leaves those layers random."""
    targets = model.state_dict()
    if _ANCHORS in tensors:  # older checkpoints carry the anchors that they were trained with
        targets[_ANCHORS] = model.get_buffer(_ANCHORS)
    faults = {
        "it lacks": [name for name in targets if name not in tensors],
        "it has unknown tensors": [name for name in tensors if name not in targets and not _UNUSED.fullmatch(name)],
        "the shape is wrong in": [
            name for name in targets if name in tensors and tensors[name].shape != targets[name].shape
        ],
    }
    for fault, names in faults.items():
        if names:
            raise CsanError(
                f"{path} does not fit this Faster R-CNN C4: {fault} {abbreviate(names, 2)}. Check --extractor."
            )
    for name, target in targets.items():
        target.copy_(tensors[name])
