"""Non-maximum suppression."""

from typing import Any

import torch
from torch import Tensor

from vis4d_ops import _native
from vis4d_ops._runtime.arguments import capsule, check_placement, has_symbolic_size, outline, size
from vis4d_ops._runtime.arrays import Array, SupportsDLPack, call
from vis4d_ops._runtime.library import Kernel, define, new_dynamic_size

from .box_kinds import ROTATED, SOLID, BoxKind


def nms_rotated(
    boxes: Array, scores: Array, iou_threshold: float, *, labels: SupportsDLPack | None = None
) -> Array:
    """The int64 indices of the rotated boxes to keep, by falling score.

    `boxes` is (N, 5) as for `box_iou_rotated`, and `scores` is (N,). A box is dropped if its IoU
    with a kept one is greater than the threshold. NaN scores rank first, and ties go by index.
    With integer `labels`, (N,), a box drops only those of its own label.
    """
    keep: Array = call(_nms_rotated, boxes, scores, iou_threshold, labels)
    return keep


def nms_3d(
    boxes: Array, scores: Array, iou_threshold: float, *, labels: SupportsDLPack | None = None
) -> Array:
    """As `nms_rotated`, for corners (N, 8, 3)."""
    keep: Array = call(_nms_3d, boxes, scores, iou_threshold, labels)
    return keep


def _define(kind: BoxKind) -> Kernel:
    name = f"nms_{kind.suffix}"

    def check(boxes: Tensor, scores: Tensor, _: float, labels: Tensor | None = None) -> None:
        check_placement(name, boxes=boxes, scores=scores, labels=labels)
        if not has_symbolic_size(boxes, scores, labels):
            _native.check_nms((kind.code, outline(boxes), outline(scores), outline(labels)))

    def native(
        host: Any, boxes: Tensor, scores: Tensor, threshold: float, labels: Tensor | None = None
    ) -> Tensor:
        keep = boxes.new_empty(size(boxes, 0), dtype=torch.int64)
        inputs = (kind.code, capsule(boxes), capsule(scores), capsule(labels))
        kept = _native.nms(host, inputs, threshold, capsule(keep))
        # A copy, so that the result doesn't hold on to an index for every box.
        return keep.narrow_copy(0, 0, kept)

    return define(
        f"{name}(Tensor boxes, Tensor scores, float iou_threshold, Tensor? labels=None) -> Tensor",
        check=check,
        native=native,
        fake=lambda boxes, *_: boxes.new_empty((new_dynamic_size(name),), dtype=torch.int64),
    )


_nms_rotated, _nms_3d = _define(ROTATED), _define(SOLID)
