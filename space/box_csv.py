"""Finds the boxes in a CSV, or says which line is in the way."""

import csv
import json
import re
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import csv_cells
import numpy as np
from csv_cells import Row, is_number, shorten
from detections import COLUMNS, MAX_BOXES, BoxFileError, Detections, first_fault
from numpy.typing import NDArray

_MAX_TITLE_ROWS = 50
_MAX_COLUMNS = 100
_NAMES = {
    "cx": "cx x xc centerx centrex xcenter xcentre xctr ctrx",
    "cy": "cy y yc centery centrey ycenter ycentre yctr ctry",
    "w": "w width",
    "h": "h height",
    "angle": "angle a theta rotation deg degrees",
    "score": "score scores conf confidence prob probability",
}
# Radians are left out on purpose: such a column must not pass for one of degrees.
_UNIT = re.compile(r"(?<=[a-z])[^a-z]+(px|pixels|m|cm|mm|deg|degrees)[^a-z]*$")
_EXPECTED = f"{', '.join(COLUMNS)}, with the angle in degrees"


@dataclass(frozen=True)
class _Table(Detections):
    header: Row | None
    rows: list[Row]
    columns: list[int]
    delimiter: str
    encoding: str

    def describe(self, index: int) -> str:
        line, cells = self.rows[index]
        others = [cell for k, cell in enumerate(cells) if k not in self.columns and cell]
        return shorten(", ".join([f"line {line}", *others]), 70)

    def save(self, indices: NDArray[np.int64], folder: Path) -> Path:
        kept = ([self.header] if self.header else []) + [self.rows[k] for k in indices]
        path = folder / "kept.csv"
        with path.open("w", encoding=self.encoding, errors="surrogateescape", newline="") as file:
            writer = csv.writer(file, delimiter=self.delimiter)
            writer.writerows(map(csv_cells.as_text, row.cells) for row in kept)
        return path


def _quote(row: Row) -> str:
    return f"“{shorten(' | '.join(row.cells), 100)}”"


def _name(cell: str) -> str:
    return re.sub(r"[^a-z0-9]", "", _UNIT.sub("", shorten(cell.strip()).lower()))


def _meaning(cell: str) -> str | None:
    name = _name(cell)
    return next((column for column, names in _NAMES.items() if name in names.split()), None)


def _is_title(row: Row) -> bool:
    filled = [cell for cell in row.cells if cell.strip()]
    return len(filled) < 5 and row.count_numbers() < 3 and not is_number(filled[0])


def _is_comment(row: Row) -> bool:
    """Not one that has a box's numbers: its # may be a label."""
    return row.cells[0].split()[:1] == ["#"] and row.count_numbers() < len(COLUMNS) - 1


def _split(rows: list[Row]) -> tuple[Row | None, list[Row]]:
    """The header, if there is one, and the rows of boxes. Titles above them are left out."""
    for index, row in enumerate(rows[:_MAX_TITLE_ROWS]):
        if row.count_numbers() >= 3:
            break
        if sum(_meaning(cell) is not None for cell in row.cells) >= 3:
            return row, rows[index + 1 :]
    start = next((k for k, row in enumerate(rows[:_MAX_TITLE_ROWS]) if not _is_title(row)), 0)
    first = rows[start]
    # pandas writes 0, 1, 2 ... over columns that have no names.
    numbered = [cell for cell in first.cells if cell] == [str(k) for k in range(len(COLUMNS))]
    if numbered or not first.count_numbers():
        return first, rows[start + 1 :]
    return None, rows[start:]


def _named_columns(header: Row) -> list[int]:
    meanings = [_meaning(cell) for cell in header.cells]
    if {"w", "h"} <= set(meanings) and {"l", "length"} & set(map(_name, header.cells)):
        raise header.error(
            "a length, a width and a height make a 3D box. Name the two sides of its footprint "
            "w (along the angle) and h, and give the third another name."
        )
    if missing := [column for column in COLUMNS if column not in meanings]:
        raise header.error(
            f"found no column for {', '.join(missing)} in {_quote(header)}. "
            f"Name the columns {_EXPECTED}."
        )
    for column in COLUMNS:
        if meanings.count(column) > 1:
            raise header.error(f"more than one column could be {column}. Rename the others.")
    return [meanings.index(column) for column in COLUMNS]


def _numeric_columns(rows: list[Row]) -> list[int]:
    sample = [row.cells for row in rows[:100]]
    columns = [
        k
        for k in range(len(sample[0]))
        if 2 * sum(k < len(cells) and is_number(cells[k]) for cells in sample) >= len(sample)
    ]
    if len(columns) != len(COLUMNS):
        raise rows[0].error(
            f"expected 6 columns of numbers, got {len(columns)} in {_quote(rows[0])}. They are "
            f"{_EXPECTED}. To have others too, name the columns in a header."
        )
    return columns


def _numbers(row: Row, columns: list[int], model: Row, width: int) -> list[float]:
    # A cell too many or too few shifts the others into the wrong columns.
    if len(row.cells) < width or "".join(row.cells[len(model.cells) :]).strip():
        raise row.error(f"expected {width} cells as in line {model.line}, got {row.width()}.")
    cells = [row.cells[column] for column in columns]
    for name, cell in zip(COLUMNS, cells, strict=True):
        if not is_number(cell):
            got = f"“{shorten(cell)}”" if cell.strip() else "an empty cell"
            raise row.error(f"{name} must be a plain number such as 1234.5, got {got}.")
    return [csv_cells.to_number(cell) for cell in cells]


def _decode(data: bytes) -> tuple[str, str]:
    """Bytes of a legacy code page pass through undecoded, and so return intact in the download."""
    encoding = json.detect_encoding(data)
    try:
        text = data.decode(encoding, "surrogateescape")
    except UnicodeDecodeError:
        raise BoxFileError(f"The file starts like {encoding} text, but isn't.") from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise BoxFileError(f"Line {line} has a zero byte: the file is neither text nor a .npy.")
    return text, encoding


def parse(data: bytes) -> Detections:
    text, encoding = _decode(data)
    delimiter = csv_cells.find_delimiter(text)
    rows = list(islice(csv_cells.rows(text, delimiter), MAX_BOXES + _MAX_TITLE_ROWS + 1))
    if not rows:
        raise BoxFileError("The file is empty.")
    if wide := next((row for row in rows if len(row.cells) > _MAX_COLUMNS), None):
        raise wide.error(f"more than the limit of {_MAX_COLUMNS} columns.")
    header, body = _split(rows)
    if len(body) > MAX_BOXES:
        raise body[MAX_BOXES].error(f"more than the limit of {MAX_BOXES:,} boxes.")
    body = [row for row in body if not _is_comment(row)]
    if header and delimiter == " " and header.cells[0] == "#":  # as numpy.savetxt writes it
        header = Row(header.line, header.cells[1:])
    named = _named_columns(header) if header else None
    if not body:
        raise rows[-1].error("there are no boxes below this line.")
    columns = named or _numeric_columns(body)
    model = header or body[0]
    width = max(model.width(), max(columns) + 1)
    values = np.array([_numbers(row, columns, model, width) for row in body])
    csv_cells.check_decimal_mark(body, columns, delimiter)
    if fault := first_fault(values):
        raise body[fault[0]].error(fault[1])
    sources = [shorten(header.cells[k].strip()) if header else str(k + 1) for k in columns]
    reading = (
        f"Read lines {body[0].line:,} to {body[-1].line:,}, "
        f"with columns {', '.join(sources)} as {', '.join(COLUMNS)}."
    )
    return _Table(values, reading, header, body, columns, delimiter, encoding)
