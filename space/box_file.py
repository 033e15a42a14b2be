"""Reads the visitor's file, and tells its format from its content, not its name."""

from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError
from typing import Any

import box_csv
import numpy as np
from detections import COLUMNS, MAX_BOXES, BoxFileError, Detections, first_fault
from numpy.typing import NDArray

MAX_MEGABYTES = 5
MAX_BYTES = MAX_MEGABYTES * 2**20

_ZIP, _OLD_EXCEL = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"


@dataclass(frozen=True)
class _Array(Detections):
    array: NDArray[Any]

    def describe(self, index: int) -> str:
        return f"row {index}"

    def save(self, indices: NDArray[np.int64], folder: Path) -> Path:
        np.save(folder / "kept.npy", self.array[indices])
        return folder / "kept.npy"


def _read_array(path: Path) -> Detections:
    try:
        # Map the file, so that a huge shape in its header allocates no memory.
        with np.errstate(over="raise"):
            mapped = np.load(path, mmap_mode="r", allow_pickle=False)
    except (ValueError, TypeError, ArithmeticError, EOFError, SyntaxError, TokenError):
        raise BoxFileError(
            "This .npy is damaged, or shorter than its header says, or holds Python objects, "
            "which are never loaded. Save an array of numbers with numpy.save."
        ) from None
    if mapped.dtype.kind not in "fiu" or mapped.shape[1:] != (len(COLUMNS),):
        raise BoxFileError(
            f"The array must be numbers of shape (N, 6) as {', '.join(COLUMNS)}, "
            f"got {mapped.dtype.name} of shape {mapped.shape}."
        )
    if not 0 < len(mapped) <= MAX_BOXES:
        raise BoxFileError(f"The array must have 1 to {MAX_BOXES:,} boxes, got {len(mapped):,}.")
    array = np.array(mapped)
    values = array.astype(np.float64)
    if fault := first_fault(values):
        raise BoxFileError(f"Row {fault[0]}, counting from 0: {fault[1]}")
    return _Array(values, f"Read the array's columns as {', '.join(COLUMNS)}.", array)


def read(path: Path) -> Detections:
    if path.stat().st_size > MAX_BYTES:
        raise BoxFileError(f"The file is larger than the limit of {MAX_MEGABYTES} MB.")
    data = path.read_bytes()
    if data.startswith(np.lib.format.MAGIC_PREFIX):
        return _read_array(path)
    if data.startswith((_ZIP, _OLD_EXCEL)):
        raise BoxFileError("This is a workbook or an archive. Save the boxes as CSV or .npy.")
    return box_csv.parse(data)
