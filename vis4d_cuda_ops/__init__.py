"""The signatures of the vis4d_cuda_ops package, answered by vis4d_ops on any device."""

import torch
from torch import Tensor

import vis4d_ops
from vis4d_ops._ops.overlap import box_iou_rotated_detached, box_volume_iou_3d
from vis4d_ops._runtime.arrays import call, refuse_as, shape_of
from vis4d_ops._stand_ins.modules.attention import ms_deform_attn_backward, ms_deform_attn_forward
from vis4d_ops._stand_ins.modules.deform_conv import (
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


def _trim(boxes: Tensor, box_shape: tuple[int, ...]) -> Tensor:
    """Drops extra trailing columns, and reads (0,) as no boxes. The operator checks the rest."""
    shape = boxes.shape if type(boxes) is Tensor else shape_of(boxes)  # A call costs 2% here.
    if len(shape) == 1 and shape[0] == 0:
        return boxes.reshape(0, *box_shape)
    if len(shape) > 1 and shape[-1] > box_shape[-1] and shape[1:-1] == box_shape[:-1]:
        return boxes[..., : box_shape[-1]]
    return boxes


vis4d_ops._pickles.register(__name__)
