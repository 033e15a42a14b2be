"""The chart of a run that was timed: each peer's time over ours, on a logarithmic scale."""

import math
import re
from collections.abc import Callable

from .. import wording
from ..remote.contenders import OURS, PLAIN
from ..speed_table import our_seconds, speed_up, verdict
from ..wording import Report, Result, Row
from .canvas import BLUE, GREY, INK, LINE, MARGIN, PALE, RED, SILVER, Canvas, wrapped

# The right edges of the descriptions, the names, the longest bar and the page.
_DESCRIPTIONS, _NAMES, _BARS, _WIDTH = 236, 344, 516, 780
_GAP = 7

_Scale = Callable[[float], float]


def _is_wrong(row: Row) -> bool:
    """Whether to draw the row in red. A peer's errors of up to 0.01 get only a remark."""
    check = row["check"]
    if row["error"] or not (check and check["wrong"]):
        return bool(row["error"])
    return row["contender"] == OURS or not 0 < (check["max_error"] or 0) <= 0.01


def _release(row: Row) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", row["version"])]


def _shown(result: Result) -> list[Row]:
    """The newest release of each peer. vis4d-ops gets a row only if it failed."""
    rows = [row for row in result["contenders"] if row["contender"] != OURS or not row["seconds"]]
    names = dict.fromkeys(row["contender"] for row in rows)
    return [max((row for row in rows if row["contender"] == name), key=_release) for name in names]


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
    return f"{wording.percentage(check['wrong'], check['checked'])} of all results off{size}"


def _draw_row(canvas: Canvas, y: float, row: Row, ratio: float | None, x: _Scale) -> None:
    canvas.text(_NAMES, y, wrapped(row["contender"], _NAMES - _DESCRIPTIONS - 6, 1)[0], ha="right")
    is_peer = row["check"] is not None and row["contender"] != PLAIN
    end, number = x(1), ""
    if ratio:
        canvas.bar(x(1), x(ratio), y, RED if _is_wrong(row) else BLUE if is_peer else SILVER)
        end, number = max(end, x(ratio)), _times(ratio)
    elif row["seconds"]:
        number = wording.duration(row["seconds"]["median"])
    canvas.text(end + 4, y, number, weight="bold")
    end += 8 + 6 * len(number)
    color = RED if _is_wrong(row) else GREY
    canvas.text(end, y, wrapped(_remark(row), _WIDTH - MARGIN - end, 1)[0], color)


def _draw_result(canvas: Canvas, result: Result, x: _Scale) -> None:
    canvas.rule(canvas.y - (LINE + _GAP) / 2)
    ours, rows = our_seconds(result), _shown(result)
    canvas.text(MARGIN, canvas.y, wording.operator_title(result["operator"]), weight="bold")
    if ours:
        time = wording.duration(ours["median"]).replace("us", "µs")
        canvas.text(_DESCRIPTIONS, canvas.y, time, INK, ha="right", weight="bold")
    description = f"{result['workload']}: {result['description']}"
    about = wrapped(description, _DESCRIPTIONS - MARGIN + 30, 3)
    for index, line in enumerate(about, 1):
        canvas.text(MARGIN, canvas.y + index * LINE, line, GREY, size=8)
    for index, row in enumerate(rows):
        _draw_row(canvas, canvas.y + index * LINE, row, speed_up(row, result), x)
    if not rows:
        canvas.text(_NAMES, canvas.y, "no peer ran", GREY, ha="right")
    canvas.y += max(len(rows), 1 + len(about)) * LINE + _GAP


def draw(report: Report) -> Canvas:
    results = report["results"]
    shown = [(row, result) for result in results for row in _shown(result)]
    ratios = [ratio for row, result in shown if (ratio := speed_up(row, result))]
    low, high = math.log10(min([1, *ratios])), math.log10(max([10, *ratios]))

    def x(ratio: float) -> float:
        return _NAMES + 6 + (math.log10(ratio) - low) / (high - low) * (_BARS - _NAMES - 6)

    cold = any(row.get("first_call") for row, _ in shown)
    caveat = "; from --quick, so slow peers were timed on their first call" if cold else ""
    canvas = Canvas(_WIDTH, "How many times as long each peer takes as vis4d-ops", report, caveat)
    canvas.y += LINE / 2
    canvas.text(_DESCRIPTIONS, canvas.y, "time of vis4d-ops", GREY, ha="right")
    ticks = [10.0**exponent for exponent in range(math.ceil(low), math.floor(high) + 1)]
    for tick in ticks:
        canvas.text(x(tick), canvas.y, f"{tick:,.12g}x", GREY, ha="center")
    canvas.y += LINE + _GAP / 2
    top = canvas.y - (LINE + _GAP) / 2
    for result in results:
        _draw_result(canvas, result, x)
    bottom = canvas.y - (LINE + _GAP) / 2
    canvas.rule(bottom)
    for tick in ticks:
        canvas.line((x(tick), x(tick)), (top, bottom), GREY if tick == 1 else PALE)
    canvas.y += _GAP / 2
    legend = {
        "a peer (the newest release that ran)": BLUE,
        "a peer with results off by over 0.01": RED,
        "for scale, not a peer": SILVER,
    }
    canvas.legend(legend)
    return canvas
