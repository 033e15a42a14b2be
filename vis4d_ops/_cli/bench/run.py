"""Checks and times each contender on each workload."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from . import models, speed_table
from .cases import Case, Workload
from .entrants import Entrant, Settings, Workers
from .errors import WorkerError
from .limits import Limits, torch_threads
from .progress import Progress
from .remote.contenders import OURS, OURS_ON_CPU, PLAIN, YARDSTICKS
from .work import least_work


def _takes(entrant: Entrant, workload: Workload) -> bool:
    return workload.entry in entrant.operators and (
        workload.peers is None or entrant.name in (OURS, OURS_ON_CPU, *workload.peers)
    )


def _dtype_name(workload: Workload, settings: Settings) -> str:
    return str(settings.dtype or workload.dtype).removeprefix("torch.")


def _time(entrant: Entrant, settings: Settings, first_call: float | None) -> dict[str, Any]:
    """A first call is too slow to stand for ours or a yardstick, whose times are close."""
    cold = first_call is not None and entrant.name not in (OURS, *YARDSTICKS)
    timing = {"seconds": settings.seconds, "patience": settings.patience}
    samples = [first_call] if cold else entrant.process.request("time", **timing)["samples"]
    quartiles = np.percentile(np.array(samples), [25, 50, 75]).tolist()
    seconds = dict(zip(["q1", "median", "q3"], quartiles, strict=True), samples=len(samples))
    return {"seconds": seconds, "first_call": True} if cold else {"seconds": seconds}


def _measure(
    entrant: Entrant, workload: Workload, case: Case, inputs: Path, settings: Settings
) -> dict[str, Any]:
    row = entrant.identity()
    row |= dict.fromkeys(["check", "seconds", "peak_bytes", "error"])
    outputs = inputs.with_name("outputs.npz")
    try:
        reply = entrant.request(
            "run",
            settings,
            entry=workload.entry,
            inputs=str(inputs),
            outputs=str(outputs),
            dtype=_dtype_name(workload, settings),
            once_beyond=settings.seconds if settings.quick and settings.on_cpu else None,
        )
        row["peak_bytes"] = reply["peak_bytes"]
        if entrant.name not in YARDSTICKS:
            with np.load(outputs) as file:
                results = list(file.values())
            if entrant.name == PLAIN and case.plain_answer and case.plain_answer.known is None:
                case.plain_answer.known = results[0]
            row["check"] = asdict(case.judge(results))
        # A peer's wrong answers are shown beside its time. Ours get no time.
        if entrant.name != OURS or row["check"]["wrong"] == 0:
            row |= _time(entrant, settings, reply["only_call_seconds"])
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


def _rows(
    entrants: list[Entrant],
    workload: Workload,
    case: Case,
    inputs: Path,
    settings: Settings,
    progress: Progress,
) -> Iterator[dict[str, Any]]:
    torch.save(case.calls, inputs)
    plain = next((entrant for entrant in entrants if entrant.name == PLAIN), None)
    plain_row = None
    if case.plain_answer:
        if plain and settings.quick and settings.on_cpu:
            # It goes first, so that one computation gives both its time and the right answer.
            plain_row = _measure(plain, workload, case, inputs, settings)
        case.plain_answer.get()
    for entrant in entrants:
        progress.begin(f"{workload.name}: {entrant.name}")
        if entrant is plain and plain_row:
            yield plain_row
        elif settings.with_scaling and entrant.name == OURS:
            yield _measure_with_scaling(entrant, workload, case, inputs, settings)
        else:
            yield _measure(entrant, workload, case, inputs, settings)


def _needs_own_process(workloads: list[Workload], settings: Settings) -> bool:
    """Alone, ours is neither helped nor hurt by what others leave in the allocator.

    A quick run saves the import of torch, unless `accelerate()` would reach the other contenders.
    """
    return not settings.quick or any(each.operator == models.OPERATOR for each in workloads)


def _make(workload: Workload, settings: Settings) -> Case:
    return workload.make(settings.dtype or workload.dtype)


def _make_while_loading(
    workloads: list[Workload], settings: Settings, workers: Workers
) -> list[Case]:
    """The first cases of a quick run, made while nothing can be timed yet."""
    cases: list[Case] = []
    # The workers are busy, and threads that wait for each other would waste the cores.
    with torch_threads(1):
        while settings.quick and len(cases) < len(workloads) and workers.are_loading():
            cases.append(_make(workloads[len(cases)], settings))
    return cases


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
        backward = any(workload.backward for workload in workloads)
        workers = Workers(settings, stack, _needs_own_process(workloads, settings), backward)
        made = _make_while_loading(workloads, settings, workers)
        entrants = list(workers.for_timing())
        steps = sum(1 + sum(_takes(e, workload) for e in entrants) for workload in workloads)
        progress = stack.enter_context(closing(Progress(steps)))
        for workload in workloads:
            progress.begin(f"{workload.name}: working out the right answer")
            case = made.pop(0) if made else _make(workload, settings)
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
            taking = [entrant for entrant in entrants if _takes(entrant, workload)]
            for row in _rows(taking, workload, case, inputs, settings, progress):
                rows.append(row)
                progress.show(speed_table.live_row(row, result))
            if limits:
                result["limit_seconds"] = None
                if work := least_work(workload, case):
                    # The best ceilings are known only when the run ends.
                    stack.callback(_add_limit, result, limits.note(work))
