"""Non-maximum suppression."""

from typing import Any, Literal, overload

from vis4d_ops._runtime.arrays import Array, SupportsDLPack, call_as
from vis4d_ops._runtime.operators import define

from .box_formats import RotatedFormat, SolidFormat, UprightFormat, find_format, own_columns

_NMS = [define(name) for name in ("nms_rotated", "nms_3d", "box_nms")]
_with_suppressors = define("box_nms_with_suppressors")

Labels = SupportsDLPack | None


@overload
def nms_rotated(
    boxes: Array,
    scores: Array,
    iou_threshold: float,
    *,
    labels: Labels = None,
    fmt: RotatedFormat = "detectron2",
    return_suppressors: Literal[False] = False,
) -> Array: ...
@overload
def nms_rotated(
    boxes: Array,
    scores: Array,
    iou_threshold: float,
    *,
    labels: Labels = None,
    fmt: RotatedFormat = "detectron2",
    return_suppressors: Literal[True],
) -> tuple[Array, Array]: ...
def nms_rotated(
    boxes: Array,
    scores: Array,
    iou_threshold: float,
    *,
    labels: Labels = None,
    fmt: RotatedFormat = "detectron2",
    return_suppressors: bool = False,
) -> Any:
    """The int64 indices of the rotated boxes to keep, highest score first.

    `boxes` is (N, 5) as for `box_iou_rotated`, and `scores` is (N,). A box is dropped if its IoU
    with a kept one is greater than the threshold. NaN scores rank first, and ties go by index.

    Args:
        labels: integers (N,). A box then suppresses only boxes with the same label.
        return_suppressors: also return, for each of the N boxes, the index of the first kept box
            that suppresses it. A kept box gets its own index.
    """
    return _nms("rotated", boxes, scores, iou_threshold, labels, fmt, return_suppressors)


@overload
def nms_3d(
    boxes: Array,
    scores: Array,
    iou_threshold: float,
    *,
    labels: Labels = None,
    fmt: SolidFormat = "corners",
    return_suppressors: Literal[False] = False,
) -> Array: ...
@overload
def nms_3d(
    boxes: Array,
    scores: Array,
    iou_threshold: float,
    *,
    labels: Labels = None,
    fmt: SolidFormat = "corners",
    return_suppressors: Literal[True],
) -> tuple[Array, Array]: ...
def nms_3d(
    boxes: Array,
    scores: Array,
    iou_threshold: float,
    *,
    labels: Labels = None,
    fmt: SolidFormat = "corners",
    return_suppressors: bool = False,
) -> Any:
    """As `nms_rotated`, for 3D boxes as `box_iou_3d` takes them."""
    return _nms("3d", boxes, scores, iou_threshold, labels, fmt, return_suppressors)


@overload
def nms_bev(
    boxes: Array,
    scores: Array,
    iou_threshold: float,
    *,
    labels: Labels = None,
    fmt: UprightFormat,
    return_suppressors: Literal[False] = False,
) -> Array: ...
@overload
def nms_bev(
    boxes: Array,
    scores: Array,
    iou_threshold: float,
    *,
    labels: Labels = None,
    fmt: UprightFormat,
    return_suppressors: Literal[True],
) -> tuple[Array, Array]: ...
def nms_bev(
    boxes: Array,
    scores: Array,
    iou_threshold: float,
    *,
    labels: Labels = None,
    fmt: UprightFormat | None = None,
    return_suppressors: bool = False,
) -> Any:
    """As `nms_rotated`, for the footprints of upright boxes. `fmt` is required."""
    return _nms("bev", boxes, scores, iou_threshold, labels, fmt, return_suppressors)


def _nms(
    kind: str, boxes: Any, scores: Any, threshold: Any, labels: Any, fmt: Any, suppressors: bool
) -> Any:
    function = f"nms_{kind}"
    form = find_format(function, kind, fmt)
    inputs = [own_columns(function, "boxes", boxes, form), scores, threshold, labels]
    if suppressors:
        keep, found = call_as(function, _with_suppressors, [*inputs, form.code])
        return keep, found
    return call_as(function, _NMS[form.variant], [*inputs, *form.last_inputs])
