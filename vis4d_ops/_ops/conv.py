"""Deformable convolution: the function and its autograd rule."""

import operator
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from vis4d_ops._runtime.arguments import refuse_tangents, size
from vis4d_ops._runtime.arrays import Array, call
from vis4d_ops._runtime.library import define, save_inputs
from vis4d_ops._runtime.second_derivatives import differentiate_plainly

from .conv_call import SCHEMA, ConvCall, Gradients

Pair = int | Sequence[int]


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
    """A convolution whose kernel points are moved, as torchvision's.

    Args:
        input: (B, C, H, W).
        offset: (B, offset groups * kh * kw * 2, H', W'), with dy and then dx for each point.
        weight: (out channels, C / groups, kh, kw).
        bias: (out channels,).
        stride, padding, dilation: a number, or (height, width).
        mask: (B, offset groups * kh * kw, H', W'), a factor for each sample.

    Returns:
        (B, out channels, H', W'), of the dtype of `input`, and channels-last if that is.
    """
    tensors = (input, offset, weight, bias, mask)
    refuse_tangents("deform_conv2d", *tensors)
    geometry = (pair("stride", stride), pair("padding", padding), pair("dilation", dilation))
    output: Array = call(_forward, *tensors, *geometry)
    return output


def _for_torchscript() -> Any:
    from . import torchscript  # Only on demand, as newer torches are dropping TorchScript.

    return torchscript.deform_conv2d


deform_conv2d.__prepare_scriptable__ = _for_torchscript  # type: ignore[attr-defined]


def pair(name: str, value: Any) -> tuple[int, int]:
    try:
        sides = list(value) if isinstance(value, Iterable) else [value]
        height, width = map(operator.index, sides * 2 if len(sides) == 1 else sides)
    except (TypeError, ValueError):
        raise RuntimeError(
            f"deform_conv2d: {name} must be an integer or two of them, got {value!r}"
        ) from None
    return height, width


def _new_like(tensor: Tensor, shape: Sequence[int]) -> Tensor:
    """Channels-last if the tensor's channels are its innermost axis."""
    inner = (
        tensor.dim() == 4 and tensor.shape[1] > 1 and tensor.stride(1) == 1 and tensor.stride(3) > 1
    )
    layout = torch.channels_last if inner else torch.contiguous_format
    return torch.empty(shape, dtype=tensor.dtype, device=tensor.device, memory_format=layout)


def _new_output(input: Tensor, offset: Tensor, weight: Tensor, *_: Any) -> Tensor:
    return _new_like(input, (size(input, 0), size(weight, 0), size(offset, 2), size(offset, 3)))


def _forward_native(host: Any, *arguments: Any) -> Tensor:
    output = _new_output(*arguments)
    ConvCall(*arguments).native_forward(host, output)
    return output


def _forward_elsewhere(*arguments: Any) -> Tensor:
    return _new_output(*arguments).copy_(ConvCall(*arguments).plain_forward())


def _new_gradients(grad_output: Tensor, wanted: list[bool], *arguments: Any) -> tuple[Tensor, ...]:
    """An operator can't return None, so a gradient that isn't wanted is empty."""
    return tuple(
        _new_like(tensor, tensor.shape) if want and tensor is not None else grad_output.new_empty(0)
        for tensor, want in zip(ConvCall(*arguments).tensors, wanted, strict=True)
    )


def _run_backward(
    host: Any, grad_output: Tensor, wanted: list[bool], *arguments: Any
) -> tuple[Tensor, ...]:
    """Without a host, in plain PyTorch."""
    conv = ConvCall(*arguments)
    results = _new_gradients(grad_output, wanted, *arguments)
    rows = zip(results, wanted, conv.tensors, strict=True)
    targets = [result if want and tensor is not None else None for result, want, tensor in rows]
    if host is None:
        conv.plain_backward(grad_output, Gradients(targets))
    else:
        conv.native_backward(host, grad_output, Gradients(targets))
    return results


def _differentiate(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
    wanted = list(ctx.needs_input_grad[:5])
    gradients = _backward(grad_output, wanted, *ctx.saved_tensors, *ctx.settings)
    pairs = zip(gradients, wanted, strict=True)
    return *(grad if want else None for grad, want in pairs), None, None, None


def _save_for_second_derivative(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    grad_output, ctx.wanted, *arguments = inputs
    ctx.save_for_backward(grad_output, *arguments[:5])
    ctx.settings = arguments[5:]


def _differentiate_again(ctx: Any, *grad_gradients: Tensor) -> tuple[Tensor | None, ...]:
    def plain(grad_output: Tensor, *tensors: Any) -> list[Tensor | None]:
        return ConvCall(*tensors, *ctx.settings).plain_gradients(grad_output, ctx.wanted)

    by_grad_output, *by_tensors = differentiate_plainly(plain, ctx.saved_tensors, grad_gradients)
    return by_grad_output, None, *by_tensors, None, None, None


_forward = define(
    f"deform_conv2d({SCHEMA}) -> Tensor",
    check=lambda *arguments: ConvCall(*arguments).check(),
    native=_forward_native,
    elsewhere=_forward_elsewhere,
    fake=_new_output,
    backward=_differentiate,
    setup_context=save_inputs(5),
)
_backward = define(
    f"deform_conv2d_backward(Tensor grad_output, bool[5] wanted, {SCHEMA})"
    " -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
    check=lambda grad_output, _, *arguments: ConvCall(*arguments).check(
        grad_output, Gradients([None] * 5)
    ),
    native=_run_backward,
    uses_atomics=lambda _, wanted, *arguments: wanted[0],
    elsewhere=lambda *arguments: _run_backward(None, *arguments),
    fake=_new_gradients,
    backward=_differentiate_again,
    setup_context=_save_for_second_derivative,
)
