"""Inputs that defeat the box operators' first, fastest method. Each has an easy one to compare."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from vis4d_ops._ops.corners import box_corners
from vis4d_ops._testing import plain_boxes

from .cases import Array, Case, Verdict, Workload, compare, to_tensor
from .sampled_cases import aligned_case

_CHECKED_BOXES = 100


def _cars(spread: float, moved: Callable[[Tensor], Tensor], dtype: torch.dtype) -> Case:
    """Cars and their detections, around a vehicle that is 1.5 km from the world's origin."""
    rng, size = np.random.default_rng(0), torch.tensor([4.5, 1.9, 1.6])
    centers = to_tensor(rng.normal([1200, 900, 0], spread, (20_000, 3)), torch.float32)
    turns = to_tensor(rng.normal(size=(20_000, 4)), torch.float32)
    sets = (box_corners(centers + step, size, quaternion=turns + step / 9) for step in (0, 0.2))
    return aligned_case(*(moved(corners).to(dtype) for corners in sets))


def _in_ego_frame(corners: Tensor) -> Tensor:
    return (corners - torch.tensor([1200, 900, 0])) @ torch.tensor(
        [[0.6, 0.8, 0], [-0.8, 0.6, 0], [0, 0, 1]]
    )


def _nms(boxes: Array, threshold: float, dtype: torch.dtype) -> Case:
    """A sample of the boxes is checked: each is kept just if no better kept one overlaps it."""
    rows, scores = to_tensor(boxes, dtype), torch.linspace(1, 0, len(boxes), dtype=dtype)

    def judge(results: Sequence[Array]) -> Verdict:
        keep, wrong = torch.from_numpy(results[0]).long(), 0
        for box in range(1, len(rows), len(rows) // _CHECKED_BOXES):
            iou = plain_boxes.box_iou(rows[box, None], rows[keep[keep < box]])
            wrong += bool((iou > threshold).any()) == bool((keep == box).any())
        return Verdict(_CHECKED_BOXES, wrong, None)

    return Case([(rows, scores, threshold)], judge)


def _stripes(degrees: float, dtype: torch.dtype) -> Case:
    across, angle = np.random.default_rng(0).uniform(0, 1000, (20_000, 1)), np.radians(degrees)
    rest = np.broadcast_to([2000, 0.05, degrees], (20_000, 3))
    return _nms(np.hstack([across * [np.sin(angle), np.cos(angle)], rest]), 0.5, dtype)


def _cluster(count: int, dtype: torch.dtype) -> Case:
    boxes = np.random.default_rng(0).normal([0, 0, 40, 20, 30], [3, 3, 4, 2, 5], (count, 5))
    return _nms(boxes, 0.9, dtype)


def _giants(count: int, dtype: torch.dtype) -> Case:
    """The pairs of a sample of the first set are checked."""
    rng, field, least = np.random.default_rng(0), 3 * count**0.5, 0.3
    sets = rng.uniform([0, 0, 1, 1, 0], [field, field, 3, 3, 180], (2, count, 5))
    sets[:, ::1000, 2:4] *= field / 3
    first, second = to_tensor(sets, dtype)
    sample = np.arange(0, count, count // 20 + 1000 // 2)

    def judge(results: Sequence[Array]) -> Verdict:
        pairs, found = results[0].reshape(-1, 2), np.zeros((len(sample), count))
        own = np.isin(pairs[:, 0], sample)
        found[np.searchsorted(sample, pairs[own, 0]), pairs[own, 1]] = results[1][own]
        iou = plain_boxes.box_iou(first[sample], second).numpy()
        return compare(found, iou * (iou >= least), 1e-6)

    return Case([(first, second, least)], judge)


_own = partial(Workload, peers=())
_PAIRS = "20,000 overlapping pairs of corners"

CLIFF_WORKLOADS = [
    _own(
        "corners-world",
        "aligned_iou_3d",
        f"{_PAIRS}, world frame",
        partial(_cars, 30, Tensor.clone),
    ),
    _own(
        "corners-ego",
        "aligned_iou_3d",
        f"{_PAIRS}, moved to the ego frame",
        partial(_cars, 30, _in_ego_frame),
    ),
    _own(
        "corners-float16",
        "aligned_iou_3d",
        f"{_PAIRS}, ego frame",
        partial(_cars, 30, _in_ego_frame),
        dtype=torch.float16,
    ),
    *(
        _own(
            f"nms-{name}",
            "nms_rotated",
            f"20,000 long thin boxes, {name}, threshold 0.5",
            partial(_stripes, degrees),
        )
        for name, degrees in [("level", 0), ("diagonal", 45)]
    ),
    *(
        _own(
            f"nms-dense-{count // 1000}k",
            "nms_rotated",
            f"{count:,} boxes in one cluster, threshold 0.9",
            partial(_cluster, count),
        )
        for count in (10_000, 100_000)
    ),
    *(
        _own(
            f"join-giants-{count // 1000}k",
            "join_above",
            f"two sets of {count:,} rotated boxes, one in 1,000 of them giant, IoU at least 0.3",
            partial(_giants, count),
        )
        for count in (20_000, 200_000)
    ),
]
