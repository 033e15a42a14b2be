"""Intersection over union of rotated and 3D boxes, and the losses that are built on it."""

import math
from typing import Any, Literal

import torch
import torch.fx
from torch import Tensor

from vis4d_ops._runtime.arrays import Array, call
from vis4d_ops._runtime.batches import call_batched
from vis4d_ops._runtime.checks import refuse_tangents
from vis4d_ops._runtime.descriptions import DESCRIPTIONS
from vis4d_ops._runtime.operators import define

Mode = Literal["iou", "iof", "intersection"]
LossMode = Literal["iou", "diou"]
Reduction = Literal["none", "mean", "sum"]

_CODES = DESCRIPTIONS["box_iou_3d"].choices("mode")
_MODES = {mode: _CODES[mode] for mode in ("iou", "iof", "intersection")}
_LOSS_MODES = {mode: _CODES[f"{mode}_loss"] for mode in ("iou", "diou")}
_BOX_SHAPES = {"rotated": (5,), "3d": (8, 3)}
# torch sums this many elements or more in parallel, so the result depends on the thread count.
_THREADED_SUM = 32768


def _scale_slopes(grad: Tensor, boxes1: Tensor, boxes2: Tensor, *rest: Any) -> list[Tensor | None]:
    """The backward pass from slopes, in a form that autograd can differentiate by `grad`."""
    slopes, mode, wanted = rest[:2], rest[2], rest[3:]
    if any(want and each is None for each, want in zip(slopes, wanted, strict=True)):
        name = "box_iou_3d_backward" if boxes1.dim() == 3 else "box_iou_rotated_backward"
        return list(getattr(torch.ops.vis4d, name)(grad, boxes1, boxes2, True, mode, *wanted))
    factors = grad.view(-1, *[1] * (boxes1.dim() - 1))
    return [each * factors if want else None for each, want in zip(slopes, wanted, strict=True)]


# On a GPU, gradients are summed by atomic additions unless `aligned` (inputs[3]) is true.
_OVERLAP = {
    kind: define(f"box_iou_{kind}", uses_atomics=lambda *inputs: not inputs[3])
    for kind in _BOX_SHAPES
}
_WITH_SLOPES = {
    kind: define(f"box_iou_{kind}_with_slopes", plain_backward=_scale_slopes)
    for kind in _BOX_SHAPES
}

# These are for vis4d_cuda_ops, whose results have no gradient.
box_iou_rotated_detached = define("box_iou_rotated_detached")
box_volume_iou_3d = define("box_volume_iou_3d")


def box_iou_rotated(
    boxes1: Array, boxes2: Array, *, aligned: bool = False, mode: Mode = "iou"
) -> Array:
    """IoU of every pair of rotated boxes: (N, 5) and (M, 5) give (N, M). Differentiable once.

    A box is (cx, cy, w, h, degrees), counter-clockwise with y down. An empty or non-finite box
    overlaps nothing. The result is float64 if an input is, and otherwise float32.

    Args:
        aligned: pair box i with box i. Leading dimensions broadcast: (..., 5) gives (...).
        mode: "iof" divides the intersection by the first box's area; "intersection" returns it.
    """
    iou: Array = _overlap("rotated", boxes1, boxes2, aligned, mode)
    return iou


def box_iou_3d(boxes1: Array, boxes2: Array, *, aligned: bool = False, mode: Mode = "iou") -> Array:
    """IoU of every pair of 3D boxes: (N, 8, 3) and (M, 8, 3) give (N, M). Differentiable once.

    A box is the convex hull of its corners, which may come in any order. A flat or non-finite box
    overlaps nothing. The result is float64 if an input is, and otherwise float32.

    Args:
        aligned: pair box i with box i. Leading dimensions broadcast: (..., 8, 3) gives (...).
        mode: "iof" divides the intersection by the first box's volume; "intersection" returns it.
    """
    iou: Array = _overlap("3d", boxes1, boxes2, aligned, mode)
    return iou


def iou_loss_rotated(
    boxes1: Array, boxes2: Array, reduction: Reduction = "none", *, mode: LossMode = "iou"
) -> Array:
    """1 - IoU for aligned boxes (..., 5). Leading dimensions broadcast. Differentiable once.

    Args:
        reduction: "none", "mean" or "sum". The mean of no boxes is 0.
        mode: "diou" adds (d / c)^2, which also pulls separated boxes together. d is the distance
            between the centres, and c the diagonal of the axis-aligned box that encloses both.
    """
    loss: Array = _loss("rotated", boxes1, boxes2, reduction, mode)
    return loss


def iou_loss_3d(
    boxes1: Array, boxes2: Array, reduction: Reduction = "none", *, mode: LossMode = "iou"
) -> Array:
    """As `iou_loss_rotated`, for corners (..., 8, 3). A box's centre is the mean of its corners."""
    loss: Array = _loss("3d", boxes1, boxes2, reduction, mode)
    return loss


def _check_choice(function: str, name: str, value: Any, choices: Any) -> None:
    if value not in choices:
        raise RuntimeError(f"{function}: {name} must be one of {list(choices)}, got {value!r}")


def _overlap(kind: str, boxes1: Any, boxes2: Any, aligned: bool, mode: str) -> Any:
    function = f"box_iou_{kind}"
    _check_choice(function, "mode", mode, _MODES)
    if aligned:
        return _aligned_overlap(function, kind, boxes1, boxes2, _MODES[mode])
    refuse_tangents(function, boxes1, boxes2)
    return call(_OVERLAP[kind], boxes1, boxes2, False, _MODES[mode])


# FX can't trace the broadcasting, so it records this function and `_loss` as single calls.
@torch.fx.wrap
def _aligned_overlap(function: str, kind: str, boxes1: Any, boxes2: Any, mode: int) -> Any:
    refuse_tangents(function, boxes1, boxes2)
    wanted = _will_use_slopes(boxes1), _will_use_slopes(boxes2)
    if any(wanted):
        boxes1, boxes2 = _saveable(boxes1), _saveable(boxes2)
    batched = [("boxes1", boxes1, _BOX_SHAPES[kind]), ("boxes2", boxes2, _BOX_SHAPES[kind])]
    if any(wanted):
        return call_batched(function, _WITH_SLOPES[kind], batched, mode, *wanted)
    return call_batched(function, _OVERLAP[kind], batched, True, mode)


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
    return boxes.is_cpu and boxes.dim() > 0 and not isinstance(boxes.shape[0], Tensor)


@torch.fx.wrap
def _loss(kind: str, boxes1: Any, boxes2: Any, reduction: str, mode: str) -> Any:
    function = f"iou_loss_{kind}"
    _check_choice(function, "reduction", reduction, ("none", "mean", "sum"))
    _check_choice(function, "mode", mode, _LOSS_MODES)
    losses = _aligned_overlap(function, kind, boxes1, boxes2, _LOSS_MODES[mode])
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
