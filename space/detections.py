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


def summary_rows(values: NDArray[np.float64]) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Which rows certainly, and which possibly, total or average those above, below or both."""
    # A spreadsheet rounds what it saves, so each number may be off by one in its last digit.
    digit = np.select([values.round(k) == values for k in range(4)], [1, 0.1, 0.01, 0.001], 1e-4)
    above, index = values.cumsum(axis=0) - values, np.arange(len(values))[:, None]
    below = values.sum(axis=0) - values - above
    possible = np.zeros(len(values), bool)
    for total, count in [(above, index), (below, index[::-1]), (above + below, index[-1])]:
        is_total = np.isclose(values, total, atol=digit * np.sqrt(count))
        is_average = np.isclose(values, total / np.maximum(count, 1), atol=digit)
        possible |= ((is_total | is_average) & (count >= 2)).all(axis=1)
    # Repeated and evenly spaced boxes match by chance. A row far from its neighbors hardly does.
    padded = np.pad(values, [(1, 1), (0, 0)], "reflect")
    neighbors = np.stack([padded[:-2], padded[2:], (padded[:-2] + padded[2:]) / 2])
    chance = (digit / np.maximum(digit, np.abs(values - neighbors).min(axis=0))).prod(axis=1)
    return possible & (chance * len(values) < 0.01), possible
