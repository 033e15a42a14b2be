"""mmcv's voxelization and dynamic scatter."""

from typing import Any

import torch
from torch import Tensor

from vis4d_ops._ops.voxels import REDUCTIONS, scatter_to_voxels, voxel_coordinates, voxelize
from vis4d_ops._stand_ins.modules.outputs import check_shape, fill


def _require_three_axes(function: str, axes: int) -> None:
    if axes != 3:
        raise NotImplementedError(f"vis4d-ops has no mmcv._ext.{function} with NDim {axes}")


def hard_voxelize_forward(
    points: Tensor,
    voxel_size: Tensor,
    coors_range: Tensor,
    voxels: Tensor,
    coors: Tensor,
    num_points_per_voxel: Tensor,
    voxel_num: Tensor,
    max_points: int,
    max_voxels: int,
    NDim: int = 3,
    deterministic: bool = True,
) -> None:
    name = "hard_voxelize_forward"
    _require_three_axes(name, NDim)
    results = voxelize(points, voxel_size, coors_range, max_points, max_voxels)
    outputs = {"voxels": voxels, "coors": coors, "num_points_per_voxel": num_points_per_voxel}
    for (what, output), result in zip(outputs.items(), results, strict=True):
        fill(name, what, output[: len(result)], result)
    voxel_num.fill_(len(results[0]))


def dynamic_voxelize_forward(
    points: Tensor, voxel_size: Tensor, coors_range: Tensor, coors: Tensor, NDim: int = 3
) -> None:
    _require_three_axes("dynamic_voxelize_forward", NDim)
    fill(
        "dynamic_voxelize_forward",
        "coors",
        coors,
        voxel_coordinates(points, voxel_size, coors_range),
    )


@torch.no_grad()
def dynamic_point_to_voxel_forward(feats: Tensor, coors: Tensor, reduce_type: Any) -> list[Tensor]:
    reduced, coordinates, voxels, counts = scatter_to_voxels(feats, coors, reduce_type)
    return [reduced, coordinates.to(coors.dtype), voxels.int(), counts.int()]


@torch.no_grad()
def dynamic_point_to_voxel_backward(
    grad_feats: Tensor,
    grad_reduced_feats: Tensor,
    feats: Tensor,
    reduced_feats: Tensor,
    coors_idx: Tensor,
    reduce_count: Tensor,
    reduce_type: str,
) -> None:
    name = "dynamic_point_to_voxel_backward"
    check_shape(name, "grad_reduced_feats", grad_reduced_feats, *reduced_feats.shape)
    inputs = grad_reduced_feats, feats, coors_idx, REDUCTIONS[reduce_type]
    fill(name, "grad_feats", grad_feats, torch.ops.vis4d.scatter_to_voxels_backward(*inputs))
