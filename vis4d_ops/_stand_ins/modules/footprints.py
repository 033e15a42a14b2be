"""OpenPCDet and mmcv compare rows of (x, y, z, dx, dy, dz, heading) from above, and ignore z."""

import torch
from torch import Tensor

from vis4d_ops._ops.nms import nms_rotated
from vis4d_ops._ops.overlap import Mode, box_iou_rotated

from .outputs import check_shape, fill, fill_start


def _footprints(function: str, name: str, boxes: Tensor) -> Tensor:
    if boxes.dim() != 2 or boxes.shape[1] < 7:
        check_shape(function, name, boxes, "N", 7)
    boxes = boxes.detach()
    return torch.cat([boxes[:, :2], boxes[:, 3:5], boxes[:, 6:7]], 1)


def write_overlaps(
    function: str, a: Tensor, b: Tensor, output: Tensor, mode: Mode, aligned: bool = False
) -> None:
    first, second = _footprints(function, "boxes_a", a), _footprints(function, "boxes_b", b)
    if aligned:
        check_shape(function, "boxes_b", b, len(a), "7")
    overlaps = box_iou_rotated(first, second, aligned=aligned, mode=mode, fmt="mmcv")
    fill(function, "the output", output, overlaps)


def write_kept(function: str, boxes: Tensor, keep: Tensor, threshold: float, turned: bool) -> int:
    """NMS of boxes that come best first. Unless `turned`, it takes every heading to be 0."""
    footprints = _footprints(function, "boxes", boxes)
    if not turned:
        footprints[:, 4] = 0
    return fill_start(function, keep, nms_in_order(footprints, threshold))


def nms_in_order(boxes: Tensor, threshold: float) -> Tensor:
    # Among equal scores, the lowest index comes first.
    return nms_rotated(boxes, boxes.new_zeros(len(boxes)), threshold, fmt="mmcv")
