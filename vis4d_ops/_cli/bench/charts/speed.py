"""The chart of a run that was timed: each peer's time over ours, on a logarithmic scale."""

import math
import re
from collections.abc import Callable
from typing import Any

from .. import wording
from ..remote.contenders import OURS, PLAIN
from ..report import Report
from ..speed_table import our_seconds, verdict
from .sheet import BLUE, GREY, INK, LINE, MARGIN, PALE, RED, SILVER, Sheet, wrapped

Row = dict[str, Any]

# Where the descriptions end, the names end, the longest bar ends and the page ends.
_DESCRIPTIONS, _NAMES, _BARS, _WIDTH = 236, 344, 516, 780
_GAP = 7


def _is_wrong(row: Row) -> bool:
    """A peer's rounding, though beyond our tolerance, gets a remark but no colour."""
    check = row["check"]
    if row["error"] or not (check and check["wrong"]):
        return bool(row["error"])
    return row["contender"] == OURS or not 0 < (check["max_error"] or 0) <= 0.01


def _release(row: Row) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", row["version"])]


def _shown(result: dict[str, Any]) -> list[Row]:
    """Each peer in its newest release, and ours only if it has no time to compare with."""
    rows = [row for row in result["contenders"] if row["contender"] != OURS or not row["seconds"]]
    names = dict.fromkeys(row["contender"] for row in rows)
    return [max((row for row in rows if row["contender"] == name), key=_release) for name in names]


def _ratio(row: Row, result: dict[str, Any]) -> float | None:
    ours = our_seconds(result)
    return row["seconds"]["median"] / ours["median"] if ours and row["seconds"] else None


def _times(ratio: float) -> str:
    rounded = float(f"{ratio:.2g}")
    return f"{rounded:,.0f}x" if rounded >= 10 else f"{rounded:#.2g}x"


def _remark(row: Row) -> str:
    if row["error"] or row["check"] is None:
        return verdict(row)
    check = row["check"]
    if not check["wrong"]:
        return ""
    size = "" if check["max_error"] is None else f", by up to {check['max_error']:.1g}"
    return f"{wording.share(check['wrong'], check['checked'])} of all results off{size}"


def _draw_row(
    sheet: Sheet, y: float, row: Row, ratio: float | None, x: Callable[..., float]
) -> None:
    sheet.text(_NAMES, y, wrapped(row["contender"], _NAMES - _DESCRIPTIONS - 6, 1)[0], ha="right")
    is_peer = row["check"] is not None and row["contender"] != PLAIN
    end, number = x(1), ""
    if ratio:
        sheet.bar(x(1), x(ratio), y, RED if _is_wrong(row) else BLUE if is_peer else SILVER)
        end, number = max(end, x(ratio)), _times(ratio)
    elif row["seconds"]:
        number = wording.duration(row["seconds"]["median"])
    sheet.text(end + 4, y, number, weight="bold")
    end += 8 + 6 * len(number)
    sheet.text(
        end, y, wrapped(_remark(row), _WIDTH - MARGIN - end, 1)[0], RED if _is_wrong(row) else GREY
    )


def _draw_result(sheet: Sheet, result: dict[str, Any], x: Callable[..., float]) -> None:
    sheet.rule(sheet.y - (LINE + _GAP) / 2)
    ours, rows = our_seconds(result), _shown(result)
    sheet.text(MARGIN, sheet.y, wording.operator_title(result["operator"]), weight="bold")
    if ours:
        time = wording.duration(ours["median"]).replace("us", "µs")
        sheet.text(_DESCRIPTIONS, sheet.y, time, INK, ha="right", weight="bold")
    about = wrapped(
        f"{result['workload']}: {result['description']}", _DESCRIPTIONS - MARGIN + 30, 3
    )
    for index, line in enumerate(about, 1):
        sheet.text(MARGIN, sheet.y + index * LINE, line, GREY, size=8)
    for index, row in enumerate(rows):
        _draw_row(sheet, sheet.y + index * LINE, row, _ratio(row, result), x)
    if not rows:
        sheet.text(_NAMES, sheet.y, "no peer ran", GREY, ha="right")
    sheet.y += max(len(rows), 1 + len(about)) * LINE + _GAP


def draw(report: Report) -> Sheet:
    results = report["results"]
    ratios = [
        ratio for result in results for row in _shown(result) if (ratio := _ratio(row, result))
    ]
    low, high = math.log10(min([1, *ratios])), math.log10(max([10, *ratios]))

    def x(ratio: float) -> float:
        return _NAMES + 6 + (math.log10(ratio) - low) / (high - low) * (_BARS - _NAMES - 6)

    dtypes = ", ".join(dict.fromkeys(result["dtype"] for result in results))
    cold = any(row.get("first_call") for result in results for row in _shown(result))
    caveat = "; from --quick, so slow peers were timed on their first call" if cold else ""
    sheet = Sheet(
        _WIDTH,
        "How many times as long each peer takes as vis4d-ops",
        f"{wording.machine(report['environment'])}; {dtypes}{caveat}",
    )
    sheet.y += LINE / 2
    sheet.text(_DESCRIPTIONS, sheet.y, "time of vis4d-ops", GREY, ha="right")
    ticks = [10.0**exponent for exponent in range(math.ceil(low), math.floor(high) + 1)]
    for tick in ticks:
        sheet.text(x(tick), sheet.y, f"{tick:,.12g}x", GREY, ha="center")
    sheet.y += LINE + _GAP / 2
    top = sheet.y - (LINE + _GAP) / 2
    for result in results:
        _draw_result(sheet, result, x)
    bottom = sheet.y - (LINE + _GAP) / 2
    sheet.rule(bottom)
    for tick in ticks:
        sheet.line((x(tick), x(tick)), (top, bottom), GREY if tick == 1 else PALE)
    sheet.y += _GAP / 2
    sheet.legend(
        {
            "a peer (the newest release that ran)": BLUE,
            "a peer with results off by over 0.01": RED,
            "for scale, not a peer": SILVER,
        }
    )
    return sheet
