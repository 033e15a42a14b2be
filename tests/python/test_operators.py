"""The registered operators: on other devices, under tracing, and past 2^31 elements."""

import pytest
import torch
from inputs import attention_inputs, cuboids, rectangles

import vis4d_cuda_ops
import vis4d_ops

ARGUMENTS = {
    "box_iou_rotated": (rectangles(4), rectangles(6)),
    "box_iou_3d": (cuboids(4), cuboids(6)),
    "box_volume_iou_3d": (cuboids(4), cuboids(6)),
    "nms_rotated": (rectangles(9), torch.linspace(0, 1, 9), 0.3),
    "ms_deform_attn": attention_inputs()[:5],
    "ms_deform_attn_backward": attention_inputs(),
}


@pytest.mark.parametrize("name", ARGUMENTS)
def test_opcheck(name):
    arguments = ARGUMENTS[name]
    if name == "ms_deform_attn":
        arguments = [t.clone().requires_grad_(t.is_floating_point()) for t in arguments]
    outcomes = torch.library.opcheck(getattr(torch.ops.vis4d, name).default, tuple(arguments))
    assert set(outcomes.values()) == {"SUCCESS"}


@pytest.mark.parametrize("name", ARGUMENTS)
def test_a_device_without_kernels_gets_its_results_there(name, other_device):
    operator, arguments = getattr(torch.ops.vis4d, name), ARGUMENTS[name]
    moved = [a.to(other_device) if isinstance(a, torch.Tensor) else a for a in arguments]
    results = operator(*moved)
    for result in results if isinstance(results, tuple) else [results]:
        assert result.device == other_device
    torch.testing.assert_close(results, operator(*arguments), check_device=False)


@pytest.mark.parametrize("name", ARGUMENTS)
def test_cuda_is_routed_to_the_same_paths(name):
    operator, arguments = getattr(torch.ops.vis4d, name).default, ARGUMENTS[name]
    as_cuda = torch._C.DispatchKeySet(torch._C.DispatchKey.CUDA)
    torch.testing.assert_close(operator.redispatch(as_cuda, *arguments), operator(*arguments))


def test_attention_trains_on_a_device_without_kernels(other_device):
    value, shapes, starts, locations, weights, grad = attention_inputs()
    leaves = [t.to(other_device).requires_grad_() for t in (value, locations, weights)]
    vis4d_ops.ms_deform_attn(leaves[0], shapes, *leaves[1:]).backward(grad.to(other_device))
    expected = vis4d_cuda_ops.ms_deform_attn_backward(
        value, shapes, starts, locations, weights, grad, 1
    )
    torch.testing.assert_close([leaf.grad.cpu() for leaf in leaves], expected)


def test_inputs_that_reach_past_2_to_the_31():
    # Only the pages that are written take memory.
    room = torch.empty(2**31 + 2**16, dtype=torch.float16)

    boxes = room.as_strided((2, 5), (2**31, 1)).copy_(rectangles(2))
    expected = vis4d_ops.box_iou_rotated(boxes.clone(), boxes.clone())
    assert torch.equal(vis4d_ops.box_iou_rotated(boxes, boxes), expected)

    for channels in (1, 64):
        value, shapes, starts, *samples, _ = attention_inputs(batch=1, heads=1, channels=channels)
        large = room.view(1, -1, 1, channels)
        large[:, -41:] = value
        forward = vis4d_cuda_ops.ms_deform_attn_forward
        torch.testing.assert_close(
            forward(large, shapes, starts + large.shape[1] - 41, *samples, 1),
            forward(value.half(), shapes, starts, *samples, 1),
        )
