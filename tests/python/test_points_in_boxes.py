"""Points in boxes of every format."""

import math

import numpy as np
import pytest
import torch

import vis4d_ops
from vis4d_ops._ops.points import boxes_and_their_points
from vis4d_ops._testing import plain_formats
from vis4d_ops._testing import plain_points as brute

pytestmark = pytest.mark.kernels


def scene(fmt, count, points=3000):
    rng = np.random.default_rng(count)
    places, sizes = rng.uniform(0, 9, (count, 3)), rng.uniform(0.5, 4, (count, 3))
    turns = rng.uniform(-7, 7, (count, 4 if fmt in ("quaternion", "corners") else 1))
    boxes = torch.tensor(
        np.hstack([sizes, places, turns] if fmt == "kitti" else [places, sizes, turns])
    )
    boxes = plain_formats.convert(boxes, "quaternion") if fmt == "corners" else boxes
    return torch.tensor(rng.uniform(-1, 10, (points, 4))).float(), boxes


@pytest.mark.parametrize("count", [0, 1, 17, 300])
@pytest.mark.parametrize(
    "fmt", ["lidar", "lidar_floor", "camera", "kitti", "quaternion", "corners"]
)
def test_every_format(fmt, count):
    points, boxes = scene(fmt, count)
    expected = brute.points_in_boxes(points, boxes, fmt)
    assert torch.equal(vis4d_ops.points_in_boxes(points, boxes, fmt=fmt), expected)
    assert torch.equal(
        boxes_and_their_points(points, boxes, fmt=fmt),
        brute.boxes_and_their_points(points, boxes, fmt),
    )
    assert (expected >= 0).any() == (count > 0)


def test_a_batch_and_a_list(set_threads):
    set_threads(3)
    points, boxes = scene("lidar", 30, 3 * 1501)
    points, boxes = points.view(3, -1, 4), torch.cat([boxes, boxes[:, :2]], 1).view(3, 10, 9)
    inside = torch.stack(
        [brute.is_in_box(*each, "lidar") for each in zip(points, boxes, strict=True)]
    )
    assert torch.equal(boxes_and_their_points(points, boxes, fmt="lidar"), inside.nonzero())
    batched = vis4d_ops.points_in_boxes(points, boxes, fmt="lidar")
    assert torch.equal(batched, inside.byte().argmax(1).where(inside.any(1), -1))
    listed = vis4d_ops.points_in_boxes([points[0], points[1, :0]], list(boxes[:2]), fmt="lidar")
    assert [each.tolist() for each in listed] == [batched[0].tolist(), []]


@pytest.mark.parametrize("offset", [0, 4e6])
def test_the_top_and_bottom_are_inside_and_the_sides_are_not(offset):
    points = torch.tensor(
        [[0, 0, 3], [0, 0, 0], [2, 0, 1], [0, -1, 1], [0, 0, 3 + 1e-6]], dtype=torch.float64
    )
    for fmt, row, axes in [
        ("lidar", [0, 0, 1.5, 4, 2, 3, 0], points),
        ("lidar_floor", [0, 0, 0, 4, 2, 3, 0], points),
        ("quaternion", [0, 0, 1.5, 4, 2, 3, 0, 0, 0, 0], points),
        ("camera", [0, 0, 0, 4, 3, 2, 0], points[:, [0, 2, 1]] * torch.tensor([1, -1, 1])),
    ]:
        box = points.new_tensor([row])
        box[:, :3] += offset
        assert vis4d_ops.points_in_boxes(axes + offset, box, fmt=fmt).tolist() == [0, 0, -1, -1, -1]
    corners = plain_formats.convert(points.new_tensor([[0, 0, 0, 4, 2, 3, 0]]), "lidar_floor")
    assert vis4d_ops.points_in_boxes(points + offset, corners + offset, fmt="corners").tolist() == [
        0,
        0,
        0,
        0,
        -1,
    ]


@pytest.mark.parametrize("scale", [1e-150, 1, 1e150])
def test_corners_in_any_order_give_their_hull(scale):
    spatial = pytest.importorskip("scipy.spatial")
    rng = np.random.default_rng(0)
    points = rng.normal(size=(2000, 3))
    for corners in rng.normal(size=(5, 1, 8, 3)):
        inside = vis4d_ops.points_in_boxes(points * scale, corners * scale, fmt="corners") == 0
        assert np.array_equal(inside, spatial.Delaunay(corners[0]).find_simplex(points) >= 0)


def test_empty_boxes_and_bad_points_take_no_part():
    boxes = torch.tensor([0, 0, 0, 9, 9, 9, 0.0]).repeat(7, 1)
    for row, (column, value) in enumerate(
        [(0, math.nan), (3, math.inf), (6, math.inf), (5, 0), (4, -9)]
    ):
        boxes[row, column] = value
    boxes[5, 3:5] = -9
    points = torch.tensor([[0, 0, 0], [math.nan, 0, 0], [0, 0, -math.inf]])
    assert vis4d_ops.points_in_boxes(points, boxes, fmt="lidar").tolist() == [6, -1, -1]
    assert (
        vis4d_ops.points_in_boxes(points, torch.zeros(1, 8, 3), fmt="corners").tolist() == [-1] * 3
    )


def test_kittis_labels_hold_the_points_of_its_scan(data_file):
    lines = data_file("clouds/kitti_000134_calib.txt").read_text().split("\n")
    matrices = {line.split(":")[0]: np.array(line.split()[1:], float) for line in lines if line}
    scan = np.fromfile(data_file("clouds/kitti_000134.bin"), np.float32).reshape(-1, 4)
    scan[:, 3] = 1
    points = scan @ (matrices["R0_rect"].reshape(3, 3) @ matrices["Tr_velo_to_cam"].reshape(3, 4)).T
    boxes = np.loadtxt(data_file("clouds/kitti_000134_label.txt"), usecols=range(8, 15))
    first = vis4d_ops.points_in_boxes(points, boxes, fmt="kitti")
    assert set(first) == {-1, *np.flatnonzero(boxes[:, 0] > 0)}


def test_bad_input():
    with pytest.raises(RuntimeError, match=r"points_in_boxes: boxes must have shape \(T, 7\)"):
        vis4d_ops.points_in_boxes(torch.ones(2, 3), torch.ones(2, 5), fmt="lidar")
    with pytest.raises(RuntimeError, match="points_in_boxes: fmt must be one of"):
        vis4d_ops.points_in_boxes(torch.ones(2, 3), torch.ones(2, 5), fmt="mmcv")
