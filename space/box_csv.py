"""Reads the boxes in a CSV, or says which line is wrong or ambiguous and how to fix it."""

import csv
import io
import json
import re

import numpy as np
from column_names import has_a_name, meaning
from csv_table import NUMBER, Table
from detections import COLUMNS, MAX_BOXES, BoxFileError, first_fault, summary_rows

_MAX_COLUMNS, _MAX_ROWS = 100, 2 * MAX_BOXES
_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?])")  # A spreadsheet's #DIV/0! is no comment.
_WORD_AND_UNIT = re.compile(r"\w[^\s,;|]*(?: +[(\[]\w+[)\]])?")
_MAY_BE_THOUSANDS = re.compile(r"[-+\u2212]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_SUMMARY_LABEL = re.compile(r"(?i)(grand |sub)?totals?|sum|average|mean|median|m(in|ax)(imum)?")
_EXPECTED = f"{', '.join(COLUMNS)}, for 2D boxes with the angle in degrees"
_NAME_THEM = f"Name all columns in one line above the boxes: {_EXPECTED}. Or delete this line."
_PAST_LIMIT = f"the file is past the limit of {MAX_BOXES:,} boxes or {_MAX_COLUMNS} columns."


class _Row:
    def __init__(self, line: int, cells: list[str], delimiter: str) -> None:
        self.line, self.cells, self.text = line, cells, delimiter.join(cells)
        self.filled = [cell.strip() for cell in cells if cell.strip()]
        self.numeric = [k for k, cell in enumerate(cells) if NUMBER.fullmatch(cell)]
        self.is_comment = bool(_COMMENT.match(self.filled[0]))
        self.has_columns = len(self.filled) >= 6 and (delimiter != " " or " " in "".join(cells))
        # numpy.savetxt writes a header as it was typed, so all its names may be in one cell.
        self.names = cells if self.has_columns else _WORD_AND_UNIT.findall(self.text)

    def meanings(self) -> list[str]:
        return [meaning(name) for name in self.names[:_MAX_COLUMNS]]

    def count_known(self) -> int:
        return len(set(self.meanings()) & set(COLUMNS))

    def may_be_header(self) -> bool:
        is_prose = len(self.names) < 6 or (self.is_comment and not self.has_columns)
        return has_a_name(self.text) or not is_prose

    def error(self, problem: str) -> BoxFileError:
        return BoxFileError(f"Line {self.line}: {problem} The line reads “{self.text:.100}”.")


def _numbers_in(cells: list[str]) -> int:
    return sum(bool(NUMBER.fullmatch(cell.lstrip("#"))) for cell in cells)


def _read_rows(data: bytes, encoding: str) -> tuple[list[_Row], str]:
    rows: list[_Row] = []
    line = 1
    try:
        # Bytes of a legacy code page pass through undecoded, and so return intact in the download.
        text = data.decode(encoding, "surrogateescape")
        # Decimal commas and titles mislead csv.Sniffer, so count rows of numbers per delimiter.
        sample = text[:20_000].replace('"', "").splitlines()
        delimiter = max(",;\t| ", key=lambda d: sum(_numbers_in(s.split(d)) >= 5 for s in sample))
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
    """Returns the header, if any, and the boxes. Skips other lines only if they can't be either."""
    for row in rows:
        if row.is_comment and _numbers_in(row.names) >= 6:
            raise row.error("this may be a comment or a box. Delete the line, or remove its #.")
    first = next((row for row in rows if len(row.numeric) >= 5 and not row.is_comment), None)
    if first is None:
        raise BoxFileError(f"The file has no boxes. Upload a CSV or a .npy of {_EXPECTED}.")
    if first.filled == list("012345"):
        raise first.error("pandas numbers unnamed columns like this. Delete it, or write names.")
    headers = [row for row in rows if row.line < first.line and row.may_be_header()]
    header = max(headers, key=lambda row: (row.count_known(), not row.is_comment), default=None)
    top = header or next(row for row in rows if row.numeric and not row.is_comment)
    rest = [row for row in rows if header is None or row.cells != header.cells]
    boxes = [row for row in rest if row.line >= top.line and not row.is_comment]
    for row in (row for row in rest if row.is_comment or row.line < top.line):
        competes = header is None or sorted(row.meanings()) == sorted(header.meanings())
        if (competes or first.line < row.line < boxes[-1].line) and row.may_be_header():
            raise row.error(f"this may be a misplaced or a second header. {_NAME_THEM}")
    return header, boxes


def _fits(row: _Row, template: list[str]) -> bool:
    """An extra or missing cell may shift the columns, so only empty final cells may differ."""
    return not "".join(row.cells[len(template) :] + template[len(row.cells) :]).strip()


def _find_columns(header: _Row | None, rows: list[_Row]) -> tuple[list[int], list[str]]:
    """The indices of the six columns, and a template row that gives the number of cells."""
    if header is None:
        template = max(rows, key=lambda row: len(row.numeric))
        if len(template.numeric) != len(COLUMNS):
            raise template.error(f"without a header, give just six numbers: {_EXPECTED}.")
        return template.numeric, template.cells
    meanings = header.meanings()
    for column in COLUMNS:
        if meanings.count(column) != 1:
            raise header.error(f"expected one {column}, got {meanings.count(column)}. {_NAME_THEM}")
    if not any(_fits(row, header.names) for row in rows):
        counts = f"{len(header.names)} names for {len(rows[0].cells)} columns"
        raise header.error(f"the header has {counts}. Write one name for each, and nothing else.")
    return [meanings.index(column) for column in COLUMNS], header.names


def _read_numbers(
    rows: list[_Row], columns: list[int], template: list[str], delimiter: str
) -> list[float]:
    for row in rows:
        if not _fits(row, template):
            raise row.error(
                f"expected {len(template)} cells, got {len(row.cells)}. Fix or delete it."
            )
        for name, k in zip(COLUMNS, columns, strict=True):
            if k not in row.numeric:
                raise row.error(f"{name} must be a number like 1234.5, got “{row.cells[k]:.40}”.")
    cells = [row.cells[k].strip() for row in rows for k in columns]
    # 1,500 has decimals only if the other numbers show that the comma is the decimal mark.
    clear = "".join(cell for cell in cells if not _MAY_BE_THOUSANDS.fullmatch(cell))
    marks = set(clear) & set(".,") or ({"."} if delimiter != ";" else set())
    for k, cell in enumerate(cells):
        if _MAY_BE_THOUSANDS.fullmatch(cell) and marks != {cell[-4]}:
            fix = "Use no separator for thousands, or other than three decimals."
            raise rows[k // len(COLUMNS)].error(f"“{cell}” may have decimals or thousands. {fix}")
    return [float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-")) for cell in cells]


def parse(data: bytes) -> Table:
    encoding = json.detect_encoding(data)
    rows, delimiter = _read_rows(data, encoding)
    header, boxes = _split(rows)
    if len(boxes) > MAX_BOXES:
        raise boxes[MAX_BOXES].error(_PAST_LIMIT)
    columns, template = _find_columns(header, boxes)
    values = np.reshape(_read_numbers(boxes, columns, template, delimiter), (-1, len(COLUMNS)))
    if fault := first_fault(values):
        raise boxes[fault[0]].error(fault[1])
    certain, possible = summary_rows(values)
    for row, is_summary in zip(boxes, certain, strict=True):
        if is_summary or _SUMMARY_LABEL.fullmatch(row.filled[0].rstrip(":")):
            fix = "Delete it, or upload a .npy if it is a box."
            raise row.error(f"this looks like a total or an average of other rows. {fix}")
    sources = ", ".join(template[k].strip()[:40] if header else str(k + 1) for k in columns)
    reading = f"Read columns {sources} as {', '.join(COLUMNS)}."
    if skipped := len(rows) - len(boxes) - bool(header):
        reading += f" Lines left out as titles or comments: {skipped:,}."
    if possible.any():
        reading += f" Line {boxes[possible.argmax()].line} may be a total or average, not a box."
    cells = [(row.line, row.cells) for row in boxes]
    names = header.cells if header else None
    return Table(values, reading, names, cells, columns, delimiter, encoding)
