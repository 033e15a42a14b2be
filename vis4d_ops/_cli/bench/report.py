"""A benchmark's results, as they are stored."""

import datetime
import json
from pathlib import Path
from typing import Any

import torch

from vis4d_ops._runtime import cuda_library

from ..info import describe
from . import accuracy_table, speed_table, wording
from .errors import UsageError
from .remote.contenders import OURS

# Users keep these files. A change that older ones don't fit takes a new version, and a migration
# in `load`.
SPEED, ACCURACY, FORMAT_VERSION = "vis4d-ops-bench", "vis4d-ops-accuracy", 1
_TABLES = {SPEED: speed_table.table, ACCURACY: accuracy_table.table}
_NAME_FIELDS = {SPEED: "workload", ACCURACY: "family"}

Report = dict[str, Any]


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
    """What there is to keep of a run that stopped early."""
    results = [result for result in report["results"] if result["contenders"]]
    return report | {"results": results, "incomplete": True} if results else None


def table(report: Report) -> str:
    text = _TABLES[report["format"]](report)
    if report.get("incomplete"):
        text += "\nincomplete: the run stopped early, and these are the rows that had finished."
    return text


def _reject(constant: str) -> None:
    raise ValueError(constant)


def _is_whole(result: dict[str, Any], kind: str) -> bool:
    """In what the charts need beyond the tables."""
    texts = (result[field] for field in (_NAME_FIELDS[kind], "operator", "description", "dtype"))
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
        table(report)  # meets every field
        results = report["results"]
        if results and all(_is_whole(result, report["format"]) for result in results):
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


def select(report: Report, names: list[str], operators: list[str] | None) -> Report:
    """The named results in the order of the names, or with no names all."""
    field, results = _NAME_FIELDS[report["format"]], report["results"]
    stored = dict.fromkeys(result[field] for result in results)
    for name in names:
        if name not in stored:
            raise UsageError(f"a stored {field} must be one of {', '.join(stored)}, got '{name}'")
    if names:
        results = [result for name in names for result in results if result[field] == name]
    matching = [result for result in results if not operators or result["operator"] in operators]
    if not matching:
        present = ", ".join(sorted({result["operator"] for result in results}))
        raise UsageError(f"--operator leaves nothing to show: these results are for {present}")
    return report | {"results": matching}


def ours_is_right(report: Report) -> bool:
    if report["format"] == SPEED:
        return all(map(speed_table.our_seconds, report["results"]))
    tallies = accuracy_table.tallies(report["results"]).items()
    return all(tally.keeps_our_promise for name, tally in tallies if name.startswith(f"{OURS} "))
