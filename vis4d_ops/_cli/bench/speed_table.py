"""The table of a run that was timed."""

from . import wording
from .remote.contenders import OURS
from .wording import Report, Result, Row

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


def our_seconds(result: Result) -> dict[str, float] | None:
    return next((row["seconds"] for row in result["contenders"] if row["contender"] == OURS), None)


def speed_up(row: Row, result: Result) -> float | None:
    """The row's time divided by that of vis4d-ops, if both have one."""
    ours = our_seconds(result)
    return row["seconds"]["median"] / ours["median"] if ours and row["seconds"] else None


def verdict(row: Row) -> str:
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


def _cells(row: Row, result: Result) -> dict[str, str]:
    """The row's text by column, without the columns that don't apply to it."""
    seconds = row["seconds"]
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
    if row["contender"] != OURS and (ratio := speed_up(row, result)):
        cells["speed-up"] = _times(ratio)
    if row["contender"] == OURS and (limit := result.get("limit_seconds")):
        cells["limit"] = f"{wording.duration(limit)} ({_times(median / limit)})"
    if alone := row.get("one_thread_seconds"):
        cells["scaling"] = _times(alone["median"] / median)
    return cells


def live_row(row: Row, result: Result) -> str:
    """The row as it appears during the run, with fixed widths, and before the limit is known."""
    cells = _cells(row, result)
    median, ratio = (cells.get(name, "-") for name in ("median", "speed-up"))
    remark = verdict(row) + ("; one cold call" if row.get("first_call") else "")
    return f"  {wording.contender(row):24} {median:>8} {ratio:>8}  {remark}"


def title(result: Result) -> str:
    return f"{result['workload']} ({result['dtype']}): {result['description']}"


def _ceilings(rates: dict[str, float]) -> str:
    each = (f"{wording.three_digits(rate / 1e9)} {_RATES[name]}" for name, rate in rates.items())
    return f"ceilings, in 1e9 a second: {', '.join(each)}."


def table(report: Report) -> str:
    results = report["results"]
    rows = [_cells(row, result) for result in results for row in result["contenders"]]
    optional = [name for name in _OPTIONAL_COLUMNS if any(name in cells for cells in rows)]
    columns = ["median", "spread", "speed-up", *optional, "peak memory"]
    lines: list[str | list[str]] = [["", *columns, "check"]]
    for result in results:
        lines.append(title(result))
        for row in result["contenders"]:
            cells = _cells(row, result)
            numbers = (cells.get(name, "-") for name in columns)
            lines.append([f"  {wording.contender(row)}", *numbers, verdict(row)])
    legend = ["spread: interquartile range over the median. speed-up: this time over vis4d-ops's."]
    if any(cells.get("spread") == "cold" for cells in rows):
        legend.append(
            "cold: --quick timed only this peer's first call, which can take twice as long as "
            "later ones."
        )
    legend += [f"{name}: {_OPTIONAL_COLUMNS[name]}" for name in optional]
    if "limit" in optional and "ceilings" in report:
        legend.append(_ceilings(report["ceilings"]))
    return wording.page(report["environment"], lines, "\n".join(legend))
