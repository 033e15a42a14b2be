"""IoU losses."""

import math
from typing import Any, Literal

import torch
from torch import Tensor

from ._arrays import Array
from ._box_iou import overlap
from ._box_kinds import ROTATED, SOLID, BoxKind
from ._overlap_operators import DIOU_LOSS, IOU_LOSS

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


def _loss(kind: BoxKind, boxes1: Any, boxes2: Any, reduction: str, mode: str) -> Any:
    for name, value, choices in (
        ("reduction", reduction, _REDUCTIONS),
        ("mode", mode, list(_MODES)),
    ):
        if value not in choices:
            raise RuntimeError(
                f"iou_loss_{kind.suffix}: {name} must be one of {choices}, got {value!r}"
            )
    losses = overlap(kind, boxes1, boxes2, True, _MODES[mode])
    if reduction == "none":
        return losses
    count: Any = losses.numel() if isinstance(losses, Tensor) else math.prod(losses.shape)
    eager_on_cpu = (
        isinstance(losses, Tensor) and losses.is_cpu and not torch.compiler.is_compiling()
    )
    in_order = eager_on_cpu and count >= _THREADED_SUM
    total = losses.flatten().cumsum(0)[-1].clone() if in_order else losses.sum()
    if reduction == "sum":
        return total
    # In jit.trace the count is a tensor, and must stay one.
    return total / (count.clamp(min=1) if isinstance(count, Tensor) else max(count, 1))
