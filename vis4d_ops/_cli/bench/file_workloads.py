"""The workloads that `--boxes` makes of a user's file."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..errors import UsageError
from .box_file import Answers, BoxFile, BoxSets, Frames, open_boxes
from .cases import Array, Case, Verdict, Workload, iou_case, nms_case

# Checking takes about 40 bytes a pair.
MAX_PAIRS = 100_000_000
NMS_THRESHOLD = 0.5

#: The indices of one frame's boxes in each set: the rows and the columns of its IoU matrix.
_Frame = tuple[Array, Array]


def read_workloads(path: Path, fmt: str | None = None) -> list[Workload]:
    with open_boxes(path, fmt) as file:
        return _workloads(path.name, file)


def _count_pairs(file: BoxFile, ids: Frames | None) -> int:
    """Runs before the boxes are loaded, so that a file with too many pairs is refused cheaply."""
    pairs = file.counts[0] * file.counts[1]
    if ids:
        rows, columns = map(np.bincount, ids)
        pairs = int(rows[: len(columns)] @ columns[: len(rows)])
    if pairs == 0:
        raise UsageError("no pairs to measure: a set is empty, or the two share no frame")
    if pairs > MAX_PAIRS:
        raise UsageError(
            f"{pairs:,} pairs are more than the {MAX_PAIRS:,} that can be checked: "
            "use fewer boxes, or give their frames in frames1 and frames2"
        )
    return pairs


def _group_by_frame(ids: Array, count: int) -> list[Array]:
    """The indices of the boxes in each of `count` frames."""
    order = np.argsort(ids, kind="stable")
    return np.split(order, np.searchsorted(ids[order], np.arange(1, count)))


def _places(pairs: Array, frames: list[_Frame], width: int) -> tuple[Array, Array, int]:
    """Each pair's index in the joined IoU matrices, a mask of pairs not in them, and their size."""
    keys = np.concatenate([(r[:, None] * width + c).ravel() for r, c in frames])
    listed = pairs.astype(np.int64) @ [width, 1]
    order = np.argsort(keys)
    places = order[np.searchsorted(keys[order], listed).clip(max=len(keys) - 1)]
    return places, (keys[places] != listed) | (pairs[:, 1] < 0) | (pairs[:, 1] >= width), len(keys)


def _for_every_pair(answers: Answers, frames: list[_Frame], width: int) -> tuple[Array, Array]:
    """The file's IoU and tolerance for every pair of every call. Unlisted pairs must give 0."""
    places, stray, size = _places(answers.pairs, frames, width)
    if stray.any():
        pair = answers.pairs[stray][0].tolist()
        raise UsageError(f"pairs must name two boxes of one frame, got {pair}")
    iou, tolerance = np.zeros((2, size))
    iou[places], tolerance[places] = answers.iou, answers.tolerance
    return iou, tolerance


def _in_format(
    sets: BoxSets,
    calls_of: Callable[[Tensor, Tensor, torch.dtype], list[Any]],
    case_of: Callable[[list[Any], bool], Case],
    dtype: torch.dtype,
) -> Case:
    """`case_of` takes calls in a default format, and whether their boxes are the file's own."""
    wide = sets.converted(dtype)
    # The file's answers don't hold for boxes that have been rounded again.
    case = case_of(calls_of(*wide, dtype), dtype in (sets.dtype, torch.float64))
    if not sets.fmt:
        return case
    return replace(
        case,
        calls=calls_of(sets.first.to(dtype), sets.second.to(dtype), dtype),
        options=(sets.fmt, "iou"),
        remark=f'{case.remark}, in the format "{sets.fmt}"',
        for_peers=case_of(calls_of(wide[0].to(dtype), wide[1].to(dtype), dtype), False),
    )


def _workloads(name: str, file: BoxFile) -> list[Workload]:
    given_ids = file.frames()
    pairs = _count_pairs(file, given_ids)
    sets = file.boxes(given_ids)
    count = int(max(each.max() for each in sets.frames)) + 1
    rows, columns = (_group_by_frame(each, count) for each in sets.frames)
    frames = [(r, c) for r, c in zip(rows, columns, strict=True) if len(r) and len(c)]
    answers = file.answers()
    exact = _for_every_pair(answers, frames, len(sets.second)) if answers else None

    def workload(suffix: str, operator: str, text: str, *parts: Any) -> Workload:
        make = partial(_in_format, sets, *parts)
        return Workload(name + suffix, operator, text, make, quick=True, dtype=sets.dtype)

    def by_frame(first: Tensor, second: Tensor, *_: Any) -> list[Any]:
        return [(first[r], second[c]) for r, c in frames]

    def matrices(calls: list[Any], has_own_boxes: bool) -> Case:
        return iou_case(calls, exact if has_own_boxes else None)

    text = f"{pairs:,} pairs in {len(frames):,} {'call' if len(frames) == 1 else 'calls'}"
    workloads = [workload("", file.operator, text, by_frame, matrices)]

    def at_once(first: Tensor, second: Tensor, _: torch.dtype) -> list[Any]:
        return [(first, second, *map(torch.from_numpy, sets.frames))]

    def joined(calls: list[Any], has_own_boxes: bool) -> Case:
        case = matrices(by_frame(*calls[0]), has_own_boxes)

        def check(results: Sequence[Array]) -> Verdict:
            """A peer returns the frames' matrices, whereas our join returns pairs and IoUs."""
            if len(results) == 1:
                return case.judge(results)
            places, stray, size = _places(results[0].reshape(-1, 2), frames, len(sets.second))
            if stray.any():
                return Verdict(size, int(stray.sum()), None)
            return case.judge([np.bincount(places, results[1], size)])

        return replace(case, calls=calls, judge=check)

    if count > 1:
        text = f"{pairs:,} pairs in one call, and for peers frame by frame"
        join = file.operator.replace("box_iou", "join")
        workloads.append(workload("-join", join, text, at_once, joined))

    if file.operator == "box_iou_rotated" and (scores := file.scores()) is not None:

        def scored(first: Tensor, _: Tensor, dtype: torch.dtype) -> list[Any]:
            return [(first[r], scores[r].to(dtype), NMS_THRESHOLD) for r in rows if len(r)]

        text = f"{len(sets.first):,} boxes, frame by frame, threshold {NMS_THRESHOLD}"
        workloads.append(workload("-nms", "nms_rotated", text, scored, lambda c, _: nms_case(c)))
    return workloads
