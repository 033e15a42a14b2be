"""The workloads on point clouds, from simulated scans or from files of real ones."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vis4d_ops._ops.points import farthest_points
from vis4d_ops._testing import plain_points

from .cases import Array, Case, Verdict, Workload, compare, relative_case
from .scans import CENTERPOINT_VOXELS, PILLARS, SECOND_VOXELS, Scans

_CHECKED_ROWS = 2000


def _sample_of_kitti(scans: Scans, dtype: torch.dtype) -> Tensor:
    """In random order, as PointRCNN takes it."""
    scan = scans.kitti_scan()[:, :3]
    return torch.tensor(np.random.default_rng(0).choice(scan, 16384, replace=len(scan) < 16384)).to(
        dtype
    )


def _wide(tensor: Tensor) -> Tensor:
    """In the precision in which the operators' results are defined."""
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def _exact_case(call: tuple[Any, ...], truth: Sequence[Tensor], rows: Tensor | None = None) -> Case:
    """`rows` are those of the results that `truth` has. Floats may differ as a peer rounds."""

    def judge(results: Sequence[Array]) -> Verdict:
        verdicts = []
        for result, right in zip(results, truth, strict=True):
            part = result if rows is None else result.reshape(len(call[0]), -1)[rows].ravel()
            expected = right.numpy().ravel()
            verdicts.append(
                compare(part, expected, 1e-6 * abs(expected) * right.is_floating_point())
            )
        return Verdict(sum(v.checked for v in verdicts), sum(v.wrong for v in verdicts), None)

    return Case([call], judge)


def _voxelize(cloud: Callable[[Scans], Array], grid: Any, scans: Scans, dtype: torch.dtype) -> Case:
    points = torch.tensor(cloud(scans)).to(dtype)
    return _exact_case((points, *grid), plain_points.voxelize(_wide(points), *grid))


def _farthest(scans: Scans, dtype: torch.dtype) -> Case:
    """A peer may start anywhere and break ties as it likes, so samples are judged by distance."""
    points, count = _sample_of_kitti(scans, dtype), 4096

    def judge(results: Sequence[Array]) -> Verdict:
        least, wrong = torch.full([len(points)], torch.inf, dtype=torch.float64), 0
        for index in results[0]:
            wrong += bool(least[index] < least.max() * (1 - 1e-6))
            least = least.minimum((points.double() - points[index].double()).square().sum(1))
        return Verdict(count, wrong + abs(count - len(results[0])), None)

    return Case([(points, count)], judge)


def _search(nearest: bool, scans: Scans, dtype: torch.dtype) -> Case:
    points = _sample_of_kitti(scans, dtype)
    samples = points[farthest_points(points, 4096)]
    rows = torch.arange(_CHECKED_ROWS) * 2
    if nearest:
        truth = plain_points.nearest_neighbors(_wide(points[rows]), _wide(samples), 3)
        return _exact_case((points, samples, 3), truth, rows)
    in_balls = plain_points.ball_query(_wide(samples[rows]), _wide(points), 0.8, 32)
    return _exact_case((samples, points, 0.8, 32), [in_balls], rows)


def _in_boxes(crowded: bool, scans: Scans, dtype: torch.dtype) -> Case:
    """Cars within 50 m. If `crowded`, each is around a point, so they pile up near the sensor."""
    rng, cloud = np.random.default_rng(0), scans.ten_sweeps()
    floors = rng.choice(cloud[:, :3], 100) - [0, 0, 0.5]
    floors = floors if crowded else rng.uniform([-50, -50, -2], [50, 50, -1.6], (100, 3))
    rest = rng.uniform([3.5, 1.6, 1.4, -np.pi], [5, 2, 2, np.pi], (100, 4))
    points, boxes = torch.tensor(cloud).to(dtype), torch.tensor(np.hstack([floors, rest])).to(dtype)
    rows = torch.arange(0, len(points), 10)
    truth = plain_points.points_in_boxes(points[rows], boxes, "lidar_floor")
    return _exact_case((points, boxes), [truth], rows)


def _bev_pool(dtype: torch.dtype) -> Case:
    """Six cameras with 118 depths of 32x88 pixels. BEVFusion drops those off the grid."""
    camera, depth, _, column = np.ogrid[:6, 1:60:0.5, :32, :88]
    sideways = depth * (column - 43.5) / 63
    places = np.broadcast_to(
        (depth + 1j * sideways) * np.exp(1j * np.pi / 3 * camera), (6, 118, 32, 88)
    )
    x, y = (
        np.floor((axis.ravel() + 54) / 0.3).astype(np.int64) for axis in (places.real, places.imag)
    )
    cells = torch.tensor((x * 360 + y)[(x >= 0) & (x < 360) & (y >= 0) & (y < 360)])
    features = torch.rand(len(cells), 80, generator=torch.Generator().manual_seed(0)).to(dtype)
    parts = [
        plain_points.bev_pool(part.double(), cells, 360 * 360) for part in features.split(16, 1)
    ]
    return relative_case((features, cells, 360 * 360), [torch.cat(parts, 1)], None)


def point_workloads(scans: Scans) -> list[Workload]:
    kitti, sweeps = scans.names()
    rows: list[tuple[str, str, str, Callable[..., Case]]] = [
        (
            "voxelize-kitti",
            "voxelize",
            f"SECOND's voxels, {kitti}",
            partial(_voxelize, Scans.kitti_scan, SECOND_VOXELS),
        ),
        (
            "voxelize-pillars",
            "voxelize",
            f"pillars, {kitti}",
            partial(_voxelize, Scans.kitti_scan, PILLARS),
        ),
        (
            "voxelize-nuscenes",
            "voxelize",
            f"CenterPoint's voxels, {sweeps}",
            partial(_voxelize, Scans.ten_sweeps, CENTERPOINT_VOXELS),
        ),
        ("farthest", "farthest_points", f"4,096 of 16,384 points of {kitti}", _farthest),
        (
            "ball-query",
            "ball_query",
            f"32 of those points within 0.8 of each sample, {kitti}",
            partial(_search, False),
        ),
        (
            "three-nearest",
            "nearest_neighbors",
            f"of those samples, for each point, {kitti}",
            partial(_search, True),
        ),
        ("in-boxes", "points_in_boxes", f"100 boxes, {sweeps}", partial(_in_boxes, False)),
        (
            "in-boxes-crowded",
            "points_in_boxes",
            f"100 boxes where the points are densest, {sweeps}",
            partial(_in_boxes, True),
        ),
    ]
    return [
        *(Workload(*row[:3], partial(row[3], scans)) for row in rows),
        Workload("bev-pool", "bev_pool", "BEVFusion's frustums, 80 channels, 360x360", _bev_pool),
    ]
