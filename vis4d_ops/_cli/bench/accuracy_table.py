"""The table of an `--accuracy` run."""

from dataclasses import dataclass

from vis4d_ops._testing.hard_cases import GROSS_ERROR

from . import wording
from .remote.contenders import OURS
from .wording import Report, Result, Row

_FAULTS = "off", "NaN", "refused", "crashed"


@dataclass
class Totals:
    """One contender's totals over one or more families."""

    pairs: int = 0
    off: int = 0
    not_finite: int = 0
    refused: int = 0
    crashed: int = 0
    beyond_tolerance: int = 0
    max_error: float | None = None
    reason: str = ""

    def add(self, row: Row, pairs: int) -> None:
        self.pairs += pairs
        check = row["check"]
        if check is None:
            self.crashed += pairs
            self.reason = str(row["error"])
            return
        self.off += check["off"]
        self.not_finite += check["not_finite"]
        self.refused += check["refused"]
        self.beyond_tolerance += check["beyond_tolerance"]
        self.reason = self.reason or str(check["refusal"] or "")
        if check["max_error"] is not None:
            self.max_error = max(self.max_error or 0.0, check["max_error"])

    @property
    def is_within_tolerance(self) -> bool:
        return not (self.beyond_tolerance or self.not_finite or self.refused or self.crashed)

    @property
    def largest_error(self) -> str:
        if not self.max_error:
            return "-" if self.max_error is None else "0"
        return f"{self.max_error:.2g}" if 0.01 <= self.max_error < 100 else f"{self.max_error:.0e}"


def totals_by_contender(results: list[Result]) -> dict[str, Totals]:
    """The keys are the contenders' names and versions."""
    found: dict[str, Totals] = {}
    for result in results:
        # A release that is in two environments counts once.
        for name, row in {wording.contender(row): row for row in result["contenders"]}.items():
            found.setdefault(name, Totals()).add(row, result["pairs"])
    return found


def is_ours(name: str) -> bool:
    return name.startswith(f"{OURS} ")


def grouped(results: list[Result], field: str) -> dict[str, list[Result]]:
    groups: dict[str, list[Result]] = {}
    for result in results:
        groups.setdefault(result[field], []).append(result)
    return groups


def _rows(results: list[Result]) -> list[list[str]]:
    rows = []
    all_pairs = sum(result["pairs"] for result in results)
    for name, totals in totals_by_contender(results).items():
        remarks = [totals.reason] if totals.reason and len(results) == 1 else []
        if totals.pairs < all_pairs:
            remarks.append(f"of the {totals.pairs:,} pairs that it can take")
        if is_ours(name):
            remarks.append("as promised" if totals.is_within_tolerance else "NOT AS PROMISED")
        counts = totals.off, totals.not_finite, totals.refused, totals.crashed
        rates = (wording.percentage(count, totals.pairs) if count else "-" for count in counts)
        rows.append([f"  {name}", totals.largest_error, *rates, "; ".join(remarks)])
    return rows


def live_row(row: Row, result: Result) -> str:
    """The row as it appears during the run, with labels in place of column headings."""
    name, error, *rates, remark = _rows([result | {"contenders": [row]}])[0]
    faults = (f"{s} {label}" for s, label in zip(rates, _FAULTS, strict=True) if s != "-")
    return f"{name:26} " + ", ".join(filter(None, [f"max error {error}", *faults, remark]))


def title(result: Result) -> str:
    size = f"{result['pairs']:,} pairs, {result['dtype']}"
    return f"{result['family']} ({size}): {result['description']}"


def table(report: Report) -> str:
    lines: list[str | list[str]] = [["", "max error", *_FAULTS, ""]]
    summary: list[str | list[str]] = []
    for operator, of_operator in grouped(report["results"], "operator").items():
        for group, results in grouped(of_operator, "group").items():
            heading = f"{wording.operator_title(operator)}, {group}"
            lines.append(f"== {heading}")
            for result in results:
                lines += [title(result), *_rows([result])]
            if len(results) > 1:
                pairs = sum(result["pairs"] for result in results)
                summary += [f"{heading} ({pairs:,} pairs)", *_rows(results)]
    if summary:
        lines += ["", "== In all", lines[0], *summary]
    legend = (
        f"off: the share of pairs whose IoU is over {GROSS_ERROR} from the exact one. "
        "NaN includes infinities.\nA crash costs the whole family. Only answers count towards "
        "max error."
    )
    return wording.page(report["environment"], lines, legend)
