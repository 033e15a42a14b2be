"""mmcv's own Python for point clouds, on our stand-in, against brute force."""

import pytest
import torch

from vis4d_ops._testing import plain_points as brute
from vis4d_ops._testing.cases import outcome

pytestmark = pytest.mark.once


def assert_indices(results, expected):
    assert results.dtype == torch.int32
    assert results.tolist() == expected.tolist()


def test_voxelization(ops):
    points, grid = 9 * torch.rand(500, 5) - 1, ([1, 0.7, 3], [0, 0, 0, 6, 7, 6])
    voxels, *indices = ops.Voxelization(*grid, 3, 40)(points)
    expected = brute.voxelize(points, *grid, 3, 40)
    assert torch.equal(voxels, expected[0])
    for result, right in zip(indices, expected[1:], strict=True):
        assert_indices(result, right)
    assert_indices(ops.Voxelization(*grid, -1)(points), brute.voxel_coordinates(points, *grid))


@pytest.mark.parametrize("reduce", ["max", "mean", "sum"])
def test_dynamic_scatter(ops, reduce):
    features, coordinates = (
        [torch.randn(90, 4, requires_grad=True)],
        torch.randint(-1, 3, (90, 3)).int(),
    )
    results = outcome(lambda f: ops.dynamic_scatter(f, coordinates, reduce), features)
    torch.testing.assert_close(
        results, outcome(lambda f: brute.scatter_to_voxels(f, coordinates, reduce), features)
    )
    voxels = brute.scatter_to_voxels(*features, coordinates, reduce)[1]
    assert_indices(ops.dynamic_scatter(*features, coordinates, reduce)[1], voxels)


def test_points_in_boxes_and_their_pooling(ops):
    points, features = 6 * torch.rand(2, 200, 3), torch.randn(2, 200, 4)
    boxes = torch.rand(2, 9, 7) * torch.tensor([6, 6, 4, 5, 5, 3, 7])
    boxes[0, 0, 0] = 99
    inside = torch.stack(
        [brute.is_in_box(*each, "lidar_floor") for each in zip(points, boxes, strict=True)]
    )
    assert_indices(ops.points_in_boxes_all(points, boxes), inside.mT)
    assert_indices(ops.points_in_boxes_cpu(points, boxes), inside.mT)
    assert_indices(
        ops.points_in_boxes_part(points, boxes), inside.byte().argmax(1).where(inside.any(1), -1)
    )
    pooled, is_empty = ops.RoIPointPool3d(6)(points, features, boxes)
    assert_indices(is_empty, ~inside.any(2))
    rows = torch.cat([points, features], 2)
    for item, box in inside.any(2).nonzero():
        assert torch.equal(pooled[item, box], rows[item, inside[item, box]].repeat(6, 1)[:6])
    assert not pooled[is_empty.bool()].any()


def test_the_searches(ops):
    points, centers = torch.rand(2, 70, 3), 2 * torch.rand(2, 20, 3)
    assert_indices(ops.furthest_point_sample(points, 30), brute.farthest_points(points, 30))
    matrix = brute.squared_distances(points, points)
    assert_indices(
        ops.furthest_point_sample_with_dist(matrix, 30), brute.farthest_points(points, 30)
    )
    in_balls = brute.ball_query(centers, points, 0.5, 6, 0.2)
    assert_indices(ops.ball_query(0.2, 0.5, 6, points, centers), in_balls.clamp(min=0))
    distances, nearest = brute.nearest_neighbors(centers, points, 5)
    assert_indices(ops.knn(5, points, centers), nearest.mT)
    assert_indices(ops.knn(5, points.mT.contiguous(), centers.mT.contiguous(), True), nearest.mT)
    assert_indices(ops.knn(1, points), torch.arange(70).expand(2, 1, 70))
    torch.testing.assert_close(
        ops.three_nn(centers, points), (distances[..., :3].sqrt(), nearest[..., :3].int())
    )


def test_gathering_grouping_and_interpolation(ops):
    features = [torch.randn(2, 5, 30, requires_grad=True)]
    indices, weights = torch.randint(30, (2, 8, 3)).int(), torch.rand(2, 8, 3)

    def grouped(f):
        return torch.stack([f[item][:, indices[item]] for item in range(2)])

    for function, truth in [
        (lambda f: ops.grouping_operation(f, indices), grouped),
        (lambda f: ops.gather_points(f, indices.flatten(1)), lambda f: grouped(f).flatten(2)),
        (
            lambda f: ops.three_interpolate(f, indices, weights),
            lambda f: (grouped(f) * weights[:, None]).sum(3),
        ),
    ]:
        torch.testing.assert_close(outcome(function, features), outcome(truth, features))
    with pytest.raises(RuntimeError, match="idx must be at least 0 and less than 30, got 30"):
        ops.gather_points(features[0], torch.full((2, 1), 30).int())


def test_stacked_clouds(ops):
    points, sizes = torch.rand(50, 3), torch.tensor([30, 0, 20]).int()
    centers, center_sizes = 1.5 * torch.rand(12, 3), torch.tensor([4, 2, 6]).int()
    clouds = zip(centers.split([4, 2, 6]), points.split([30, 0, 20]), strict=True)
    expected = torch.cat([brute.ball_query(*each, 0.4, 5) for each in clouds])
    found = ops.ball_query(0, 0.4, 5, points, centers, sizes, center_sizes)
    assert_indices(found, torch.cat([expected[:, :1], expected[:, 1:].clamp(min=0)], 1))
    features, indices = [torch.randn(50, 4, requires_grad=True)], found.clamp(min=0)
    rows = indices + torch.tensor([0, 50, 30]).repeat_interleave(center_sizes)[:, None]
    results = outcome(lambda f: ops.grouping_operation(f, indices, sizes, center_sizes), features)
    torch.testing.assert_close(results, outcome(lambda f: torch.cat([f, 0 * f])[rows].mT, features))
    with pytest.raises(RuntimeError, match=r"must add up to the 50 rows of xyz, got \[4, 2, 6\]"):
        ops.ball_query(0, 0.4, 5, points, centers, center_sizes, center_sizes)
