"""Deformable convolution into the caller's tensors, for the legacy signatures. No autograd."""

from typing import Any

import torch
from torch import Tensor

from vis4d_ops._runtime.library import define

from .conv import deform_conv2d
from .conv_call import SCHEMA, ConvCall, Gradients

_SCHEMA = f"{SCHEMA}, int[2] kernel, int groups, int offset_groups"
_is_exporting = getattr(torch.compiler, "is_exporting", lambda: False)


@torch.no_grad()
def _forward_elsewhere(output: Tensor, *arguments: Any) -> None:
    output.copy_(ConvCall(*arguments).plain_forward())


def _parse_backward(*arguments: Any) -> tuple[ConvCall, Tensor, Gradients]:
    weight_scale, grad_output, *call = arguments[5:]
    return ConvCall(*call), grad_output, Gradients(arguments[:5], True, weight_scale)


def _backward_native(host: Any, *arguments: Any) -> None:
    conv, grad_output, gradients = _parse_backward(*arguments)
    conv.native_backward(host, grad_output, gradients)


@torch.no_grad()
def _backward_elsewhere(*arguments: Any) -> None:
    ConvCall.plain_backward(*_parse_backward(*arguments))


_forward_into = define(
    f"deform_conv2d_into(Tensor(a!) output, {_SCHEMA}) -> ()",
    check=lambda output, *arguments: ConvCall(*arguments).check(output),
    native=lambda host, output, *arguments: ConvCall(*arguments).native_forward(host, output),
    elsewhere=_forward_elsewhere,
    fake=lambda *arguments: None,
)


def conv_forward_into(output: Tensor, *arguments: Any) -> None:
    # torch 2.10 also says that it is exporting while torch.compile traces.
    if not _is_exporting() or torch.compiler.is_dynamo_compiling():
        _forward_into(output, *arguments)
        return
    # The ONNX exporter can translate no operator that writes to an argument.
    conv = ConvCall(*arguments)
    conv.check(output)
    result = deform_conv2d(*conv[:4], conv.stride, conv.padding, conv.dilation, conv.mask)
    output.detach().copy_(result.detach())


# Adds to the gradients of input, weight and bias, and overwrites those of offset and mask.
conv_backward_into = define(
    "deform_conv2d_backward_into(Tensor(a!)? grad_input, Tensor(b!)? grad_offset, "
    "Tensor(c!)? grad_weight, Tensor(d!)? grad_bias, Tensor(e!)? grad_mask, float weight_scale, "
    f"Tensor grad_output, {_SCHEMA}) -> ()",
    check=lambda *arguments: ConvCall.check(*_parse_backward(*arguments)),
    native=_backward_native,
    uses_atomics=lambda grad_input, *arguments: grad_input is not None,
    elsewhere=_backward_elsewhere,
    fake=lambda *arguments: None,
)
