"""Entries for the joins, and for shapely."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .entries import Call, Entry


def in_one_call(join: Callable[..., Any]) -> Entry:
    return lambda boxes1, boxes2, frames1, frames2: partial(
        join, boxes1, boxes2, frames1=frames1, frames2=frames2
    )


def frame_by_frame(iou: Entry) -> Entry:
    """Stands in for a join as evaluators do: one IoU matrix per frame, flattened and joined."""

    def entry(boxes1: Tensor, boxes2: Tensor, frames1: Tensor, frames2: Tensor) -> Call:
        shared = sorted(set(frames1.tolist()) & set(frames2.tolist()))
        calls = [iou(boxes1[frames1 == frame], boxes2[frames2 == frame]) for frame in shared]
        return lambda: torch.cat([call().flatten() for call in calls])

    return entry


def shapely_loop(boxes1: Tensor, boxes2: Tensor) -> Call:
    """The IoU of upright boxes in PyTorch3D's corner order, from their footprints and heights."""
    from shapely import Polygon

    pairs = list(zip(boxes1.double().cpu().numpy(), boxes2.double().cpu().numpy()))

    def iou(a: Any, b: Any) -> float:
        base_a, base_b = Polygon(a[:4, :2]), Polygon(b[:4, :2])
        height = max(min(a[4, 2], b[4, 2]) - max(a[0, 2], b[0, 2]), 0)
        shared = base_a.intersection(base_b).area * height
        both = base_a.area * (a[4, 2] - a[0, 2]) + base_b.area * (b[4, 2] - b[0, 2])
        return float(shared / (both - shared))

    return lambda: torch.tensor([iou(a, b) for a, b in pairs], dtype=torch.float64)
