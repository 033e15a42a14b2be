"""Intersection over union of rotated and 3D boxes."""

import torch
from torch import Tensor

from . import _native
from ._arguments import capsule, check_outlines, check_placement, size
from ._arrays import Array, call
from ._library import Kernel, define


def box_iou_rotated(boxes1: Array, boxes2: Array) -> Array:
    """IoU of every pair of rotated boxes: (N, 5) and (M, 5) give (N, M).

    A box is (cx, cy, w, h, degrees), counter-clockwise with y down. An empty or non-finite box
    overlaps nothing. The result is float64 if an input is, otherwise float32, and has no gradient.
    """
    iou: Array = call(_box_iou_rotated, boxes1, boxes2)
    return iou


def box_iou_3d(boxes1: Array, boxes2: Array) -> Array:
    """IoU of every pair of 3D boxes: (N, 8, 3) and (M, 8, 3) give (N, M).

    A box is the convex hull of its corners, which may come in any order. A flat or non-finite box
    overlaps nothing. The result is float64 if an input is, otherwise float32, and has no gradient.
    """
    iou: Array = call(_box_iou_3d, boxes1, boxes2)
    return iou


def _new_matrix(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    wide = boxes1.dtype is torch.float64 or boxes2.dtype is torch.float64
    dtype = torch.float64 if wide else torch.float32
    return boxes1.new_empty(size(boxes1, 0), size(boxes2, 0), dtype=dtype)


def _rotated_cpu(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    iou = _new_matrix(boxes1, boxes2)
    _native.box_iou_rotated(torch.get_num_threads(), capsule(boxes1), capsule(boxes2), capsule(iou))
    return iou


def _fill_3d(boxes1: Tensor, boxes2: Tensor, volume: Tensor | None, iou: Tensor) -> None:
    threads = torch.get_num_threads()
    _native.box_iou_3d(threads, capsule(boxes1), capsule(boxes2), capsule(volume), capsule(iou))


def _iou_3d_cpu(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    iou = _new_matrix(boxes1, boxes2)
    _fill_3d(boxes1, boxes2, None, iou)
    return iou


def _overlap_3d_cpu(boxes1: Tensor, boxes2: Tensor) -> tuple[Tensor, Tensor]:
    iou = _new_matrix(boxes1, boxes2)
    volume = torch.empty_like(iou)
    _fill_3d(boxes1, boxes2, volume, iou)
    return volume, iou


def _define_pairwise(name: str, cpu: Kernel, check: Kernel, *, with_volume: bool = False) -> Kernel:
    def check_inputs(boxes1: Tensor, boxes2: Tensor) -> None:
        check_placement(name, boxes1=boxes1, boxes2=boxes2)
        check_outlines(check, boxes1, boxes2)

    def through_cpu(boxes1: Tensor, boxes2: Tensor) -> Tensor | tuple[Tensor, ...]:
        result = cpu(boxes1.cpu(), boxes2.cpu())
        if isinstance(result, Tensor):
            return result.to(boxes1.device)
        return tuple(matrix.to(boxes1.device) for matrix in result)

    def fake(boxes1: Tensor, boxes2: Tensor) -> Tensor | tuple[Tensor, ...]:
        iou = _new_matrix(boxes1, boxes2)
        return (torch.empty_like(iou), iou) if with_volume else iou

    results = "(Tensor, Tensor)" if with_volume else "Tensor"
    schema = f"{name}(Tensor boxes1, Tensor boxes2) -> {results}"
    return define(schema, check=check_inputs, cpu=cpu, elsewhere=through_cpu, fake=fake)


_box_iou_rotated = _define_pairwise("box_iou_rotated", _rotated_cpu, _native.check_box_iou_rotated)
_box_iou_3d = _define_pairwise("box_iou_3d", _iou_3d_cpu, _native.check_box_iou_3d)
box_volume_iou_3d = _define_pairwise(
    "box_volume_iou_3d", _overlap_3d_cpu, _native.check_box_iou_3d, with_volume=True
)
