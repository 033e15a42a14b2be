"""PyTorch3D's compiled module, as far as `box3d_overlap` needs it."""

from torch import Tensor

from vis4d_ops._ops.overlap import box_volume_iou_3d
from vis4d_ops._runtime.arrays import call_as

__all__ = ["iou_box3d"]


def iou_box3d(boxes1: Tensor, boxes2: Tensor) -> tuple[Tensor, Tensor]:
    volume, iou = call_as("iou_box3d", box_volume_iou_3d, (boxes1, boxes2))
    return volume, iou
