"""What the arrays in a user's file of boxes mean. docs/benchmarks.md gives the layout."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from vis4d_ops._testing.families import Array

from . import console
from .array_file import ArrayFile, Header, open_arrays
from .errors import UsageError

# Frames must be sorted before the pairs can be counted, which for more boxes would take long.
MAX_BOXES_IN_FRAMES = 10_000_000


class Answers(NamedTuple):
    """The pairs whose answers a file gives, as (K, 2) indices, with their IoUs and tolerances."""

    pairs: Array
    iou: Array
    tolerance: Array


def _is_boxes(header: Header | None) -> bool:
    return header is not None and header.dtype.kind in "fiu" and header.shape[1:] in [(5,), (8, 3)]


def _floats(array: Array) -> Tensor:
    """In this machine's byte order, and as float32 if that loses nothing."""
    dtype = np.float32 if np.can_cast(array.dtype, "f4") else np.float64
    return torch.from_numpy(np.ascontiguousarray(array, dtype))


def _find_boxes(arrays: ArrayFile) -> dict[str, Header]:
    """One set of boxes, or two, by name."""
    headers = arrays.headers
    names: list[str] = [name for name in ("boxes1", "boxes2") if name in arrays] or [
        name for name, header in headers.items() if _is_boxes(header)
    ]
    if len(names) > 2:
        raise UsageError(f"{', '.join(names)} could all be boxes: name two boxes1 and boxes2")
    sets = {name: header for name in names if (header := headers[name]) and _is_boxes(header)}
    if not sets or len(sets) < len(names):
        found = "; ".join(f"{name}: {arrays.describe(name)}" for name in names or headers)
        raise UsageError(
            "expected numbers of shape (N, 5) as (cx, cy, w, h, degrees) or (N, 8, 3) as corners, "
            f"got {found or 'no arrays'}"
        )
    first, second = sets[names[0]].shape, sets[names[-1]].shape
    if first[1:] != second[1:]:
        raise UsageError(f"{' and '.join(names)} must be one kind of box, got {first} and {second}")
    for name in names:
        arrays.check_size(name)
    return sets


class BoxFile:
    """Each method loads the arrays that it needs. A file with one set pairs it with itself."""

    def __init__(self, arrays: ArrayFile) -> None:
        self._arrays = arrays
        sets = _find_boxes(arrays)
        self._names = list(sets)
        first, second = sets[self._names[0]], sets[self._names[-1]]
        self.counts = first.shape[0], second.shape[0]
        self.operator = "box_iou_rotated" if len(first.shape) == 2 else "box_iou_3d"

    def boxes(self) -> tuple[Tensor, Tensor]:
        sets = [_floats(self._arrays.load(name)) for name in self._names]
        return sets[0], sets[-1]

    def frames(self) -> tuple[Array, Array] | None:
        """Each box's frame, numbered from 0 over both sets."""
        names = self._frame_names()
        if not names:
            return None
        if max(self.counts) > MAX_BOXES_IN_FRAMES:
            raise UsageError(
                f"a set with frames may have {MAX_BOXES_IN_FRAMES:,} boxes, "
                f"got {max(self.counts):,}: use fewer frames"
            )
        ids = [self._column(name, self.counts[i], "iufUS") for i, name in enumerate(names)]
        numbers = np.unique(np.concatenate(ids), return_inverse=True)[1]
        return numbers[: self.counts[0]], numbers[len(numbers) - self.counts[1] :]

    def scores(self) -> Tensor | None:
        name = self._first_present("score1", "scores", "score")
        return _floats(self._column(name, self.counts[0], "fiu")) if name else None

    def answers(self) -> Answers | None:
        if not all(name in self._arrays for name in Answers._fields):
            return None
        header = self._arrays.headers["pairs"]
        if header is None or header.shape[1:] != (2,) or header.dtype.kind not in "iu":
            found = self._arrays.describe("pairs")
            raise UsageError(f"pairs must be integers of shape (K, 2), got {found}")
        self._arrays.check_size("pairs")
        iou, tolerance = (self._column(n, header.shape[0], "fiu") for n in ("iou", "tolerance"))
        if not np.isfinite(iou).all() or not (tolerance >= 0).all():
            raise UsageError("iou must be finite, and tolerance 0 or more")
        return Answers(self._arrays.load("pairs"), iou, tolerance)

    def _first_present(self, *names: str) -> str | None:
        return next((name for name in names if name in self._arrays), None)

    def _frame_names(self) -> list[str]:
        """One for each set, or none."""
        if len(self._names) == 1:
            name = self._first_present("frame1", "frame", "frames1")
            # An array called `frames` may as well list the frames themselves.
            if not name and self._is_column("frames", self.counts[0], "iufUS"):
                name = "frames"
            return [name] if name else []
        first, second = (self._first_present(f"frame{n}", f"frames{n}") for n in "12")
        if not (present := first or second):
            return []
        # If one is missing, the message asks for it as the file spells the other.
        return [first or f"{present[:-1]}1", second or f"{present[:-1]}2"]

    def _is_column(self, name: str, count: int, kinds: str) -> bool:
        header = self._arrays.headers.get(name)
        return bool(
            header and header.shape in [(count,), (count, 1)] and header.dtype.kind in kinds
        )

    def _column(self, name: str, count: int, kinds: str) -> Array:
        if not self._is_column(name, count, kinds):
            raise UsageError(f"{name} must have {count} entries, got {self._arrays.describe(name)}")
        return self._arrays.load(name).ravel()


@contextmanager
def open_boxes(path: Path) -> Iterator[BoxFile]:
    """Names the arrays that the block had no use for, since one may be misspelt."""
    with open_arrays(path) as arrays:
        yield BoxFile(arrays)
    if arrays.unused:
        console.note(f"{path}: these arrays are not used: {', '.join(arrays.unused)}")


def group_by_frame(frames: Array, count: int) -> list[Array]:
    """The indices of the boxes in each of so many frames."""
    order = np.argsort(frames, kind="stable")
    return np.split(order, np.searchsorted(frames[order], np.arange(1, count)))
