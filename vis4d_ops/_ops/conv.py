"""Deformable convolution."""

import operator
from collections.abc import Iterable, Sequence
from typing import Any

import torch
import torch.fx
from torch import Tensor

from vis4d_ops._runtime.arrays import Array, call
from vis4d_ops._runtime.checks import check, refuse_tangents
from vis4d_ops._runtime.descriptions import DESCRIPTIONS
from vis4d_ops._runtime.operators import define

from .plain import conv as plain

Pair = int | Sequence[int]

_is_exporting = getattr(torch.compiler, "is_exporting", lambda: False)


def deform_conv2d(
    input: Array,
    offset: Array,
    weight: Array,
    bias: Array | None = None,
    stride: Pair = 1,
    padding: Pair = 0,
    dilation: Pair = 1,
    mask: Array | None = None,
) -> Array:
    """A convolution whose kernel points are moved by `offset`, as in torchvision's function.

    Args:
        input: (B, C, H, W).
        offset: (B, offset groups * kh * kw * 2, H', W'), with dy and then dx for each point.
        weight: (out channels, C / groups, kh, kw).
        bias: (out channels,).
        stride, padding, dilation: a number, or (height, width).
        mask: (B, offset groups * kh * kw, H', W'), a factor for each sample.

    Returns:
        (B, out channels, H', W'), with the dtype of `input`, and channels-last if `input` is.
    """
    tensors = (input, offset, weight, bias, mask)
    refuse_tangents("deform_conv2d", *tensors)
    geometry = (pair("stride", stride), pair("padding", padding), pair("dilation", dilation))
    # TorchScript can compile an FX graph only if that names the operator without its overload.
    forward = torch.ops.vis4d.deform_conv2d if isinstance(input, torch.fx.Proxy) else _forward
    output: Array = call(forward, *tensors, *geometry)
    return output


def _for_torchscript() -> Any:
    from . import torchscript  # Imported late, because newer torch releases drop TorchScript.

    return torchscript.deform_conv2d


deform_conv2d.__prepare_scriptable__ = _for_torchscript  # type: ignore[attr-defined]


def pair(name: str, value: Any, function: str = "deform_conv2d") -> tuple[int, int]:
    try:
        sides = list(value) if isinstance(value, Iterable) else [value]
        height, width = map(operator.index, sides * 2 if len(sides) == 1 else sides)
    except (TypeError, ValueError):
        raise RuntimeError(
            f"{function}: {name} must be an integer or two of them, got {value!r}"
        ) from None
    return height, width


def _plain_inputs(inputs: Sequence[Any]) -> list[Any]:
    return [*inputs[:5], plain.Geometry(*inputs[5:8])]


def _plain_forward(*inputs: Any) -> list[Tensor]:
    return [plain.forward(*_plain_inputs(inputs))]


def _plain_backward(grad_output: Tensor, wanted: Sequence[bool], *inputs: Any) -> list[Any]:
    arguments: list[Any] = [*_plain_inputs(inputs), grad_output, wanted]
    found = plain.backward(*arguments)
    rows = zip(("input", "offset", "weight", "bias", "mask"), wanted, inputs, strict=False)
    return [found[name] if want and tensor is not None else None for name, want, tensor in rows]


_forward = define(
    "deform_conv2d",
    _plain_forward,
    _plain_backward,
    uses_atomics=lambda grad_output, wanted, *inputs: wanted[0],
)


@torch.no_grad()
def _plain_forward_into(output: Tensor, *inputs: Any) -> tuple[()]:
    output.copy_(_plain_forward(*inputs)[0])
    return ()


@torch.no_grad()
def _plain_backward_into(*inputs: Any) -> tuple[()]:
    targets, (weight_scale, grad_output, *rest) = inputs[:5], inputs[5:]
    gradients = _plain_backward(grad_output, [target is not None for target in targets], *rest)
    # The gradients of input, weight and bias are added, and those of offset and mask overwrite.
    scales = 1, None, weight_scale, 1, None
    for target, gradient, scale in zip(targets, gradients, scales, strict=True):
        if target is not None:
            target.copy_(gradient) if scale is None else target.add_(gradient, alpha=scale)
    return ()


# These are for vis4d_cuda_ops. They write into the caller's tensors, and have no autograd.
_forward_into = define("deform_conv2d_into", _plain_forward_into)
backward_into = define(
    "deform_conv2d_backward_into",
    _plain_backward_into,
    uses_atomics=lambda grad_input, *inputs: grad_input is not None,
)


def forward_into(output: Tensor, *inputs: Any) -> None:
    # In torch 2.10, is_exporting() is also true while torch.compile traces.
    if not _is_exporting() or torch.compiler.is_dynamo_compiling():
        _forward_into(output, *inputs)
        return
    # The ONNX exporter can translate no operator that writes to an argument.
    check(DESCRIPTIONS["deform_conv2d_into"], (output, *inputs))
    output.detach().copy_(_forward(*inputs[:8]).detach())
