"""Pooling a map over boxes, and choosing boxes as the bottom-up features do."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.ops import box_iou

NMS_OVERLAP = 0.3


def best_surviving(boxes: Tensor, probabilities: Tensor) -> tuple[Tensor, Tensor]:
    """Run NMS for each class on the same boxes, and give each box's best surviving score and its class.

    Stock Detectron2 inference may return no box, or one box under several classes; this returns each once.
    boxes: (P, 4); probabilities: (P, classes), without the background. A box that never survives scores 0.
    """
    overlaps = (box_iou(boxes, boxes) > NMS_OVERLAP).cpu().numpy()
    scores = probabilities.T.cpu().numpy()
    classes, suppressed, kept = np.arange(len(scores)), np.zeros(scores.shape, bool), np.zeros(scores.shape, bool)
    for box in np.argsort(-scores, axis=1, kind="stable").T:  # every class's next best box at once
        alive = ~suppressed[classes, box]
        kept[classes, box] = alive
        suppressed[alive] |= overlaps[box[alive]]
    best, label = torch.from_numpy(scores * kept).to(boxes.device).max(0)
    return best, label.where(best > 0, probabilities.argmax(1))


def roi_align(cells: Tensor, boxes: Tensor, bins: int, every: int = 1) -> Tensor:
    """Detectron2's ROIAlignV2, for every `every`th bin. (D, h, w) and (P, 4) in cells, to (P, D, b, b).

    A bin is a weighted sum of a few cells, which `embedding_bag` makes far faster than the library's CPU loop.
    """
    depth, height, width = cells.shape
    (down, rows), (across, columns) = (
        _taps(boxes[:, axis::2], size, bins, every).topk(min(size // bins + 3, size))
        for axis, size in ((1, height), (0, width))
    )  # each (P, b, taps)
    shares = (down[:, :, None, :, None] * across[:, None, :, None]).flatten(3)  # (P, b, b, taps)
    places = (width * rows[:, :, None, :, None] + columns[:, None, :, None]).flatten(3)
    used = shares.flatten().nonzero().squeeze(1)
    starts = torch.searchsorted(used, torch.arange(0, shares.numel(), shares.shape[3], device=used.device))
    table = cells.permute(1, 2, 0).reshape(-1, depth).contiguous()
    pooled = F.embedding_bag(
        places.take(used), table, starts, mode="sum", per_sample_weights=shares.take(used).to(cells.dtype)
    )
    return pooled.view(*shares.shape[:3], depth).permute(0, 3, 1, 2)


def _taps(spans: Tensor, size: int, bins: int, every: int) -> Tensor:
    """How much each bin takes from each cell along one axis. spans: (P, 2). Returns (P, b, size)."""
    start, step = (spans[:, 0] - 0.5)[:, None, None], ((spans[:, 1] - spans[:, 0]) / bins)[:, None, None]
    samples = step.ceil().clamp(min=1)
    sample = torch.arange(size // bins + 2, device=spans.device)
    points = start + (torch.arange(0, bins, every, device=spans.device)[:, None] + (sample + 0.5) / samples) * step
    share = ((sample < step.ceil()) & (points >= -1) & (points <= size)) / samples
    distance = (points.clamp(0, size - 1)[..., None] - torch.arange(size, device=spans.device)).abs()
    return ((1 - distance).clamp(min=0) * share[..., None]).sum(2)
