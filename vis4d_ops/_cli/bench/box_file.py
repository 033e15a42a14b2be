"""What the arrays in a user's file of boxes mean. docs/benchmarks.md gives the layout."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from vis4d_ops._ops.box_formats import FORMATS, SEVEN_COLUMNS
from vis4d_ops._testing import plain_formats
from vis4d_ops._testing.families import Array

from ..errors import UsageError
from . import console
from .array_file import ArrayFile, open_arrays

# Counting the pairs needs the frames to be sorted, which would take too long for more boxes.
MAX_BOXES_IN_FRAMES = 10_000_000
# Kinds of NumPy dtype.
_NUMBERS, _NUMBERS_OR_NAMES = "fiu", "fiuUS"

#: The choices of `--fmt`.
FILE_FORMATS = FORMATS["rotated"] | FORMATS["3d"]
_DEFAULT_FORMATS = "detectron2", "corners"

Frames = tuple[Array, Array]


class Answers(NamedTuple):
    """The pairs whose answers a file gives, as (K, 2) indices, with their IoUs and tolerances."""

    pairs: Array
    iou: Array
    tolerance: Array


class BoxSets(NamedTuple):
    first: Tensor
    second: Tensor
    #: The number of each box's frame, for both sets.
    frames: Frames
    #: The dtype that holds both sets without rounding.
    dtype: torch.dtype
    #: None for the two default formats, which the peers take too.
    fmt: str | None

    def converted(self, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """Both sets, rounded to `dtype`. Another format is then converted, in float64."""
        first, second = self.first.to(dtype), self.second.to(dtype)
        if self.fmt:
            return plain_formats.convert(first, self.fmt), plain_formats.convert(second, self.fmt)
        return first, second


def _floats(array: Array) -> Tensor:
    """Converts to this machine's byte order, and to float32 if that is exact, else float64."""
    dtype = np.float32 if np.can_cast(array.dtype, "f4") else np.float64
    return torch.from_numpy(np.ascontiguousarray(array, dtype))


def _holds(shape: tuple[int, ...], fmt: str) -> bool:
    form = FILE_FORMATS[fmt]
    is_wider = form.allows_more_columns and len(shape) == 2 and shape[1] > form.shape[0]
    return shape[1:] == form.shape or is_wider


def _refusal(arrays: ArrayFile, names: list[str], fmt: str | None) -> UsageError:
    found = "; ".join(f"{name}: {arrays.describe(name)}" for name in names) or "no arrays"
    if fmt:
        shape = ", ".join(map(str, FILE_FORMATS[fmt].shape))
        return UsageError(f"--fmt {fmt} needs numbers of shape (N, {shape}), got {found}")
    has_seven = any(_holds(arrays.shape(name, _NUMBERS), "lidar") for name in names)
    return UsageError(
        "expected numbers of shape (N, 5) as (cx, cy, w, h, degrees) or (N, 8, 3) as corners, "
        f"got {found}" + f". For seven columns, give --fmt:{SEVEN_COLUMNS}" * has_seven
    )


def _find_boxes(arrays: ArrayFile, fmt: str | None) -> list[str]:
    """The names of the one or two sets of boxes."""
    formats = [fmt] if fmt else _DEFAULT_FORMATS
    shapes = {name: arrays.shape(name, _NUMBERS) for name in arrays.headers}
    possible = [name for name in shapes if any(_holds(shapes[name], each) for each in formats)]
    names = [name for name in ["boxes1", "boxes2"] if name in arrays] or possible
    if len(names) > 2:
        raise UsageError(f"{', '.join(names)} could all be boxes: name two boxes1 and boxes2")
    if not names or any(name not in possible for name in names):
        raise _refusal(arrays, names or list(arrays.headers), fmt)
    first, second = arrays.shape(names[0], _NUMBERS), arrays.shape(names[-1], _NUMBERS)
    if first[1:] != second[1:] and not fmt:
        raise UsageError(f"{' and '.join(names)} must be one kind of box, got {first} and {second}")
    for name in names:
        arrays.check_size(name)
    return names


class BoxFile:
    """Each method loads the arrays that it needs. A file with one set pairs it with itself."""

    def __init__(self, arrays: ArrayFile, fmt: str | None) -> None:
        self._arrays = arrays
        self._names = _find_boxes(arrays, fmt)
        self._fmt = None if fmt in _DEFAULT_FORMATS else fmt
        first, second = (arrays.shape(self._names[k], _NUMBERS) for k in (0, -1))
        self.counts = first[0], second[0]
        self.operator = "box_iou_rotated" if first[1:] == (5,) else "box_iou_3d"

    def boxes(self, frames: Frames | None) -> BoxSets:
        """Without `frames`, all boxes are in frame 0."""
        sets = [_floats(self._arrays.load(name)) for name in self._names]
        if self._fmt:
            sets = [boxes[:, : FILE_FORMATS[self._fmt].shape[0]].contiguous() for boxes in sets]
        frames = frames or (np.zeros(self.counts[0], np.int64), np.zeros(self.counts[1], np.int64))
        return BoxSets(sets[0], sets[-1], frames, torch.result_type(sets[0], sets[-1]), self._fmt)

    def frames(self) -> Frames | None:
        """Each box's frame, numbered from 0 over both sets."""
        names = self._frame_names()
        if not names:
            return None
        if max(self.counts) > MAX_BOXES_IN_FRAMES:
            raise UsageError(
                f"a set with frames may have {MAX_BOXES_IN_FRAMES:,} boxes, "
                f"got {max(self.counts):,}: use fewer frames"
            )
        ids = [
            self._column(name, self.counts[k], _NUMBERS_OR_NAMES) for k, name in enumerate(names)
        ]
        numbers = np.unique(np.concatenate(ids), return_inverse=True)[1]
        return numbers[: self.counts[0]], numbers[len(numbers) - self.counts[1] :]

    def scores(self) -> Tensor | None:
        name = self._first_present("score1", "scores", "score")
        return _floats(self._column(name, self.counts[0])) if name else None

    def answers(self) -> Answers | None:
        if not all(name in self._arrays for name in Answers._fields):
            return None
        shape = self._arrays.shape("pairs", "iu")
        if shape[1:] != (2,):
            found = self._arrays.describe("pairs")
            raise UsageError(f"pairs must be integers of shape (K, 2), got {found}")
        self._arrays.check_size("pairs")
        iou, tolerance = (self._column(n, shape[0]) for n in ("iou", "tolerance"))
        if not np.isfinite(iou).all() or not (tolerance >= 0).all():
            raise UsageError("iou must be finite, and tolerance 0 or more")
        return Answers(self._arrays.load("pairs"), iou, tolerance)

    def _first_present(self, *names: str) -> str | None:
        return next((name for name in names if name in self._arrays), None)

    def _frame_names(self) -> list[str]:
        """The name of each set's array of frames, or an empty list if the file has none."""
        if len(self._names) == 1:
            name = self._first_present("frame1", "frame", "frames1")
            # `frames` counts only with one entry per box, as it might also list the frames' names.
            if not name and self._is_column("frames", self.counts[0], _NUMBERS_OR_NAMES):
                name = "frames"
            return [name] if name else []
        first, second = (self._first_present(f"frame{n}", f"frames{n}") for n in "12")
        if not (present := first or second):
            return []
        # If one is missing, name it like the other, so that the error asks for that spelling.
        return [first or f"{present[:-1]}1", second or f"{present[:-1]}2"]

    def _is_column(self, name: str, count: int, kinds: str) -> bool:
        return self._arrays.shape(name, kinds) in [(count,), (count, 1)]

    def _column(self, name: str, count: int, kinds: str = _NUMBERS) -> Array:
        if not self._is_column(name, count, kinds):
            raise UsageError(f"{name} must have {count} entries, got {self._arrays.describe(name)}")
        return self._arrays.load(name).ravel()


@contextmanager
def open_boxes(path: Path, fmt: str | None) -> Iterator[BoxFile]:
    """After the block, this reports the arrays that were not used, since one may be misspelt."""
    with open_arrays(path) as arrays:
        yield BoxFile(arrays, fmt)
    if arrays.unused:
        console.note(f"{path}: these arrays are not used: {', '.join(arrays.unused)}")
