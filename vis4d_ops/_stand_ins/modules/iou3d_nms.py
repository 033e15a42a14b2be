"""`iou3d_nms_cuda`, of OpenPCDet and CenterPoint. Whatever its name, each runs on any device."""

from torch import Tensor

from .footprints import write_kept, write_overlaps

__all__ = [
    "boxes_aligned_iou_bev_cpu",
    "boxes_aligned_overlap_bev_gpu",
    "boxes_iou_bev_cpu",
    "boxes_iou_bev_gpu",
    "boxes_overlap_bev_gpu",
    "nms_gpu",
    "nms_normal_gpu",
    "paired_boxes_overlap_bev_gpu",
]


def boxes_overlap_bev_gpu(boxes_a: Tensor, boxes_b: Tensor, area: Tensor) -> int:
    write_overlaps("boxes_overlap_bev_gpu", boxes_a, boxes_b, area, "intersection")
    return 1


def boxes_aligned_overlap_bev_gpu(boxes_a: Tensor, boxes_b: Tensor, area: Tensor) -> int:
    write_overlaps("boxes_aligned_overlap_bev_gpu", boxes_a, boxes_b, area, "intersection", True)
    return 1


def boxes_iou_bev_gpu(boxes_a: Tensor, boxes_b: Tensor, iou: Tensor) -> int:
    write_overlaps("boxes_iou_bev", boxes_a, boxes_b, iou, "iou")
    return 1


def boxes_aligned_iou_bev_cpu(boxes_a: Tensor, boxes_b: Tensor, iou: Tensor) -> int:
    write_overlaps("boxes_aligned_iou_bev_cpu", boxes_a, boxes_b, iou, "iou", True)
    return 1


def nms_gpu(boxes: Tensor, keep: Tensor, threshold: float) -> int:
    return write_kept("nms_gpu", boxes, keep, threshold, turned=True)


def nms_normal_gpu(boxes: Tensor, keep: Tensor, threshold: float) -> int:
    return write_kept("nms_normal_gpu", boxes, keep, threshold, turned=False)


paired_boxes_overlap_bev_gpu = boxes_aligned_overlap_bev_gpu
boxes_iou_bev_cpu = boxes_iou_bev_gpu
