"""IoU losses."""

import math
from typing import Any, Literal

import torch
import torch.fx
from torch import Tensor

from vis4d_ops._runtime.arrays import Array

from .box_iou import aligned_overlap
from .box_kinds import ROTATED, SOLID, BoxKind
from .overlap_operators import DIOU_LOSS, IOU_LOSS

LossMode = Literal["iou", "diou"]
Reduction = Literal["none", "mean", "sum"]

_MODES = {"iou": IOU_LOSS, "diou": DIOU_LOSS}
_REDUCTIONS = ["none", "mean", "sum"]
# torch shares a sum of this many among its threads, and the result then depends on their number.
_THREADED_SUM = 32768


def iou_loss_rotated(
    boxes1: Array, boxes2: Array, reduction: Reduction = "none", *, mode: LossMode = "iou"
) -> Array:
    """1 - IoU of box i and box i, as (..., 5). Leading dimensions broadcast. Differentiable once.

    Args:
        reduction: "none", "mean" or "sum". The mean of no boxes is 0.
        mode: "diou" adds the squared distance between the centres, over the squared diagonal of
            the axis-aligned box round both. That still pulls on boxes that don't overlap.
    """
    loss: Array = _loss(ROTATED, boxes1, boxes2, reduction, mode)
    return loss


def iou_loss_3d(
    boxes1: Array, boxes2: Array, reduction: Reduction = "none", *, mode: LossMode = "iou"
) -> Array:
    """As `iou_loss_rotated`, for corners (..., 8, 3). A box's centre is the mean of its corners."""
    loss: Array = _loss(SOLID, boxes1, boxes2, reduction, mode)
    return loss


# FX can't follow the broadcasting, so it keeps this as one call.
@torch.fx.wrap
def _loss(kind: BoxKind, boxes1: Any, boxes2: Any, reduction: str, mode: str) -> Any:
    for name, value, choices in (
        ("reduction", reduction, _REDUCTIONS),
        ("mode", mode, list(_MODES)),
    ):
        if value not in choices:
            raise RuntimeError(
                f"iou_loss_{kind.suffix}: {name} must be one of {choices}, got {value!r}"
            )
    losses = aligned_overlap(kind, boxes1, boxes2, _MODES[mode])
    if reduction == "none":
        return losses
    if not isinstance(losses, Tensor):
        return losses.sum() / (1 if reduction == "sum" else max(math.prod(losses.shape), 1))
    count: Any = losses.numel()  # In jit.trace it is a tensor.
    # A graph must serve every number of boxes, so nothing in it may branch on that number.
    traced = torch.compiler.is_compiling() or isinstance(count, Tensor)
    in_order = not traced and losses.is_cpu and count >= _THREADED_SUM
    total = losses.flatten().cumsum(0)[-1].clone() if in_order else losses.sum()
    if reduction == "sum":
        return total
    if not traced:
        return total / max(count, 1)
    return total / (count if isinstance(count, Tensor) else total.new_full((), count)).clamp(min=1)
