"""The spatial join: finds the pairs of boxes that overlap, without building the IoU matrix."""

from typing import Any

from vis4d_ops._runtime.arrays import Array, SupportsDLPack, call_as
from vis4d_ops._runtime.operators import define

from .box_formats import RotatedFormat, SolidFormat, UprightFormat, find_format, own_columns

_JOINS = [define(f"overlapping_pairs{suffix}") for suffix in ("_rotated", "_3d", "")]


def overlapping_pairs_rotated(
    boxes1: Array,
    boxes2: Array,
    *,
    frames1: SupportsDLPack | None = None,
    frames2: SupportsDLPack | None = None,
    min_iou: float = 0.0,
    fmt: RotatedFormat = "detectron2",
) -> tuple[Array, Array]:
    """Every pair whose IoU is above 0 and at least `min_iou`. Memory is linear in boxes and pairs.

    Args:
        boxes1, boxes2: (N, 5) and (M, 5), as for `box_iou_rotated`.
        frames1, frames2: each box's integer frame, (N,) and (M,). Pairs lie within one frame.

    Returns:
        The int64 indices (K, 2) as (i, j), sorted by i and then j, and their IoUs (K,), which
        carry no gradient.
    """
    return _join("rotated", boxes1, boxes2, frames1, frames2, min_iou, fmt)


def overlapping_pairs_3d(
    boxes1: Array,
    boxes2: Array,
    *,
    frames1: SupportsDLPack | None = None,
    frames2: SupportsDLPack | None = None,
    min_iou: float = 0.0,
    fmt: SolidFormat = "corners",
) -> tuple[Array, Array]:
    """As `overlapping_pairs_rotated`, for 3D boxes as `box_iou_3d` takes them."""
    return _join("3d", boxes1, boxes2, frames1, frames2, min_iou, fmt)


def overlapping_pairs_bev(
    boxes1: Array,
    boxes2: Array,
    *,
    frames1: SupportsDLPack | None = None,
    frames2: SupportsDLPack | None = None,
    min_iou: float = 0.0,
    fmt: UprightFormat | None = None,
) -> tuple[Array, Array]:
    """As `overlapping_pairs_rotated`, for the footprints of upright boxes. `fmt` is required."""
    return _join("bev", boxes1, boxes2, frames1, frames2, min_iou, fmt)


def _join(
    kind: str, boxes1: Any, boxes2: Any, frames1: Any, frames2: Any, min_iou: float, fmt: Any
) -> tuple[Any, Any]:
    function = f"overlapping_pairs_{kind}"
    form = find_format(function, kind, fmt)
    boxes1 = own_columns(function, "boxes1", boxes1, form)
    boxes2 = own_columns(function, "boxes2", boxes2, form)
    inputs = [boxes1, boxes2, frames1, frames2, min_iou, *form.last_inputs]
    pairs, iou = call_as(function, _JOINS[form.variant], inputs)
    return pairs, iou
