"""OpenPCDet's `roiaware_pool3d_cuda`. Its two tests of points have different margins."""

from torch import Tensor

from vis4d_ops._ops.points import points_in_boxes

from .box_points import mark, widened
from .outputs import fill

__all__ = ["points_in_boxes_cpu", "points_in_boxes_gpu"]


def points_in_boxes_gpu(boxes: Tensor, points: Tensor, first_boxes: Tensor) -> int:
    found = points_in_boxes(points, widened(boxes, 1e-5), fmt="lidar")
    fill("points_in_boxes_gpu", "box_idx_of_points", first_boxes, found)
    return 1


def points_in_boxes_cpu(boxes: Tensor, points: Tensor, mask: Tensor) -> int:
    mark("points_in_boxes_cpu", points[None], widened(boxes, 0.01)[None], "lidar", mask[None])
    return 1
