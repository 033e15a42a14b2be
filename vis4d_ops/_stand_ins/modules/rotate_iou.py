"""The module of KITTI's evaluator that numba compiles for CUDA."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from vis4d_ops._ops.overlap import Mode, box_iou_rotated

__all__ = ["rotate_iou_gpu_eval"]

_MODES: dict[int, Mode] = {-1: "iou", 0: "iof", 1: "iof"}


def rotate_iou_gpu_eval(
    boxes: Any, query_boxes: Any, criterion: int = -1, device_id: int = 0
) -> NDArray[np.float32]:
    """The (N, K) overlaps of rows of (cx, cy, dx, dy, radians), with dx along (cos, -sin).

    `criterion` is -1 for the IoU, 0 for the intersection over the query box's area, and 1 for that
    over the other box's area. Any other value gives the intersection's area.
    """
    if len(boxes) == 0 or len(query_boxes) == 0:
        return np.zeros((len(boxes), len(query_boxes)), np.float32)
    first, second = _as_mmcv("boxes", boxes), _as_mmcv("query_boxes", query_boxes)
    mode = _MODES.get(criterion, "intersection")
    if criterion == 0:
        overlaps = box_iou_rotated(second, first, mode=mode, fmt="mmcv").T
    else:
        overlaps = box_iou_rotated(first, second, mode=mode, fmt="mmcv")
    return np.ascontiguousarray(overlaps, np.float32)


def _as_mmcv(name: str, boxes: Any) -> NDArray[np.float64]:
    rows = np.array(boxes, np.float64)
    if rows.shape[1:] != (5,):
        raise RuntimeError(f"rotate_iou_gpu_eval: {name} must have shape (N, 5), got {rows.shape}")
    rows[:, 4] *= -1
    return rows
