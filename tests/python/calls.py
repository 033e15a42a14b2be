"""A call of every function, at any size, for the tests that all of them must pass."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from conv_cases import Conv, legacy, make
from inputs import attention_inputs, cuboids, rectangles

import vis4d_cuda_ops
import vis4d_ops

GEOMETRY = {"stride": (1, 2), "padding": (2, 1), "dilation": (2, 1)}


class Call(NamedTuple):
    function: Callable
    #: Gives the function's tensors. A larger number makes every size that may vary larger.
    make: Callable[[int], list]
    differentiable: bool = False

    def leaves(self, size=0):
        wanted = self.differentiable
        return [t.requires_grad_(wanted and t.is_floating_point()) for t in self.make(size)]


def _pair(draw):
    return lambda size: [draw(7 + size), draw(11 + 2 * size, seed=1)]


def _detections(draw):
    return lambda size: [draw(30 + 9 * size), torch.linspace(0, 1, 30 + 9 * size)]


def _aligned(draw):
    return lambda size: [draw(13 + size), draw(13 + size, seed=1)]


def _broadcast(draw):
    return lambda size: [
        draw(2 * (13 + size)).unflatten(0, (2, -1)).clone(),
        draw(13 + size, seed=1),
    ]


def _ids(count):
    return torch.arange(count) % 3


def _labelled(draw):
    return lambda size: [*_detections(draw)(size), _ids(30 + 9 * size)]


def _framed(draw):
    return lambda size: [*_pair(draw)(size), _ids(7 + size), _ids(11 + 2 * size)]


def _join(function):
    return lambda a, b, first, second: function(a, b, frames1=first, frames2=second, min_iou=0.01)


def _parameters(*rotation):
    def make(size):
        generator = torch.Generator().manual_seed(0)
        return [torch.rand(13 + size, *item, generator=generator) for item in ([3], [3], rotation)]

    return make


def _attention(size):
    shapes = ((5 + size, 7), (3, 2 + size))
    return attention_inputs(shapes, batch=4 + size, queries=9 + 3 * size)


def _public_attention(size):
    value, shapes, _, locations, weights, _ = _attention(size)
    return [value, shapes, locations, weights]


def _convolution(size):
    sizes = {"batch": 5 + size, "size": (7 + size, 15 + 2 * size), "out_channels": 8}
    conv = make(**sizes, groups=2, dtype=torch.float32, **GEOMETRY)
    return [*conv.tensors, conv.grad_output]


def _convolve(input, offset, weight, bias, mask):
    return vis4d_ops.deform_conv2d(input, offset, weight, bias, mask=mask, **GEOMETRY)


def _convolve_in_place(*tensors):
    targets = [torch.ones_like(tensor) for tensor in (tensors[5], *tensors[:5])]
    return tuple(legacy(Conv(*tensors, *GEOMETRY.values()), targets))


PUBLIC = {
    "box_iou_rotated": Call(vis4d_ops.box_iou_rotated, _pair(rectangles), True),
    "box_iou_3d": Call(vis4d_ops.box_iou_3d, _pair(cuboids), True),
    "aligned": Call(
        lambda *both: vis4d_ops.box_iou_3d(*both, aligned=True, mode="iof"),
        _broadcast(cuboids),
        True,
    ),
    "iou_loss_rotated": Call(
        lambda *both: vis4d_ops.iou_loss_rotated(*both, mode="diou"), _aligned(rectangles), True
    ),
    "box_corners": Call(
        lambda *each: vis4d_ops.box_corners(*each[:2], quaternion=each[2]), _parameters(4), True
    ),
    "nms_3d": Call(
        lambda *each: vis4d_ops.nms_3d(*each[:2], 0.1, labels=each[2]), _labelled(cuboids)
    ),
    "pairs_rotated": Call(_join(vis4d_ops.overlapping_pairs_rotated), _framed(rectangles)),
    "pairs_3d": Call(_join(vis4d_ops.overlapping_pairs_3d), _framed(cuboids)),
    "nms_rotated": Call(lambda *both: vis4d_ops.nms_rotated(*both, 0.3), _detections(rectangles)),
    "ms_deform_attn": Call(vis4d_ops.ms_deform_attn, _public_attention, True),
    "deform_conv2d": Call(_convolve, lambda size: _convolution(size)[:5], True),
}
LEGACY = {
    "iou_box3d": Call(vis4d_cuda_ops.iou_box3d, _pair(cuboids)),
    "legacy_box_iou_rotated": Call(vis4d_cuda_ops.box_iou_rotated, _pair(rectangles)),
    "legacy_nms_rotated": Call(
        lambda *both: vis4d_cuda_ops.nms_rotated(*both, 0.3), _detections(rectangles)
    ),
    "ms_deform_attn_forward": Call(
        lambda *inputs: vis4d_cuda_ops.ms_deform_attn_forward(*inputs, 64),
        lambda size: _attention(size)[:5],
        True,
    ),
    "ms_deform_attn_backward": Call(
        lambda *inputs: tuple(vis4d_cuda_ops.ms_deform_attn_backward(*inputs, 64)), _attention
    ),
}
IN_PLACE = {
    "modulated_deform_conv": Call(_convolve_in_place, _convolution),
}
ALL = PUBLIC | LEGACY | IN_PLACE
DIFFERENTIABLE = [name for name, call in ALL.items() if call.differentiable]


def outcome(function, tensors):
    """The results, followed by the gradients that there are."""
    results = function(*tensors)
    results = list(results) if isinstance(results, tuple) else [results]
    if not getattr(results[0], "requires_grad", False):
        return results
    steps = torch.arange(results[0].numel(), device=results[0].device)
    slope = steps.cos().reshape(results[0].shape).to(results[0])
    leaves = [tensor for tensor in tensors if tensor.requires_grad]
    return [results[0].detach(), *torch.autograd.grad(results[0], leaves, slope)]


def assert_same(results, expected):
    torch.testing.assert_close(results, expected, rtol=0, atol=0)
