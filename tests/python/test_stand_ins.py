"""The stand-ins other than mmcv's, called as their projects do, against their definitions."""

import importlib
import itertools
import math
import sys
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest
import torch
from calls import PUBLIC
from torch.nn.functional import grid_sample, pad

import vis4d_ops
from vis4d_ops._testing import plain_boxes


def uniform(*shape, low=-1.0, high=1.0, dtype=torch.float64):
    generator = torch.Generator().manual_seed(math.prod(shape))
    return torch.empty(shape, dtype=dtype).uniform_(low, high, generator=generator)


def lidar_boxes(count):
    return uniform(count, 7, low=1, high=4, dtype=torch.float32) * torch.tensor(
        [2, 2, 9, 1, 1, 1, 3]
    )


def in_degrees(boxes, sign):
    return torch.cat([boxes[:, :4].double(), sign * boxes[:, 4:].double().rad2deg()], 1)


def iou_and_area(first, second):
    iou = plain_boxes.box_iou(first, second)
    return iou, iou / (1 + iou) * (first[:, 2:4].prod(1)[:, None] + second[:, 2:4].prod(1))


@pytest.mark.parametrize("name", ["MultiScaleDeformableAttention", "groundingdino._C"])
def test_attention(answer, name):
    module, case = answer(name), PUBLIC["ms_deform_attn"]
    value, shapes, *samples = leaves = case.leaves(0, torch.float64)
    (expected,) = case.expected(leaves)
    inputs = value, shapes, shapes.prod(1).cumsum(0) - shapes.prod(1), *samples
    torch.testing.assert_close(module.ms_deform_attn_forward(*inputs, 64), expected)
    gradients = torch.autograd.grad(expected, [value, *samples], expected)
    torch.testing.assert_close(module.ms_deform_attn_backward(*inputs, expected, 64), gradients)


def test_openpcdets_overlaps_ignore_z(answer):
    module, a, b = answer("pcdet.iou3d_nms_cuda"), lidar_boxes(9), lidar_boxes(12)
    iou, area = iou_and_area(*(in_degrees(x[:, [0, 1, 3, 4, 6]], -1) for x in (a, b)))
    a[0, 2], a[1, 5] = math.nan, 0
    for name, expected in {
        "boxes_overlap_bev_gpu": area,
        "boxes_iou_bev_gpu": iou,
        "boxes_iou_bev_cpu": iou,
        "boxes_aligned_overlap_bev_gpu": area.diag()[:, None],
        "paired_boxes_overlap_bev_gpu": area.diag()[:, None],
        "boxes_aligned_iou_bev_cpu": iou.diag()[:, None],
    }.items():
        output = torch.full(expected.shape, math.nan)
        assert (
            getattr(module, name)(
                a.requires_grad_(), b[: 12 if expected.shape[1] > 1 else 9], output
            )
            == 1
        )
        torch.testing.assert_close(output, expected.float())
        assert expected.any()
        assert not output.requires_grad


@pytest.mark.parametrize(("name", "sign"), [("nms_gpu", -1), ("nms_normal_gpu", 0)])
def test_openpcdets_nms(answer, name, sign):
    nms, boxes = getattr(answer("det3d.iou3d_nms_cuda"), name), lidar_boxes(60)
    before, keep = boxes.clone(), torch.full([60], -7)
    expected = plain_boxes.nms(
        in_degrees(boxes[:, [0, 1, 3, 4, 6]], sign), -torch.arange(60.0), 0.2
    )
    assert keep[: nms(boxes, keep, 0.2)].tolist() == expected.tolist()
    assert torch.equal(boxes, before)
    assert nms(boxes[:0], keep[:0], 0.2) == 0


def test_openpcdets_bad_input(answer):
    module, boxes = answer("iou3d_nms_cuda"), lidar_boxes(4)
    with pytest.raises(RuntimeError, match=r"boxes_b must have shape \(N, 7\), got \(4, 5\)"):
        module.boxes_iou_bev_gpu(boxes, boxes[:, :5], torch.empty(4, 4))
    with pytest.raises(RuntimeError, match=r"must have shape \(4, 4\), got \(4, 3\)"):
        module.boxes_iou_bev_gpu(boxes, boxes, torch.empty(4, 3))
    with pytest.raises(RuntimeError, match=r"boxes_b must have shape \(4, 7\), got \(1, 7\)"):
        module.boxes_aligned_iou_bev_cpu(boxes, boxes[:1], torch.empty(4, 1))
    with pytest.raises(RuntimeError, match="keep must have room for 4 indices"):
        module.nms_gpu(boxes, torch.empty(3, dtype=torch.int64), 1.0)


def test_kittis_criteria(answer):
    evaluate = answer("rotate_iou").rotate_iou_gpu_eval
    boxes, queries = (lidar_boxes(n)[:, [0, 1, 3, 4, 6]].double() for n in (7, 11))
    iou, area = iou_and_area(in_degrees(boxes, 1), in_degrees(queries, 1))
    own, other = boxes[:, 2:4].prod(1)[:, None], queries[:, 2:4].prod(1)
    for criterion, expected in {-1: iou, 0: area / other, 1: area / own, 2: area}.items():
        result = evaluate(boxes.numpy(), queries.numpy(), criterion)
        torch.testing.assert_close(torch.from_numpy(result), expected.float())
    assert (evaluate(boxes.numpy(), boxes.numpy()).diagonal() == 1).all()
    assert evaluate(np.zeros((0, 5)), queries.numpy()).shape == (0, 11)


def test_pytorch3d(answer):
    first, second = PUBLIC["box_iou_3d"].make(0, torch.float64)
    results = answer("pytorch3d._C").iou_box3d(first, second)
    torch.testing.assert_close(
        results, plain_boxes.volume_and_iou(first, second), rtol=0, atol=1e-6
    )


def bilinear(image, x, y):
    """Of an image (H, W, C), with zeros outside and the right-hand derivative on grid lines."""
    if not (-1 < x < image.shape[1] and -1 < y < len(image)):
        return 0 * (x + y)
    left, top = math.floor(x.item()), math.floor(y.item())
    corner = pad(image, (0, 0, 1, 1, 1, 1))[top + 1 : top + 3, left + 1 : left + 3]
    row = corner[0].lerp(corner[1], y - top)
    return row[0].lerp(row[1], x - left)


def dcnv3(input, offset, mask, kernel, stride, padding, dilation, groups, scale, remove_center):
    taps = list(itertools.product(range(kernel[1]), range(kernel[0])))
    taps = [tap for tap in taps if not (remove_center and tap == (kernel[1] // 2, kernel[0] // 2))]
    images, output = input.unflatten(3, (groups, -1)), []
    offset, mask = offset.unflatten(3, (groups, -1, 2)), mask.unflatten(3, (groups, -1))
    for b, row, column, group in np.ndindex(mask.shape[:4]):
        total = 0
        for k, tap in enumerate(taps):
            place = []
            for axis, index, step, moved in zip(
                (1, 0), (column, row), tap, offset[b, row, column, group, k], strict=True
            ):
                half = dilation[axis] * (kernel[axis] - 1) // 2
                centre = index * stride[axis] - padding[axis] + half
                place.append(centre + (step * dilation[axis] - half + moved) * scale)
            total = total + mask[b, row, column, group, k] * bilinear(
                images[b, :, :, group], *place
            )
        output.append(total.expand(images.shape[4]))
    return torch.stack(output).view(*mask.shape[:3], -1)


@pytest.mark.parametrize(
    ("kernel", "stride", "padding", "dilation", "size", "scale", "remove_center", "spread"),
    [
        ((3, 2), (2, 1), (1, 0), (1, 3), (2, 4), 1.5, 0, 2),
        ((3, 3), (2, 3), (1, 1), (1, 1), (2, 3), 1.0, 1, 2),
        # A new layer's offsets are 0, so every sample is on a grid line, and some are at -1.
        ((3, 3), (1, 1), (1, 1), (1, 1), (3, 7), 1.0, 0, 0),
    ],
)
def test_dcnv3(answer, kernel, stride, padding, dilation, size, scale, remove_center, spread):
    module, taps = answer("DCNv3"), math.prod(kernel) - remove_center
    leaves = uniform(1, 3, 7, 6), spread * uniform(1, *size, 4 * taps), uniform(1, *size, 2 * taps)
    leaves = [leaf.requires_grad_() for leaf in leaves]
    expected = dcnv3(*leaves, kernel, stride, padding, dilation, 2, scale, remove_center)
    truth = [expected, *torch.autograd.grad(expected, leaves, expected)]
    # Release 1.0 has no `remove_center`.
    settings, last = (
        (*kernel, *stride, *padding, *dilation, 2, 3, scale),
        (256, 1)[: 1 + remove_center],
    )
    for dtype in (torch.float64, torch.float32):
        tensors = [leaf.to(dtype) for leaf in leaves]
        output = module.dcnv3_forward(*tensors, *settings, *last)
        gradients = module.dcnv3_backward(*tensors, *settings, expected.to(dtype), *last)
        torch.testing.assert_close([output, *gradients], [each.to(dtype) for each in truth])


def test_dcnv3s_bad_input(answer):
    forward, input = answer("DCNv3").dcnv3_forward, torch.ones(1, 4, 4, 2)
    with pytest.raises(RuntimeError, match=r"offset must have shape \(1, 4, 4, 18\)"):
        forward(input, input, input, 3, 3, 1, 1, 1, 1, 1, 1, 1, 2, 1.0, 256)
    with pytest.raises(RuntimeError, match="stride_w must be at least 1, got 0"):
        forward(input, input, input, 3, 3, 1, 0, 1, 1, 1, 1, 1, 2, 1.0, 256)


def test_internimage_finds_a_version_of_dcnv3(monkeypatch):
    resources = ModuleType("pkg_resources")
    resources.get_distribution, resources.Distribution = lambda dist: "installed", SimpleNamespace
    monkeypatch.setitem(sys.modules, "pkg_resources", resources)
    with vis4d_ops.accelerate():
        importlib.import_module("DCNv3")
        assert float(resources.get_distribution("DCNv3").version) == 1.1
        assert resources.get_distribution("numpy") == "installed"


def test_sparse4ds_aggregation(answer):
    module = answer("plugin.deformable_aggregation_ext")
    shapes = torch.tensor([[[4, 6], [2, 3]], [[5, 3], [1, 2]], [[3, 3], [2, 2]]], dtype=torch.int32)
    areas = shapes.prod(2)
    starts = (areas.flatten().cumsum(0).view(3, 2) - areas).int()
    feat, weights = uniform(2, int(areas.sum()), 8), uniform(2, 5, 3, 3, 2, 4)
    locations = uniform(2, 5, 3, 3, 2, low=-0.2, high=1.2)
    locations[0, 0, 0, 0], locations[0, 1, 0, 0] = torch.tensor([[0, 0.5], [0.5, 1]])
    leaves, expected = [leaf.requires_grad_() for leaf in (feat, locations, weights)], 0
    for camera, level in np.ndindex(3, 2):
        image = feat.narrow(1, starts[camera, level], areas[camera, level])
        image = image.mT.unflatten(2, shapes[camera, level].tolist())
        places = locations[:, :, :, camera]
        samples = grid_sample(image, 2 * places - 1, align_corners=False).permute(0, 2, 3, 1)
        samples = samples * ((places > 0) & (places < 1)).all(3, keepdim=True)
        expected = expected + (
            samples * weights[:, :, :, camera, level].repeat_interleave(2, 3)
        ).sum(2)
    inputs = feat, shapes, starts, locations, weights
    torch.testing.assert_close(module.deformable_aggregation_forward(*inputs), expected)
    gradients = [torch.zeros_like(leaf) for leaf in leaves]
    module.deformable_aggregation_backward(*inputs, expected, *gradients)
    torch.testing.assert_close(gradients, torch.autograd.grad(expected, leaves, expected))


@pytest.mark.parametrize("fmt", ["cxcywhr", "xywhr", "xyxyxyxy"])
def test_torchvisions_rotated_iou(fmt):
    ops = pytest.importorskip("torchvision.ops")
    if not hasattr(torch.ops.torchvision, "box_iou_rotated"):
        pytest.skip("this torchvision has no rotated IoU")
    for dtype in (torch.float32, torch.float64):
        sets = PUBLIC["box_iou_rotated"].make(0, dtype)
        given = [ops.box_convert(boxes, "cxcywhr", fmt) for boxes in sets]
        before, upright = ops.box_iou(*given, fmt), ops.box_iou(*(b[:, :4] for b in sets), "cxcywh")
        with vis4d_ops.accelerate():
            after = ops.box_iou(*given, fmt=fmt)
            assert torch.equal(ops.box_iou(*(b[:, :4] for b in sets), "cxcywh"), upright)
        torch.testing.assert_close(after, before)
        if fmt == "cxcywhr":
            assert torch.equal(after, vis4d_ops.box_iou_rotated(*sets).float())
