"""RoI-aware pooling, for mmcv and OpenPCDet. It pools the points in each cell of a box.

A cell's row of `members` holds its number of points, and then the first points' indices.
"""

import torch
from torch import Tensor

from vis4d_ops._ops.box_formats import UprightFormat
from vis4d_ops._ops.points import boxes_and_their_points
from vis4d_ops._ops.voxels import scatter_to_voxels

from .box_points import widened
from .outputs import check_indices, check_shape


def _is_maximum(function: str, method: int) -> bool:
    if method not in (0, 1):
        raise RuntimeError(f"{function}: pool_method must be 0 (max) or 1 (mean), got {method}")
    return method == 0


def _cells_of(points: Tensor, boxes: Tensor, fmt: UprightFormat, grid: Tensor) -> Tensor:
    """Each point's cell in the box of the same row, counted row-major."""
    x, y, z = (points.to(boxes.dtype) - boxes[:, :3]).unbind(1)
    cos, sin = boxes[:, 6].cos(), boxes[:, 6].sin()
    shares = torch.stack([x * cos + y * sin, y * cos - x * sin, z], 1) / boxes[:, 3:6]
    shares += shares.new_tensor([0.5, 0.5, 0.5 if fmt == "lidar" else 0])
    cells = (shares.nan_to_num() * grid).clamp(min=0).minimum(grid - 1).long()
    return (cells[:, 0] * grid[1] + cells[:, 1]) * grid[2] + cells[:, 2]


@torch.no_grad()
def pool(
    function: str,
    fmt: UprightFormat,
    margin: float,
    rois: Tensor,
    xyz: Tensor,
    features: Tensor,
    argmax: Tensor,
    members: Tensor,
    pooled: Tensor,
    method: int,
) -> None:
    """`members` and `pooled` arrive as zeros."""
    check_shape(function, "rois", rois, "R", 7)
    check_shape(function, "pts", xyz, "N", 3)
    check_shape(function, "pts_feature", features, len(xyz), "C")
    check_shape(function, "pooled_features", pooled, len(rois), *"XYZ", features.shape[1])
    check_shape(function, "argmax", argmax, *pooled.shape)
    check_shape(function, "pts_idx_of_voxels", members, *pooled.shape[:4], "S")
    is_maximum = _is_maximum(function, method)
    _, box, point = boxes_and_their_points(xyz[None], widened(rois, margin)[None], fmt=fmt).T
    cell = _cells_of(xyz[point], widened(rois, 0)[box], fmt, box.new_tensor(pooled.shape[1:4]))
    cell, order = (box * pooled.shape[1:4].numel() + cell).sort(stable=True)
    place = 1 + torch.arange(len(cell), device=cell.device) - torch.searchsorted(cell, cell)
    fits = place < members.shape[4]
    cell, point, place = cell[fits], point[order][fits], place[fits]

    rows = features[point]
    values, filled, group, counts = scatter_to_voxels(
        rows, cell[:, None], "max" if is_maximum else "mean"
    )
    filled, cell_count = filled[:, 0], pooled.shape[:4].numel()
    table = members.view(cell_count, members.shape[4])
    table[cell, place], table[filled, :1] = point.to(table.dtype), counts[:, None].to(table.dtype)
    pooled.view(cell_count, features.shape[1])[filled] = values.to(pooled.dtype)
    if is_maximum:
        holders = point[:, None].where((rows == values[group]) | rows.isnan(), len(xyz))
        first = holders.new_full(values.shape, len(xyz))
        first.scatter_reduce_(0, group[:, None].expand_as(rows), holders, "amin")
        argmax.fill_(-1).view(cell_count, features.shape[1])[filled] = first.to(argmax.dtype)


@torch.no_grad()
def add_gradient(
    function: str, members: Tensor, argmax: Tensor, grad_out: Tensor, grad_in: Tensor, method: int
) -> None:
    check_shape(function, "grad_in", grad_in, "N", "C")
    check_shape(function, "grad_out", grad_out, *"RXYZ", grad_in.shape[1])
    check_shape(function, "argmax", argmax, *grad_out.shape)
    check_shape(function, "pts_idx_of_voxels", members, *grad_out.shape[:4], "S")
    filled = members.flatten(0, 3)[:, :1].nonzero()[:, 0]
    gradients = grad_out.flatten(0, 3)[filled].to(grad_in.dtype)
    if _is_maximum(function, method):
        points = argmax.flatten(0, 3)[filled].long()
        check_indices(function, "argmax", points[points != -1], len(grad_in))
        grad_in.scatter_add_(0, points.clamp(min=0), gradients.where(points >= 0, 0))
        return
    counts, table = members.flatten(0, 3)[filled].tensor_split([1], 1)
    cell, place = (torch.arange(table.shape[1], device=table.device) < counts).nonzero().T
    check_indices(function, "pts_idx_of_voxels", table[cell, place], len(grad_in))
    grad_in.index_add_(0, table[cell, place], (gradients / counts)[cell])
