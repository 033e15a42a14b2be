"""The workloads that `--boxes` makes of a user's file."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from .box_file import Answers, BoxFile, group_by_frame, open_boxes
from .cases import Array, Case, Verdict, Workload, iou_case, nms_case
from .errors import UsageError

# Checking takes about 40 bytes a pair.
MAX_PAIRS = 100_000_000
NMS_THRESHOLD = 0.5


@dataclass(frozen=True)
class _Frame:
    """The indices of one call's boxes in each set."""

    rows: Array
    columns: Array


def read_workloads(path: Path) -> list[Workload]:
    with open_boxes(path) as file:
        return _workloads(path.name, file)


def _count_pairs(file: BoxFile, ids: tuple[Array, Array] | None) -> int:
    """Refuses too many before any box is loaded."""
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


def _places(pairs: Array, frames: list[_Frame], width: int) -> tuple[Array, Array, int]:
    """Each pair's place in the frames' joined matrices, whether it has none, and their size."""
    keys = np.concatenate([(f.rows[:, None] * width + f.columns).ravel() for f in frames])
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
    first, second = file.boxes()
    ids = given_ids or (np.zeros(len(first), np.int64), np.zeros(len(second), np.int64))
    count = int(max(each.max() for each in ids)) + 1
    rows, columns = (group_by_frame(each, count) for each in ids)
    frames = [_Frame(r, c) for r, c in zip(rows, columns, strict=True) if len(r) and len(c)]
    answers = file.answers()
    exact = _for_every_pair(answers, frames, len(second)) if answers else None
    own_dtype = torch.promote_types(first.dtype, second.dtype)

    def workload(
        label: str, operator: str, text: str, make: Callable[[torch.dtype], Case]
    ) -> Workload:
        return Workload(label, operator, text, make, quick=True, dtype=own_dtype)

    def make_iou(dtype: torch.dtype) -> Case:
        calls = [(first[f.rows].to(dtype), second[f.columns].to(dtype)) for f in frames]
        # The file's answers don't hold for boxes that have been rounded again.
        return iou_case(calls, exact if dtype in (own_dtype, torch.float64) else None)

    text = f"{pairs:,} pairs in {len(frames):,} {'call' if len(frames) == 1 else 'calls'}"
    workloads = [workload(name, file.operator, text, make_iou)]

    def make_join(dtype: torch.dtype) -> Case:
        matrices = make_iou(dtype)

        def judge(results: Sequence[Array]) -> Verdict:
            """A peer gives the frames' matrices, and the join a list of pairs."""
            if len(results) == 1:
                return matrices.judge(results)
            places, stray, size = _places(results[0].reshape(-1, 2), frames, len(second))
            if stray.any():
                return Verdict(size, int(stray.sum()), None)
            return matrices.judge([np.bincount(places, results[1], size)])

        call = (first.to(dtype), second.to(dtype), *map(torch.from_numpy, ids))
        return replace(matrices, calls=[call], judge=judge)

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
