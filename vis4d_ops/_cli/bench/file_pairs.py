"""The pairs of a user's file on which `--accuracy` tests each contender."""

from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from vis4d_ops._testing import exact
from vis4d_ops._testing.hard_cases import ROTATED_TOLERANCE, HardCase, Pairs

from ..errors import UsageError
from .box_file import Answers, BoxSets, Frames, open_boxes
from .cases import Array, iou_tolerance

# Each pair needs a call of its own, so their number is limited: in a full run, and with --quick.
_MOST_LISTED = 10_000, 500
# An exact answer takes about 3 ms for rotated boxes, and 10 to 40 ms in 3D.
_MOST_COMPUTED = {"box_iou_rotated": (2000, 200), "box_iou_3d": (500, 50)}
# Boxes whose bounds overlap may still be apart. This many candidates are tried per wanted pair.
_TRIES = 4
# The search for candidates stops at either of these limits.
_MOST_COMPARISONS, _MOST_CANDIDATES = 200_000_000, 2_000_000
# Python's overhead for each box costs as much as this many comparisons.
_COMPARISONS_PER_BOX = 2000


def read_hard_case(path: Path, fmt: str | None = None) -> HardCase:
    with open_boxes(path, fmt) as file:
        answers = file.answers()
        if answers and len(answers.pairs):
            stray = ((answers.pairs < 0) | (answers.pairs >= file.counts)).any(1)
            if stray.any():
                pair = answers.pairs[stray][0].tolist()
                raise UsageError(f"pairs must name a box of each set, got {pair}")
            text = f"of the {len(answers.iou):,} pairs with exact answers"
            sets = file.boxes(None)
            make = partial(_listed_pairs, path.name, answers, sets)
        else:
            text = "overlapping pairs, whose exact answers were computed"
            sets = file.boxes(file.frames())
            make = partial(_computed_pairs, path.name, file.operator, sets)
    return HardCase(path.name, file.operator, text, "from files", make, dtype=sets.dtype)


def _pick(sets: BoxSets, rows: Array, columns: Array) -> BoxSets:
    return sets._replace(first=sets.first[rows], second=sets.second[columns])


def _pairs(picked: BoxSets, dtype: torch.dtype, iou: Array, tolerance: Array) -> Pairs:
    first, second = (boxes.to(dtype) for boxes in picked.converted(dtype))
    as_given = (picked.fmt, picked.first.to(dtype), picked.second.to(dtype)) if picked.fmt else None
    return Pairs(first, second, iou, tolerance, as_given)


def _listed_pairs(
    name: str, answers: Answers, sets: BoxSets, dtype: torch.dtype, quick: bool
) -> Pairs:
    if dtype not in (sets.dtype, torch.float64):
        raise UsageError(f"{name}: its exact answers don't hold for boxes rounded to {dtype}")
    kept = np.random.default_rng(0).permutation(len(answers.iou))[: _MOST_LISTED[quick]]
    rows, columns = answers.pairs[kept].astype(np.int64).T
    return _pairs(_pick(sets, rows, columns), dtype, answers.iou[kept], answers.tolerance[kept])


def _bounds(boxes: Tensor) -> tuple[Array, Array, Array]:
    """The indices of the non-empty boxes, and their lower and upper bounds as (axes, boxes)."""
    if boxes.dim() == 3:
        lower, upper = boxes.amin(1).double(), boxes.amax(1).double()
        solid = (lower < upper).all(1)
    else:
        wide = boxes.double()
        sides, radians = wide[:, 2:4].abs(), wide[:, 4:].fmod(360).deg2rad()
        # The second term makes up for the rounding of the first.
        reach = (radians.cos().abs() * sides + radians.sin().abs() * sides.flip(1)) / 2
        reach += 1e-14 * sides.amax(1, keepdim=True)
        lower, upper = wide[:, :2] - reach, wide[:, :2] + reach
        solid = wide[:, 2:4].sign().prod(1) > 0
    # Skip empty boxes. Files are often padded with zeros, whose bounds would all meet.
    kept = (solid & boxes.isfinite().flatten(1).all(1)).nonzero()[:, 0]
    return kept.numpy(), lower[kept].T.contiguous().numpy(), upper[kept].T.contiguous().numpy()


def _candidates(first: Tensor, second: Tensor, frames: Frames) -> Array:
    """(K, 2) pairs of one frame whose bounds meet, in a seeded random order.

    The search uses none of our kernels, since an overlap that they miss would then go untested. In
    a large file it covers a random part of the smaller set, so every pair is equally likely.
    """
    if len(first) > len(second):
        return _candidates(second, first, (frames[1], frames[0]))[:, ::-1]
    by_frame = np.argsort(frames[1], kind="stable")
    rows, lower1, upper1 = _bounds(first)
    columns, lower2, upper2 = _bounds(second[by_frame])
    columns = by_frame[columns]
    starts, ends = (
        np.searchsorted(frames[1][columns], frames[0][rows], side) for side in ("left", "right")
    )
    rng = np.random.default_rng(0)
    found, count, comparisons = [np.zeros((0, 2), np.int64)], 0, 0
    for box in rng.permutation(np.flatnonzero(starts < ends)):
        frame = slice(starts[box], ends[box])
        meet = (lower1[:, box, None] <= upper2[:, frame]) & (
            lower2[:, frame] <= upper1[:, box, None]
        )
        if len(partners := columns[frame][meet.all(0)]):
            found.append(np.column_stack([np.full(len(partners), rows[box]), partners]))
        count += len(partners)
        comparisons += meet.shape[1] + _COMPARISONS_PER_BOX
        if count >= _MOST_CANDIDATES or comparisons >= _MOST_COMPARISONS:
            break
    return np.concatenate(found)[rng.permutation(count)]


def _exact_iou(box1: Tensor, box2: Tensor) -> float:
    if box1.dim() == 1:
        return exact.iou_rotated(box1.tolist(), box2.tolist())
    return exact.overlap_3d(box1.tolist(), box2.tolist())[1]


def _computed_pairs(
    name: str, operator: str, sets: BoxSets, dtype: torch.dtype, quick: bool
) -> Pairs:
    first, second = sets.converted(dtype)
    wanted = _MOST_COMPUTED[operator][quick]
    overlaps: dict[tuple[int, int], float] = {}
    for row, column in _candidates(first, second, sets.frames)[: _TRIES * wanted].tolist():
        if iou := _exact_iou(first[row], second[column]):
            overlaps[row, column] = iou
        if len(overlaps) == wanted:
            break
    if not overlaps:
        raise UsageError(
            f"{name}: found no two boxes of one frame that overlap. The arrays pairs, iou and "
            "tolerance can list the pairs to try"
        )
    rows, columns = np.array(list(overlaps)).T
    tolerance = np.full(len(rows), ROTATED_TOLERANCE)
    if operator == "box_iou_3d":
        tolerance = np.maximum(iou_tolerance(first[rows]), iou_tolerance(second[columns]))
    return _pairs(_pick(sets, rows, columns), dtype, np.array(list(overlaps.values())), tolerance)
