"""The losses that are built on the IoU of aligned boxes."""

import math
from typing import Any, Literal

import torch
import torch.fx
from torch import Tensor

from vis4d_ops._runtime.arrays import Array

from .box_formats import RotatedFormat, SolidFormat, UprightFormat
from .overlap import MODE_CODES, check_choice, measure

LossMode = Literal["iou", "giou", "diou", "diou_detached"]
Reduction = Literal["none", "mean", "sum"]

_MODES = {mode: MODE_CODES[f"{mode}_loss"] for mode in ("iou", "giou", "diou", "diou_detached")}
# torch sums this many elements or more in parallel, so the result depends on the thread count.
_THREADED_SUM = 32768


def iou_loss_rotated(
    boxes1: Array,
    boxes2: Array,
    reduction: Reduction = "none",
    *,
    mode: LossMode = "iou",
    fmt: RotatedFormat = "detectron2",
) -> Array:
    """1 - IoU for aligned boxes (..., 5). Leading dimensions broadcast. Differentiable once.

    Args:
        reduction: "none", "mean" or "sum". The mean of no boxes is 0.
        mode: "giou" and "diou" give 1 minus that mode of `box_iou_rotated`, and so also pull
            separated boxes together. "diou_detached" has DIoU's value, but passes no gradient
            through the enclosing diagonal, which a distant box could lengthen by growing.
        fmt: as for `box_iou_rotated`.
    """
    loss: Array = _loss("rotated", boxes1, boxes2, reduction, mode, fmt)
    return loss


def iou_loss_3d(
    boxes1: Array,
    boxes2: Array,
    reduction: Reduction = "none",
    *,
    mode: LossMode = "iou",
    fmt: SolidFormat = "corners",
) -> Array:
    """As `iou_loss_rotated`, for 3D boxes. The centre of eight corners is their mean."""
    loss: Array = _loss("3d", boxes1, boxes2, reduction, mode, fmt)
    return loss


def iou_loss_bev(
    boxes1: Array,
    boxes2: Array,
    reduction: Reduction = "none",
    *,
    mode: LossMode = "iou",
    fmt: UprightFormat | None = None,
) -> Array:
    """As `iou_loss_rotated`, for the footprints of upright boxes. `fmt` is required."""
    loss: Array = _loss("bev", boxes1, boxes2, reduction, mode, fmt)
    return loss


# FX can't trace the broadcasting, so it records this function as one call.
@torch.fx.wrap
def _loss(kind: str, boxes1: Any, boxes2: Any, reduction: str, mode: str, fmt: Any) -> Any:
    function = f"iou_loss_{kind}"
    check_choice(function, "reduction", reduction, ("none", "mean", "sum"))
    check_choice(function, "mode", mode, _MODES)
    losses = measure(function, kind, boxes1, boxes2, True, _MODES[mode], fmt)
    if reduction == "none":
        return losses
    if not isinstance(losses, Tensor):
        return losses.sum() / (1 if reduction == "sum" else max(math.prod(losses.shape), 1))
    count: Any = losses.numel()  # In jit.trace it is a tensor.
    # A graph must serve every number of boxes, so nothing in it may branch on that number.
    traced = torch.compiler.is_compiling() or not isinstance(count, int)
    in_order = not traced and losses.is_cpu and count >= _THREADED_SUM
    total = losses.flatten().cumsum(0)[-1].clone() if in_order else losses.sum()
    if reduction == "sum":
        return total
    if not traced:
        return total / max(count, 1)
    return total / (count if isinstance(count, Tensor) else total.new_full((), count)).clamp(min=1)
