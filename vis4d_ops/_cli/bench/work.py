"""Counts the least work that a workload needs on any machine, as docs/benchmarks.md describes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from vis4d_ops._ops.overlap import box_iou_3d, box_iou_rotated
from vis4d_ops._ops.plain.precision import working_dtype

from .cases import Case, Workload
from .remote import roi_contenders
from .sparse_workloads import count_multiply_adds

# The additions, multiplications and divisions for one overlapping pair: in box_fit.h at any
# rotation, and in rectangle.h from pose to ratio. No 3D pair takes fewer than the second.
_FLOPS_AT_ANY_ROTATION, _FLOPS_IN_THE_PLANE = 3500, 110


@dataclass(frozen=True)
class Work:
    inputs: list[Tensor]
    output_bytes: list[int]
    #: Multiply-adds, or other operations that take the place of one, by their precision.
    fmas: dict[torch.dtype, float]
    #: The bytes that must be loaded into registers, even if every load hits L1.
    loaded_bytes: int = 0
    #: The multiply-adds are products of 16-bit matrices, which a GPU does on its tensor cores.
    suits_tensor_cores: bool = False


def _gradient_bytes(workload: Workload, leaves: Sequence[Tensor]) -> list[int]:
    return [leaf.nbytes for leaf in leaves] if workload.backward else []


def _taps_on_the_map(shapes: Tensor, locations: Tensor) -> int:
    def along(axis: Tensor, size: int) -> Tensor:
        pixel = axis.to(working_dtype(axis)) * size - 0.5
        return ((pixel >= 0) & (pixel < size)).byte() + ((pixel > -1) & (pixel < size - 1))

    return sum(
        int((along(level[..., 0], width) * along(level[..., 1], height)).sum())
        for level, (height, width) in zip(locations.unbind(3), shapes.tolist(), strict=True)
    )


def _attention(workload: Workload, call: Sequence[Any]) -> Work:
    value, shapes, locations, weights = call[:4]
    row_bytes = value.shape[3] * value.itemsize
    # Backward also multiplies each row by the output's gradient, and adds to the row's gradient.
    rows = _taps_on_the_map(shapes, locations) * (3 if workload.backward else 1)
    gradients = _gradient_bytes(workload, [value, locations, weights])
    return Work(
        list(call),
        [weights.shape[:3].numel() * row_bytes, *gradients],
        {working_dtype(value): rows * value.shape[3]},
        loaded_bytes=rows * row_bytes,
    )


def _convolution(workload: Workload, call: Sequence[Any]) -> Work:
    input, offset, weight = call[:3]
    pixels = offset[:, 0].numel()
    return Work(
        list(call),
        [pixels * len(weight) * input.itemsize, *_gradient_bytes(workload, call[:5])],
        {working_dtype(input): pixels * weight.numel() * (3 if workload.backward else 1)},
        suits_tensor_cores=input.itemsize == 2,
    )


def _roi_align(workload: Workload, call: Sequence[Any]) -> Work:
    input, rois = call[:2]
    (height, width), _, ratio, _ = roi_contenders.SETTINGS
    numbers = len(rois) * input.shape[1] * height * width
    taps = numbers * ratio**2 * 4 * (2 if workload.backward else 1)
    return Work(
        list(call),
        [numbers * input.itemsize, *_gradient_bytes(workload, [input])],
        {working_dtype(input): taps},
        loaded_bytes=taps * input.itemsize,
    )


def _bev_pool(workload: Workload, call: Sequence[Any]) -> Work:
    features, cells, count = call
    return Work(
        [features, cells], [count * features[0].nbytes], {working_dtype(features): features.numel()}
    )


def _sparse_backbone(workload: Workload, call: Sequence[Any]) -> Work:
    features, indices, shape, *weights = call
    layers = count_multiply_adds(indices, tuple(shape), features.shape[1])
    # The first layer's input needs no gradient.
    fmas = 3 * sum(layers) - layers[0] if workload.backward else sum(layers)
    return Work([features, indices, *weights], [], {working_dtype(features): fmas})


def _box_overlap(workload: Workload, call: Sequence[Any]) -> Work:
    aligned, solid = workload.operator.startswith("aligned"), call[0].dim() == 3
    iou = (box_iou_3d if solid else box_iou_rotated)(*call[:2], aligned=aligned)
    flops = _FLOPS_AT_ANY_ROTATION if workload.any_rotation else _FLOPS_IN_THE_PLANE
    # Pairwise 3D IoU also returns a matrix of volumes.
    results = [iou.nbytes] * (2 if solid and not aligned else 1)
    comparisons = 0 if aligned else iou.numel() * (6 if solid else 4)
    return Work(
        list(call),
        results + _gradient_bytes(workload, call[:2]),
        {torch.float64: int(iou.count_nonzero()) * flops / 2, torch.float32: comparisons},
    )


def least_work(workload: Workload, case: Case) -> Work | None:
    """None for operators and formats that aren't counted, and for many small calls."""
    if len(case.calls) != 1 or case.options:
        return None
    if workload.operator.startswith(("box_iou", "aligned_iou")):
        return _box_overlap(workload, case.calls[0])
    counts = {
        "ms_deform_attn": _attention,
        "deform_conv2d": _convolution,
        "roi_align_rotated": _roi_align,
        "bev_pool": _bev_pool,
        "sparse_conv": _sparse_backbone,
    }
    count = counts.get(workload.operator)
    return count(workload, case.calls[0]) if count else None
