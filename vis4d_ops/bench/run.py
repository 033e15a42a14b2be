"""Finds the contenders, and checks and times each on each workload."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from .cases import Case, Workload
from .errors import UsageError, WorkerError
from .limits import least_seconds
from .process import WorkerProcess
from .progress import Progress
from .remote.contenders import CONV2D, GRID_SAMPLE, OURS, OURS_ON_CPU, PEERS, PLAIN, UNACCELERATED


@dataclass(frozen=True)
class Settings:
    device: str
    dtype: torch.dtype | None
    threads: int
    seconds: float
    peer_pythons: list[str]
    with_limits: bool = False


@dataclass(frozen=True)
class _Entrant:
    name: str
    process: WorkerProcess
    version: str
    torch: str
    operators: list[str]

    def takes(self, workload: Workload) -> bool:
        return workload.entry in self.operators and (
            workload.with_peers or self.name in (OURS, OURS_ON_CPU)
        )


def _find(process: WorkerProcess, name: str, settings: Settings) -> _Entrant:
    return _Entrant(name, process, **process.request("find", name=name, threads=settings.threads))


def _peers_in(process: WorkerProcess, settings: Settings) -> tuple[list[_Entrant], list[str]]:
    """The peers that load, and why the others don't."""
    found, reasons = [], []
    for name in PEERS:
        try:
            found.append(_find(process, name, settings))
        except WorkerError as error:
            reasons.append(str(error))
    return found, list(dict.fromkeys(reasons))


def _find_entrants(settings: Settings, stack: ExitStack) -> Iterator[_Entrant]:
    def start(python: str | None = None) -> WorkerProcess:
        return stack.enter_context(closing(WorkerProcess(python)))

    # Ours is alone in its process, so that what others leave in the allocator can't help or hurt.
    yield _find(start(), OURS, settings)
    here = start()
    # Next, because a shared machine's speed drifts, and this ratio is the closest.
    yield _find(here, CONV2D, settings)
    if torch.device(settings.device).type != "cpu":
        yield _find(here, OURS_ON_CPU, settings)
    yield from _peers_in(here, settings)[0]
    for python in settings.peer_pythons:
        found, reasons = _peers_in(start(python), settings)
        if not found:
            raise UsageError(
                f"--peer-python {python} must be a Python with NumPy and one of "
                f"{', '.join(PEERS)}, got: {'; '.join(reasons)}"
            )
        yield from found
    for name in (GRID_SAMPLE, PLAIN):
        yield _find(here, name, settings)
    with suppress(WorkerError):
        yield _find(here, UNACCELERATED, settings)


def _dtype_name(workload: Workload, settings: Settings) -> str:
    return str(settings.dtype or workload.dtype).removeprefix("torch.")


def _measure(
    entrant: _Entrant, workload: Workload, case: Case, inputs: Path, settings: Settings
) -> dict[str, Any]:
    row: dict[str, Any] = {
        "contender": entrant.name,
        "version": entrant.version,
        "torch": entrant.torch,
        **dict.fromkeys(["check", "seconds", "peak_bytes", "error"]),
    }
    outputs = inputs.with_name("outputs.npz")
    try:
        _find(entrant.process, entrant.name, settings)  # its process may be a new one
        row |= entrant.process.request(
            "run",
            name=entrant.name,
            entry=workload.entry,
            inputs=str(inputs),
            outputs=str(outputs),
            device="cpu" if entrant.name == OURS_ON_CPU else settings.device,
            dtype=_dtype_name(workload, settings),
        )
        if entrant.name != CONV2D:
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


def _limit(workload: Workload, case: Case, settings: Settings) -> float | None:
    before = torch.get_num_threads()
    torch.set_num_threads(settings.threads)
    try:
        return least_seconds(workload, case.calls[0], torch.device(settings.device))
    finally:
        torch.set_num_threads(before)


def run(workloads: list[Workload], settings: Settings) -> list[dict[str, Any]]:
    with ExitStack() as stack:
        inputs = Path(stack.enter_context(tempfile.TemporaryDirectory()), "inputs.pt")
        entrants = list(_find_entrants(settings, stack))
        steps = sum(1 + sum(e.takes(workload) for e in entrants) for workload in workloads)
        progress = stack.enter_context(closing(Progress(steps)))
        results: list[dict[str, Any]] = []
        for workload in workloads:
            progress.begin(f"{workload.name}: working out the right answer")
            case = workload.make(settings.dtype or workload.dtype)
            torch.save(case.calls, inputs)
            rows = []
            for entrant in entrants:
                if entrant.takes(workload):
                    progress.begin(f"{workload.name}: {entrant.name}")
                    rows.append(_measure(entrant, workload, case, inputs, settings))
            results.append(
                {
                    "workload": workload.name,
                    "operator": workload.operator,
                    "description": workload.description + case.remark,
                    "dtype": _dtype_name(workload, settings),
                    "contenders": rows,
                }
            )
            if settings.with_limits:
                results[-1]["limit_seconds"] = _limit(workload, case, settings)
        return results
