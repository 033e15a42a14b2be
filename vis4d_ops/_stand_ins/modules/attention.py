"""Deformable DETR's compiled module, whose functions many other projects have copied."""

import torch
from torch import Tensor

from vis4d_ops._ops.attention import attention_forward, tables_for
from vis4d_ops._runtime.arrays import call, refuse_as

__all__ = ["ms_deform_attn_backward", "ms_deform_attn_forward"]

_operators = torch.ops.vis4d
_ATTENTION_NAMES = {"sampling_locations": "sampling_loc", "attention_weights": "attn_weight"}


def ms_deform_attn_forward(
    value: Tensor,
    spatial_shapes: Tensor,
    level_start_index: Tensor,
    sampling_loc: Tensor,
    attn_weight: Tensor,
    im2col_step: int,
) -> Tensor:
    """As `vis4d_ops.ms_deform_attn`, with each level's start given. `im2col_step` is ignored."""
    inputs = value, spatial_shapes, level_start_index, sampling_loc, attn_weight
    try:
        return attention_forward(*inputs)
    except RuntimeError:
        operator = _operators.ms_deform_attn.default
        refuse_as("ms_deform_attn_forward", operator, inputs, **_ATTENTION_NAMES)
        raise


def ms_deform_attn_backward(
    value: Tensor,
    spatial_shapes: Tensor,
    level_start_index: Tensor,
    sampling_loc: Tensor,
    attn_weight: Tensor,
    grad_output: Tensor,
    im2col_step: int,
) -> list[Tensor]:
    """The gradients of `value`, `sampling_loc` and `attn_weight`. `im2col_step` is ignored."""
    tables = tables_for(value, spatial_shapes, level_start_index)
    inputs = (value, *tables, sampling_loc, attn_weight, grad_output)
    operator = _operators.ms_deform_attn_backward.default
    try:
        with torch.no_grad():
            gradients = call(operator, *inputs)
    except RuntimeError:
        refuse_as("ms_deform_attn_backward", operator, inputs, **_ATTENTION_NAMES)
        raise
    return [gradients[0], gradients[1], gradients[2]]  # FX can't iterate over a result.
