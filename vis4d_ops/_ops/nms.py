"""Non-maximum suppression."""

from vis4d_ops._runtime.arrays import Array, SupportsDLPack, call
from vis4d_ops._runtime.operators import define

_nms_rotated, _nms_3d = define("nms_rotated"), define("nms_3d")


def nms_rotated(
    boxes: Array, scores: Array, iou_threshold: float, *, labels: SupportsDLPack | None = None
) -> Array:
    """The int64 indices of the rotated boxes to keep, highest score first.

    `boxes` is (N, 5) as for `box_iou_rotated`, and `scores` is (N,). A box is dropped if its IoU
    with a kept one is greater than the threshold. NaN scores rank first, and ties go by index.
    With integer `labels`, (N,), a box suppresses only boxes with the same label.
    """
    keep: Array = call(_nms_rotated, boxes, scores, iou_threshold, labels)
    return keep


def nms_3d(
    boxes: Array, scores: Array, iou_threshold: float, *, labels: SupportsDLPack | None = None
) -> Array:
    """As `nms_rotated`, for corners (N, 8, 3)."""
    keep: Array = call(_nms_3d, boxes, scores, iou_threshold, labels)
    return keep
