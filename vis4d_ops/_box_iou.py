"""Intersection over union of rotated and 3D boxes, and its gradients."""

from typing import Any, Literal

import torch
from torch import Tensor

from . import _native
from ._arguments import (
    at_least_float32,
    capsule,
    check_placement,
    has_symbolic_size,
    outline,
    refuse_tangents,
    size,
)
from ._arrays import Array, call
from ._batches import call_batched
from ._box_kinds import ROTATED, SOLID, BoxKind
from ._library import Kernel, define, refuse_second_derivative, save_inputs

Mode = Literal["iou", "iof", "intersection"]

# v4d_overlap_mode
_MODES = {"iou": 0, "iof": 1, "intersection": 2}
IOU_LOSS, DIOU_LOSS = 3, 4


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
    iou: Array = overlap(ROTATED, boxes1, boxes2, aligned, _code_of(ROTATED, mode))
    return iou


def box_iou_3d(boxes1: Array, boxes2: Array, *, aligned: bool = False, mode: Mode = "iou") -> Array:
    """IoU of every pair of 3D boxes: (N, 8, 3) and (M, 8, 3) give (N, M). Differentiable once.

    A box is the convex hull of its corners, which may come in any order. A flat or non-finite box
    overlaps nothing. The result is float64 if an input is, and otherwise float32.

    Args:
        aligned: pair box i with box i. Leading dimensions broadcast: (..., 8, 3) gives (...).
        mode: "iof" divides by the volume of the box of `boxes1`, and "intersection" by nothing.
    """
    iou: Array = overlap(SOLID, boxes1, boxes2, aligned, _code_of(SOLID, mode))
    return iou


def _code_of(kind: BoxKind, mode: str) -> int:
    if mode not in _MODES:
        raise RuntimeError(
            f"box_iou_{kind.suffix}: mode must be one of {list(_MODES)}, got {mode!r}"
        )
    return _MODES[mode]


def overlap(kind: BoxKind, boxes1: Any, boxes2: Any, aligned: bool, mode: int) -> Any:
    name = _name(kind, mode)
    refuse_tangents(name, boxes1, boxes2)
    if not aligned:
        return call(_OPERATORS[kind.code], boxes1, boxes2, False, mode)
    batched = [("boxes1", boxes1, kind.shape), ("boxes2", boxes2, kind.shape)]
    return call_batched(name, _OPERATORS[kind.code], batched, True, mode)


def _name(kind: BoxKind, mode: int) -> str:
    return ("iou_loss_" if mode >= IOU_LOSS else "box_iou_") + kind.suffix


def _new_result(boxes1: Tensor, boxes2: Tensor, aligned: bool = False, _: int = 0) -> Tensor:
    shape = (size(boxes1, 0),) if aligned else (size(boxes1, 0), size(boxes2, 0))
    return boxes1.new_empty(shape, dtype=at_least_float32(boxes1, boxes2))


def _new_gradients(
    _: Tensor, boxes1: Tensor, boxes2: Tensor, *settings: Any
) -> tuple[Tensor, Tensor]:
    """An operator can't return None, so a gradient that isn't wanted is empty."""
    want1, want2 = settings[2:]
    return boxes1.new_empty(boxes1.shape if want1 else 0), boxes2.new_empty(
        boxes2.shape if want2 else 0
    )


class _Kernels:
    """Those of one kind of box."""

    def __init__(self, kind: BoxKind) -> None:
        self.kind = kind

    def check(
        self,
        boxes1: Tensor,
        boxes2: Tensor,
        aligned: bool = False,
        mode: int = 0,
        grad: Tensor | None = None,
    ) -> None:
        check_placement(_name(self.kind, mode), boxes1=boxes1, boxes2=boxes2, grad_result=grad)
        if not has_symbolic_size(boxes1, boxes2, grad):
            inputs = (self.kind.code, outline(boxes1), outline(boxes2), aligned, mode)
            _native.check_box_overlap(inputs, outline(grad))

    def forward(
        self, boxes1: Tensor, boxes2: Tensor, aligned: bool = False, mode: int = 0
    ) -> Tensor:
        result = _new_result(boxes1, boxes2, aligned)
        inputs = (self.kind.code, capsule(boxes1), capsule(boxes2), aligned, mode)
        _native.box_overlap_forward(torch.get_num_threads(), inputs, capsule(result))
        return result

    def backward(
        self, grad: Tensor, boxes1: Tensor, boxes2: Tensor, *settings: Any
    ) -> tuple[Tensor, Tensor]:
        gradients = _new_gradients(grad, boxes1, boxes2, *settings)
        inputs = (self.kind.code, capsule(boxes1), capsule(boxes2), *settings[:2])
        targets = (
            capsule(g) if want else None for g, want in zip(gradients, settings[2:], strict=True)
        )
        _native.box_overlap_backward(torch.get_num_threads(), inputs, capsule(grad), *targets)
        return gradients


def _define(kind: BoxKind) -> Kernel:
    kernels, name = _Kernels(kind), _name(kind, 0)
    backward = define(
        f"{name}_backward(Tensor grad_result, {_BOXES}, bool aligned, int mode, "
        "bool want1, bool want2) -> (Tensor, Tensor)",
        check=lambda grad, boxes1, boxes2, aligned, mode, *_: kernels.check(
            boxes1, boxes2, aligned, mode, grad
        ),
        cpu=kernels.backward,
        fake=_new_gradients,
        backward=refuse_second_derivative(name),
    )

    def differentiate(ctx: Any, grad_result: Tensor) -> tuple[Tensor | None, ...]:
        want1, want2 = ctx.needs_input_grad[:2]
        grad1, grad2 = backward(grad_result, *ctx.saved_tensors, *ctx.settings, want1, want2)
        gradients = (grad1 if want1 else None, grad2 if want2 else None, None, None)
        # The dispatcher leaves out trailing arguments that have their defaults.
        return gradients[: len(ctx.needs_input_grad)]

    return define(
        f"{name}({_BOXES}, bool aligned=False, int mode=0) -> Tensor",
        check=kernels.check,
        cpu=kernels.forward,
        fake=_new_result,
        backward=differentiate,
        setup_context=save_inputs(2),
    )


def _new_volume_and_iou(boxes1: Tensor, boxes2: Tensor) -> tuple[Tensor, Tensor]:
    iou = _new_result(boxes1, boxes2)
    return torch.empty_like(iou), iou


def _volume_and_iou_cpu(boxes1: Tensor, boxes2: Tensor) -> tuple[Tensor, Tensor]:
    results = _new_volume_and_iou(boxes1, boxes2)
    _native.box_volume_iou_3d(torch.get_num_threads(), *map(capsule, (boxes1, boxes2, *results)))
    return results


_BOXES = "Tensor boxes1, Tensor boxes2"
_OPERATORS = (_define(ROTATED), _define(SOLID))

# For the drop-in, whose results carry no gradient.
box_iou_rotated_detached = define(
    f"box_iou_rotated_detached({_BOXES}) -> Tensor",
    check=_Kernels(ROTATED).check,
    cpu=_Kernels(ROTATED).forward,
    fake=_new_result,
)
box_volume_iou_3d = define(
    f"box_volume_iou_3d({_BOXES}) -> (Tensor, Tensor)",
    check=_Kernels(SOLID).check,
    cpu=_volume_and_iou_cpu,
    fake=_new_volume_and_iou,
)
