"""Non-maximum suppression."""

import torch
from torch import Tensor

from . import _native
from ._arguments import capsule, check_outlines, check_placement, size
from ._arrays import Array, call
from ._library import define


def nms_rotated(boxes: Array, scores: Array, iou_threshold: float) -> Array:
    """The int64 indices of the rotated boxes to keep, by falling score.

    `boxes` is (N, 5) as for `box_iou_rotated`, and `scores` is (N,). A box is dropped if its IoU
    with a kept one is greater than the threshold. NaN scores rank first, and ties go by index.
    """
    keep: Array = call(_nms_rotated, boxes, scores, iou_threshold)
    return keep


def _cpu(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    keep = boxes.new_empty(size(boxes, 0), dtype=torch.int64)
    kept = _native.nms_rotated(
        torch.get_num_threads(), capsule(boxes), capsule(scores), iou_threshold, capsule(keep)
    )
    # A copy, so that the result doesn't hold on to an index for every box.
    return keep.narrow_copy(0, 0, kept)


def _check(boxes: Tensor, scores: Tensor, iou_threshold: float) -> None:
    check_placement("nms_rotated", boxes=boxes, scores=scores)
    check_outlines(_native.check_nms_rotated, boxes, scores)


def _through_cpu(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    return _cpu(boxes.cpu(), scores.cpu(), iou_threshold).to(boxes.device)


def _fake(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    try:
        context = torch.library.get_ctx()
    except RuntimeError:
        raise RuntimeError(
            "nms_rotated: the result's size depends on the data, and meta tensors hold none"
        ) from None
    return boxes.new_empty((context.new_dynamic_size(),), dtype=torch.int64)


_nms_rotated = define(
    "nms_rotated(Tensor boxes, Tensor scores, float iou_threshold) -> Tensor",
    check=_check,
    cpu=_cpu,
    elsewhere=_through_cpu,
    fake=_fake,
)
