"""The operators on points by brute force, in the dtype of their inputs."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from . import plain_formats


def voxel_coordinates(
    points: Tensor, voxel_size: Sequence[float], point_range: Sequence[float]
) -> Tensor:
    size, (low, high) = points.new_tensor(voxel_size), points.new_tensor(point_range).view(2, 3)
    cells = ((points[:, :3] - low) / size).floor()
    inside = ((cells >= 0) & (cells < ((high - low) / size + 0.5).floor())).all(1, keepdim=True)
    return torch.where(inside, cells, -1).long().flip(1)


def voxelize(
    points: Tensor,
    voxel_size: Sequence[float],
    point_range: Sequence[float],
    max_points: int,
    max_voxels: int,
) -> tuple[Tensor, Tensor, Tensor]:
    members: dict[tuple[int, ...], list[int]] = {}
    for point, cell in enumerate(
        map(tuple, voxel_coordinates(points, voxel_size, point_range).tolist())
    ):
        if cell[0] >= 0 and (cell in members or len(members) < max_voxels):
            members.setdefault(cell, []).append(point)
    rows = [(own + [-1] * max_points)[:max_points] for own in members.values()]
    table = torch.tensor(rows, dtype=torch.int64).view(len(rows), max_points)
    coordinates = torch.tensor(list(members), dtype=torch.int64).view(-1, 3)
    return torch.nn.functional.pad(points, (0, 0, 0, 1))[table], coordinates, (table >= 0).sum(1)


def scatter_to_voxels(
    features: Tensor, coordinates: Tensor, reduce: str
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    kept = (coordinates >= 0).all(1)
    voxels, inverse, counts = (
        coordinates[kept].long().unique(dim=0, return_inverse=True, return_counts=True)
    )
    reduced = features.new_zeros(len(voxels), features.shape[1]).scatter_reduce(
        0,
        inverse[:, None].expand(-1, features.shape[1]),
        features[kept],
        {"max": "amax"}.get(reduce, reduce),
        include_self=False,
    )
    return reduced, voxels, torch.full(kept.shape, -1).masked_scatter(kept, inverse), counts


def bev_pool(features: Tensor, cells: Tensor, cell_count: int) -> Tensor:
    return features.new_zeros(cell_count + 1, features.shape[1]).index_add(0, cells + 1, features)[
        1:
    ]


def bev_pool_v2(
    depth: Tensor,
    features: Tensor,
    depth_indices: Tensor,
    feature_indices: Tensor,
    cells: Tensor,
    cell_count: int,
) -> Tensor:
    return bev_pool(depth[depth_indices, None] * features[feature_indices], cells, cell_count)


def is_in_box(points: Tensor, boxes: Tensor, fmt: str) -> Tensor:
    """(boxes, points), for any format of cuboids. A point on a face may come out either way."""
    corners = plain_formats.convert(boxes.double(), fmt)
    if fmt in ("camera", "kitti"):  # Their corners come with z up.
        corners = corners[..., [0, 2, 1]] * corners.new_tensor([1, -1, 1])
    edges = corners[:, [1, 3, 4]] - corners[:, :1]
    along = (points[None, :, :3].double() - corners[:, :1]) @ edges.mT
    return ((along > 0) & (along < edges.square().sum(2)[:, None])).all(2)


def points_in_boxes(points: Tensor, boxes: Tensor, fmt: str) -> Tensor:
    in_none = torch.ones(1, len(points), dtype=torch.bool)
    first = torch.cat([is_in_box(points, boxes, fmt), in_none]).byte().argmax(0)
    return first.where(first < len(boxes), -1)


def boxes_and_their_points(points: Tensor, boxes: Tensor, fmt: str) -> Tensor:
    return is_in_box(points, boxes, fmt)[None].nonzero()


def squared_distances(queries: Tensor, points: Tensor) -> Tensor:
    """NaN wherever a query or a point is not finite."""
    finite = [t[..., :3].where(t[..., :3].isfinite(), math.nan) for t in (queries, points)]
    x, y, z = (finite[0][..., :, None, axis] - finite[1][..., None, :, axis] for axis in range(3))
    return x * x + y * y + z * z


def _sample(usable: Tensor, count: int, distances_from: Callable[[Tensor], Tensor]) -> Tensor:
    least = torch.where(usable, math.inf, -math.inf).double()
    samples = torch.full((*usable.shape[:-1], count), -1)
    for place in range(count if usable.shape[-1] else 0):
        samples[..., place] = least.argmax(-1)
        least = least.fmin(distances_from(samples[..., place, None, None]))
    return samples.where(usable.any(-1, keepdim=True), -1)


def farthest_points(points: Tensor, count: int) -> Tensor:
    return _sample(
        points[..., :3].isfinite().all(-1),
        count,
        lambda index: squared_distances(points.take_along_dim(index, -2), points)[..., 0, :],
    )


def farthest_points_by_distance(distances: Tensor, count: int) -> Tensor:
    usable = distances.diagonal(0, -2, -1).isfinite()
    return _sample(usable, count, lambda index: distances.take_along_dim(index, -2)[..., 0, :])


def ball_query(
    centers: Tensor, points: Tensor, radius: float, count: int, min_radius: float = 0.0
) -> Tensor:
    distances, total = squared_distances(centers, points), points.shape[-2]
    inner, outer = distances.new_tensor([min_radius, radius]).square()
    inside = (distances < outer) & ((distances >= inner) | (distances == 0))
    indices = torch.nn.functional.pad(
        torch.arange(total).where(inside, total), (0, count), value=total
    )
    first = indices.topk(count, largest=False).values
    first = first.where(first < total, first[..., :1])
    return first.where(first < total, -1)


def nearest_neighbors(queries: Tensor, points: Tensor, k: int) -> tuple[Tensor, Tensor]:
    padded = torch.nn.functional.pad(squared_distances(queries, points), (0, k), value=math.nan)
    distances, indices = (each[..., :k] for each in padded.sort(stable=True))
    return distances.where(~distances.isnan(), math.inf), indices.where(~distances.isnan(), -1)
