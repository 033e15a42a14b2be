"""What a workload needs at the least, whatever the machine. docs/benchmarks.md has the models."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from vis4d_ops._ops.overlap import box_iou_3d, box_iou_rotated

from .cases import Case, Workload

# The additions, multiplications and divisions for one overlapping pair: in box_fit.h at any
# rotation, and in rectangle.h from pose to ratio. No 3D pair takes fewer than the second.
_FLOPS_AT_ANY_ROTATION, _FLOPS_IN_THE_PLANE = 3500, 110


@dataclass(frozen=True)
class Work:
    inputs: list[Tensor]
    output_bytes: list[int]
    #: Multiply-adds, or other operations that take the place of one, by their precision.
    fmas: dict[torch.dtype, float]
    #: What goes into registers, even if every load hits the nearest cache.
    loaded_bytes: int = 0


def _precision(*tensors: Tensor) -> torch.dtype:
    return torch.float64 if any(t.dtype == torch.float64 for t in tensors) else torch.float32


def _gradient_bytes(workload: Workload, leaves: Sequence[Tensor]) -> list[int]:
    return [leaf.nbytes for leaf in leaves] if workload.backward else []


def taps_on_the_map(shapes: Tensor, locations: Tensor) -> int:
    def along(axis: Tensor, size: int) -> Tensor:
        pixel = axis.to(_precision(axis)) * size - 0.5
        return ((pixel >= 0) & (pixel < size)).byte() + ((pixel > -1) & (pixel < size - 1))

    return sum(
        int((along(level[..., 0], width) * along(level[..., 1], height)).sum())
        for level, (height, width) in zip(locations.unbind(3), shapes.tolist(), strict=True)
    )


def _attention(workload: Workload, call: Sequence[Any]) -> Work:
    value, shapes, locations, weights = call[:4]
    row_bytes = value.shape[3] * value.itemsize
    # Backward, each tap's row is multiplied by the output's gradient, and its own is added to.
    rows = taps_on_the_map(shapes, locations) * (3 if workload.backward else 1)
    gradients = _gradient_bytes(workload, [value, locations, weights])
    return Work(
        list(call),
        [weights.shape[:3].numel() * row_bytes, *gradients],
        {_precision(value): rows * value.shape[3]},
        loaded_bytes=rows * row_bytes,
    )


def _convolution(workload: Workload, call: Sequence[Any]) -> Work:
    input, offset, weight = call[:3]
    pixels = offset[:, 0].numel()
    return Work(
        list(call),
        [pixels * len(weight) * input.itemsize, *_gradient_bytes(workload, call[:5])],
        {_precision(input): pixels * weight.numel() * (3 if workload.backward else 1)},
    )


def _box_overlap(workload: Workload, call: Sequence[Any]) -> Work:
    aligned, solid = workload.operator.startswith("aligned"), call[0].dim() == 3
    iou = (box_iou_3d if solid else box_iou_rotated)(*call[:2], aligned=aligned)
    flops = _FLOPS_AT_ANY_ROTATION if workload.any_rotation else _FLOPS_IN_THE_PLANE
    # A matrix of 3D boxes comes with one of volumes.
    results = [iou.nbytes] * (2 if solid and not aligned else 1)
    comparisons = 0 if aligned else iou.numel() * (6 if solid else 4)
    return Work(
        list(call),
        results + _gradient_bytes(workload, call[:2]),
        {torch.float64: int(iou.count_nonzero()) * flops / 2, torch.float32: comparisons},
    )


_MODELS = {
    "ms_deform_attn": _attention,
    "deform_conv2d": _convolution,
    "box_iou_3d": _box_overlap,
    "box_iou_rotated": _box_overlap,
    "aligned_iou_3d": _box_overlap,
    "aligned_iou_rotated": _box_overlap,
}


def least_work(workload: Workload, case: Case) -> Work | None:
    """None if there is no model. There is none for many small calls, whose time is Python's."""
    model = _MODELS.get(workload.operator)
    return model(workload, case.calls[0]) if model and len(case.calls) == 1 else None
