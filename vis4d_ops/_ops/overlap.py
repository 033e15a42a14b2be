"""Intersection over union of rotated and 3D boxes, and its relatives."""

from functools import partial
from typing import Any, Literal

import torch
import torch.fx
from torch import Tensor

from vis4d_ops._runtime.arrays import Array
from vis4d_ops._runtime.batches import call_batched, call_pairwise
from vis4d_ops._runtime.checks import refuse_tangents
from vis4d_ops._runtime.descriptions import DESCRIPTIONS
from vis4d_ops._runtime.operators import Kernel, define

from .box_formats import (
    FORMATS,
    RotatedFormat,
    SolidFormat,
    UprightFormat,
    find_format,
    own_columns,
)

Mode = Literal["iou", "iof", "intersection", "giou", "diou"]

MODE_CODES = DESCRIPTIONS["box_overlap"].choices("mode")
_MODES = {mode: code for mode, code in MODE_CODES.items() if not mode.endswith("_loss")}
_NAMES = "box_iou_rotated", "box_iou_3d", "box_overlap"


def _scale_slopes(
    name: str, grad: Tensor, boxes1: Tensor, boxes2: Tensor, *rest: Any
) -> list[Tensor | None]:
    """The backward pass from slopes, in a form that autograd can differentiate by `grad`."""
    slopes, mode, wanted = rest[:2], rest[2], rest[3:5]
    if any(want and each is None for each, want in zip(slopes, wanted, strict=True)):
        backward = getattr(torch.ops.vis4d, f"{name}_backward")
        return list(backward(grad, boxes1, boxes2, True, mode, *rest[3:]))
    factors = grad.view(-1, *[1] * (boxes1.dim() - 1))
    return [each * factors if want else None for each, want in zip(slopes, wanted, strict=True)]


# On a GPU, gradients are summed by atomic additions unless `aligned` (inputs[3]) is true.
_OVERLAP = [define(name, uses_atomics=lambda *inputs: not inputs[3]) for name in _NAMES]
_WITH_SLOPES = [
    define(f"{name}_with_slopes", plain_backward=partial(_scale_slopes, name)) for name in _NAMES
]

# These are for vis4d_cuda_ops, whose results have no gradient.
box_iou_rotated_detached = define("box_iou_rotated_detached")
box_volume_iou_3d = define("box_volume_iou_3d")


def box_iou_rotated(
    boxes1: Array,
    boxes2: Array,
    *,
    aligned: bool = False,
    mode: Mode = "iou",
    fmt: RotatedFormat = "detectron2",
) -> Array:
    """IoU of every pair of rotated boxes: (..., N, 5) and (..., M, 5) give (..., N, M).

    Leading dimensions broadcast. An empty or non-finite box overlaps nothing. The result is float64
    if an input is, and otherwise float32. Differentiable once.

    Args:
        aligned: pair box i with box i, so that (..., 5) gives (...).
        mode: "iof" divides the intersection by the first box's area, and "intersection" returns it.
            "giou" subtracts from the IoU the fraction of the boxes' convex hull that neither
            covers. "diou" subtracts (d / c)^2, where d is the distance between the centres, and c
            the diagonal of the axis-aligned box that encloses both.
        fmt: a box is (cx, cy, w, h, angle). In "detectron2" the angle is in degrees, and the width
            runs along (cos, -sin). In "mmcv" (radians) and "opencv" (degrees), along (cos, +sin).
    """
    iou: Array = _overlap("rotated", boxes1, boxes2, aligned, mode, fmt)
    return iou


def box_iou_3d(
    boxes1: Array,
    boxes2: Array,
    *,
    aligned: bool = False,
    mode: Mode = "iou",
    fmt: SolidFormat = "corners",
) -> Array:
    """As `box_iou_rotated`, for 3D boxes. "giou" is only for the four formats of upright boxes.

    Args:
        fmt: how a box is written. Angles r are in radians. A row may have further columns.
            "corners": (8, 3), in any order. The box is their convex hull.
            "lidar": x, y, z of the centre, length, width, height, r about z.
            "lidar_floor": the same, with z at the floor.
            "camera": x, y, z, length, height, width, r about y. y points down to the floor.
            "kitti": the same, in the order height, width, length, x, y, z, r.
            "quaternion": x, y, z of the centre, sizes along the box's own axes, (w, x, y, z).
    """
    iou: Array = _overlap("3d", boxes1, boxes2, aligned, mode, fmt)
    return iou


def box_iou_bev(
    boxes1: Array,
    boxes2: Array,
    *,
    aligned: bool = False,
    mode: Mode = "iou",
    fmt: UprightFormat | None = None,
) -> Array:
    """As `box_iou_rotated`, for the footprints of upright 3D boxes: the bird's-eye view.

    `fmt` is required, and is "lidar", "lidar_floor", "camera" or "kitti", as for `box_iou_3d`.
    """
    iou: Array = _overlap("bev", boxes1, boxes2, aligned, mode, fmt)
    return iou


def check_choice(function: str, name: str, value: Any, choices: Any) -> None:
    if value not in choices:
        raise RuntimeError(f"{function}: {name} must be one of {list(choices)}, got {value!r}")


# FX can't trace the broadcasting, so it records this function as one call.
@torch.fx.wrap
def _overlap(kind: str, boxes1: Any, boxes2: Any, aligned: bool, mode: str, fmt: Any) -> Any:
    function = f"box_iou_{kind}"
    check_choice(function, "mode", mode, _MODES)
    return measure(function, kind, boxes1, boxes2, aligned, _MODES[mode], fmt)


def measure(
    function: str, kind: str, boxes1: Any, boxes2: Any, aligned: bool, mode: int, fmt: Any
) -> Any:
    """Calls the operator for a format, with one of MODE_CODES."""
    form = find_format(function, kind, fmt)
    refuse_tangents(function, boxes1, boxes2)
    boxes1 = own_columns(function, "boxes1", boxes1, form)
    boxes2 = own_columns(function, "boxes2", boxes2, form)
    if not aligned:
        sets = [("boxes1", boxes1, ("N", *form.shape)), ("boxes2", boxes2, ("M", *form.shape))]
        return call_pairwise(function, _OVERLAP[form.variant], sets, False, mode, *form.last_inputs)
    wanted = _will_use_slopes(boxes1), _will_use_slopes(boxes2)
    if any(wanted):
        boxes1, boxes2 = _saveable(boxes1), _saveable(boxes2)
    batched = [("boxes1", boxes1, form.shape), ("boxes2", boxes2, form.shape)]
    if any(wanted):
        return call_batched(
            function, _WITH_SLOPES[form.variant], batched, mode, *wanted, *form.last_inputs
        )
    return call_batched(function, _OVERLAP[form.variant], batched, True, mode, *form.last_inputs)


def _saveable(boxes: Any) -> Any:
    """Autograd can't save a tensor that was made in inference mode, as a teacher's targets are."""
    eager = isinstance(boxes, Tensor) and not torch.compiler.is_compiling()
    return boxes.clone() if eager and boxes.is_inference() else boxes


def _will_use_slopes(boxes: Any) -> bool:
    """Whether the forward pass should also compute the gradients ("slopes"). Only on the CPU.

    False under jit.trace (where sizes are tensors), whose graph must not depend on the grad mode.
    """
    if not (isinstance(boxes, Tensor) and boxes.requires_grad and torch.is_grad_enabled()):
        return False
    if not torch.compiler.is_compiling() and torch._C._are_functorch_transforms_active():
        return False  # Only the operators without slopes have a rule for vmap.
    return boxes.is_cpu and boxes.dim() > 0 and not isinstance(boxes.shape[0], Tensor)


def _under_vmap(
    name: str, operator: Kernel, _: Any, dims: Any, boxes1: Tensor, boxes2: Tensor, *settings: Any
) -> tuple[Tensor, int]:
    """Makes the mapped dimension a leading one, so that all its items take one call."""
    settings = (*settings, *(False, MODE_CODES["iou"])[len(settings) :])
    has_corners = name == "box_iou_3d" or settings[2:] == (FORMATS["3d"]["corners"].code,)
    first, second = (
        boxes[None] if dim is None else boxes.movedim(dim, 0)
        for boxes, dim in zip((boxes1, boxes2), dims, strict=False)
    )
    shape = tuple(first.shape[-2:] if has_corners else first.shape[-1:])
    if settings[0]:
        return call_batched(
            name, operator, [("boxes1", first, shape), ("boxes2", second, shape)], *settings
        ), 0
    sets = [("boxes1", first, ("N", *shape)), ("boxes2", second, ("M", *shape))]
    return call_pairwise(name, operator, sets, *settings), 0


# Before torch 2.5, vmap calls the operator once for each item.
if hasattr(torch.library, "register_vmap"):
    for _name, _operator in zip(_NAMES, _OVERLAP, strict=True):
        torch.library.register_vmap(f"vis4d::{_name}", partial(_under_vmap, _name, _operator))
