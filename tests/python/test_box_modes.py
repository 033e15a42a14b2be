"""`aligned`, `mode` and the losses' values."""

from fractions import Fraction

import numpy as np
import pytest
import torch
from inputs import FLOATS, cuboids, rectangles, scrambled

import vis4d_ops
from vis4d_ops._testing import exact
from vis4d_ops._testing.families import Rotated, Solid, draw, members, tolerance_3d

pytestmark = pytest.mark.usefixtures("device")

KINDS = [
    (vis4d_ops.box_iou_rotated, vis4d_ops.iou_loss_rotated, rectangles),
    (vis4d_ops.box_iou_3d, vis4d_ops.iou_loss_3d, cuboids),
]
both_kinds = pytest.mark.parametrize(("iou", "loss", "boxes"), KINDS, ids=["rotated", "3d"])


def in_every_mode(function, first, second):
    modes = ("iou", "iof", "intersection")
    return zip(*(function(first, second, aligned=True, mode=mode) for mode in modes), strict=True)


@pytest.mark.parametrize("family", members(Rotated))
def test_rotated_modes_are_exact(family):
    first, second = draw(family, 60, "float64")
    for a, b in ((first, second), (second, first)):
        results = in_every_mode(vis4d_ops.box_iou_rotated, a, b)
        for box1, box2, (iou, iof, shared) in zip(a.tolist(), b.tolist(), results, strict=True):
            expected = exact.iou_rotated(box1, box2)
            areas = [abs(box[2] * box[3]) for box in (box1, box2)]
            area = expected * sum(areas) / (1 + expected)
            assert iou == pytest.approx(expected, abs=1e-6)
            assert iof == pytest.approx(area / areas[0], abs=2e-6)
            assert shared == pytest.approx(area, abs=2e-6 * min(areas))


@pytest.mark.parametrize("family", members(Solid))
def test_3d_modes_are_exact(family):
    first, second = draw(family, 4, "float64")
    forward = in_every_mode(vis4d_ops.box_iou_3d, first, second)
    backward = vis4d_ops.box_iou_3d(second, first, aligned=True, mode="iof")
    for a, b, (iou, iof, shared), other_iof in zip(first, second, forward, backward, strict=True):
        volume, expected = exact.overlap_3d(a.tolist(), b.tolist())
        tolerance = tolerance_3d(a, b)
        assert iou == pytest.approx(expected, abs=tolerance)
        for box, result in ((a.tolist(), iof), (b.tolist(), other_iof)):
            whole = exact.overlap_3d(box, box)[0]
            assert result == pytest.approx(float(volume / (whole or 1)), abs=2 * tolerance)
            assert abs(Fraction(shared) - volume) <= 2 * tolerance * whole


@pytest.mark.parametrize("scale", [1e-200, 1e-30, 1.0, 1e150])
def test_a_speck_lies_wholly_in_a_box(scale):
    box, speck = (
        np.array([[0, 0, 3, 2, 20]]) * [1, 1, scale, scale, 1],
        np.array([[0, 0, 2, 1, 70.0]]),
    )
    for share in (1e-3, 1e-12, 1e-25):
        small = speck * [1, 1, share * scale, share * scale, 1]
        assert vis4d_ops.box_iou_rotated(small, box, mode="iof") == pytest.approx(1, abs=1e-12)
        assert vis4d_ops.box_iou_rotated(box, small, mode="iof") == pytest.approx(
            share**2 / 3, rel=1e-12, abs=0
        )


@both_kinds
@pytest.mark.parametrize("mode", ["iou", "iof", "intersection"])
def test_broadcasting_gives_the_matrix(iou, loss, boxes, mode):
    first, second = boxes(70), boxes(9, seed=1)
    first[3], second[4, 2] = 0, torch.nan
    matrix = iou(first, second, mode=mode)
    torch.testing.assert_close(iou(first[:, None], second, aligned=True, mode=mode), matrix)
    torch.testing.assert_close(iou(first[:1], second, aligned=True, mode=mode), matrix[0])
    torch.testing.assert_close(iou(first[5], second[6], aligned=True, mode=mode), matrix[5, 6])
    assert not matrix[3].any()
    assert not matrix[:, 4].any()
    assert iou(first[:0, None], second, aligned=True, mode=mode).shape == (0, 9)


@both_kinds
@pytest.mark.parametrize("count", [0, 1, 3, 63, 64, 65, 200])
def test_identical_boxes_at_every_length(iou, loss, boxes, count):
    same = boxes(200)[:count]
    for mode in ("iou", "iof"):
        assert iou(same, same, aligned=True, mode=mode).tolist() == [1] * count
    assert loss(same, same, mode="diou").tolist() == [0] * count


@both_kinds
@pytest.mark.parametrize("dtype", FLOATS)
def test_dtypes_and_strides(iou, loss, boxes, dtype):
    first, second = boxes(20).to(dtype), boxes(20, seed=1)
    result = loss(scrambled(first), scrambled(second), mode="diou")
    assert result.dtype == torch.promote_types(dtype, torch.float32)
    expected = loss(first.double(), second.double(), mode="diou")
    torch.testing.assert_close(result.double(), expected, rtol=0, atol=1e-5)


def corners_of(boxes):
    if boxes.dim() == 3:
        return boxes
    turned = torch.polar(torch.ones(()).double(), -boxes[:, 4:].deg2rad())
    signs = torch.tensor([[1, 1, -1, -1], [1, -1, 1, -1]]) / 2
    offsets = torch.complex(boxes[:, 2:3] * signs[0], boxes[:, 3:4] * signs[1]) * turned
    return boxes[:, None, :2] + torch.view_as_real(offsets)


@both_kinds
def test_losses_follow_their_formulas(iou, loss, boxes):
    first, second = boxes(100).double(), boxes(100, seed=1).double()
    first[:30, ..., 0] += 9
    first[30:35, ..., 2] = 0
    plain = 1 - iou(first, second, aligned=True)
    a, b = corners_of(first), corners_of(second)
    both = torch.cat([a, b], 1)
    penalty = (a - b).mean(1).square().sum(1) / (both.amax(1) - both.amin(1)).square().sum(1)
    assert torch.equal(loss(first, second), plain)
    torch.testing.assert_close(
        loss(first, second, mode="diou"), plain + penalty, rtol=0, atol=1e-14
    )
    torch.testing.assert_close(loss(first, second, "sum"), plain.sum())
    torch.testing.assert_close(loss(first[None], second, "mean"), plain.mean())
    assert loss(first.numpy(), second.numpy(), "mean") == pytest.approx(plain.mean().item())


@both_kinds
def test_losses_of_no_boxes_and_of_bad_ones(iou, loss, boxes):
    none = boxes(1)[:0].requires_grad_()
    for reduction in ("mean", "sum"):
        total = loss(none, none, reduction, mode="diou")
        assert total.item() == 0
        assert torch.autograd.grad(total, none)[0].shape == none.shape
    bad = boxes(3)
    bad[0], bad[1, 2], bad[2, 4] = 0, torch.nan, torch.inf
    assert loss(bad, bad * 0, mode="diou").tolist() == [1, 1, 1]


def test_a_long_sum_has_the_same_bits_on_any_threads(set_threads):
    first, second = rectangles(300).double()[:, None], rectangles(300, seed=1).double()
    totals = set()
    for threads in (1, 2, 3):
        set_threads(threads)
        totals.add(vis4d_ops.iou_loss_rotated(first, second, "sum").item())
    assert len(totals) == 1
    assert totals.pop() == pytest.approx(vis4d_ops.iou_loss_rotated(first, second).sum().item())


def test_a_crowd_of_rectangles_gives_the_bits_of_single_pairs(assert_same_sums):
    """A row that meets most of its columns is measured by code of its own."""
    boxes = torch.rand(100, 5, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    boxes = boxes * torch.tensor([1, 1, 3, 3, 360]) + 2
    matrix = vis4d_ops.box_iou_rotated(boxes, boxes)
    assert matrix.all()
    assert_same_sums(matrix, vis4d_ops.box_iou_rotated(boxes[:, None], boxes, aligned=True))


@pytest.mark.parametrize("aligned", [False, True])
def test_giou_pulls_together_boxes_that_share_a_whole_face(aligned, device):
    """Moving apart opens a gap at the same rate as moving together makes an overlap."""
    target = torch.tensor([[0.0, 0, 0, 1, 1, 1, 0]])
    for function, axis in [
        (vis4d_ops.box_iou_bev, 0),
        (vis4d_ops.box_iou_3d, 1),
        (vis4d_ops.box_iou_3d, 2),
    ]:
        box = (target + torch.eye(7)[axis]).requires_grad_()
        function(box, target, aligned=aligned, mode="giou", fmt="lidar").sum().backward()
        assert box.grad[0, [axis, 3 + axis]].tolist() == pytest.approx([-0.5, 0.25])
