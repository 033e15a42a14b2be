"""The five convolutions. They write into the caller's tensors, and ignore `columns`, `ones` and
`im2col_step`. Note that the first three take widths before heights.
"""

from typing import Any

import torch
from torch import Tensor

from vis4d_ops._ops.conv import backward_into, forward_into
from vis4d_ops._runtime.arrays import refuse_as
from vis4d_ops._runtime.operators import Kernel


def deform_conv_forward(
    input: Tensor,
    weight: Tensor,
    offset: Tensor,
    output: Tensor,
    columns: Tensor,
    ones: Tensor,
    kW: int,
    kH: int,
    dW: int,
    dH: int,
    padW: int,
    padH: int,
    dilationW: int,
    dilationH: int,
    group: int,
    deformable_group: int,
    im2col_step: int,
) -> int:
    """Overwrites `output`."""
    geometry = ((dH, dW), (padH, padW), (dilationH, dilationW), (kH, kW), group, deformable_group)
    inputs = (input, offset, weight, None, None, *geometry)
    _run("deform_conv_forward", forward_into, output, *inputs)
    return 1


def deform_conv_backward_input(
    input: Tensor,
    offset: Tensor,
    grad_output: Tensor,
    grad_input: Tensor,
    grad_offset: Tensor,
    weight: Tensor,
    columns: Tensor,
    kW: int,
    kH: int,
    dW: int,
    dH: int,
    padW: int,
    padH: int,
    dilationW: int,
    dilationH: int,
    group: int,
    deformable_group: int,
    im2col_step: int,
) -> int:
    """Adds to `grad_input` and overwrites `grad_offset`."""
    geometry = ((dH, dW), (padH, padW), (dilationH, dilationW), (kH, kW), group, deformable_group)
    gradients = (grad_input, grad_offset, None, None, None, 1.0, grad_output)
    inputs = (input, offset, weight, None, None, *geometry)
    _run("deform_conv_backward_input", backward_into, *gradients, *inputs)
    return 1


def deform_conv_backward_filter(
    input: Tensor,
    offset: Tensor,
    grad_output: Tensor,
    grad_weight: Tensor,
    columns: Tensor,
    ones: Tensor,
    kW: int,
    kH: int,
    dW: int,
    dH: int,
    padW: int,
    padH: int,
    dilationW: int,
    dilationH: int,
    group: int,
    deformable_group: int,
    scale: float,
    im2col_step: int,
) -> int:
    """Adds the gradient, times `scale`, to `grad_weight`."""
    geometry = ((dH, dW), (padH, padW), (dilationH, dilationW), (kH, kW), group, deformable_group)
    gradients = (None, None, grad_weight, None, None, scale, grad_output)
    # Only the weight's shape is needed.
    inputs = (input, offset, grad_weight, None, None, *geometry)
    _run("deform_conv_backward_filter", backward_into, *gradients, *inputs, weight="grad_weight")
    return 1


def modulated_deform_conv_forward(
    input: Tensor,
    weight: Tensor,
    bias: Tensor,
    ones: Tensor,
    offset: Tensor,
    mask: Tensor,
    output: Tensor,
    columns: Tensor,
    kernel_h: int,
    kernel_w: int,
    stride_h: int,
    stride_w: int,
    pad_h: int,
    pad_w: int,
    dilation_h: int,
    dilation_w: int,
    group: int,
    deformable_group: int,
    with_bias: bool,
) -> None:
    """Overwrites `output`. Without `with_bias`, `bias` may be anything."""
    pairs = ((stride_h, stride_w), (pad_h, pad_w), (dilation_h, dilation_w), (kernel_h, kernel_w))
    geometry = (*pairs, group, deformable_group)
    inputs = (input, offset, weight, bias if with_bias else None, mask, *geometry)
    _run("modulated_deform_conv_forward", forward_into, output, *inputs)


def modulated_deform_conv_backward(
    input: Tensor,
    weight: Tensor,
    bias: Tensor,
    ones: Tensor,
    offset: Tensor,
    mask: Tensor,
    columns: Tensor,
    grad_input: Tensor,
    grad_weight: Tensor,
    grad_bias: Tensor,
    grad_offset: Tensor,
    grad_mask: Tensor,
    grad_output: Tensor,
    kernel_h: int,
    kernel_w: int,
    stride_h: int,
    stride_w: int,
    pad_h: int,
    pad_w: int,
    dilation_h: int,
    dilation_w: int,
    group: int,
    deformable_group: int,
    with_bias: bool,
) -> None:
    """Adds to `grad_input`, `grad_weight` and `grad_bias`, and overwrites the other two."""
    pairs = ((stride_h, stride_w), (pad_h, pad_w), (dilation_h, dilation_w), (kernel_h, kernel_w))
    geometry = (*pairs, group, deformable_group)
    inputs = (input, offset, weight, bias if with_bias else None, mask, *geometry)
    gradients = (grad_input, grad_offset, grad_weight, grad_bias if with_bias else None, grad_mask)
    _run("modulated_deform_conv_backward", backward_into, *gradients, 1.0, grad_output, *inputs)


def _run(name: str, operator: Kernel, *arguments: Any, **names: str) -> None:
    # To the operator, 0 would mean "as the shapes have it".
    kernel, group, deformable_group = arguments[-3:]
    counts = {"the kernel size": min(kernel), "group": group, "deformable_group": deformable_group}
    for what, count in counts.items():
        if count < 1:
            raise RuntimeError(f"{name}: {what} must be at least 1, got {count}")
    try:
        operator(*arguments)
    except RuntimeError:
        names |= {"groups": "group", "offset_groups": "deformable_group"}
        is_forward = operator is forward_into
        described = torch.ops.vis4d.deform_conv2d_into.default if is_forward else operator
        refuse_as(name, described, arguments, **names)
        raise
