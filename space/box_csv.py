"""Reads the boxes in a CSV, or says which line is wrong or ambiguous and how to fix it."""

import csv
import io
import json
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from detections import COLUMNS, MAX_BOXES, BoxFileError, Detections, first_fault, summary_rows
from numpy.typing import NDArray

_MAX_COLUMNS, _MAX_ROWS = 100, 2 * MAX_BOXES
_NAMES = {
    "cx": "cx x xc centerx centrex xcenter xcentre xctr ctrx",
    "cy": "cy y yc centery centrey ycenter ycentre yctr ctry",
    "w": "w width l length",  # A 3D box then has two columns for w, and is refused.
    "h": "h height",
    "angle": "angle a theta rotation deg degrees",
    "score": "score scores conf confidence prob probability",
}
_COLUMN_OF = {name: column for column, names in _NAMES.items() for name in names.split()}
# Radians are left out on purpose: such a column must not pass for one of degrees.
_DECORATION = re.compile(r"(?<=[a-z])[^a-z]+(px|pixels|[cm]?m|deg|degrees)[^a-z]*$|[^a-z0-9]")
_NUMBER = re.compile(r"\s*[-+\u2212]?([0-9]+([.,][0-9]+|\.)?|[.,][0-9]+)([eE][-+]?[0-9]+)?\s*")
_MAY_BE_THOUSANDS = re.compile(r"\s*[-+\u2212]?[1-9][0-9]{0,2}[.,][0-9]{3}\s*")
_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?])")  # A spreadsheet's #DIV/0! is no comment.
_SUMMARY_LABEL = re.compile(r"(?i)(grand |sub)?totals?|sum|average|mean|median|m(in|ax)(imum)?")
# A formula can also start after a separator, where a spreadsheet of another locale ends the cell.
_FORMULA_START = re.compile(r'^(?=[\t\r]|\s*[=+\-@])|(?<=[,;\t\r\n])(?="?[=+\-@])')
_EXPECTED = f"{', '.join(COLUMNS)}, for 2D boxes with the angle in degrees"
_PAST_LIMIT = f"the file is past the limit of {MAX_BOXES:,} boxes or {_MAX_COLUMNS} columns."


class _Row:
    def __init__(self, line: int, cells: list[str], delimiter: str) -> None:
        self.line, self.cells = line, cells
        self.filled = [cell.strip() for cell in cells if cell.strip()]
        self.numeric = [k for k, cell in enumerate(cells) if _NUMBER.fullmatch(cell)]
        # Spaces split prose into many cells, so there only numbers tell a box from a comment.
        is_prose = len(self.numeric if delimiter == " " else self.filled) < 5
        self.is_comment = is_prose and bool(_COMMENT.match(self.filled[0]))
        self.names = cells[1:] if delimiter == " " and cells[0] == "#" else cells
        if len(self.filled) < 5:  # numpy.savetxt writes a header as typed, whatever the delimiter.
            self.names = re.findall(r"\w[^\s,;|]*", " ".join(cells))[:_MAX_COLUMNS]

    def meanings(self) -> list[str]:
        return [_COLUMN_OF.get(_DECORATION.sub("", name[:40].lower()), "") for name in self.names]

    def count_known(self) -> int:
        return len(set(self.meanings()) & set(COLUMNS))

    def error(self, problem: str) -> BoxFileError:
        text = " | ".join(self.cells)
        return BoxFileError(f"Line {self.line}: {problem} The line reads “{text:.100}”.")


@dataclass(frozen=True)
class _Table(Detections):
    header: _Row | None
    rows: list[_Row]
    columns: list[int]
    delimiter: str
    encoding: str

    def describe(self, index: int) -> str:
        row = self.rows[index]
        others = [cell for k, cell in enumerate(row.cells) if k not in self.columns and cell]
        return ", ".join([f"line {row.line}", *others])[:70]

    def save(self, indices: NDArray[np.int64], folder: Path) -> Path:
        kept = ([self.header] if self.header else []) + [self.rows[k] for k in indices]
        path = folder / "kept.csv"
        with path.open("w", encoding=self.encoding, errors="surrogateescape", newline="") as file:
            writer = csv.writer(file, delimiter=self.delimiter)
            writer.writerows(map(_as_text, row.cells) for row in kept)
        return path


def _as_text(cell: str) -> str:
    """An apostrophe keeps a spreadsheet from running a cell. Numbers stay as they are."""
    return cell if _NUMBER.fullmatch(cell) else _FORMULA_START.sub("'", cell)


def _is_data(cells: list[str]) -> bool:
    """A title may hold a number or two, but it holds some text as well."""
    numbers = len(list(filter(_NUMBER.fullmatch, cells)))
    return numbers >= 3 or numbers == len(cells) == 2


def _read_rows(data: bytes, encoding: str) -> tuple[list[_Row], str]:
    rows: list[_Row] = []
    line = 1
    try:
        # Bytes of a legacy code page pass through undecoded, and so return intact in the download.
        text = data.decode(encoding, "surrogateescape")
        # Decimal commas and titles mislead csv.Sniffer, so take what yields most rows of numbers.
        sample = text[:20_000].replace('"', "").splitlines()
        delimiter = max(",;\t| ", key=lambda mark: sum(_is_data(s.split(mark)) for s in sample))
        lines = io.StringIO(text, newline="")
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        for cells in reader:
            if len(cells) > _MAX_COLUMNS or len(rows) == _MAX_ROWS:
                raise BoxFileError(f"Line {line}: {_PAST_LIMIT}")
            if "".join(cells).strip():
                rows.append(_Row(line, cells, delimiter))
            line = reader.line_num + 1
    except (csv.Error, UnicodeDecodeError) as error:
        raise BoxFileError(f"Line {line}: not text, or a stray quotation mark ({error}).") from None
    return rows, delimiter


def _split(rows: list[_Row]) -> tuple[_Row | None, list[_Row]]:
    """The header, if there is one, and the rows of boxes, without titles and comments."""
    first = next((row for row in rows if _is_data(row.filled) and not row.is_comment), None)
    if first is None:
        raise BoxFileError(f"The file has no boxes. Upload a CSV or a .npy of {_EXPECTED}.")
    if first.filled == list("012345"):
        raise first.error("pandas numbers unnamed columns like this. Delete it, or write names.")
    above, width = rows[: rows.index(first)], len(first.cells)
    # A line with a word for each column may be a header, even if we know none of its names.
    headers = [row for row in above if row.count_known() >= 3 or 6 <= len(row.names) <= width]
    header = max(headers, key=lambda r: (r.count_known(), not r.is_comment, r.line), default=None)
    below = rows[rows.index(header or first) :]
    below = [row for row in below if header is None or row.cells != header.cells]
    for row in below:
        if len(row.names) == width and not row.numeric and row.count_known() >= 3:
            raise row.error("a file has one header, above all rows of numbers. Move or delete it.")
    boxes = [row for row in below if not row.is_comment]
    marked = [row for row in boxes if _COMMENT.match(row.filled[0])]
    # Where every box starts like #12, that is how they are labeled.
    if marked and not all(re.match(r"#\S", row.filled[0]) for row in boxes):
        raise marked[0].error("this may be a comment or a box. Delete the line, or remove its #.")
    return header, boxes


def _find_columns(header: _Row | None, rows: list[_Row]) -> list[int]:
    if header is None:
        counts = np.bincount([k for row in rows for k in row.numeric])
        columns = [k for k, count in enumerate(counts) if 2 * count >= len(rows)]
        if len(columns) != len(COLUMNS):
            raise rows[0].error(f"without a header, give just six numbers: {_EXPECTED}.")
        return columns
    meanings = header.meanings()
    for column in COLUMNS:
        if meanings.count(column) != 1:
            fix = f"Name the columns {_EXPECTED}. If the line is a title, delete it."
            raise header.error(f"expected one {column}, got {meanings.count(column)}. {fix}")
    return [meanings.index(column) for column in COLUMNS]


def _read_numbers(rows: list[_Row], columns: list[int], model: list[str]) -> NDArray[np.float64]:
    width = 1 + max(*columns, *(k for k, cell in enumerate(model) if cell.strip()))
    for row in rows:
        # A cell too many or too few shifts the others into the wrong columns.
        if len(row.cells) < width or "".join(row.cells[len(model) :]).strip():
            raise row.error(f"expected {width} cells, one for each column, got {len(row.cells)}.")
        for name, k in zip(COLUMNS, columns, strict=True):
            if k not in row.numeric:
                raise row.error(f"{name} must be a number like 1234.5, got “{row.cells[k]:.40}”.")
    cells = (row.cells[k].strip() for row in rows for k in columns)
    numbers = [float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-")) for cell in cells]
    return np.reshape(numbers, (-1, len(COLUMNS)))


def _refuse_thousands(rows: list[_Row], columns: list[int], delimiter: str) -> None:
    """1,500 has decimals only if the other numbers show that the comma is the decimal mark."""
    cells = [row.cells[k] for row in rows for k in columns]
    certain = "".join(cell for cell in cells if not _MAY_BE_THOUSANDS.fullmatch(cell))
    marks = set(certain) & set(".,") or ({"."} if delimiter != ";" else set())
    decimal_mark = marks.pop() if len(marks) == 1 else None
    for k, cell in enumerate(cells):
        if not (decimal_mark and decimal_mark in cell) and _MAY_BE_THOUSANDS.fullmatch(cell):
            fix = "Use no separator for thousands, or other than three decimals."
            raise rows[k // len(columns)].error(f"“{cell}” may have decimals or thousands. {fix}")


def parse(data: bytes) -> Detections:
    encoding = json.detect_encoding(data)
    rows, delimiter = _read_rows(data, encoding)
    header, body = _split(rows)
    if len(body) > MAX_BOXES:
        raise body[MAX_BOXES].error(_PAST_LIMIT)
    columns = _find_columns(header, body)
    values = _read_numbers(body, columns, header.names if header else body[0].cells)
    _refuse_thousands(body, columns, delimiter)
    if fault := first_fault(values):
        raise body[fault[0]].error(fault[1])
    sources = ", ".join(header.names[k].strip()[:40] if header else str(k + 1) for k in columns)
    reading = f"Read columns {sources} as {', '.join(COLUMNS)}."
    if skipped := len(rows) - len(body) - bool(header):
        reading += f" Lines left out as titles or comments: {skipped:,}."
    certain, possible = summary_rows(values)
    for row, is_summary in zip(body, certain, strict=True):
        if is_summary or _SUMMARY_LABEL.fullmatch(row.filled[0].rstrip(":")):
            fix = "Delete it, or upload a .npy if it is a box."
            raise row.error(f"this looks like a total or an average of other rows. {fix}")
    if possible.any():
        reading += f" Line {body[possible.argmax()].line} may be a total or average, not a box."
    return _Table(values, reading, header, body, columns, delimiter, encoding)
