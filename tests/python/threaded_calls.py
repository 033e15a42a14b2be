"""Calls that are large enough to be threaded, with no threaded operator of torch's own."""

import torch
from conv_cases import legacy, make
from inputs import attention_inputs, cuboids, rectangles

import vis4d_cuda_ops as ops
import vis4d_ops

RECTANGLES, CUBOIDS = rectangles(1500), cuboids(60)
SLOPES = torch.ones(60, 60)
ATTENTION = attention_inputs(queries=700, channels=32)
CONV = make(channels=40, size=(16, 24), dtype=torch.float32)


def some_boxes():
    return ops.box_iou_rotated(RECTANGLES, RECTANGLES[:100])


def everything(_=None):
    results = [
        some_boxes(),
        *ops.iou_box3d(CUBOIDS, CUBOIDS),
        ops.nms_rotated(RECTANGLES, RECTANGLES[:, 0], 0.6),
        ops.ms_deform_attn_forward(*ATTENTION[:5], 1),
        *ops.ms_deform_attn_backward(*ATTENTION, 1),
        *legacy(CONV),
        *vis4d_ops.overlapping_pairs_rotated(RECTANGLES, RECTANGLES[:100]),
        *torch.ops.vis4d.box_iou_3d_backward(SLOPES, CUBOIDS, CUBOIDS, False, 0, True, True),
    ]
    return b"".join(result.numpy().tobytes() for result in results)
