"""OpenPCDet's `pointnet2_stack_cuda`, for clouds of unequal sizes, stacked into one tensor."""

import torch
from torch import Tensor

from vis4d_ops._ops.points import farthest_points, nearest_neighbors

from . import grouping, searches
from .outputs import check_indices, check_shape, fill
from .pointnet2_batch import farthest_point_sampling_wrapper, furthest_point_sampling_wrapper
from .vector_pool import (
    query_stacked_local_neighbor_idxs_wrapper_stack,
    query_three_nn_by_stacked_local_idxs_wrapper_stack,
    vector_pool_grad_wrapper,
    vector_pool_wrapper,
)

__all__ = [
    "ball_query_wrapper",
    "farthest_point_sampling_wrapper",
    "furthest_point_sampling_wrapper",
    "group_points_grad_wrapper",
    "group_points_wrapper",
    "query_stacked_local_neighbor_idxs_wrapper_stack",
    "query_three_nn_by_stacked_local_idxs_wrapper_stack",
    "stack_farthest_point_sampling_wrapper",
    "three_interpolate_grad_wrapper",
    "three_interpolate_wrapper",
    "three_nn_wrapper",
    "vector_pool_grad_wrapper",
    "vector_pool_wrapper",
    "voxel_query_wrapper",
]

#: The most cells that a voxel query looks at in one step, which bounds the memory.
_STEP_CELLS = 1 << 21


def ball_query_wrapper(
    b: int,
    m: int,
    radius: float,
    nsample: int,
    new_xyz: Tensor,
    new_sizes: Tensor,
    xyz: Tensor,
    sizes: Tensor,
    idx: Tensor,
) -> int:
    pairs = searches.stacked_pairs("ball_query_wrapper", new_xyz, new_sizes, xyz, sizes)
    searches.query_stacked_balls("ball_query_wrapper", pairs, radius, nsample, idx)
    return 1


def stack_farthest_point_sampling_wrapper(
    xyz: Tensor, temp: Tensor, sizes: Tensor, idx: Tensor, counts: Tensor
) -> int:
    """The indices count from the start of the stack."""
    name = "stack_farthest_point_sampling_wrapper"
    pairs = searches.stacked_pairs(name, idx, counts, xyz, sizes)
    found = [farthest_points(cloud, len(own)).clamp_(min=0) + start for own, cloud, start in pairs]
    fill(name, "idx", idx, torch.cat(found))
    return 1


def three_nn_wrapper(
    unknown: Tensor, unknown_sizes: Tensor, known: Tensor, sizes: Tensor, dist2: Tensor, idx: Tensor
) -> None:
    """The indices count from the start of the stack."""
    pairs = searches.stacked_pairs("three_nn_wrapper", unknown, unknown_sizes, known, sizes)
    found = [(*nearest_neighbors(own, cloud, 3), start) for own, cloud, start in pairs]
    fill("three_nn_wrapper", "dist2", dist2, torch.cat([each[0] for each in found]))
    fill(
        "three_nn_wrapper", "idx", idx, torch.cat([i.clamp(min=0) + start for _, i, start in found])
    )


def group_points_wrapper(
    b: int,
    m: int,
    c: int,
    nsample: int,
    features: Tensor,
    sizes: Tensor,
    idx: Tensor,
    idx_sizes: Tensor,
    out: Tensor,
) -> int:
    grouping.group_stacked("group_points_wrapper", features, sizes, idx, idx_sizes, out)
    return 1


def group_points_grad_wrapper(
    b: int,
    m: int,
    c: int,
    n: int,
    nsample: int,
    grad_out: Tensor,
    idx: Tensor,
    idx_sizes: Tensor,
    sizes: Tensor,
    grad: Tensor,
) -> int:
    grouping.group_stacked_backward(
        "group_points_grad_wrapper", grad_out, idx, idx_sizes, sizes, grad
    )
    return 1


@torch.no_grad()
def three_interpolate_wrapper(features: Tensor, idx: Tensor, weight: Tensor, out: Tensor) -> None:
    name = "three_interpolate_wrapper"
    check_shape(name, "weight", weight, *idx.shape)
    check_indices(name, "idx", idx, len(features))
    weighted = torch.nn.functional.embedding_bag(
        idx, features, mode="sum", per_sample_weights=weight.to(features.dtype)
    )
    fill(name, "out", out, weighted)


def three_interpolate_grad_wrapper(
    grad_out: Tensor, idx: Tensor, weight: Tensor, grad: Tensor
) -> None:
    name = "three_interpolate_grad_wrapper"
    grouping.interpolate_backward(name, grad_out.T[None], idx[None], weight[None], grad.T[None])


@torch.no_grad()
def voxel_query_wrapper(
    m: int,
    depth: int,
    height: int,
    width: int,
    nsample: int,
    radius: float,
    z_range: int,
    y_range: int,
    x_range: int,
    new_xyz: Tensor,
    xyz: Tensor,
    new_coords: Tensor,
    point_indices: Tensor,
    idx: Tensor,
) -> int:
    """A ball query among the points of the cells around each centre's, in the cells' order."""
    name = "voxel_query_wrapper"
    check_shape(name, "point_indices", point_indices, "B", depth, height, width)
    check_shape(name, "new_coords", new_coords, len(new_xyz), 4)
    check_shape(name, "idx", idx, len(new_xyz), nsample)
    check_indices(name, "the batch indices of new_coords", new_coords[:, 0], len(point_indices))
    ranges = (
        torch.arange(-each, each + 1, device=idx.device) for each in (z_range, y_range, x_range)
    )
    offsets, sizes = torch.cartesian_prod(*ranges), idx.new_tensor([depth, height, width])
    step = 1 + _STEP_CELLS // max(len(offsets), 1)
    for centers, coords, found in zip(
        *(each.split(step) for each in (new_xyz, new_coords, idx)), strict=True
    ):
        cells = coords[:, None, 1:] + offsets
        rows, places = ((cells >= 0) & (cells < sizes)).all(2).nonzero().T
        points = point_indices[(coords[rows, 0], *cells[rows, places].T)]
        rows, points = rows[points >= 0], points[points >= 0]
        check_indices(name, "point_indices", points, len(xyz))
        near = (xyz[points] - centers[rows]).square().sum(1) <= xyz.new_tensor(radius).square()
        rows, points = rows[near], points[near].to(idx.dtype)
        ranks = searches.ranks_within(rows)
        found[:, :1] = -1
        found[rows[ranks == 0]] = points[ranks == 0, None]
        kept = ranks < nsample
        found[rows[kept], ranks[kept]] = points[kept]
    return 1
