"""The registered operators: on other devices, under tracing, and past 2^31 elements."""

import pytest
import torch
from calls import PUBLIC, outcome
from conv_cases import legacy, make, new_targets, public
from devices import CUDA_KEYS
from inputs import attention_inputs, cuboids, rectangles

import vis4d_cuda_ops
import vis4d_ops

CONV = make(groups=2, offset_groups=3, dtype=torch.float32)
PARAMETERS = [rectangles(5)[:, axes].clone() for axes in (slice(3), slice(1, 4), 4)]
ARGUMENTS = {
    "box_iou_rotated": (rectangles(4), rectangles(6)),
    "box_iou_3d": (cuboids(4), cuboids(6)),
    "box_volume_iou_3d": (cuboids(4), cuboids(6)),
    "box_iou_rotated_detached": (rectangles(4), rectangles(6)),
    "box_iou_rotated_backward": (
        torch.ones(4, 6),
        rectangles(4),
        rectangles(6),
        False,
        1,
        True,
        False,
    ),
    "box_iou_3d_backward": (torch.ones(4), cuboids(4), cuboids(4, seed=1), True, 4, True, True),
    "box_iou_rotated_with_slopes": (rectangles(4), rectangles(4, seed=1), 4, False, True),
    "box_iou_3d_with_slopes": (cuboids(4), cuboids(4, seed=1), 1, True, True),
    "box_corners": (*PARAMETERS, 2),
    "box_corners_backward": (cuboids(5), *PARAMETERS, 2),
    "nms_rotated": (rectangles(9), torch.linspace(0, 1, 9), 0.3),
    "nms_3d": (cuboids(9), torch.linspace(0, 1, 9), 0.1, torch.arange(9) % 2),
    "overlapping_pairs_rotated": (rectangles(4), rectangles(6), None, None, 0.1),
    "overlapping_pairs_3d": (cuboids(4), cuboids(6), torch.arange(4) % 2, torch.arange(6) % 2, 0.0),
    "ms_deform_attn": attention_inputs()[:5],
    "ms_deform_attn_backward": attention_inputs(),
    "deform_conv2d": (*CONV.tensors, *CONV.geometry),
    "deform_conv2d_backward": (CONV.grad_output, [True] * 5, *CONV.tensors, *CONV.geometry),
}


@pytest.mark.parametrize("name", ARGUMENTS)
def test_opcheck(name):
    arguments = ARGUMENTS[name]
    if name in ("ms_deform_attn", "deform_conv2d", "box_iou_rotated", "box_iou_3d", "box_corners"):
        arguments = [
            a.clone().requires_grad_(a.is_floating_point()) if isinstance(a, torch.Tensor) else a
            for a in arguments
        ]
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
def test_cuda_without_kernels_is_routed_to_the_same_paths(name):
    operator, arguments = getattr(torch.ops.vis4d, name).default, ARGUMENTS[name]
    torch.testing.assert_close(operator.redispatch(CUDA_KEYS, *arguments), operator(*arguments))


def test_attention_trains_on_a_device_without_kernels(other_device):
    value, shapes, starts, locations, weights, grad = attention_inputs()
    leaves = [t.to(other_device).requires_grad_() for t in (value, locations, weights)]
    vis4d_ops.ms_deform_attn(leaves[0], shapes, *leaves[1:]).backward(grad.to(other_device))
    expected = vis4d_cuda_ops.ms_deform_attn_backward(
        value, shapes, starts, locations, weights, grad, 1
    )
    torch.testing.assert_close([leaf.grad.cpu() for leaf in leaves], expected)


@pytest.mark.parametrize("name", ["box_iou_3d", "aligned", "iou_loss_rotated", "box_corners"])
def test_boxes_train_on_a_device_without_kernels(name, other_device):
    call = PUBLIC[name]
    results = outcome(call.function, [t.to(other_device).requires_grad_() for t in call.make(0)])
    assert all(result.device == other_device for result in results)
    torch.testing.assert_close(results, outcome(call.function, call.leaves()), check_device=False)


def test_convolution_trains_on_a_device_without_kernels(other_device):
    results = public(CONV.changed(lambda tensor: tensor.to(other_device)))
    torch.testing.assert_close([result.cpu() for result in results], public(CONV))


def test_the_in_place_convolutions_on_the_path_for_cuda_without_kernels():
    inputs = (*CONV.tensors, *CONV.geometry, (3, 2), 2, 3)
    output, *gradients = targets = [target + 1 for target in new_targets(CONV)]
    expanded = gradients[4][:1].expand_as(gradients[4])
    with pytest.raises(RuntimeError, match="grad_mask must not overlap itself"):
        torch.ops.vis4d.deform_conv2d_backward_into.default.redispatch(
            CUDA_KEYS, *gradients[:4], expanded, 1.0, CONV.grad_output, *inputs
        )
    torch.ops.vis4d.deform_conv2d_into.default.redispatch(CUDA_KEYS, output, *inputs)
    torch.ops.vis4d.deform_conv2d_backward_into.default.redispatch(
        CUDA_KEYS, *gradients, 1.0, CONV.grad_output, *inputs
    )
    torch.testing.assert_close(targets, legacy(CONV, [target + 1 for target in new_targets(CONV)]))


def test_opcheck_of_the_in_place_operators():
    inputs = (*CONV.tensors, *CONV.geometry, (3, 2), 2, 3)
    output, *gradients = new_targets(CONV)
    for operator, arguments in [
        (torch.ops.vis4d.deform_conv2d_into, (output, *inputs)),
        (torch.ops.vis4d.deform_conv2d_backward_into, (*gradients, 0.5, CONV.grad_output, *inputs)),
    ]:
        assert set(torch.library.opcheck(operator.default, arguments).values()) == {"SUCCESS"}


def test_inputs_that_reach_past_2_to_the_31(assert_same_sums):
    # Only the pages that are written take memory.
    room = torch.empty(2**31 + 2**16, dtype=torch.float16)

    boxes = room.as_strided((2, 5), (2**31, 1)).copy_(rectangles(2))
    expected = vis4d_ops.box_iou_rotated(boxes.clone(), boxes.clone())
    assert torch.equal(vis4d_ops.box_iou_rotated(boxes, boxes), expected)

    images = room.as_strided(CONV.input.shape, (2**31, *CONV.input.stride()[1:])).copy_(CONV.input)
    far, near = (CONV.changed(lambda _, x=x: x, ["input"]) for x in (images, images.clone()))
    assert_same_sums(public(far), public(near))

    for channels in (1, 64):
        value, shapes, starts, *samples, _ = attention_inputs(batch=1, heads=1, channels=channels)
        large = room.view(1, -1, 1, channels)
        large[:, -41:] = value
        forward = vis4d_cuda_ops.ms_deform_attn_forward
        torch.testing.assert_close(
            forward(large, shapes, starts + large.shape[1] - 41, *samples, 1),
            forward(value.half(), shapes, starts, *samples, 1),
        )
