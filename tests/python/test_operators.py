"""The registered operators: on other devices, under tracing, and past 2^31 elements."""

from functools import partial

import pytest
import torch
from calls import ALL, DIFFERENTIABLE, copies, operator_calls, run_operator
from conv_cases import legacy, make, new_targets, public
from devices import CUDA_KEYS
from inputs import attention_inputs, rectangles

import vis4d_cuda_ops
import vis4d_ops
from vis4d_ops._runtime.descriptions import DESCRIPTIONS
from vis4d_ops._testing.cases import outcome

CONV = make(groups=2, offset_groups=3, dtype=torch.float32)


def writes(name):
    return getattr(torch.ops.vis4d, name).default._schema.is_mutable


@pytest.mark.parametrize("name", DESCRIPTIONS)
def test_opcheck(name):
    operator = getattr(torch.ops.vis4d, name).default
    # opcheck differentiates every output, and slopes refuse that: it would be a second derivative.
    differentiable = DESCRIPTIONS[name].backward and not name.endswith("_with_slopes")
    for index, arguments in enumerate(map(copies, operator_calls()[name])):
        for each in arguments if differentiable else []:
            if isinstance(each, torch.Tensor):
                each.requires_grad_(each.is_floating_point())
        # Compiling is slow, and the other calls differ only in their outputs' shapes.
        options = {"test_utils": "test_faketensor"} if index else {}
        assert set(torch.library.opcheck(operator, arguments, **options).values()) == {"SUCCESS"}


@pytest.mark.parametrize("name", [name for name in DESCRIPTIONS if not writes(name)])
def test_a_device_without_kernels_gets_its_results_there(name, other_device):
    operator, arguments = getattr(torch.ops.vis4d, name), operator_calls()[name][0]
    moved = [a.to(other_device) if isinstance(a, torch.Tensor) else a for a in arguments]
    results = operator(*moved)
    for result in results if isinstance(results, tuple) else [results]:
        assert result.device == other_device
    torch.testing.assert_close(results, operator(*arguments), check_device=False)


@pytest.mark.parametrize("name", DESCRIPTIONS)
def test_cuda_without_kernels_is_routed_to_the_same_paths(name):
    operator, arguments = getattr(torch.ops.vis4d, name).default, operator_calls()[name][0]
    routed = run_operator(partial(operator.redispatch, CUDA_KEYS), arguments)
    torch.testing.assert_close(routed, run_operator(operator, arguments))


def test_attention_trains_on_a_device_without_kernels(other_device):
    value, shapes, starts, locations, weights, grad = attention_inputs()
    leaves = [t.to(other_device).requires_grad_() for t in (value, locations, weights)]
    vis4d_ops.ms_deform_attn(leaves[0], shapes, *leaves[1:]).backward(grad.to(other_device))
    expected = vis4d_cuda_ops.ms_deform_attn_backward(
        value, shapes, starts, locations, weights, grad, 1
    )
    torch.testing.assert_close([leaf.grad.cpu() for leaf in leaves], expected)


@pytest.mark.parametrize("name", [n for n in DIFFERENTIABLE if ALL[n].derivatives == 1])
def test_the_others_train_on_a_device_without_kernels(name, other_device):
    case = ALL[name]
    results = outcome(
        case.call, [t.to(other_device).requires_grad_(t.is_floating_point()) for t in case.make(0)]
    )
    assert all(result.device == other_device for result in results)
    torch.testing.assert_close(results, outcome(case.call, case.leaves()), check_device=False)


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
