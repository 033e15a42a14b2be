"""mmcv's IoU and NMS."""

import torch
from torch import Tensor

from vis4d_ops._ops import overlap
from vis4d_ops._ops.plain.precision import working_dtype
from vis4d_ops._stand_ins.modules.footprints import nms_in_order, write_kept, write_overlaps
from vis4d_ops._stand_ins.modules.outputs import check_shape, fill


def box_iou_rotated(
    boxes1: Tensor, boxes2: Tensor, ious: Tensor, mode_flag: int, aligned: bool
) -> None:
    if mode_flag not in (0, 1):
        raise RuntimeError(f"box_iou_rotated: mode_flag must be 0 or 1, got {mode_flag}")
    # mmcv's CPU kernel ignores further columns, and takes no boxes in any shape.
    first, second = (b.detach()[..., :5] if len(b) else b.new_empty(0, 5) for b in (boxes1, boxes2))
    mode: overlap.Mode = "iof" if mode_flag else "iou"
    result = overlap.box_iou_rotated(first, second, aligned=bool(aligned), mode=mode, fmt="mmcv")
    fill("box_iou_rotated", "ious", ious, result)


def nms_rotated(
    dets: Tensor,
    scores: Tensor,
    order: Tensor,
    dets_sorted: Tensor,
    labels: Tensor,
    iou_threshold: float,
    multi_label: int,
) -> Tensor:
    """Ignores the labels, as mmcv's kernels do. Its `batched_nms` moves the classes apart."""
    check_shape("nms_rotated", "dets_sorted", dets_sorted, len(order), 6 if multi_label else 5)
    return order[nms_in_order(dets_sorted.detach()[:, :5], iou_threshold)]


def iou3d_boxes_overlap_bev_forward(boxes_a: Tensor, boxes_b: Tensor, ans_iou: Tensor) -> None:
    write_overlaps("iou3d_boxes_overlap_bev_forward", boxes_a, boxes_b, ans_iou, "intersection")


def iou3d_nms3d_forward(
    boxes: Tensor, keep: Tensor, num_out: Tensor, nms_overlap_thresh: float
) -> None:
    num_out.fill_(write_kept("iou3d_nms3d_forward", boxes, keep, nms_overlap_thresh, True))


def iou3d_nms3d_normal_forward(
    boxes: Tensor, keep: Tensor, num_out: Tensor, nms_overlap_thresh: float
) -> None:
    num_out.fill_(write_kept("iou3d_nms3d_normal_forward", boxes, keep, nms_overlap_thresh, False))


@torch.no_grad()
def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
    """NMS of upright boxes (x1, y1, x2, y2), whose widths and heights are `offset` larger."""
    import torchvision  # Imported late, because the other functions work without it.

    check_shape("nms", "boxes", boxes, "N", 4)
    dtype = working_dtype(boxes, scores)
    boxes = boxes.to(dtype)
    boxes = boxes + boxes.new_tensor([0, 0, offset, offset]) if offset else boxes
    keep: Tensor = torchvision.ops.nms(boxes, scores.to(dtype), iou_threshold)
    return keep
