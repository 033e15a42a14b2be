"""OpenPCDet's `roipoint_pool3d_cuda`."""

from torch import Tensor

from .box_points import pool, widened

__all__ = ["forward"]


def forward(xyz: Tensor, boxes: Tensor, features: Tensor, pooled: Tensor, is_empty: Tensor) -> int:
    pool(
        "roipoint_pool3d_cuda.forward",
        xyz,
        widened(boxes, 1e-5),
        "lidar",
        features,
        pooled,
        is_empty,
    )
    return 1
