"""Offsets and sizes past 2^31 elements."""

import mmap
import sys

import pytest
import torch
from calls import ALL, assert_same
from conv_cases import make, public
from inputs import attention_inputs, cuboids, rectangles

import vis4d_cuda_ops
import vis4d_ops
from vis4d_ops._testing.cases import outcome
from vis4d_ops._testing.families import CUBE

pytestmark = [
    pytest.mark.once,
    pytest.mark.skipif(sys.platform != "linux", reason="needs memory that is only promised"),
]
stress = pytest.mark.stress

MAP_NORESERVE = 0x4000


def untouched(count, dtype):
    """Zeros, of which only the pages that are written take memory."""
    memory = mmap.mmap(-1, count * dtype.itemsize, flags=mmap.MAP_PRIVATE | MAP_NORESERVE)
    memory.madvise(mmap.MADV_NOHUGEPAGE)
    return torch.frombuffer(memory, dtype=dtype)


def stretched(tensor, axis):
    """The same values, with the last along one axis 2^31 elements or more from the first."""
    strides = list(tensor.stride())
    strides[axis] = -(-(2**31) // (tensor.shape[axis] - 1))
    room = untouched(2**31 + 2 * tensor.numel(), tensor.dtype)
    view = room.as_strided(tensor.shape, strides).copy_(tensor.detach())
    return view.requires_grad_(tensor.requires_grad)


@pytest.mark.parametrize("name", ALL)
def test_each_axis_of_each_input_may_reach_that_far(name):
    function, tensors = ALL[name].call, ALL[name].leaves()
    expected = outcome(function, tensors)
    for index, tensor in enumerate(tensors):
        for axis in range(tensor.dim()):
            far = [*tensors[:index], stretched(tensor, axis), *tensors[index + 1 :]]
            assert_same(outcome(function, far), expected)


def ending_in(tensor, count):
    """Zeros, and then the tensor, to make `count` along the first axis."""
    room = untouched(count * tensor[0].numel(), tensor.dtype).view(count, *tensor.shape[1:])
    room[-len(tensor) :] = tensor
    return room


def assert_ends_in(large, small):
    """And, where an offset that wrapped would land, that it has the zeros that it should."""
    assert_same(large[-len(small) :], small)
    assert small.any()
    assert not large[: len(small) + 1].any()


@stress
@pytest.mark.parametrize(
    ("iou", "draw"), [(vis4d_ops.box_iou_rotated, rectangles), (vis4d_ops.box_iou_3d, cuboids)]
)
def test_a_matrix_of_pairs(iou, draw):
    def run(first, second):
        leaves = [first.requires_grad_(), second.requires_grad_()]
        matrix = iou(*leaves)
        return matrix.detach(), *torch.autograd.grad(matrix, leaves, matrix.detach())

    matrix, *gradients = run(ending_in(draw(9), 2**16 + 9), ending_in(draw(7, seed=1), 2**15))
    expected, *expected_gradients = run(draw(9), draw(7, seed=1))
    assert matrix.numel() > 2**31
    assert_ends_in(matrix[:, -7:], expected)
    for large, small in zip(gradients, expected_gradients, strict=True):
        torch.testing.assert_close(large[-len(small) :], small)


@stress
def test_corners():
    count = 2**31 // 24 + 10
    inputs = [t.half() for t in ALL["box_corners"].make(0)]

    def run(centers, sizes, quaternion):
        leaves = [t.requires_grad_() for t in (centers, sizes, quaternion)]
        corners = vis4d_ops.box_corners(centers, sizes, quaternion=quaternion)
        return corners.detach(), *torch.autograd.grad(corners, leaves, corners.detach())

    for large, small in zip(run(*(ending_in(t, count) for t in inputs)), run(*inputs), strict=True):
        assert_ends_in(large, small)


@stress
def test_aligned_boxes():
    cube = torch.from_numpy(CUBE).half()
    last = cube + torch.arange(9).view(9, 1, 1) / 16

    def run(count):
        # Exact boxes throughout, as flat or bent ones take far longer to prepare.
        boxes = (cube + 50).repeat(count, 1, 1)
        boxes[-len(last) :] = last
        arguments = (boxes, cube.expand_as(boxes), True, 0)
        ones = torch.ones(1).expand(count)
        gradient, _ = torch.ops.vis4d.box_iou_3d_backward(ones, *arguments, True, False)
        return vis4d_ops.box_iou_3d(*arguments[:2], aligned=True), gradient

    for large, small in zip(run(2**31 // 24 + 10), run(len(last)), strict=True):
        assert_ends_in(large, small)


@stress
@pytest.mark.parametrize(
    "sizes",
    [
        {"shapes": ((32, 32),), "channels": 256, "queries": 8},
        {"shapes": ((2, 2),), "channels": 256, "queries": 1024, "points": 1},
        {"shapes": ((2, 2),), "channels": 1, "queries": 1024, "points": 128},
    ],
    ids=["value", "output", "locations"],
)
def test_attention(sizes):
    def run(value, *samples):
        inputs = (value, shapes, starts, *samples)
        yield vis4d_cuda_ops.ms_deform_attn_forward(*inputs[:5], 1)
        yield from vis4d_cuda_ops.ms_deform_attn_backward(*inputs, 1)

    value, shapes, starts, *samples = attention_inputs(heads=1, dtype=torch.float16, **sizes)
    batch = 2**31 // max(t[0].numel() for t in (value, *samples)) + 2
    far = [ending_in(t, batch) for t in (value, *samples)]
    for large, small in zip(run(*far), run(value, *samples), strict=True):
        assert_ends_in(large, small)


@stress
def test_a_convolution_of_many_images():
    sizes = {"channels": 32, "out_channels": 32, "size": (64, 128), "kernel": (1, 1)}
    conv = make(batch=2, stride=(1, 1), padding=(0, 0), bias=False, dtype=torch.float16, **sizes)
    batch = 2**31 // conv.input[0].numel() + 2
    far = conv.changed(lambda t: ending_in(t, batch), ["input", "offset", "mask", "grad_output"])
    for large, small in zip(public(far), public(conv), strict=True):
        (assert_ends_in if small is not None and len(small) == 2 else assert_same)(large, small)


@stress
@pytest.mark.parametrize("channels_last", [False, True], ids=["copied", "read in place"])
def test_a_convolution_of_one_image(channels_last):
    height, width = 2**13 + 8, 2**13
    conv = make(batch=1, channels=32, size=(8, 8), padding=(0, 0), dtype=torch.float32)
    image = untouched(32 * height * width, torch.float32)
    if channels_last:
        image = image.view(1, height, width, 32).permute(0, 3, 1, 2)
    image = image.view(1, 32, height, width)
    image[..., -8:, -8:] = conv.input
    # In steps that are exact beside the image's size.
    offset = (conv.offset[..., :1, :1] * 16).round() / 16 + 2
    shift = torch.tensor([height - 8, width - 8]).repeat(offset.shape[1] // 2).view_as(offset)
    torch.testing.assert_close(
        vis4d_ops.deform_conv2d(image, offset + shift, conv.weight, stride=height),
        vis4d_ops.deform_conv2d(conv.input, offset, conv.weight, stride=height),
    )
