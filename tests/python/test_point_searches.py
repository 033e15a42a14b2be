"""Ball query, neighbours and farthest points give the indices of brute force, ties included."""

import math

import numpy as np
import pytest
import torch

import vis4d_ops
from vis4d_ops._testing import plain_points as brute
from vis4d_ops._testing.point_inputs import simulated_scan

pytestmark = pytest.mark.kernels


def with_bad_points(rng, count):
    cloud = rng.normal(size=(count, 3))
    cloud[::3, 0], cloud[1::7, 1], cloud[2::11, 2] = math.nan, math.inf, -math.inf
    return cloud


CLOUDS = {
    "normal": lambda rng, n: rng.normal(size=(n, 3)),
    "scan": lambda rng, n: rng.choice(simulated_scan(rng, 16, 100, 80), n) / 10,
    "lattice": lambda rng, n: rng.integers(-4, 5, (n, 3)) / 2,
    "one point": lambda rng, n: np.full((n, 3), 0.1),
    "line": lambda rng, n: np.arange(n)[:, None] * [0.01, 0, 0],
    "outliers": lambda rng, n: (
        rng.normal(size=(n, 3)) * np.where(np.arange(n) % 97, 1, 1e12)[:, None]
    ),
    "all scales": lambda rng, n: rng.normal(size=(n, 3)) * 10.0 ** rng.uniform(-42, 37, (n, 1)),
    "far away": lambda rng, n: rng.normal(size=(n, 3)) + 4e6,
    "not finite": with_bad_points,
}


def assert_as_brute_force(name, *arguments, **keywords):
    wide = [a.float() if torch.is_tensor(a) and a.itemsize == 2 else a for a in arguments]
    results, expected = (
        getattr(vis4d_ops, name)(*arguments, **keywords),
        getattr(brute, name)(*wide, **keywords),
    )
    torch.testing.assert_close(results, expected, rtol=0, atol=0)


def assert_all_searches(queries, points):
    for count, radius in [(1, 0.5), (16, 1.0), (300, 30.0)]:
        assert_as_brute_force("ball_query", queries, points, radius, count)
    assert_as_brute_force("ball_query", queries, points, 1.5, 8, min_radius=1.0)
    for k in (1, 3, 20):
        assert_as_brute_force("nearest_neighbors", queries, points, k)
    assert_as_brute_force("farthest_points", points, min(points.shape[-2] + 3, 150))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("kind", CLOUDS)
def test_every_kind_of_cloud(kind, dtype):
    cloud = torch.tensor(CLOUDS[kind](np.random.default_rng(0), 2400)).to(dtype)
    assert_all_searches(cloud[-150:], cloud[:-100])


@pytest.mark.parametrize("count", [0, 1, 2, 15, 32, 33, 40, 257])
def test_every_small_size(count):
    cloud = torch.tensor(CLOUDS["lattice"](np.random.default_rng(count), count + 35)).float()
    assert_all_searches(cloud[:35], cloud[35:])
    assert_all_searches(cloud[35:], cloud[:35])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_a_batch_with_any_strides_and_further_columns(dtype, set_threads):
    set_threads(3)
    clouds = torch.randn(5, 140, 3, 2, generator=torch.Generator().manual_seed(0)).to(dtype)
    clouds[:, 70:, 1], clouds[:, :, 2, 1] = math.nan, math.nan
    clouds = clouds.permute(3, 2, 1, 0)
    assert_all_searches(clouds[:1, :, :50].expand(2, -1, -1, -1), clouds)


def test_a_real_scan(data_file):
    scan = torch.from_numpy(np.fromfile(data_file("clouds/kitti_000134.bin"), np.float32)).view(
        -1, 4
    )
    assert_as_brute_force("farthest_points", scan, 600)
    assert_as_brute_force("ball_query", scan[::60], scan, 0.8, 32)
    assert_as_brute_force("nearest_neighbors", scan[::20], scan[::9], 3)


def test_lists_hold_clouds_of_unequal_sizes():
    rng = np.random.default_rng(0)
    clouds, queries = (
        [rng.normal(size=(n, 3)) for n in sizes] for sizes in [(50, 0, 7), (3, 2, 0)]
    )
    distances, indices = vis4d_ops.nearest_neighbors(queries, clouds, 2)
    balls, samples = (
        vis4d_ops.ball_query(queries, clouds, 1.0, 4),
        vis4d_ops.farthest_points(clouds, 5),
    )
    for i, (own, cloud) in enumerate(
        zip(map(torch.tensor, queries), map(torch.tensor, clouds), strict=True)
    ):
        expected = *brute.nearest_neighbors(own, cloud, 2), brute.ball_query(own, cloud, 1.0, 4)
        assert [each[i].tolist() for each in (distances, indices, balls)] == [
            e.tolist() for e in expected
        ]
        assert samples[i].tolist() == brute.farthest_points(cloud, 5).tolist()


def test_the_rules_by_hand():
    points = torch.tensor([[math.nan, 0, 0], [0, 0, 0], [2, 0, 0], [-2, 0, 0], [1, 0, 0]])
    assert vis4d_ops.farthest_points(points, 6).tolist() == [1, 2, 3, 4, 1, 1]
    assert vis4d_ops.ball_query(points[:2], points, 2.0, 3).tolist() == [[-1, -1, -1], [1, 4, 1]]
    assert vis4d_ops.ball_query(points[1:2], points, math.inf, 3, min_radius=2).tolist() == [
        [1, 2, 3]
    ]
    distances, indices = vis4d_ops.nearest_neighbors(points[1:2], points, 5)
    assert (distances.tolist(), indices.tolist()) == ([[0, 1, 4, 4, math.inf]], [[1, 4, 2, 3, -1]])


@pytest.mark.parametrize("count", [0, 1, 16, 37])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
def test_farthest_points_from_a_matrix(count, dtype):
    clouds = torch.tensor(CLOUDS["lattice"](np.random.default_rng(0), 2 * count)).view(2, count, 3)
    clouds[1, ::4] = math.nan
    matrix = brute.squared_distances(clouds, clouds).to(dtype)
    assert_as_brute_force("farthest_points_by_distance", matrix.mT, 40)
    if dtype != torch.bfloat16:
        assert torch.equal(
            vis4d_ops.farthest_points_by_distance(matrix, 40), vis4d_ops.farthest_points(clouds, 40)
        )


def test_crowds_do_not_make_the_searches_quadratic():
    """Brute force would compare 10^11 pairs here, so a search that did would seem to hang."""
    points = torch.ones(1, 3).expand(300_000, 3)
    assert vis4d_ops.ball_query(points, points, 1.0, 2).unique(dim=1).unique().tolist() == [0, 1]
    assert vis4d_ops.nearest_neighbors(points, points, 2)[1].unique().tolist() == [0, 1]
    assert not vis4d_ops.farthest_points(points, len(points)).any()


CLOUD = torch.zeros(4, 3)


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("farthest_points", (CLOUD, -1), "count must be at least 0, got -1"),
        ("farthest_points", (CLOUD[:, :2], 1), "points must have at least 3 columns"),
        ("farthest_points", (CLOUD[:1].expand(2**31, 3), 1), "points must have fewer than 2"),
        ("farthest_points_by_distance", (CLOUD, 1), "distances must be square, got 4 x 3"),
        ("ball_query", (CLOUD, CLOUD, -1.0, 2), "radius must be 0 or more, got -1"),
        ("ball_query", (CLOUD, CLOUD, math.nan, 2), "radius must be 0 or more, got nan"),
        ("ball_query", (CLOUD, CLOUD[None], 1.0, 2), r"centers must have shape \(1, M, G\)"),
        ("ball_query", (CLOUD, [CLOUD], 1.0, 2), "centers and points must be lists of one length"),
        ("nearest_neighbors", (CLOUD, CLOUD, 1025), "k must be at most 1024, got 1025"),
    ],
)
def test_bad_input(name, arguments, message):
    with pytest.raises(RuntimeError, match=f"{name}: {message}"):
        getattr(vis4d_ops, name)(*arguments)


@pytest.mark.kernels
@pytest.mark.parametrize(("radius", "min_radius"), [(0.1, 0), (0.3, 0), (2, 0), (0.7, 0.6), (3, 2)])
def test_balls_of_any_crowd_in_a_large_cloud(radius, min_radius):
    points = torch.rand(9000, 3, generator=torch.Generator().manual_seed(0))
    points[:700:3], points[8000] = torch.nan, points[1]
    given = points[:200], points, radius, 20
    expected = brute.ball_query(*given, min_radius=min_radius)
    assert torch.equal(vis4d_ops.ball_query(*given, min_radius=min_radius), expected)
