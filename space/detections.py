"""Rotated boxes with scores, wherever they come from."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

COLUMNS = ("cx", "cy", "w", "h", "angle", "score")
MAX_BOXES = 50_000
_LARGEST = 1e15


class BoxFileError(ValueError):
    """Its message is for the visitor, and may quote the file."""


@dataclass(frozen=True)
class Detections(ABC):
    values: NDArray[np.float64]
    """(N, 6), in the order of COLUMNS."""
    reading: str
    """A sentence for the visitor on how the source was read."""

    @abstractmethod
    def describe(self, index: int) -> str:
        """A box's line or row in its source, and any other cells that it has there."""

    @abstractmethod
    def save(self, indices: NDArray[np.int64], folder: Path) -> Path:
        """Writes these boxes in the format of their source."""


def first_fault(values: NDArray[np.float64]) -> tuple[int, str] | None:
    """The index of the first row that is not a valid box, and the reason."""
    out_of_range = ~(np.abs(values) <= _LARGEST)
    negative_size = (values < 0) & np.isin(COLUMNS, ["w", "h"])
    for row, column in np.argwhere(out_of_range | negative_size)[:1]:
        rule = f"be a number within ±{_LARGEST:g}" if out_of_range[row, column] else "be 0 or more"
        return int(row), f"{COLUMNS[column]} must {rule}, got {values[row, column]:g}."
    return None


def summary_rows(values: NDArray[np.float64]) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Finds rows that total or average the rows above, or all other rows.

    Returns one mask of the rows that certainly do, and one of those that may.
    """
    # A spreadsheet rounds what it saves, and the errors add up in a total.
    rounding = np.select([values.round(k) == values for k in range(2)], [0.5, 0.05], 0.01)
    above, index = values.cumsum(axis=0) - values, np.arange(len(values))
    is_total, is_average = np.zeros((2, len(values)), bool)
    for total, count in [(above, index), (values.sum(axis=0) - values, index[-1:])]:
        is_total |= np.isclose(values, total, rtol=0.02, atol=0.01).all(axis=1) & (count >= 2)
        mean = total / np.maximum(count, 1)[:, None]
        is_average |= (np.abs(values - mean) <= rounding).all(axis=1) & (count >= 2)
    # Among repeated or evenly spaced boxes, a real one can be the average of the others.
    step = values - np.roll(values, 1, axis=0)
    is_regular = (step == 0).any(axis=1) | np.isclose(step, np.roll(step, -1, axis=0)).all(axis=1)
    return is_total | (is_average & ~is_regular), is_average
