"""Finds the contenders, each in the process that will run it."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from typing import Any

import torch

from .errors import UsageError, WorkerError
from .process import WorkerProcess
from .remote.contenders import (
    CONV2D,
    GRID_SAMPLE,
    GRID_SAMPLE_GRAPH,
    OURS,
    OURS_ON_CPU,
    PEERS,
    PLAIN,
    UNACCELERATED,
)


@dataclass(frozen=True)
class Settings:
    device: str
    dtype: torch.dtype | None
    threads: int
    seconds: float
    peer_pythons: list[str]
    with_scaling: bool = False
    quick: bool = False

    @property
    def on_cpu(self) -> bool:
        return torch.device(self.device).type == "cpu"


@dataclass(frozen=True)
class Entrant:
    name: str
    process: WorkerProcess
    version: str
    torch: str
    operators: list[str]

    def identity(self) -> dict[str, Any]:
        return {"contender": self.name, "version": self.version, "torch": self.torch}

    def request(self, method: str, settings: Settings, **arguments: Any) -> dict[str, Any]:
        _find(self.process, self.name, settings)  # its process may be a new one
        device = "cpu" if self.name == OURS_ON_CPU else settings.device
        return self.process.request(method, name=self.name, device=device, **arguments)


def _find(process: WorkerProcess, name: str, settings: Settings) -> Entrant:
    return Entrant(name, process, **process.request("find", name=name, threads=settings.threads))


def _start(stack: ExitStack, python: str | None = None) -> WorkerProcess:
    return stack.enter_context(closing(WorkerProcess(python)))


def _peers_in(process: WorkerProcess, settings: Settings) -> tuple[list[Entrant], list[str]]:
    """The peers that load, and why the others don't."""
    found, reasons = [], []
    for name in PEERS:
        try:
            found.append(_find(process, name, settings))
        except WorkerError as error:
            reasons.append(str(error))
    return found, list(dict.fromkeys(reasons))


def _peers(here: WorkerProcess, settings: Settings, stack: ExitStack) -> Iterator[Entrant]:
    yield from _peers_in(here, settings)[0]
    for python in settings.peer_pythons:
        found, reasons = _peers_in(_start(stack, python), settings)
        if not found:
            raise UsageError(
                f"--peer-python {python} must be a Python with NumPy and one of "
                f"{', '.join(PEERS)}, got: {'; '.join(reasons)}"
            )
        yield from found


def find_ours_and_peers(settings: Settings, stack: ExitStack) -> list[Entrant]:
    """Where nothing is timed, so that ours may share a process."""
    here = _start(stack)
    return [_find(here, OURS, settings), *_peers(here, settings, stack)]


def find_all(settings: Settings, stack: ExitStack) -> Iterator[Entrant]:
    # Ours is alone in its process, so that what others leave in the allocator can't help or hurt.
    yield _find(_start(stack), OURS, settings)
    here = _start(stack)
    # Next, because a shared machine's speed drifts, and this ratio is the closest.
    yield _find(here, CONV2D, settings)
    if not settings.on_cpu:
        yield _find(here, OURS_ON_CPU, settings)
    yield from _peers(here, settings, stack)
    for name in (GRID_SAMPLE, PLAIN):
        yield _find(here, name, settings)
    for name in (GRID_SAMPLE_GRAPH, UNACCELERATED):
        with suppress(WorkerError):
            yield _find(here, name, settings)
