"""The spatial join: finds the pairs of boxes that overlap, without building the IoU matrix."""

from vis4d_ops._runtime.arrays import Array, SupportsDLPack, call
from vis4d_ops._runtime.operators import define

_join_rotated, _join_3d = define("overlapping_pairs_rotated"), define("overlapping_pairs_3d")


def overlapping_pairs_rotated(
    boxes1: Array,
    boxes2: Array,
    *,
    frames1: SupportsDLPack | None = None,
    frames2: SupportsDLPack | None = None,
    min_iou: float = 0.0,
) -> tuple[Array, Array]:
    """Every pair whose IoU is above 0 and at least `min_iou`. Memory is linear in boxes and pairs.

    Args:
        boxes1, boxes2: (N, 5) and (M, 5), as for `box_iou_rotated`.
        frames1, frames2: each box's integer frame, (N,) and (M,). Pairs lie within one frame.

    Returns:
        The int64 indices (K, 2) as (i, j), sorted by i and then j, and their IoUs (K,), which
        carry no gradient.
    """
    pairs, iou = call(_join_rotated, boxes1, boxes2, frames1, frames2, min_iou)
    return pairs, iou


def overlapping_pairs_3d(
    boxes1: Array,
    boxes2: Array,
    *,
    frames1: SupportsDLPack | None = None,
    frames2: SupportsDLPack | None = None,
    min_iou: float = 0.0,
) -> tuple[Array, Array]:
    """As `overlapping_pairs_rotated`, for corners (N, 8, 3) and (M, 8, 3)."""
    pairs, iou = call(_join_3d, boxes1, boxes2, frames1, frames2, min_iou)
    return pairs, iou
