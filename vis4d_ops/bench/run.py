"""Checks and times each contender on each workload."""

import tempfile
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from . import speed_table
from .cases import Case, Workload
from .entrants import Entrant, Settings, find_all
from .errors import WorkerError
from .limits import Limits
from .progress import Progress
from .remote.contenders import OURS, OURS_ON_CPU, YARDSTICKS
from .work import least_work


def _takes(entrant: Entrant, workload: Workload) -> bool:
    return workload.entry in entrant.operators and (
        workload.peers is None or entrant.name in (OURS, OURS_ON_CPU, *workload.peers)
    )


def _dtype_name(workload: Workload, settings: Settings) -> str:
    return str(settings.dtype or workload.dtype).removeprefix("torch.")


def _measure(
    entrant: Entrant, workload: Workload, case: Case, inputs: Path, settings: Settings
) -> dict[str, Any]:
    row = entrant.identity()
    row |= dict.fromkeys(["check", "seconds", "peak_bytes", "error"])
    outputs = inputs.with_name("outputs.npz")
    try:
        row |= entrant.request(
            "run",
            settings,
            entry=workload.entry,
            inputs=str(inputs),
            outputs=str(outputs),
            dtype=_dtype_name(workload, settings),
        )
        if entrant.name not in YARDSTICKS:
            with np.load(outputs) as results:
                row["check"] = asdict(case.judge(list(results.values())))
        # A peer's wrong answers are shown beside its time. Ours get no time.
        if entrant.name != OURS or row["check"]["wrong"] == 0:
            samples = entrant.process.request("time", seconds=settings.seconds)["samples"]
            quartiles = np.percentile(samples, [25, 50, 75]).tolist()
            row["seconds"] = dict(zip(["q1", "median", "q3"], quartiles, strict=True))
            row["seconds"]["samples"] = len(samples)
    except WorkerError as error:
        row["error"] = str(error)
    return row


def _measure_with_scaling(
    entrant: Entrant, workload: Workload, case: Case, inputs: Path, settings: Settings
) -> dict[str, Any]:
    """A failure on one thread is the row's, too."""
    alone = _measure(entrant, workload, case, inputs, replace(settings, threads=1))
    if not alone["seconds"]:
        return alone
    row = _measure(entrant, workload, case, inputs, settings)
    return row | {"one_thread_seconds": alone["seconds"]}


def _add_limit(result: dict[str, Any], least_times: Callable[[], dict[str, float]]) -> None:
    parts = least_times()
    # A core can overlap the parts.
    result |= {"limit_seconds": max(parts.values()), "limit_parts": parts}


def run(
    workloads: list[Workload],
    settings: Settings,
    limits: Limits | None,
    results: list[dict[str, Any]],
) -> None:
    """Adds each row to `results` as it finishes, so that the caller has it whatever happens."""
    with ExitStack() as stack:
        inputs = Path(stack.enter_context(tempfile.TemporaryDirectory()), "inputs.pt")
        entrants = list(find_all(settings, stack))
        steps = sum(1 + sum(_takes(e, workload) for e in entrants) for workload in workloads)
        progress = stack.enter_context(closing(Progress(steps)))
        for workload in workloads:
            progress.begin(f"{workload.name}: working out the right answer")
            case = workload.make(settings.dtype or workload.dtype)
            torch.save(case.calls, inputs)
            rows: list[dict[str, Any]] = []
            result: dict[str, Any] = {
                "workload": workload.name,
                "operator": workload.operator,
                "description": workload.description + case.remark,
                "dtype": _dtype_name(workload, settings),
                "contenders": rows,
            }
            results.append(result)
            progress.show(speed_table.title(result))
            for entrant in entrants:
                if _takes(entrant, workload):
                    progress.begin(f"{workload.name}: {entrant.name}")
                    scaled = settings.with_scaling and entrant.name == OURS
                    measure = _measure_with_scaling if scaled else _measure
                    rows.append(measure(entrant, workload, case, inputs, settings))
                    progress.show(speed_table.live_row(rows[-1], result))
            if limits:
                result["limit_seconds"] = None
                if work := least_work(workload, case):
                    # The best ceilings are known only when the run ends.
                    stack.callback(_add_limit, result, limits.note(work))
