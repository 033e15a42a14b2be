"""The sparse join: the pairs of boxes that overlap, without the matrix of all."""

from typing import Any

import torch
from torch import Tensor

from vis4d_ops import _native
from vis4d_ops._runtime.arguments import (
    at_least_float32,
    capsule,
    check_placement,
    has_symbolic_size,
    outline,
)
from vis4d_ops._runtime.arrays import Array, SupportsDLPack, call
from vis4d_ops._runtime.library import Kernel, define, new_dynamic_size

from .box_kinds import ROTATED, SOLID, BoxKind


def overlapping_pairs_rotated(
    boxes1: Array,
    boxes2: Array,
    *,
    frames1: SupportsDLPack | None = None,
    frames2: SupportsDLPack | None = None,
    min_iou: float = 0.0,
) -> tuple[Array, Array]:
    """Every pair whose IoU is above 0 and at least `min_iou`. Memory is linear in boxes and pairs.

    Args:
        boxes1, boxes2: (N, 5) and (M, 5), as for `box_iou_rotated`.
        frames1, frames2: integers, (N,) and (M,), in any order. Only equal ones are paired.

    Returns:
        The int64 indices (K, 2) as (i, j), by rising i and then j, and their IoUs (K,), which
        carry no gradient.
    """
    pairs, iou = call(_join_rotated, boxes1, boxes2, frames1, frames2, min_iou)
    return pairs, iou


def overlapping_pairs_3d(
    boxes1: Array,
    boxes2: Array,
    *,
    frames1: SupportsDLPack | None = None,
    frames2: SupportsDLPack | None = None,
    min_iou: float = 0.0,
) -> tuple[Array, Array]:
    """As `overlapping_pairs_rotated`, for corners (N, 8, 3) and (M, 8, 3)."""
    pairs, iou = call(_join_3d, boxes1, boxes2, frames1, frames2, min_iou)
    return pairs, iou


def _new_results(count: Any, boxes1: Tensor, boxes2: Tensor) -> tuple[Tensor, Tensor]:
    iou = boxes1.new_empty((count,), dtype=at_least_float32(boxes1, boxes2))
    return boxes1.new_empty((count, 2), dtype=torch.int64), iou


def _define(kind: BoxKind) -> Kernel:
    name = f"overlapping_pairs_{kind.suffix}"

    def check(*arguments: Any) -> None:
        tensors = dict(zip(("boxes1", "boxes2", "frames1", "frames2"), arguments, strict=False))
        check_placement(name, **tensors)
        if not has_symbolic_size(*tensors.values()):
            _native.check_overlapping_pairs((kind.code, *map(outline, tensors.values()), 0.0))

    def native(host: Any, *arguments: Any) -> tuple[Tensor, ...]:
        results: list[Tensor] = []

        def reserve(count: int) -> tuple[Any, ...]:
            results.extend(_new_results(count, *arguments[:2]))
            return tuple(map(capsule, results))

        inputs = (kind.code, *map(capsule, arguments[:4]), arguments[4])
        _native.overlapping_pairs(host, inputs, reserve)
        return tuple(results)

    return define(
        f"{name}(Tensor boxes1, Tensor boxes2, Tensor? frames1, Tensor? frames2, float min_iou)"
        " -> (Tensor, Tensor)",
        check=check,
        native=native,
        on_cuda=False,
        fake=lambda boxes1, boxes2, *_: _new_results(new_dynamic_size(name), boxes1, boxes2),
    )


_join_rotated, _join_3d = _define(ROTATED), _define(SOLID)
