"""The table of a run that was timed."""

from typing import Any

from . import wording
from .remote.contenders import OURS

_OPTIONAL_COLUMNS = {
    "limit": "the least time that this device could take, and vis4d-ops's time over that.",
    "scaling": "the time on one thread over this time.",
}
_RATES = {
    "float32_fmas": "float32 FMAs",
    "float64_fmas": "float64 FMAs",
    "cached_bytes": "bytes from L1",
    "copied_bytes": "bytes to and from memory",
}


def our_seconds(result: dict[str, Any]) -> dict[str, float] | None:
    return next((row["seconds"] for row in result["contenders"] if row["contender"] == OURS), None)


def verdict(row: dict[str, Any]) -> str:
    if row["error"]:
        return f"failed: {row['error']}"
    check = row["check"]
    if check is None:
        return "another operator, for scale"
    error = "" if check["max_error"] is None else f", max error {check['max_error']:.0e}"
    if check["wrong"]:
        return f"{check['wrong']:,} of {check['checked']:,} wrong{error}"
    return f"all {check['checked']:,} right{error}"


def _times(ratio: float) -> str:
    return f"{wording.three_digits(ratio)}x"


def _cells(row: dict[str, Any], result: dict[str, Any]) -> dict[str, str]:
    """By column. Those that don't apply are left out."""
    seconds, ours = row["seconds"], our_seconds(result)
    cells = {}
    if row["peak_bytes"] is not None:
        cells["peak memory"] = f"{row['peak_bytes'] / 1e6:,.1f} MB"
    if not seconds:
        return cells
    median = seconds["median"]
    cells["median"] = wording.duration(median)
    if row.get("first_call"):
        cells["spread"] = "cold"
    elif seconds["samples"] > 1:
        cells["spread"] = f"{(seconds['q3'] - seconds['q1']) / median:.0%}"
    if ours and row["contender"] != OURS:
        cells["speed-up"] = _times(median / ours["median"])
    if row["contender"] == OURS and (limit := result.get("limit_seconds")):
        cells["limit"] = f"{wording.duration(limit)} ({_times(median / limit)})"
    if alone := row.get("one_thread_seconds"):
        cells["scaling"] = _times(alone["median"] / median)
    return cells


def live_row(row: dict[str, Any], result: dict[str, Any]) -> str:
    """For a run that is under way, so the widths are fixed and the limit is not yet known."""
    cells = _cells(row, result)
    median, speed_up = (cells.get(name, "-") for name in ("median", "speed-up"))
    remark = verdict(row) + ("; one cold call" if row.get("first_call") else "")
    return f"  {wording.contender(row):24} {median:>8} {speed_up:>8}  {remark}"


def title(result: dict[str, Any]) -> str:
    return f"{result['workload']} ({result['dtype']}): {result['description']}"


def _ceilings(rates: dict[str, float]) -> str:
    each = (f"{wording.three_digits(rate / 1e9)} {_RATES[name]}" for name, rate in rates.items())
    return f"ceilings, in 1e9 a second: {', '.join(each)}."


def table(report: dict[str, Any]) -> str:
    results = report["results"]
    filled = {
        name for result in results for row in result["contenders"] for name in _cells(row, result)
    }
    optional = [name for name in _OPTIONAL_COLUMNS if name in filled]
    columns = ["median", "spread", "speed-up", *optional, "peak memory"]
    lines: list[str | list[str]] = [["", *columns, "check"]]
    for result in results:
        lines.append(title(result))
        for row in result["contenders"]:
            cells = _cells(row, result)
            numbers = (cells.get(name, "-") for name in columns)
            lines.append([f"  {wording.contender(row)}", *numbers, verdict(row)])
    legend = ["spread: interquartile range over the median. speed-up: this time over vis4d-ops's."]
    if any(row.get("first_call") for result in results for row in result["contenders"]):
        legend.append(
            "cold: --quick timed only this peer's first call, which can take twice as long as "
            "later ones."
        )
    legend += [f"{name}: {_OPTIONAL_COLUMNS[name]}" for name in optional]
    if "limit" in optional and "ceilings" in report:
        legend.append(_ceilings(report["ceilings"]))
    return wording.page(report["environment"], lines, "\n".join(legend))
