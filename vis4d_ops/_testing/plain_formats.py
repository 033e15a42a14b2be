"""The box operators for every format, in plain PyTorch, by converting to those of `plain_boxes`.

In float64 the conversion loses too little to matter for boxes of ordinary sizes.
"""

from typing import Any

import torch
from torch import Tensor

from . import plain_boxes

# The columns of the ground's two axes, length, width, angle, the vertical axis and height.
_UPRIGHT_COLUMNS = {
    "lidar": [0, 1, 3, 4, 6, 2, 5],
    "lidar_floor": [0, 1, 3, 4, 6, 2, 5],
    "camera": [0, 2, 3, 5, 6, 1, 4],
    "kitti": [3, 5, 2, 1, 6, 4, 0],
}


def footprints(boxes: Tensor, fmt: str) -> Tensor:
    """Rotated boxes or upright ones, as Detectron2's rotated boxes."""
    rows = boxes.double()[..., _UPRIGHT_COLUMNS.get(fmt, [0, 1, 2, 3, 4])[:5]]
    angle = rows[..., 4:] if fmt in ("detectron2", "opencv") else rows[..., 4:].rad2deg()
    keeps_sign = fmt in ("detectron2", "camera", "kitti")
    return torch.cat([rows[..., :4], angle if keeps_sign else -angle], -1)


def _floors_and_roofs(boxes: Tensor, fmt: str) -> Tensor:
    level, height = boxes.double()[:, _UPRIGHT_COLUMNS[fmt][5:]].unbind(1)
    floor = {"lidar": level - height / 2, "lidar_floor": level}.get(fmt, -level)
    return torch.stack([floor, floor + height], 1)


def _vertices(rectangles: Tensor) -> Tensor:
    return plain_boxes.rectangle_corners(rectangles) + rectangles[:, None, :2]


def convert(boxes: Tensor, fmt: str, bev: bool = False) -> Tensor:
    """(N, ...) boxes of any format, as rotated boxes or as corners. Empty boxes stay empty."""
    if fmt == "corners":
        return boxes
    if boxes.shape[1] > 5:
        first_size = 0 if fmt == "kitti" else 3
        boxes = boxes * (boxes[:, first_size : first_size + 3] >= 0).all(1, keepdim=True)
    if fmt == "quaternion":
        centers, sizes, quaternion = boxes.double()[:, :10].split([3, 3, 4], 1)
        return plain_boxes.box_corners(centers, sizes, quaternion=quaternion)
    if bev or fmt not in _UPRIGHT_COLUMNS:
        return footprints(boxes, fmt)
    levels = _floors_and_roofs(boxes, fmt).repeat_interleave(4, 1)
    return torch.cat([_vertices(footprints(boxes, fmt)).repeat(1, 2, 1), levels[..., None]], 2)


def _hull_areas(points: Tensor) -> Tensor:
    """For (K, 8, 2) points, no three in line. A hull's edge has no point on its right."""
    points = points - points.mean(1, keepdim=True)
    x, y = (points[:, None] - points[:, :, None]).unbind(3)
    turns = x[..., None] * y[:, :, None] - y[..., None] * x[:, :, None]
    crosses = points[:, :, None, 0] * points[:, None, :, 1]
    return ((crosses - crosses.mT) * (turns > -1e-12).all(3)).sum((1, 2)) / 2


def aligned_iou(boxes1: Tensor, boxes2: Tensor, mode: str, fmt: str, bev: bool = False) -> Tensor:
    first, second = convert(boxes1, fmt, bev), convert(boxes2, fmt, bev)
    if mode == "diou":
        return 1 - plain_boxes.iou_loss(first, second, "diou")
    iou = plain_boxes.aligned_iou(first, second)
    if mode == "iou":
        return iou
    rectangles = footprints(boxes1, fmt), footprints(boxes2, fmt)
    sizes = torch.stack([each[:, 2] * each[:, 3] for each in rectangles], 1)
    enclosure = _hull_areas(torch.cat([*map(_vertices, rectangles)], 1))
    if first.dim() == 3:
        levels = torch.stack([_floors_and_roofs(each, fmt) for each in (boxes1, boxes2)], 1)
        sizes = sizes * levels.diff()[..., 0]
        enclosure = enclosure * (levels.amax((1, 2)) - levels.amin((1, 2)))
    return iou - 1 + sizes.sum(1) / (1 + iou) / enclosure


def box_iou(
    boxes1: Tensor, boxes2: Tensor, fmt: str, mode: str = "iou", bev: bool = False
) -> Tensor:
    """Pairwise, with leading dimensions, for any format but corners."""
    first, second = torch.broadcast_tensors(boxes1[..., None, :], boxes2[..., None, :, :])
    pairs = first.flatten(0, -2), second.flatten(0, -2)
    return aligned_iou(*pairs, mode, fmt, bev).view(first.shape[:-1])


def iou_loss(boxes1: Tensor, boxes2: Tensor, fmt: str, mode: str, bev: bool = False) -> Tensor:
    return 1 - aligned_iou(boxes1, boxes2, mode, fmt, bev)


def overlapping_pairs(
    boxes1: Tensor, boxes2: Tensor, fmt: str, bev: bool = False, **others: Any
) -> tuple[Tensor, Tensor]:
    sets = convert(boxes1, fmt, bev), convert(boxes2, fmt, bev)
    return plain_boxes.overlapping_pairs(*sets, **others)


def nms(
    boxes: Tensor, fmt: str, bev: bool = False, return_suppressors: bool = False, **others: Any
) -> Any:
    keep, suppressors = plain_boxes.nms_with_suppressors(convert(boxes, fmt, bev), **others)
    return (keep, suppressors) if return_suppressors else keep
