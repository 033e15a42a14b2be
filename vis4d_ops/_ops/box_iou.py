"""Intersection over union of rotated and 3D boxes."""

from typing import Any, Literal

import torch
import torch.fx
from torch import Tensor

from vis4d_ops._runtime.arguments import refuse_tangents
from vis4d_ops._runtime.arrays import Array, call
from vis4d_ops._runtime.batches import call_batched

from .box_kinds import ROTATED, SOLID, BoxKind
from .overlap_operators import INTERSECTION, IOF, IOU, OVERLAP, WITH_SLOPES, name_of

Mode = Literal["iou", "iof", "intersection"]

_MODES = {"iou": IOU, "iof": IOF, "intersection": INTERSECTION}


def box_iou_rotated(
    boxes1: Array, boxes2: Array, *, aligned: bool = False, mode: Mode = "iou"
) -> Array:
    """IoU of every pair of rotated boxes: (N, 5) and (M, 5) give (N, M). Differentiable once.

    A box is (cx, cy, w, h, degrees), counter-clockwise with y down. An empty or non-finite box
    overlaps nothing. The result is float64 if an input is, and otherwise float32.

    Args:
        aligned: pair box i with box i. Leading dimensions broadcast: (..., 5) gives (...).
        mode: "iof" divides by the area of the box of `boxes1`, and "intersection" by nothing.
    """
    iou: Array = _overlap(ROTATED, boxes1, boxes2, aligned, _code_of(ROTATED, mode))
    return iou


def box_iou_3d(boxes1: Array, boxes2: Array, *, aligned: bool = False, mode: Mode = "iou") -> Array:
    """IoU of every pair of 3D boxes: (N, 8, 3) and (M, 8, 3) give (N, M). Differentiable once.

    A box is the convex hull of its corners, which may come in any order. A flat or non-finite box
    overlaps nothing. The result is float64 if an input is, and otherwise float32.

    Args:
        aligned: pair box i with box i. Leading dimensions broadcast: (..., 8, 3) gives (...).
        mode: "iof" divides by the volume of the box of `boxes1`, and "intersection" by nothing.
    """
    iou: Array = _overlap(SOLID, boxes1, boxes2, aligned, _code_of(SOLID, mode))
    return iou


def _code_of(kind: BoxKind, mode: str) -> int:
    if mode not in _MODES:
        raise RuntimeError(
            f"box_iou_{kind.suffix}: mode must be one of {list(_MODES)}, got {mode!r}"
        )
    return _MODES[mode]


def _overlap(kind: BoxKind, boxes1: Any, boxes2: Any, aligned: bool, mode: int) -> Any:
    if aligned:
        return aligned_overlap(kind, boxes1, boxes2, mode)
    refuse_tangents(name_of(kind, mode), boxes1, boxes2)
    return call(OVERLAP[kind.code], boxes1, boxes2, False, mode)


# FX can't follow the broadcasting, so it keeps this as one call.
@torch.fx.wrap
def aligned_overlap(kind: BoxKind, boxes1: Any, boxes2: Any, mode: int) -> Any:
    name = name_of(kind, mode)
    refuse_tangents(name, boxes1, boxes2)
    batched = [("boxes1", boxes1, kind.shape), ("boxes2", boxes2, kind.shape)]
    want1, want2 = _will_need_gradient(boxes1), _will_need_gradient(boxes2)
    if not (want1 or want2):
        return call_batched(name, OVERLAP[kind.code], batched, True, mode)

    def keeping_slopes(first: Tensor, second: Tensor) -> Any:
        return WITH_SLOPES[kind.code](first, second, mode, want1, want2)[0]

    return call_batched(name, keeping_slopes, batched)


def _will_need_gradient(boxes: Any) -> bool:
    """Never in jit.trace, where sizes are tensors: its graph must not depend on the grad mode."""
    if not (isinstance(boxes, Tensor) and boxes.requires_grad and torch.is_grad_enabled()):
        return False
    return boxes.dim() > 0 and not isinstance(boxes.shape[0], Tensor)
