"""Voxelization, scattering to voxels, and BEV pooling."""

import math

import numpy as np
import pytest
import torch

import vis4d_ops
from vis4d_ops._testing import plain_points as brute
from vis4d_ops._testing.cases import outcome

pytestmark = pytest.mark.kernels

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
SECOND = [0.05, 0.05, 0.1], [0, -40, -3, 70.4, 40, 1]
SMALL = [0.1, 0.3, 0.7], [-1, -1.2, -0.7, 1, 1.5, 1.4]


def normal(*shape):
    return torch.randn(
        shape, generator=torch.Generator().manual_seed(math.prod(shape)), dtype=torch.float64
    )


def assert_voxels(points, grid, *limits):
    wide = points.to(torch.promote_types(points.dtype, torch.float32))
    voxels, *rest = brute.voxelize(wide, *grid, *limits)
    exactly = {"rtol": 0, "atol": 0, "equal_nan": True}
    torch.testing.assert_close(
        vis4d_ops.voxelize(points, *grid, *limits), (voxels.to(points.dtype), *rest), **exactly
    )
    assert torch.equal(
        vis4d_ops.voxel_coordinates(points, *grid), brute.voxel_coordinates(wide, *grid)
    )


@pytest.mark.parametrize("limits", [(3, 10**12), (1, 50), (40, 1), (0, 9), (2, 0)])
@pytest.mark.parametrize("dtype", FLOATS)
def test_points_on_the_borders_of_cells(dtype, limits):
    points = (normal(2051, 4) * 10).round() / 10
    points[::13, 0], points[1::17, 1], points[2::19, 2], points[3::5, 3] = (
        math.nan,
        math.inf,
        -1e30,
        math.nan,
    )
    assert_voxels(points.to(dtype), SMALL, *limits)


@pytest.mark.parametrize("columns", [3, 4, 5, 8, 9])
@pytest.mark.parametrize("count", [0, 1, 300])
def test_rows_of_any_length_and_strides(count, columns):
    assert_voxels(normal(count, columns).float(), SMALL, 3, 100)
    assert_voxels(normal(columns, count).float().T, SMALL, 3, 100)
    assert_voxels(torch.zeros(1, columns).expand(count, -1), SMALL, 3, 100)


def test_a_real_scan(data_file):
    scan = torch.from_numpy(np.fromfile(data_file("clouds/kitti_000134.bin"), np.float32)).view(
        -1, 4
    )
    assert_voxels(scan, SECOND, 5, 12000)


def test_memory_does_not_follow_the_grid():
    assert_voxels(normal(500, 3) * 1e3, ([0.01] * 3, [-5e3] * 3 + [5e3] * 3), 2, 2**62)


def test_the_grid_may_be_arrays():
    points = normal(50, 3)
    results = vis4d_ops.voxel_coordinates(points, np.array(SMALL[0]), points.new_tensor(SMALL[1]))
    assert torch.equal(results, brute.voxel_coordinates(points, *SMALL))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"voxel_size": [1, 0, 1]}, "voxel_size must be positive and finite, got 0 along y"),
        ({"voxel_size": [1, 1, math.nan]}, "voxel_size must be positive and finite, got nan"),
        ({"voxel_size": 0.1}, "voxel_size must be 3 numbers, got 0.1"),
        ({"voxel_size": [1e-9, 1, 1]}, "voxel_size and point_range must give fewer than 2"),
        ({"voxel_size": [1e-6] * 3}, "voxel_size and point_range must give fewer than 2"),
        ({"point_range": [0, 0, 2, 1, 1, 2]}, "point_range must hold a voxel along z, got 2 to 2"),
        ({"point_range": [0, 0, 0, 1, math.nan, 1]}, "point_range must hold a voxel along y"),
        ({"point_range": [0, 0, 1, 1]}, "point_range must be 6 numbers"),
        ({"max_points": -1}, "max_points must be at least 0, got -1"),
        ({"max_points": 2**61}, "out of memory"),
        ({"max_voxels": -1}, "max_voxels must be at least 0, got -1"),
    ],
)
def test_a_bad_grid(changes, message):
    good = {"voxel_size": SECOND[0], "point_range": SECOND[1], "max_points": 5, "max_voxels": 9}
    with pytest.raises(RuntimeError, match=f"voxelize: {message}"):
        vis4d_ops.voxelize(torch.zeros(2, 3), **good | changes)


def assert_pooled(name, *arguments):
    """Against float64, with errors relative to each result's largest entry."""
    floats = [a for a in arguments if torch.is_tensor(a) and a.is_floating_point()]

    def run(module, convert):
        leaves = [convert(each.detach()).requires_grad_() for each in floats]
        return outcome(
            lambda *given: getattr(module, name)(*given, *arguments[len(floats) :]), leaves
        )

    for result, right in zip(
        run(vis4d_ops, lambda t: t), run(brute, torch.Tensor.double), strict=True
    ):
        tolerance = (
            max(2 * torch.finfo(floats[0].dtype).eps, 1e-6) * float(right.abs().max())
            if right.numel()
            else 0
        )
        torch.testing.assert_close(
            result.to(right.dtype), right, rtol=0, atol=tolerance * right.is_floating_point()
        )


@pytest.mark.parametrize("channels", [0, 1, 16, 19, 300])
@pytest.mark.parametrize("reduce", ["max", "mean", "sum"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_scatter(dtype, reduce, channels):
    coordinates = (normal(3, 400) * 2 + 2).int().T
    assert_pooled("scatter_to_voxels", normal(400, channels).to(dtype), coordinates, reduce)
    assert_pooled("scatter_to_voxels", normal(channels, 400).to(dtype).T, coordinates, reduce)


def test_coordinates_too_wide_for_one_key():
    coordinates = (normal(300, 5) > 0).long() * torch.tensor([2**62, 1, 2**40, 2**50, 7])
    assert_pooled("scatter_to_voxels", normal(300, 2), coordinates, "sum")


@pytest.mark.parametrize("reduce", ["max", "mean", "sum"])
@pytest.mark.parametrize("count", [0, 4])
def test_no_voxels(reduce, count):
    features = torch.ones(count, 2, requires_grad=True)
    reduced, *rest = vis4d_ops.scatter_to_voxels(features, torch.full((count, 3), -1), reduce)
    assert [each.tolist() for each in (reduced, *rest)] == [[], [], [-1] * count, []]
    assert torch.equal(torch.autograd.grad(reduced.sum(), features)[0], torch.zeros(count, 2))


def test_the_gradient_of_a_maximum_goes_to_the_first_point_that_has_it():
    features = torch.tensor(
        [[1, -math.inf, 1], [2, -math.inf, math.nan], [2, -math.inf, 3]], requires_grad=True
    )
    reduced = vis4d_ops.scatter_to_voxels(features, torch.zeros(3, 1, dtype=torch.int64))[0]
    assert str(reduced.tolist()) == "[[2.0, -inf, nan]]"
    assert torch.autograd.grad(reduced.sum(), features)[0].tolist() == [
        [0, 1, 0],
        [1, 0, 1],
        [0, 0, 0],
    ]


@pytest.mark.parametrize(("rows", "channels"), [(0, 3), (500, 1), (500, 80), (90, 261)])
@pytest.mark.parametrize("dtype", FLOATS)
def test_bev_pooling(dtype, rows, channels):
    generator = torch.Generator().manual_seed(0)
    cells, depths, sources = (
        torch.randint(*ends, [rows], generator=generator) for ends in [(-1, 60), (0, 70), (0, 40)]
    )
    assert_pooled("bev_pool", normal(rows, channels).to(dtype), cells.int(), 64)
    assert_pooled(
        "bev_pool_v2",
        normal(70).to(dtype),
        normal(40, channels).to(dtype),
        depths,
        sources,
        cells,
        64,
    )


def test_an_index_out_of_range_is_refused():
    features, good, bad = torch.ones(2, 3), torch.tensor([0, 1]), torch.tensor([0, 2])
    with pytest.raises(
        RuntimeError, match="cells must be at least -1 and less than 2, got 2 at position 1"
    ):
        vis4d_ops.bev_pool(features, bad, 2)
    with pytest.raises(RuntimeError, match="cell_count must be at least 0, got -1"):
        vis4d_ops.bev_pool(features, good, -1)
    with pytest.raises(
        RuntimeError, match="depth_indices must be at least 0 and less than 2, got -1"
    ):
        vis4d_ops.bev_pool_v2(torch.ones(2), features, -good, good, good, 2)
    with pytest.raises(
        RuntimeError, match="feature_indices must be at least 0 and less than 2, got 2"
    ):
        vis4d_ops.bev_pool_v2(torch.ones(2), features, good, bad, good, 2)
