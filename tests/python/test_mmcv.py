"""mmcv's own Python on our stand-in: against independent truth, and against a compiled mmcv."""

import itertools
import math
import sys
from types import SimpleNamespace

import pytest
import torch
from calls import PUBLIC
from torch.nn.functional import one_hot

import vis4d_ops
from vis4d_ops._ops.plain import conv, roi_align
from vis4d_ops._stand_ins.modules import mmcv as stand_in
from vis4d_ops._testing import plain_boxes, plain_formats
from vis4d_ops._testing.cases import outcome

pytestmark = pytest.mark.once


def use_kernels(monkeypatch, kernels):
    for name, module in sys.modules.copy().items():
        if name.startswith("mmcv.ops.") and hasattr(module, "ext_module"):
            monkeypatch.setattr(module, "ext_module", kernels)


@pytest.fixture
def ops(mmcv_ops, monkeypatch):
    use_kernels(monkeypatch, stand_in)
    torch.manual_seed(0)
    return mmcv_ops


def rectangles(count):
    return torch.rand(count, 5) * torch.tensor([8, 8, 4, 4, 9]) + torch.tensor([0, 0, 1, 1, -4])


def in_degrees(boxes, clockwise=True):
    return torch.cat([boxes[:, :4], boxes[:, 4:].double().rad2deg() * (-1 if clockwise else 1)], 1)


def lidar_boxes(count):
    x, y, length, width, yaw = rectangles(count).T
    return torch.stack([x, y, torch.rand(count), length, width, 1 + torch.rand(count), yaw], 1)


def upright_boxes(count):
    corners = 24 * torch.rand(count, 2) - 4
    return torch.cat([corners, corners + 12 * torch.rand(count, 2)], 1)


def maps_and_rois(boxes):
    rois = torch.cat([torch.randint(2, (len(boxes), 1)), boxes], 1)
    return torch.randn(2, 5, 9, 11, requires_grad=True), rois


def convolution(modulated):
    shapes = [(2, 4, 7, 9), (2, 24, 4, 10), *[(2, 12, 4, 10)] * modulated, (6, 2, 3, 2), (6,)]
    return [torch.randn(shape, requires_grad=True) for shape in shapes[: 3 + 2 * modulated]]


GEOMETRY = (2, 1), (1, 1), (1, 1)


@pytest.mark.parametrize("clockwise", [True, False])
def test_rotated_iou(ops, clockwise):
    a, b = rectangles(9), rectangles(12)
    first, second = in_degrees(a, clockwise), in_degrees(b, clockwise)
    iou = plain_boxes.box_iou(first, second).float()
    torch.testing.assert_close(ops.box_iou_rotated(a, b, clockwise=clockwise), iou)
    areas = a[:, 2:4].prod(1), b[:9, 2:4].prod(1)
    iof = iou.diag() / (1 + iou.diag()) * sum(areas) / areas[0]
    torch.testing.assert_close(ops.box_iou_rotated(a, b[:9], "iof", True, clockwise), iof)
    assert ops.box_iou_rotated(a[:0], b).shape == (0, 12)


def test_rotated_nms_ignores_labels_and_batched_nms_does_not(ops):
    boxes, scores, labels = rectangles(80), torch.rand(80), torch.randint(3, [80])
    expected = plain_boxes.nms(in_degrees(boxes), scores, 0.2)
    assert torch.equal(ops.nms_rotated(boxes, scores, 0.2)[1], expected)
    assert torch.equal(ops.nms_rotated(boxes, scores, 0.2, labels)[1], expected)
    keep = ops.batched_nms(boxes, scores, labels, {"type": "nms_rotated", "iou_threshold": 0.2})[1]
    assert torch.equal(keep, plain_boxes.nms(in_degrees(boxes), scores, 0.2, labels))


def test_iou3d(ops):
    boxes, scores = lidar_boxes(40), torch.rand(40)
    expected = plain_formats.box_iou(boxes.double(), boxes[:7].double(), fmt="lidar")
    torch.testing.assert_close(ops.boxes_iou3d(boxes, boxes[:7]), expected.float())
    footprints = in_degrees(boxes[:, [0, 1, 3, 4, 6]])
    assert torch.equal(ops.nms3d(boxes, scores, 0.2), plain_boxes.nms(footprints, scores, 0.2))
    footprints[:, 4] = 0
    assert torch.equal(
        ops.nms3d_normal(boxes, scores, 0.2), plain_boxes.nms(footprints, scores, 0.2)
    )


@pytest.mark.parametrize(
    ("kind", "make", "fmt"), [("2d", rectangles, "mmcv"), ("3d", lidar_boxes, "lidar")]
)
def test_differentiable_iou(ops, kind, make, fmt):
    first = make(12).double()
    second = first + 0.4 * torch.rand(first.shape)
    leaves = [boxes.view(2, 6, -1).requires_grad_() for boxes in (first, second)]
    with vis4d_ops.accelerate():
        function = getattr(ops, f"diff_iou_rotated_{kind}")
        expected = plain_formats.aligned_iou(first, second, "iou", fmt).view(2, 6)
        torch.testing.assert_close(function(*leaves), expected)
        assert torch.autograd.gradcheck(function, leaves, fast_mode=True)


@pytest.mark.parametrize("offset", [0, 1])
def test_upright_nms(ops, offset):
    boxes, scores = upright_boxes(90), torch.rand(90)
    sizes = boxes[:, 2:] - boxes[:, :2] + offset
    rotated = torch.cat([boxes[:, :2] + sizes / 2, sizes, torch.zeros(90, 1)], 1)
    assert torch.equal(
        ops.nms(boxes, scores, 0.3, offset)[1], plain_boxes.nms(rotated, scores, 0.3)
    )


def test_attention(ops):
    case = PUBLIC["ms_deform_attn"]
    function = sys.modules["mmcv.ops.multi_scale_deform_attn"].MultiScaleDeformableAttnFunction

    def attend(value, shapes, *samples):
        return function.apply(
            value, shapes, shapes.prod(1).cumsum(0) - shapes.prod(1), *samples, 64
        )

    leaves = case.leaves(0, torch.float64)
    torch.testing.assert_close(
        outcome(attend, leaves), outcome(lambda *t: case.expected(t)[0], leaves)
    )


def test_both_convolutions(ops):
    def truth(input, offset, mask, weight, bias):
        return conv.forward(input, offset, weight, bias, mask, conv.Geometry(*GEOMETRY))

    leaves = [leaf.double() for leaf in convolution(True)]
    results = outcome(lambda *t: ops.modulated_deform_conv2d(*t, *GEOMETRY, 2, 2), leaves)
    torch.testing.assert_close(results, outcome(truth, leaves))
    leaves = [leaf.double() for leaf in convolution(False)]
    results = outcome(lambda *t: ops.deform_conv2d(*t, *GEOMETRY, 2, 2), leaves)
    torch.testing.assert_close(results, outcome(lambda x, o, w: truth(x, o, None, w, None), leaves))


@pytest.mark.parametrize(("aligned", "clockwise"), itertools.product([False, True], repeat=2))
def test_rotated_roi_align(ops, aligned, clockwise):
    maps, rois = maps_and_rois(rectangles(8))
    degrees = torch.cat([rois[:, :1], in_degrees(rois[:, 1:], clockwise)], 1)
    settings = roi_align.Settings((2, 3), 1.25, 0, aligned)
    layer = ops.RoIAlignRotated((2, 3), 1.25, 0, aligned, clockwise)
    expected = outcome(lambda x: roi_align.forward(x, degrees, settings), [maps])
    torch.testing.assert_close(outcome(lambda x: layer(x, rois), [maps]), expected)


def test_upright_roi_align(ops):
    maps, rois = maps_and_rois(upright_boxes(8))
    centres, sizes = (rois[:, 1:3] + rois[:, 3:]) / 2, rois[:, 3:] - rois[:, 1:3]
    rotated = torch.cat([rois[:, :1], centres, sizes, torch.zeros(8, 1)], 1)
    expected = outcome(lambda x: vis4d_ops.roi_align_rotated(x, rotated, (2, 3), 0.5), [maps])
    torch.testing.assert_close(
        outcome(lambda x: ops.RoIAlign((2, 3), 0.5)(x, rois), [maps]), expected
    )
    with pytest.raises(NotImplementedError, match="roi_align_forward with pool_mode 'max'"):
        ops.RoIAlign(2, pool_mode="max")(maps, rois)
    rois[3, 0] = 2
    with pytest.raises(RuntimeError, match="one of the 2 images in input, got 2 in row 3"):
        ops.RoIAlign(2)(maps, rois)


def test_roi_pool_has_mmcvs_bins_and_not_torchvisions(ops):
    maps, rois = maps_and_rois(upright_boxes(12))
    rois[0, 1:], rois[1, 1:] = torch.tensor([[9.0, 9, 2, 12], [40, 2, 50, 9]])

    def window(low, high, index, bins):
        low, step = low * 0.5, (high + 1 - low) * 0.5 / bins
        edges = math.floor(low + index * step), math.ceil(low + (index + 1) * step)
        return slice(*(max(edge, 0) for edge in edges)) if step > 0 else slice(0)

    def truth(maps):
        bins = []
        for (image, x1, y1, x2, y2), i, j in itertools.product(rois.tolist(), range(2), range(3)):
            part = maps[int(image), :, window(y1, y2, i, 2), window(x1, x2, j, 3)]
            bins.append(part.amax((1, 2)) if part.numel() else torch.zeros(5))
        return torch.stack(bins).view(12, 2, 3, 5).permute(0, 3, 1, 2)

    results = outcome(lambda x: ops.RoIPool((2, 3), 0.5)(x, rois), [maps])
    torch.testing.assert_close(results, outcome(truth, [maps]))
    assert ops.RoIPool(2)(maps, rois[:0]).shape == (0, 5, 2, 2)


@pytest.mark.parametrize("gamma", [0.0, 0.5, 2.0])
@pytest.mark.parametrize("weighted", [False, True])
def test_focal_losses(ops, gamma, weighted):
    logits, weight = 3 * torch.randn(20, 4), torch.rand(4) if weighted else None
    logits[:2] = torch.tensor([[25.0, -25, 0, 1], [-25, 25, 0, 1]])
    target = torch.arange(20) // 2 % 4
    background = target if weighted else target + (torch.arange(20) % 3 == 2)

    def sigmoid_truth(x):
        positive = one_hot(background, 5)[:, :4].bool()
        right, wrong = (
            x.double().where(positive, -x).sigmoid(),
            x.double().where(~positive, -x).sigmoid(),
        )
        loss = -torch.where(positive, 0.25, 0.75) * wrong**gamma * right.log()
        return (loss * weight[background, None] if weighted else loss).float()

    def softmax_truth(x):
        right = x.double().softmax(1)[range(20), target]
        return (
            (-0.25 * (1 - right) ** gamma * right.log() * (weight[target] if weighted else 1))
            .sum()
            .float()
        )

    leaves = [logits.requires_grad_()]
    results = outcome(
        lambda x: ops.sigmoid_focal_loss(x, background, gamma, 0.25, weight, "none"), leaves
    )
    torch.testing.assert_close(results, outcome(sigmoid_truth, leaves))
    results = outcome(
        lambda x: ops.softmax_focal_loss(x, target, gamma, 0.25, weight, "sum"), leaves
    )
    torch.testing.assert_close(results, outcome(softmax_truth, leaves))


def test_a_class_without_a_weight_is_refused(ops):
    with pytest.raises(RuntimeError, match="target must hold classes from 0 to 2, got 3"):
        ops.sigmoid_focal_loss(torch.ones(1, 3), torch.tensor([3]), 2.0, 0.25, torch.ones(3))


def _pooling(layer, boxes):
    maps, rois = maps_and_rois(boxes)
    return outcome(lambda x: layer(x, rois), [maps])


#: A use of each function for which mmcv has a CPU kernel.
ON_MMCVS_CPU = {
    "iou": lambda ops: ops.box_iou_rotated(rectangles(50), rectangles(60)),
    "iof": lambda ops: ops.box_iou_rotated(rectangles(50), rectangles(50), "iof", True, False),
    "nms_rotated": lambda ops: ops.nms_rotated(rectangles(200), torch.rand(200), 0.3),
    "labels": lambda ops: ops.nms_rotated(
        rectangles(90), torch.rand(90), 0.3, torch.arange(90) % 2
    ),
    "nms": lambda ops: ops.nms(upright_boxes(200), torch.rand(200), 0.3, 1),
    "voxels": lambda ops: ops.voxelization(
        9 * torch.rand(900, 4), [1, 0.7, 3], [0, 0, 0, 8, 7, 9], 3, 99
    ),
    "dynamic": lambda ops: ops.voxelization(
        9 * torch.rand(900, 4), [1, 0.7, 3], [0, 0, 0, 8, 7, 9], -1
    ),
    "in_boxes": lambda ops: ops.points_in_boxes_cpu(
        torch.rand(1, 900, 3) * 8, lidar_boxes(30)[None]
    ),
    "deform_conv": lambda ops: outcome(
        lambda *t: ops.deform_conv2d(*t, *GEOMETRY, 2, 2), [t.double() for t in convolution(False)]
    ),
    "modulated": lambda ops: outcome(
        lambda *t: ops.modulated_deform_conv2d(*t, *GEOMETRY, 2, 2),
        [t.double() for t in convolution(True)],
    ),
    "roi_align": lambda ops: _pooling(ops.RoIAlign((2, 3), 0.5), upright_boxes(30)),
    "unaligned": lambda ops: _pooling(ops.RoIAlign(3, 0.5, 2, aligned=False), upright_boxes(30)),
    "rotated": lambda ops: _pooling(
        ops.RoIAlignRotated((2, 3), 1.5, 2, True, True), rectangles(30)
    ),
    "adaptive": lambda ops: _pooling(ops.RoIAlignRotated(2, 1.5, 0, False, False), rectangles(30)),
}


@pytest.fixture
def compiled(mmcv_ops):
    return pytest.importorskip("mmcv._ext", reason="needs a compiled mmcv: `make test-mmcv`")


@pytest.mark.parametrize("name", ON_MMCVS_CPU)
def test_a_compiled_mmcv_agrees(compiled, ops, monkeypatch, name):
    ours = ON_MMCVS_CPU[name](ops)
    use_kernels(monkeypatch, compiled)
    torch.manual_seed(0)
    torch.testing.assert_close(ours, ON_MMCVS_CPU[name](ops), rtol=1e-5, atol=1e-5)


def test_a_compiled_mmcv_gains_the_cpu_kernels_that_it_lacks(compiled, mmcv_ops):
    boxes, before = lidar_boxes(5), SimpleNamespace(**vars(compiled))
    with pytest.raises(RuntimeError):
        mmcv_ops.boxes_iou3d(boxes, boxes)
    with vis4d_ops.accelerate():
        torch.testing.assert_close(mmcv_ops.boxes_iou3d(boxes, boxes).diag(), torch.ones(5))
        assert compiled.nms is before.nms
        with pytest.raises(RuntimeError, match="one of the 1 images in input, got 1"):
            mmcv_ops.roi_align_rotated(torch.ones(1, 1, 4, 4), torch.ones(1, 6), 2, 1.0)
    assert compiled.box_iou_rotated is before.box_iou_rotated
