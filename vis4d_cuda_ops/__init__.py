"""The signatures of the vis4d_cuda_ops package, answered by vis4d_ops on any device."""

import torch
from torch import Tensor

import vis4d_ops
from vis4d_ops._ops.attention import attention_forward, tables_for
from vis4d_ops._ops.overlap import box_iou_rotated_detached, box_volume_iou_3d
from vis4d_ops._runtime.arrays import call, refuse_as, shape_of

from ._conv import (
    deform_conv_backward_filter,
    deform_conv_backward_input,
    deform_conv_forward,
    modulated_deform_conv_backward,
    modulated_deform_conv_forward,
)

__all__ = [
    "box_iou_rotated",
    "deform_conv_backward_filter",
    "deform_conv_backward_input",
    "deform_conv_forward",
    "iou_box3d",
    "modulated_deform_conv_backward",
    "modulated_deform_conv_forward",
    "ms_deform_attn_backward",
    "ms_deform_attn_forward",
    "nms_rotated",
]

_operators = torch.ops.vis4d
_ATTENTION_NAMES = {"sampling_locations": "sampling_loc", "attention_weights": "attn_weight"}


def iou_box3d(boxes1: Tensor, boxes2: Tensor) -> tuple[Tensor, Tensor]:
    """The shared volume and the IoU of every pair: (N, 8, 3) and (M, 8, 3) give two (N, M)."""
    boxes1, boxes2 = _trim(boxes1, (8, 3)), _trim(boxes2, (8, 3))
    try:
        volume, iou = call(box_volume_iou_3d, boxes1, boxes2)
    except RuntimeError:
        refuse_as("iou_box3d", box_volume_iou_3d, (boxes1, boxes2))
        raise
    return volume, iou


def box_iou_rotated(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    """The IoU of every pair of (cx, cy, w, h, degrees): (N, 5) and (M, 5) give (N, M)."""
    boxes1, boxes2 = _trim(boxes1, (5,)), _trim(boxes2, (5,))
    try:
        iou: Tensor = call(box_iou_rotated_detached, boxes1, boxes2)
    except RuntimeError:
        refuse_as("box_iou_rotated", box_iou_rotated_detached, (boxes1, boxes2))
        raise
    return iou


def nms_rotated(dets: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """The int64 indices of the rotated boxes to keep, by falling score."""
    if shape_of(scores)[1:] == (1,):
        scores = scores[:, 0]
    inputs = _trim(dets, (5,)), scores, iou_threshold
    try:
        return vis4d_ops.nms_rotated(*inputs)
    except RuntimeError:
        refuse_as("nms_rotated", _operators.nms_rotated.default, inputs, boxes="dets")
        raise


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


def _trim(boxes: Tensor, box_shape: tuple[int, ...]) -> Tensor:
    """Drops extra trailing columns, and reads (0,) as no boxes. The operator checks the rest."""
    shape = boxes.shape if type(boxes) is Tensor else shape_of(boxes)  # A call costs 2% here.
    if len(shape) == 1 and shape[0] == 0:
        return boxes.reshape(0, *box_shape)
    if len(shape) > 1 and shape[-1] > box_shape[-1] and shape[1:-1] == box_shape[:-1]:
        return boxes[..., : box_shape[-1]]
    return boxes
