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
    """How the source was understood."""

    @abstractmethod
    def describe(self, index: int) -> str:
        """Where a box is in its source, and what else the source says of it."""

    @abstractmethod
    def save(self, indices: NDArray[np.int64], folder: Path) -> Path:
        """Writes these boxes in the form in which they came."""


def first_fault(values: NDArray[np.float64]) -> tuple[int, str] | None:
    """The index of the first row that is no box, and why."""
    out_of_range = ~(np.abs(values) <= _LARGEST)
    negative_size = (values < 0) & np.isin(COLUMNS, ["w", "h"])
    for row, column in np.argwhere(out_of_range | negative_size)[:1]:
        rule = f"be a number within ±{_LARGEST:g}" if out_of_range[row, column] else "be 0 or more"
        return int(row), f"{COLUMNS[column]} must {rule}, got {values[row, column]:g}."
    return None
