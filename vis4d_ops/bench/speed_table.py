"""The table of a run that was timed."""

from typing import Any

from . import wording
from .remote.contenders import OURS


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


def _cells(row: dict[str, Any], ours: dict[str, float] | None) -> list[str]:
    seconds, peak = row["seconds"], row["peak_bytes"]
    timing = ["-"] * 3
    if seconds:
        timing[0] = wording.duration(seconds["median"])
        if seconds["samples"] > 1:
            timing[1] = f"{(seconds['q3'] - seconds['q1']) / seconds['median']:.0%}"
        if ours and row["contender"] != OURS:
            timing[2] = f"{wording.three_digits(seconds['median'] / ours['median'])}x"
    memory = "-" if peak is None else f"{peak / 1e6:,.1f} MB"
    return [f"  {wording.contender(row)}", *timing, memory, verdict(row)]


def table(report: dict[str, Any]) -> str:
    lines: list[str | list[str]] = [["", "median", "spread", "speed-up", "peak memory", "check"]]
    for result in report["results"]:
        lines.append(f"{result['workload']} ({result['dtype']}): {result['description']}")
        ours = our_seconds(result)
        lines += [_cells(row, ours) for row in result["contenders"]]
        if ours and (limit := result.get("limit_seconds")):
            share = f"vis4d-ops reaches {limit / ours['median']:.0%} of it"
            lines.append(["  the device's limit", wording.duration(limit), "-", "-", "-", share])
    legend = "spread: interquartile range over the median. speed-up: this time over vis4d-ops's."
    return wording.page(report["environment"], lines, legend)
