"""From a CSV's text to rows of cells and to numbers, and back, in any locale's spelling."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from detections import BoxFileError

_DELIMITERS = ",;\t| "
_SAMPLE_ROWS = 100
_NUMBER = re.compile(
    r"\s*[-+\u2212]?(?:[0-9]+(?:[.,][0-9]+|\.)?|[.,][0-9]+)(?:[eE][-+]?[0-9]+)?\s*"
)
_MAY_BE_THOUSANDS = re.compile(r"\s*[-+\u2212]?[1-9][0-9]{0,2}[.,][0-9]{3}\s*")
# Also after a separator in a cell: a spreadsheet of another locale starts a new cell there.
_FORMULA_START = re.compile(r'^(?=[\t\r]|\s*[=+\-@])|(?<=[,;\t\r\n])(?="?[=+\-@])')


class Row(NamedTuple):
    line: int
    cells: list[str]

    def count_numbers(self) -> int:
        return sum(map(is_number, self.cells))

    def width(self) -> int:
        """Without the empty cells at the end."""
        return max(k for k, cell in enumerate(self.cells, 1) if cell.strip())

    def error(self, message: str) -> BoxFileError:
        return BoxFileError(f"Line {self.line}: {message}")


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def to_number(cell: str) -> float:
    return float(cell.strip().replace(",", ".").replace("\u2212", "-"))


def shorten(text: str, length: int = 40) -> str:
    return text if len(text) <= length else text[:length] + "…"


def rows(text: str, delimiter: str) -> Iterator[Row]:
    """Those that aren't blank."""
    lines = io.StringIO(text, newline="")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            if "".join(cells).strip():
                yield Row(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        raise BoxFileError(f"Line {line}: check its quotation marks ({error}).") from None


def find_delimiter(text: str) -> str:
    """The one that yields rows of numbers. `csv.Sniffer` is misled by decimal commas and titles."""

    def merit(delimiter: str) -> tuple[int, int]:
        sample: list[Row] = []
        with suppress(BoxFileError):
            for row in islice(rows(text[:100_000], delimiter), _SAMPLE_ROWS):
                sample.append(row)
        counts = [row.count_numbers() for row in sample]
        return max(counts, default=0) >= 5, sum(count >= 3 for count in counts)

    return max(_DELIMITERS, key=merit)


def check_decimal_mark(table: list[Row], columns: list[int], delimiter: str) -> None:
    """Refuses numbers in which a comma or a point might separate thousands."""
    first: dict[str, tuple[Row, str]] = {}
    certain = False
    for row in table:
        for cell in (row.cells[column] for column in columns):
            if mark := "," if "," in cell else "." if "." in cell else None:
                first.setdefault(mark, (row, cell))
                certain = certain or not _MAY_BE_THOUSANDS.fullmatch(cell)
    if len(first) == 2:
        (earlier, one), (row, other) = first.values()
        raise row.error(
            f"“{shorten(other)}” and “{shorten(one)}” in line {earlier.line} mix commas and "
            "points. Use one decimal mark, and no separator for thousands."
        )
    for mark, (row, cell) in first.items():
        if not certain and (mark == "," or delimiter == ";"):
            raise row.error(
                f"“{shorten(cell)}” may have decimals or thousands. Write numbers with no "
                "separator for thousands, or with other than three decimals."
            )


def as_text(cell: str) -> str:
    """An apostrophe keeps a spreadsheet from running a cell. Numbers stay as they are."""
    return cell if is_number(cell) else _FORMULA_START.sub("'", cell)
