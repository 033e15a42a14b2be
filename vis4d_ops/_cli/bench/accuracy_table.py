"""The table of an `--accuracy` run."""

from dataclasses import dataclass
from typing import Any

from vis4d_ops._testing.hard_cases import GROSS_ERROR

from . import wording
from .remote.contenders import OURS

Result = dict[str, Any]

_FAULTS = "off", "NaN", "refused", "crashed"


@dataclass
class Tally:
    """What one contender made of the pairs of one family, or of several."""

    pairs: int = 0
    off: int = 0
    not_finite: int = 0
    refused: int = 0
    crashed: int = 0
    beyond_tolerance: int = 0
    max_error: float | None = None
    reason: str = ""

    def add(self, row: dict[str, Any], pairs: int) -> None:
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
    def keeps_our_promise(self) -> bool:
        return not (self.beyond_tolerance or self.not_finite or self.refused or self.crashed)

    @property
    def largest_error(self) -> str:
        if not self.max_error:
            return "-" if self.max_error is None else "0"
        return f"{self.max_error:.2g}" if 0.01 <= self.max_error < 100 else f"{self.max_error:.0e}"


def tallies(results: list[Result]) -> dict[str, Tally]:
    """By each contender's name and version."""
    found: dict[str, Tally] = {}
    for result in results:
        # A release that is in two environments counts once.
        for name, row in {wording.contender(row): row for row in result["contenders"]}.items():
            found.setdefault(name, Tally()).add(row, result["pairs"])
    return found


def grouped(results: list[Result], field: str) -> dict[str, list[Result]]:
    groups: dict[str, list[Result]] = {}
    for result in results:
        groups.setdefault(result[field], []).append(result)
    return groups


def _rows(results: list[Result]) -> list[list[str]]:
    rows = []
    all_pairs = sum(result["pairs"] for result in results)
    for name, tally in tallies(results).items():
        remarks = [tally.reason] if tally.reason and len(results) == 1 else []
        if tally.pairs < all_pairs:
            remarks.append(f"of the {tally.pairs:,} pairs that it can take")
        if name.startswith(f"{OURS} "):
            remarks.append("as promised" if tally.keeps_our_promise else "NOT AS PROMISED")
        counts = tally.off, tally.not_finite, tally.refused, tally.crashed
        shares = (wording.share(count, tally.pairs) if count else "-" for count in counts)
        rows.append([f"  {name}", tally.largest_error, *shares, "; ".join(remarks)])
    return rows


def live_row(row: dict[str, Any], result: Result) -> str:
    """For a run that is under way, where a row has no heading above it."""
    name, error, *shares, remark = _rows([result | {"contenders": [row]}])[0]
    faults = (f"{s} {label}" for s, label in zip(shares, _FAULTS, strict=True) if s != "-")
    return f"{name:26} " + ", ".join(filter(None, [f"max error {error}", *faults, remark]))


def title(result: Result) -> str:
    size = f"{result['pairs']:,} pairs, {result['dtype']}"
    return f"{result['family']} ({size}): {result['description']}"


def table(report: dict[str, Any]) -> str:
    lines: list[str | list[str]] = [["", "max error", *_FAULTS, ""]]
    totals: list[str | list[str]] = []
    for operator, of_operator in grouped(report["results"], "operator").items():
        for group, results in grouped(of_operator, "group").items():
            heading = f"{wording.operator_title(operator)}, {group}"
            lines.append(f"== {heading}")
            for result in results:
                lines += [title(result), *_rows([result])]
            if len(results) > 1:
                pairs = sum(result["pairs"] for result in results)
                totals += [f"{heading} ({pairs:,} pairs)", *_rows(results)]
    if totals:
        lines += ["", "== In all", lines[0], *totals]
    legend = (
        f"off: the share of pairs whose IoU is over {GROSS_ERROR} from the exact one. "
        "NaN includes infinities.\nA crash costs the whole family. Only answers count towards "
        "max error."
    )
    return wording.page(report["environment"], lines, legend)
