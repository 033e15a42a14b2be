"""PV-RCNN++'s pooling of the points around each centre into a small grid, for stacked clouds."""

import math

import torch
from torch import Tensor

from vis4d_ops._ops.points import boxes_and_their_points, nearest_neighbors

from .outputs import check_indices, check_shape, fill
from .searches import ranks_within, stacked_pairs

_BALL = 1
_FIRST_POINT = 1
#: The original keeps no more neighbours than this for interpolation.
_MOST_NEIGHBORS = 1000
#: Centres are padded to the same number of neighbours, this many at a time.
_STEP_CENTERS = 512


def _neighbors(
    function: str, clouds: tuple[Tensor, Tensor, Tensor, Tensor], reach: float, neighbor_type: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Every centre and point that are within a ball or a cube, in order, and the point's offset."""
    found, first_center = [], 0
    for centers, cloud, start in stacked_pairs(function, *clouds):
        # These cubes are a little too large. The exact test follows, in the points' own precision.
        shape = centers.new_tensor([2.01 * reach + 1e-9] * 3 + [0]).expand(len(centers), 4)
        pairs = boxes_and_their_points(cloud, torch.cat([centers, shape], 1), fmt="lidar")[:, 1:]
        found.append(pairs + pairs.new_tensor([first_center, start]))
        first_center += len(centers)
    center, point = torch.cat(found).T
    offsets, limit = clouds[2][point] - clouds[0][center], clouds[0].new_tensor(reach)
    near = (
        offsets.square().sum(1) <= limit * limit
        if neighbor_type == _BALL
        else (offsets.abs() <= limit).all(1)
    )
    return center[near], point[near], offsets[near]


@torch.no_grad()
def query_stacked_local_neighbor_idxs_wrapper_stack(
    xyz: Tensor,
    sizes: Tensor,
    new_xyz: Tensor,
    new_sizes: Tensor,
    neighbors: Tensor,
    start_len: Tensor,
    total: Tensor,
    average_length: int,
    reach: float,
    nsample: int,
    neighbor_type: int,
) -> int:
    """If `total` comes out larger than `neighbors`, the caller tries again with more room."""
    name = "query_stacked_local_neighbor_idxs_wrapper_stack"
    center, point, _ = _neighbors(name, (new_xyz, new_sizes, xyz, sizes), reach, neighbor_type)
    kept = ranks_within(center) < min(nsample if nsample > 0 else math.inf, _MOST_NEIGHBORS)
    lengths, point = center[kept].bincount(minlength=len(new_xyz)), point[kept]
    fill(name, "start_len", start_len, torch.stack([lengths.cumsum(0) - lengths, lengths], 1))
    neighbors[: len(point)] = point[: len(neighbors)]
    total += len(point)
    return 0


@torch.no_grad()
def query_three_nn_by_stacked_local_idxs_wrapper_stack(
    xyz: Tensor,
    new_xyz: Tensor,
    grid_centers: Tensor,
    idx: Tensor,
    dist2: Tensor,
    neighbors: Tensor,
    start_len: Tensor,
    m: int,
    grids: int,
) -> int:
    """With fewer than three neighbours, the nearest is repeated. With none, the index is -1."""
    name = "query_three_nn_by_stacked_local_idxs_wrapper_stack"
    for what, tensor in {"grid_centers": grid_centers, "idx": idx, "dist2": dist2}.items():
        check_shape(name, what, tensor, len(start_len), grids, 3)
    check_indices(name, "stack_neighbor_idxs", neighbors, len(xyz))
    # Index -1 of each of these stands for no point.
    listed = torch.nn.functional.pad(neighbors.long(), (0, 1), value=-1)
    points = torch.nn.functional.pad(xyz, (0, 0, 0, 1), value=math.nan)
    for first in range(0, len(start_len), _STEP_CENTERS):
        rows = slice(first, first + _STEP_CENTERS)
        places = torch.arange(int(start_len[rows, 1].max()) + 1, device=xyz.device)
        table = listed[(start_len[rows, :1] + places).where(places < start_len[rows, 1:], -1)]
        distances, nearest = nearest_neighbors(grid_centers[rows], points[table], 3)
        dist2[rows] = distances.where(nearest >= 0, distances[..., :1])
        nearest = nearest.where(nearest >= 0, nearest[..., :1].clamp(min=0))
        idx[rows] = table[:, None].take_along_dim(nearest, 2)
    return 0


@torch.no_grad()
def vector_pool_wrapper(
    xyz: Tensor,
    sizes: Tensor,
    features: Tensor,
    new_xyz: Tensor,
    new_sizes: Tensor,
    new_features: Tensor,
    new_local_xyz: Tensor,
    counts: Tensor,
    grouped: Tensor,
    cells_x: int,
    cells_y: int,
    cells_z: int,
    reach: float,
    use_xyz: int,
    room: int,
    nsample: int,
    neighbor_type: int,
    pooling_type: int,
) -> int:
    """Returns the number of pooled points. If that exceeds `room`, the caller tries again."""
    name, cells = "vector_pool_wrapper", cells_x * cells_y * cells_z
    check_shape(name, "point_cnt_of_grid", counts, len(new_xyz), cells)
    center, point, offsets = _neighbors(
        name, (new_xyz, new_sizes, xyz, sizes), reach, neighbor_type
    )
    sides = offsets.new_tensor(reach) * 2 / offsets.new_tensor([cells_x, cells_y, cells_z])
    x, y, z = ((offsets + reach) / sides).floor().long().T
    cell = ((x * cells_y + y) * cells_z + z).clamp(0, cells - 1)
    kept = torch.arange(len(center), device=center.device)
    if pooling_type == _FIRST_POINT:
        targets, order = (center * cells + cell).sort(stable=True)
        kept = order[ranks_within(targets) == 0].sort().values
    kept = kept[ranks_within(center[kept]) < nsample] if nsample > 0 else kept
    if len(kept) > room:
        return len(kept)
    center, point, cell, offsets = center[kept], point[kept], cell[kept], offsets[kept]
    # The channels are folded into blocks. Those of a sum add up, and else the last block stays.
    blocks = features[point].unflatten(1, (-1, new_features.shape[1] // cells))
    rows = blocks[:, -1] if pooling_type == _FIRST_POINT else blocks.sum(1)
    targets = center * cells + cell
    new_features.view(-1, rows.shape[1]).index_add_(0, targets, rows)
    if use_xyz:
        new_local_xyz.view(-1, 3).index_add_(0, targets, offsets)
    counts += targets.bincount(minlength=counts.numel()).view_as(counts)
    grouped[: len(kept)] = torch.stack([point, center, cell], 1)
    return len(kept)


@torch.no_grad()
def vector_pool_grad_wrapper(
    grad_out: Tensor, counts: Tensor, grouped: Tensor, grad: Tensor
) -> int:
    point, center, cell = grouped.long().T
    by_cell = grad_out.unflatten(1, (counts.shape[1], -1)) / counts.clamp(min=1)[..., None]
    grad.index_add_(0, point, by_cell[center, cell].repeat(1, grad.shape[1] // by_cell.shape[2]))
    return 1
