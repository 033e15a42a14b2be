"""Checks and times each contender on each workload."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import asdict, replace

import numpy as np
import torch

from ..errors import WorkerError
from . import models, speed_table
from .cases import Case, Workload
from .console import Progress
from .limits import Limits, torch_threads
from .remote.contenders import BASELINES, OURS, OURS_IN_A_GRAPH, OURS_ON_CPU, PLAIN, with_options
from .wording import Report, Result, Row
from .work import least_work
from .workers import RemoteContender, Settings, Workers

_OURS = OURS, OURS_ON_CPU, OURS_IN_A_GRAPH


def _takes_part(contender: RemoteContender, workload: Workload) -> bool:
    return workload.entry in contender.operators and (
        workload.peers is None or contender.name in (*_OURS, *workload.peers)
    )


def _dtype_name(workload: Workload, settings: Settings) -> str:
    return str(settings.dtype or workload.dtype).removeprefix("torch.")


def _time(contender: RemoteContender, first_call: float | None) -> Row:
    # Ours and the baselines are close in time, so a slow first call would distort their ratio.
    cold = first_call is not None and contender.name not in (OURS, *BASELINES)
    timing = {"seconds": contender.settings.seconds, "quick": contender.settings.quick}
    samples = [first_call] if cold else contender.process.request("time", **timing)["samples"]
    quartiles = np.percentile(np.array(samples), [25, 50, 75]).tolist()
    seconds = dict(zip(["q1", "median", "q3"], quartiles, strict=True), samples=len(samples))
    return {"seconds": seconds, "first_call": True} if cold else {"seconds": seconds}


def _measure(contender: RemoteContender, workload: Workload, case: Case) -> Row:
    row = contender.new_row("check", "seconds", "peak_bytes", "error")
    settings, outputs = contender.settings, contender.inputs.with_name("outputs.npz")
    try:
        reply = contender.request(
            "run",
            with_options(workload.entry, *case.options) if case.options else workload.entry,
            outputs=str(outputs),
            dtype=_dtype_name(workload, settings),
            once_beyond=settings.seconds if settings.quick and settings.on_cpu else None,
        )
        row["peak_bytes"] = reply["peak_bytes"]
        if contender.name not in BASELINES:
            with np.load(outputs) as file:
                results = list(file.values())
            if contender.name == PLAIN and case.plain_answer and case.plain_answer.known is None:
                case.plain_answer.known = results[0]
            row["check"] = asdict(case.judge(results))
        # A peer is timed even if its results are wrong, but vis4d-ops is not.
        if contender.name != OURS or row["check"]["wrong"] == 0:
            row |= _time(contender, reply["only_call_seconds"])
    except WorkerError as error:
        row["error"] = str(error)
    return row


def _measure_with_scaling(ours: RemoteContender, workload: Workload, case: Case) -> Row:
    """If the run on one thread fails, the row reports that failure."""
    serial = _measure(replace(ours, settings=replace(ours.settings, threads=1)), workload, case)
    if not serial["seconds"]:
        return serial
    return _measure(ours, workload, case) | {"one_thread_seconds": serial["seconds"]}


def _rows(
    contenders: list[RemoteContender], workload: Workload, case: Case, progress: Progress
) -> Iterator[Row]:
    if case.for_peers:
        ours = [each for each in contenders if each.name in _OURS]
        yield from _rows(ours, workload, replace(case, for_peers=None), progress)
        contenders, case = [each for each in contenders if each not in ours], case.for_peers
    if not contenders:
        return
    torch.save(case.calls, contenders[0].inputs)
    plain_row = None
    if case.plain_answer:
        for each in contenders:
            if each.name == PLAIN and each.settings.quick and each.settings.on_cpu:
                # Plain PyTorch runs first, so that one call gives its time and the right answer.
                plain_row = _measure(each, workload, case)
        case.plain_answer.get()
    for each in contenders:
        progress.begin(f"{workload.name}: {each.name}")
        if each.name == PLAIN and plain_row:
            yield plain_row
        elif each.name == OURS and each.settings.with_scaling:
            yield _measure_with_scaling(each, workload, case)
        else:
            yield _measure(each, workload, case)


def _needs_own_process(workloads: list[Workload], settings: Settings) -> bool:
    """In its own process, our time doesn't depend on what the peers leave in the allocator.

    A quick run shares a process to save an import of torch, unless it calls `accelerate()`, which
    would speed up the other contenders too.
    """
    return not settings.quick or any(each.operator == models.OPERATOR for each in workloads)


def _make(workload: Workload, settings: Settings) -> Case:
    return workload.make(settings.dtype or workload.dtype)


def _make_ahead(workloads: list[Workload], settings: Settings, workers: Workers) -> list[Case]:
    """Makes the first cases of a quick run while the workers are still importing."""
    cases: list[Case] = []
    # The workers keep the cores busy, so more threads would mostly wait for each other.
    with torch_threads(1):
        while settings.quick and len(cases) < len(workloads) and workers.are_loading():
            cases.append(_make(workloads[len(cases)], settings))
    return cases


def _add_limit(result: Result, least_times: Callable[[], dict[str, float]]) -> None:
    parts = least_times()
    # A core can do the parts at the same time, so the longest one is the limit.
    result |= {"limit_seconds": max(parts.values()), "limit_parts": parts}


def run(workloads: list[Workload], settings: Settings, report: Report) -> None:
    """Adds each row to `report` as it finishes, so that an interrupted run keeps its rows."""
    limits = Limits(settings) if settings.on_cpu or settings.with_limit else None
    if limits:
        report["ceilings"] = limits.ceilings  # The run keeps updating this dict.
    with ExitStack() as stack:
        backward = any(workload.backward for workload in workloads)
        workers = Workers(settings, stack, _needs_own_process(workloads, settings), backward)
        made = _make_ahead(workloads, settings, workers)
        found = list(workers.for_timing())
        plan = [(each, [c for c in found if _takes_part(c, each)]) for each in workloads]
        steps = sum(1 + len(contenders) for _, contenders in plan)
        progress = stack.enter_context(closing(Progress(steps)))
        for workload, contenders in plan:
            progress.begin(f"{workload.name}: working out the right answer")
            case = made.pop(0) if made else _make(workload, settings)
            result: Result = {
                "workload": workload.name,
                "operator": workload.operator,
                "description": workload.description + case.remark,
                "dtype": _dtype_name(workload, settings),
                "contenders": [],
            }
            report["results"].append(result)
            progress.show(speed_table.title(result))
            for row in _rows(contenders, workload, case, progress):
                result["contenders"].append(row)
                progress.show(speed_table.live_row(row, result))
            if limits:
                result["limit_seconds"] = None
                if work := least_work(workload, case):
                    # The best ceilings are known only when the run ends.
                    stack.callback(_add_limit, result, limits.add(work))
