"""PointNet++'s searches. Where we give -1 for "no point", the originals leave an index of 0."""

import torch
from torch import Tensor

from vis4d_ops._ops import points as ops

from .grouping import split
from .outputs import check_shape, fill


def sample(function: str, xyz: Tensor, count: int, idx: Tensor) -> None:
    fill(function, "idx", idx, ops.farthest_points(xyz, count).clamp_(min=0))


def query_balls(
    function: str, centers: Tensor, xyz: Tensor, radii: tuple[float, float], count: int, idx: Tensor
) -> None:
    found = ops.ball_query(centers, xyz, radii[1], count, min_radius=radii[0])
    fill(function, "idx", idx, found.clamp_(min=0))


def find_nearest(
    function: str, queries: Tensor, xyz: Tensor, k: int, dist2: Tensor, idx: Tensor
) -> None:
    distances, indices = ops.nearest_neighbors(queries, xyz, k)
    fill(function, "dist2", dist2, distances)
    fill(function, "idx", idx, indices.clamp_(min=0))


def stacked_pairs(
    function: str, queries: Tensor, query_sizes: Tensor, xyz: Tensor, sizes: Tensor
) -> list[tuple[Tensor, Tensor, int]]:
    """Each cloud's queries, its points, and the row at which those start."""
    check_shape(function, "xyz_batch_cnt", sizes, len(query_sizes))
    own, clouds = (
        split(function, "new_xyz", queries, query_sizes),
        split(function, "xyz", xyz, sizes),
    )
    pairs = list(zip(own, clouds, (sizes.cumsum(0) - sizes).tolist(), strict=True))
    return pairs or [(queries.detach(), xyz.detach(), 0)]


def query_stacked_balls(
    function: str, pairs: list[tuple[Tensor, Tensor, int]], radius: float, count: int, idx: Tensor
) -> None:
    """An empty ball has -1 in its first place. The indices count from their own cloud's start."""
    found = torch.cat(
        [ops.ball_query(centers, cloud, radius, count) for centers, cloud, _ in pairs]
    )
    found[:, 1:].clamp_(min=0)
    fill(function, "idx", idx, found)


def ranks_within(groups: Tensor) -> Tensor:
    """For ascending integers, how many equal ones come before each."""
    groups = groups.contiguous()
    return torch.arange(len(groups), device=groups.device) - torch.searchsorted(groups, groups)
