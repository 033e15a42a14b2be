"""The workloads that `--boxes` makes of a user's file."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from ..errors import UsageError
from .box_file import Answers, BoxFile, Frames, open_boxes
from .cases import Array, Case, Verdict, Workload, iou_case, nms_case

# Checking takes about 40 bytes a pair.
MAX_PAIRS = 100_000_000
NMS_THRESHOLD = 0.5

#: The indices of one frame's boxes in each set: the rows and the columns of its IoU matrix.
_Frame = tuple[Array, Array]


def read_workloads(path: Path) -> list[Workload]:
    with open_boxes(path) as file:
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


def _workloads(name: str, file: BoxFile) -> list[Workload]:
    given_ids = file.frames()
    pairs = _count_pairs(file, given_ids)
    first, second, ids, own_dtype = file.boxes(given_ids)
    count = int(max(each.max() for each in ids)) + 1
    rows, columns = (_group_by_frame(each, count) for each in ids)
    frames = [(r, c) for r, c in zip(rows, columns, strict=True) if len(r) and len(c)]
    answers = file.answers()
    exact = _for_every_pair(answers, frames, len(second)) if answers else None
    workload = partial(Workload, quick=True, dtype=own_dtype)

    def make_iou(dtype: torch.dtype) -> Case:
        calls = [(first[r].to(dtype), second[c].to(dtype)) for r, c in frames]
        # The file's answers don't hold for boxes that have been rounded again.
        return iou_case(calls, exact if dtype in (own_dtype, torch.float64) else None)

    text = f"{pairs:,} pairs in {len(frames):,} {'call' if len(frames) == 1 else 'calls'}"
    workloads = [workload(name, file.operator, text, make_iou)]

    def make_join(dtype: torch.dtype) -> Case:
        matrices = make_iou(dtype)

        def check(results: Sequence[Array]) -> Verdict:
            """A peer returns the frames' matrices, whereas our join returns pairs and IoUs."""
            if len(results) == 1:
                return matrices.judge(results)
            places, stray, size = _places(results[0].reshape(-1, 2), frames, len(second))
            if stray.any():
                return Verdict(size, int(stray.sum()), None)
            return matrices.judge([np.bincount(places, results[1], size)])

        call = (first.to(dtype), second.to(dtype), *map(torch.from_numpy, ids))
        return replace(matrices, calls=[call], judge=check)

    if count > 1:
        text = f"{pairs:,} pairs in one call, and for peers frame by frame"
        join = file.operator.replace("box_iou", "join")
        workloads.append(workload(f"{name}-join", join, text, make_join))

    if first.dim() == 2 and (scores := file.scores()) is not None:

        def make_nms(dtype: torch.dtype) -> Case:
            return nms_case(
                [(first[r].to(dtype), scores[r].to(dtype), NMS_THRESHOLD) for r in rows if len(r)]
            )

        text = f"{len(first):,} boxes, frame by frame, threshold {NMS_THRESHOLD}"
        workloads.append(workload(f"{name}-nms", "nms_rotated", text, make_nms))
    return workloads
