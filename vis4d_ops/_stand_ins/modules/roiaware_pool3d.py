"""OpenPCDet's `roiaware_pool3d_cuda`. Its two tests of points have different margins."""

from torch import Tensor

from vis4d_ops._ops.points import points_in_boxes

from . import box_cells
from .box_points import mark, widened
from .outputs import fill

__all__ = ["backward", "forward", "points_in_boxes_cpu", "points_in_boxes_gpu"]


def points_in_boxes_gpu(boxes: Tensor, points: Tensor, first_boxes: Tensor) -> int:
    found = points_in_boxes(points, widened(boxes, 1e-5), fmt="lidar")
    fill("points_in_boxes_gpu", "box_idx_of_points", first_boxes, found)
    return 1


def points_in_boxes_cpu(boxes: Tensor, points: Tensor, mask: Tensor) -> int:
    mark("points_in_boxes_cpu", points[None], widened(boxes, 0.01)[None], "lidar", mask[None])
    return 1


def forward(
    rois: Tensor,
    pts: Tensor,
    pts_feature: Tensor,
    argmax: Tensor,
    pts_idx_of_voxels: Tensor,
    pooled_features: Tensor,
    pool_method: int,
) -> int:
    tensors = rois, pts, pts_feature, argmax, pts_idx_of_voxels, pooled_features
    box_cells.pool("roiaware_pool3d_cuda.forward", "lidar", 1e-5, *tensors, pool_method)
    return 1


def backward(
    pts_idx_of_voxels: Tensor, argmax: Tensor, grad_out: Tensor, grad_in: Tensor, pool_method: int
) -> int:
    tensors = pts_idx_of_voxels, argmax, grad_out, grad_in
    box_cells.add_gradient("roiaware_pool3d_cuda.backward", *tensors, pool_method)
    return 1
