"""A benchmark's results, as they are stored."""

import datetime
import json
from pathlib import Path
from typing import Any

import torch

from vis4d_ops._runtime import cuda_library

from ..errors import UsageError
from ..info import describe
from . import accuracy_table, speed_table, wording
from .remote.contenders import OURS, OURS_IN_A_GRAPH
from .wording import Report, Result

# Users keep these files. A change that makes older files invalid needs a new version, and a
# migration in `load`.
SPEED, ACCURACY, FORMAT_VERSION = "vis4d-ops-bench", "vis4d-ops-accuracy", 1
_TABLES = {SPEED: speed_table.table, ACCURACY: accuracy_table.table}
NAME_FIELDS = {SPEED: "workload", ACCURACY: "family"}


def _gpu(device: str) -> dict[str, Any]:
    if torch.device(device).type != "cuda":
        return {}
    with torch.cuda.device(device):
        return {"gpu": torch.cuda.get_device_name(), "cuda_kernels": not cuda_library.obstacle()}


def build(kind: str, device: str, threads: int) -> Report:
    """A report with no results yet."""
    return {
        "format": kind,
        "format_version": FORMAT_VERSION,
        "date": datetime.date.today().isoformat(),
        "environment": {**describe(), "device": device, "threads": threads, **_gpu(device)},
        "results": [],
    }


def finished_part(report: Report) -> Report | None:
    """The results with at least one row, marked as incomplete. None if there are no rows."""
    results = [result for result in report["results"] if result["contenders"]]
    return report | {"results": results, "incomplete": True} if results else None


def table(report: Report) -> str:
    text = _TABLES[report["format"]](report)
    if report.get("incomplete"):
        text += "\nincomplete: the run stopped early, and these are the rows that had finished."
    return text


def _reject(constant: str) -> None:
    raise ValueError(constant)


def _can_be_drawn(result: Result, kind: str) -> bool:
    """Checks the fields that the charts need but the tables don't."""
    texts = (result[field] for field in (NAME_FIELDS[kind], "operator", "description", "dtype"))
    times = (row.get("seconds") for row in result["contenders"])
    return (
        all(isinstance(text, str) for text in texts)
        and all(seconds["median"] > 0 for seconds in times if seconds)
        and any(row["contender"] == OURS for row in result["contenders"])
        and (kind == SPEED or result["pairs"] > 0)
    )


def load(path: Path) -> Report:
    try:
        report: Report = json.loads(path.read_bytes(), parse_constant=_reject)
        if report["format"] in _TABLES and report["format_version"] > FORMAT_VERSION:
            raise UsageError(
                f"{path}: format version {report['format_version']} is newer than this release's "
                f"{FORMAT_VERSION}: upgrade vis4d-ops"
            )
        table(report)  # This raises if a field is missing or has the wrong type.
        results = report["results"]
        if results and all(_can_be_drawn(result, report["format"]) for result in results):
            return report
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    except (ValueError, LookupError, TypeError, ArithmeticError, AttributeError, RecursionError):
        pass
    raise UsageError(f"{path}: expected results that `vis4d-ops bench --json` wrote")


def load_together(paths: list[Path]) -> Report:
    reports = [load(path) for path in paths]
    if len({(report["format"], wording.machine(report["environment"])) for report in reports}) > 1:
        raise UsageError(
            "--show joins only results of one kind, times or accuracy, from one machine with the "
            "same versions and threads"
        )
    joined = reports[0] | {"results": [result for each in reports for result in each["results"]]}
    if any(report.get("incomplete") for report in reports):
        joined["incomplete"] = True
    return joined


def ours_is_right(report: Report) -> bool:
    if report["format"] == SPEED:
        rows = [row for result in report["results"] for row in result["contenders"]]
        replays = [row for row in rows if row["contender"] == OURS_IN_A_GRAPH]
        replays_are_right = all(row["seconds"] and not row["check"]["wrong"] for row in replays)
        return replays_are_right and all(map(speed_table.our_seconds, report["results"]))
    totals = accuracy_table.totals_by_contender(report["results"]).items()
    return all(each.is_within_tolerance for name, each in totals if accuracy_table.is_ours(name))
