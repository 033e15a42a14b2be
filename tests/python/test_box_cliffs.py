"""Inputs that take the kernels' second paths: warped corners, and the index of shapes."""

import math

import pytest
import torch

import vis4d_ops

pytestmark = pytest.mark.kernels


def uniform(random, low, high, count):
    low, high = torch.tensor(low, dtype=torch.float64), torch.tensor(high, dtype=torch.float64)
    return low + (high - low) * torch.rand(count, len(low), generator=random, dtype=torch.float64)


def corner_pairs(scene, count=1500):
    random = torch.Generator().manual_seed(0)
    centers = uniform(random, [-20, -20, 0], [20, 20, 2], count)
    sizes = uniform(random, [1, 1, 1], [5, 2, 2], count)
    turns = torch.randn(2, count, 4, generator=random, dtype=torch.float64)
    shifts = torch.randn(count, 3, generator=random, dtype=torch.float64)
    others, grown = turns[1], sizes
    if scene in ("floor", "touching"):
        turns[..., 1:3], shifts[:, 2] = 0, 0
    if scene == "touching":
        turns[0, :, 3] = 0
        others, shifts = turns[0], sizes * torch.tensor([1, 0.3, 0])
    elif scene in ("detections", "nearly the same", "the same"):
        step = {"detections": 0.05, "nearly the same": 1e-4, "the same": 0}[scene]
        others, shifts = turns[0] + step * turns[1], step * shifts
    elif scene == "nested":
        grown = sizes * 10 ** uniform(random, [-1] * 3, [2.5] * 3, count)
    first = vis4d_ops.box_corners(centers, sizes, quaternion=turns[0])
    second = vis4d_ops.box_corners(centers + shifts, grown, quaternion=others)
    return first, second[:, torch.randperm(8, generator=random)]


@pytest.mark.parametrize("rounding", ["world", torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize(
    "scene", ["any", "floor", "touching", "detections", "nearly the same", "the same", "nested"]
)
def test_warped_corners_give_their_hulls_answer(scene, rounding):
    """In float64 these numbers take the general code, which other tests hold to exact answers."""
    pose = torch.tensor([9000.0, 7000, 0])
    boxes = [
        (each + pose).float() - pose if rounding == "world" else each.to(rounding)
        for each in corner_pairs(scene)
    ]
    wide = [each.double() for each in boxes]
    for mode in ("iou", "iof", "intersection"):
        expected = vis4d_ops.box_iou_3d(*wide, aligned=True, mode=mode)
        result = vis4d_ops.box_iou_3d(*boxes, aligned=True, mode=mode).double()
        torch.testing.assert_close(result, expected, rtol=1e-5, atol=1e-5)
        assert torch.equal(result == 0, expected == 0)
    iou = vis4d_ops.box_iou_3d(*boxes, aligned=True)
    assert torch.equal(iou == 1, vis4d_ops.box_iou_3d(*wide, aligned=True).float() == 1)
    assert torch.equal(vis4d_ops.box_iou_3d(boxes[0][:90], boxes[1][:90]).diagonal(), iou[:90])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_nms_keeps_a_warped_box_whose_iou_equals_the_threshold(dtype):
    """Each box is 3 high, and has a copy that is 1 higher."""
    places = torch.arange(50.0)[:, None] * torch.tensor([10, 0, 0])
    corners = vis4d_ops.box_corners(places, torch.tensor([4.0, 2, 3]), yaw=places[:, 0], axis="z")
    pose = torch.tensor([9000.0, 7000, 0])
    corners = (corners + pose - pose).to(dtype)
    boxes = torch.cat([corners, corners + torch.tensor([0, 0, 1], dtype=dtype)])
    assert len(vis4d_ops.nms_3d(boxes, torch.zeros(100), 0.5)) == 100
    assert len(vis4d_ops.nms_3d(boxes, torch.zeros(100), 0.4999)) == 50


def crowd(scene, seed, count=2400):
    """Rows of "lidar" boxes, whose bounds nearly all intersect."""
    random = torch.Generator().manual_seed(seed)
    if scene == "cluster":
        boxes = uniform(random, [-1, -1, -0.2, 3, 1.5, 1.5, 0.6], [1, 1, 0.2, 5, 2.5, 2, 1], count)
    elif scene == "giants":
        boxes = uniform(random, [0, 0, 0, 1, 1, 1, 0], [40, 40, 1, 3, 3, 2, 3], count)
        boxes[::8, 3:6] *= uniform(random, [5] * 3, [60] * 3, len(boxes[::8]))
    else:
        boxes = uniform(random, [0, 0, 0, 150, 0.05, 1, 0], [60, 60, 0.3, 200, 0.1, 2, 1e-4], count)
        boxes[:, 6] += math.pi / 4
        boxes[::2, 6] -= math.pi / 2 * (scene == "lattice")
    # A few boxes are empty, or have sizes or places that the index can't describe.
    boxes[5, 3], boxes[6, 0], boxes[7, 3:6], boxes[8, 3:6] = 0, math.nan, 1e38, 1e-38
    boxes[9, :2], boxes[10, 4], boxes[11] = 1e30, 1e-30, boxes[12]
    return boxes


def in_format(boxes, kind):
    if kind == "rotated":
        return boxes[:, [0, 1, 3, 4, 6]], "mmcv"
    if kind == "kitti":
        return boxes[:, [5, 4, 3, 0, 2, 1, 6]] * torch.tensor([1, 1, 1, 1, 1, 1, -1]), "kitti"
    corners = vis4d_ops.box_corners(boxes[:, :3], boxes[:, 3:6], yaw=boxes[:, 6], axis="z")
    corners[20::50, 0] += 0.02
    corners[21::3] = corners[21::3].half().double()
    corners[7] *= 1e-30  # Otherwise its IoUs would round to 0 in float32.
    return corners.float(), "corners"


CROWDS = pytest.mark.parametrize(
    ("scene", "threshold"),
    [("diagonal", 0), ("diagonal", 0.4), ("lattice", 0.2), ("cluster", 0.85), ("giants", 0.3)],
)


@CROWDS
@pytest.mark.parametrize("kind", ["rotated", "kitti", "corners"])
def test_nms_and_the_join_of_a_crowd_agree_with_the_matrix(scene, threshold, kind):
    count = 900 if kind == "corners" else 2400
    (boxes, fmt), family = in_format(crowd(scene, 0, count), kind), "3d"
    family = "rotated" if kind == "rotated" else family
    labels, scores = (torch.arange(count) % 7 == 0).long(), torch.arange(count).double().sin()
    iou = getattr(vis4d_ops, f"box_iou_{family}")(boxes, boxes, fmt=fmt) * (
        labels == labels[:, None]
    )

    pairs, values = getattr(vis4d_ops, f"overlapping_pairs_{family}")(
        boxes, boxes, frames1=labels, frames2=labels, min_iou=threshold, fmt=fmt
    )
    assert torch.equal(pairs, ((iou > 0) & (iou >= threshold)).nonzero())
    torch.testing.assert_close(values, iou[tuple(pairs.T)])

    suppresses, kept, suppressors = (iou > threshold).numpy(), [], torch.full([count], -1).numpy()
    for box in scores.argsort(descending=True).tolist():
        if suppressors[box] < 0:
            kept.append(box)
            suppressors[suppresses[box] & (suppressors < 0)] = suppressors[box] = box
    results = getattr(vis4d_ops, f"nms_{family}")(
        boxes, scores, threshold, labels=labels, fmt=fmt, return_suppressors=True
    )
    assert [each.tolist() for each in results] == [kept, suppressors.tolist()]


@pytest.mark.parametrize("kind", ["rotated", "kitti", "corners"])
@pytest.mark.parametrize("few", [[0], [5], [7], [1, 2, 3, 9], [6, 12]])
def test_a_few_boxes_against_many_give_the_same_as_the_aligned_pairs(kind, few):
    """The many are screened, except in the second half, where most of them are near."""
    rows = crowd("giants", 1, 9001)
    rows[4500:, :2] = rows[few[-1], :2] + rows[4500:, :2] / 20
    boxes, fmt = in_format(rows, kind)
    boxes = boxes.float()
    iou = vis4d_ops.box_iou_rotated if kind == "rotated" else vis4d_ops.box_iou_3d
    for first, second in (boxes[few], boxes), (boxes, boxes[few]):
        result = iou(first, second, fmt=fmt)
        expected = iou(first[:, None], second[None], aligned=True, fmt=fmt)
        torch.testing.assert_close(result, expected, rtol=0, atol=1e-6)
        assert torch.equal(result > 0, expected > 0)
