"""A benchmark's results: the stored format, and the table."""

import datetime
import json
from pathlib import Path
from typing import Any

import torch

from .. import _cuda_library
from .._info import describe
from .errors import UsageError
from .remote.contenders import OURS

# Users keep these files. A change that older ones don't fit takes a new version, and a migration
# in `load`.
FORMAT, FORMAT_VERSION = "vis4d-ops-bench", 1

Report = dict[str, Any]


def _gpu(device: str) -> dict[str, Any]:
    if torch.device(device).type != "cuda":
        return {}
    with torch.cuda.device(device):
        return {"gpu": torch.cuda.get_device_name(), "cuda_kernels": not _cuda_library.obstacle()}


def build(results: list[dict[str, Any]], device: str, threads: int) -> Report:
    return {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "date": datetime.date.today().isoformat(),
        "environment": {**describe(), "device": device, "threads": threads, **_gpu(device)},
        "results": results,
    }


def load(path: Path) -> Report:
    try:
        report: Report = json.loads(path.read_bytes())
        if report["format"] == FORMAT and report["format_version"] > FORMAT_VERSION:
            raise UsageError(
                f"{path}: format version {report['format_version']} is newer than this release's "
                f"{FORMAT_VERSION}: upgrade vis4d-ops"
            )
        table(report)  # meets every field
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    except (ValueError, LookupError, TypeError, ArithmeticError):
        raise UsageError(f"{path}: expected results that `vis4d-ops bench --json` wrote") from None
    return report


def ours_is_right(report: Report) -> bool:
    rows = (row for result in report["results"] for row in result["contenders"])
    return all(row["seconds"] for row in rows if row["contender"] == OURS)


def _three_digits(number: float) -> str:
    return f"{number:,.0f}" if number >= 100 else f"{number:#.3g}".rstrip(".")


def _scaled(number: float, units: list[str]) -> str:
    while number >= 1000 and len(units) > 1:
        number, units = number / 1000, units[1:]
    return f"{_three_digits(number)} {units[0]}"


def _verdict(row: dict[str, Any]) -> str:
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
        timing[0] = _scaled(seconds["median"] * 1e6, ["us", "ms", "s"])
        if seconds["samples"] > 1:
            timing[1] = f"{(seconds['q3'] - seconds['q1']) / seconds['median']:.0%}"
        if ours and row["contender"] != OURS:
            timing[2] = f"{_three_digits(seconds['median'] / ours['median'])}x"
    memory = "-" if peak is None else f"{peak / 1e6:,.1f} MB"
    name = f"  {row['contender']} {row['version'].split('+')[0]}"
    return [name, *timing, memory, _verdict(row)]


def table(report: Report) -> str:
    """Titles stand on lines of their own. Every other line is a row of cells."""
    lines: list[str | list[str]] = [["", "median", "spread", "speed-up", "peak memory", "check"]]
    for result in report["results"]:
        lines.append(f"{result['workload']} ({result['dtype']}): {result['description']}")
        rows = result["contenders"]
        ours = next((row["seconds"] for row in rows if row["contender"] == OURS), None)
        lines += [_cells(row, ours) for row in rows]
        if ours and (limit := result.get("limit_seconds")):
            time = _scaled(limit * 1e6, ["us", "ms", "s"])
            share = f"vis4d-ops reaches {limit / ours['median']:.0%} of it"
            lines.append(["  the device's limit", time, "-", "-", "-", share])
    widths = [max(len(line[k]) for line in lines if isinstance(line, list)) for k in range(5)]

    def aligned(cells: list[str]) -> str:
        numbers = (cell.rjust(width) for cell, width in zip(cells[1:5], widths[1:], strict=True))
        return "  ".join([cells[0].ljust(widths[0]), *numbers, cells[5]])

    where = report["environment"]
    return "\n".join(
        [
            f"vis4d-ops {where['version']}, torch {where['torch']}, {where['processor']}; "
            f"device {where['device']}, {where['instruction_set']}, threads: {where['threads']}"
            + (f", {where['gpu']}" if "gpu" in where else "")
            + (" without the CUDA kernels" if where.get("cuda_kernels") is False else "")
            + (", libtorch extension" if where.get("libtorch") else "")
            + (
                ""
                if where["openmp"] or where.get("libtorch")
                else " (ours has 1: built without OpenMP)"
            ),
            "",
            *(line if isinstance(line, str) else aligned(line) for line in lines),
            "",
            "spread: interquartile range over the median. speed-up: this time over vis4d-ops's.",
        ]
    )
