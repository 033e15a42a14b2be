"""The operators behind box IoU and its losses, with their autograd rules."""

from typing import Any

import torch
from torch import Tensor

from vis4d_ops import _native
from vis4d_ops._runtime.arguments import (
    at_least_float32,
    capsule,
    check_placement,
    has_symbolic_size,
    outline,
    size,
)
from vis4d_ops._runtime.library import Kernel, define, refuse_second_derivative, save_inputs

from .box_kinds import ROTATED, SOLID, BoxKind

# v4d_overlap_mode
IOU, IOF, INTERSECTION, IOU_LOSS, DIOU_LOSS = range(5)

_BOXES = "Tensor boxes1, Tensor boxes2"


def name_of(kind: BoxKind, mode: int) -> str:
    return ("iou_loss_" if mode >= IOU_LOSS else "box_iou_") + kind.suffix


def _new_result(boxes1: Tensor, boxes2: Tensor, aligned: bool = False, _: int = IOU) -> Tensor:
    shape = (size(boxes1, 0),) if aligned else (size(boxes1, 0), size(boxes2, 0))
    return boxes1.new_empty(shape, dtype=at_least_float32(boxes1, boxes2))


def _new_gradients(
    _: Tensor, boxes1: Tensor, boxes2: Tensor, *settings: Any
) -> tuple[Tensor, Tensor]:
    """An operator can't return None, so a gradient that isn't wanted is empty."""
    want1, want2 = settings[2:]
    grad1 = boxes1.new_empty(boxes1.shape if want1 else 0)
    grad2 = boxes2.new_empty(boxes2.shape if want2 else 0)
    return grad1, grad2


def _capsules(tensors: tuple[Tensor, ...], wanted: tuple[bool, ...]) -> list[Any]:
    return [capsule(t) if want else None for t, want in zip(tensors, wanted, strict=True)]


class _Kernels:
    """Those of one kind of box."""

    def __init__(self, kind: BoxKind) -> None:
        self.kind = kind

    def check(
        self,
        boxes1: Tensor,
        boxes2: Tensor,
        aligned: bool = False,
        mode: int = IOU,
        grad: Tensor | None = None,
    ) -> None:
        check_placement(name_of(self.kind, mode), boxes1=boxes1, boxes2=boxes2, grad_result=grad)
        if not has_symbolic_size(boxes1, boxes2, grad):
            inputs = (self.kind.code, outline(boxes1), outline(boxes2), aligned, mode)
            _native.check_box_overlap(inputs, outline(grad))

    def forward(
        self, host: Any, boxes1: Tensor, boxes2: Tensor, aligned: bool = False, mode: int = IOU
    ) -> Tensor:
        result = _new_result(boxes1, boxes2, aligned)
        inputs = (self.kind.code, capsule(boxes1), capsule(boxes2), aligned, mode)
        _native.box_overlap_forward(host, inputs, capsule(result))
        return result

    def backward(
        self, host: Any, grad: Tensor, boxes1: Tensor, boxes2: Tensor, *settings: Any
    ) -> tuple[Tensor, Tensor]:
        gradients = _new_gradients(grad, boxes1, boxes2, *settings)
        inputs = (self.kind.code, capsule(boxes1), capsule(boxes2), *settings[:2])
        targets = _capsules(gradients, settings[2:])
        _native.box_overlap_backward(host, inputs, capsule(grad), *targets)
        return gradients


def _define(kind: BoxKind) -> Kernel:
    kernels, name = _Kernels(kind), name_of(kind, IOU)
    backward = define(
        f"{name}_backward(Tensor grad_result, {_BOXES}, bool aligned, int mode, "
        "bool want1, bool want2) -> (Tensor, Tensor)",
        check=lambda grad, boxes1, boxes2, aligned, mode, *_: kernels.check(
            boxes1, boxes2, aligned, mode, grad
        ),
        native=kernels.backward,
        uses_atomics=lambda _grad, _boxes1, _boxes2, aligned, *_: not aligned,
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
        native=kernels.forward,
        fake=_new_result,
        backward=differentiate,
        setup_context=save_inputs(2),
    )


def _new_with_slopes(boxes1: Tensor, boxes2: Tensor, _: int, *wanted: bool) -> tuple[Tensor, ...]:
    result = _new_result(boxes1, boxes2, True)
    return result, *(result.new_empty(boxes1.shape if want else 0) for want in wanted)


def _define_with_slopes(kind: BoxKind) -> Kernel:
    """For training on aligned boxes. A backward pass of its own would prepare them all again."""
    name = name_of(kind, IOU)

    def native(
        host: Any, boxes1: Tensor, boxes2: Tensor, mode: int, *wanted: bool
    ) -> tuple[Tensor, ...]:
        results = _new_with_slopes(boxes1, boxes2, mode, *wanted)
        inputs = (kind.code, capsule(boxes1), capsule(boxes2), True, mode)
        targets = _capsules(results, (True, *wanted))
        _native.box_overlap_with_slopes(host, inputs, *targets)
        return results

    def keep_slopes(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*output[1:])
        ctx.wanted = inputs[3:]

    def scale(ctx: Any, grad_result: Tensor | None, *by_slopes: Any) -> tuple[Tensor | None, ...]:
        if any(gradient is not None for gradient in by_slopes):
            refuse_second_derivative(name)(ctx)
        if grad_result is None:
            return (None,) * 5
        factors = grad_result.view(-1, *[1] * len(kind.shape))
        slopes = zip(ctx.saved_tensors, ctx.wanted, strict=True)
        return *(each * factors if want else None for each, want in slopes), None, None, None

    return define(
        f"{name}_with_slopes({_BOXES}, int mode, bool want1, bool want2)"
        " -> (Tensor, Tensor, Tensor)",
        check=lambda boxes1, boxes2, mode, *_: _Kernels(kind).check(boxes1, boxes2, True, mode),
        native=native,
        fake=_new_with_slopes,
        backward=scale,
        setup_context=keep_slopes,
    )


def _new_volume_and_iou(boxes1: Tensor, boxes2: Tensor) -> tuple[Tensor, Tensor]:
    iou = _new_result(boxes1, boxes2)
    return torch.empty_like(iou), iou


def _volume_and_iou_native(host: Any, boxes1: Tensor, boxes2: Tensor) -> tuple[Tensor, Tensor]:
    results = _new_volume_and_iou(boxes1, boxes2)
    _native.box_volume_iou_3d(host, *map(capsule, (boxes1, boxes2, *results)))
    return results


#: By the code of their kind.
OVERLAP = (_define(ROTATED), _define(SOLID))
WITH_SLOPES = (_define_with_slopes(ROTATED), _define_with_slopes(SOLID))

# For the drop-in, whose results carry no gradient.
box_iou_rotated_detached = define(
    f"box_iou_rotated_detached({_BOXES}) -> Tensor",
    check=_Kernels(ROTATED).check,
    native=_Kernels(ROTATED).forward,
    fake=_new_result,
)
box_volume_iou_3d = define(
    f"box_volume_iou_3d({_BOXES}) -> (Tensor, Tensor)",
    check=_Kernels(SOLID).check,
    native=_volume_and_iou_native,
    fake=_new_volume_and_iou,
)
