"""Keeps a CSV's cells as they came, so that the download differs only by the dropped rows."""

import csv
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from detections import Detections
from numpy.typing import NDArray

NUMBER = re.compile(r"\s*[-+\u2212]?([0-9]+([.,][0-9]+|\.)?|[.,][0-9]+)([eE][-+]?[0-9]+)?\s*")
# A formula can also start after a separator, where a spreadsheet of another locale ends the cell.
_FORMULA_START = re.compile(r'^(?=[\t\r]|\s*[=+\-@])|(?<=[,;\t\r\n])(?="?[=+\-@])')


@dataclass(frozen=True)
class Table(Detections):
    header: list[str] | None
    rows: list[tuple[int, list[str]]]
    """The number of each box's line, and its cells."""
    columns: list[int]
    delimiter: str
    encoding: str

    def describe(self, index: int) -> str:
        line, cells = self.rows[index]
        others = [cell for k, cell in enumerate(cells) if k not in self.columns and cell]
        return ", ".join([f"line {line}", *others])[:70]

    def save(self, indices: NDArray[np.int64], folder: Path) -> Path:
        kept = ([self.header] if self.header else []) + [self.rows[k][1] for k in indices]
        path = folder / "kept.csv"
        with path.open("w", encoding=self.encoding, errors="surrogateescape", newline="") as file:
            writer = csv.writer(file, delimiter=self.delimiter)
            writer.writerows(map(_as_text, cells) for cells in kept)
        return path


def _as_text(cell: str) -> str:
    """Adds an apostrophe wherever a spreadsheet would see a formula. Numbers stay as they are."""
    return cell if NUMBER.fullmatch(cell) else _FORMULA_START.sub("'", cell)
