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
from .remote.measure import PATIENCE, QUICK_PATIENCE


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

    @property
    def patience(self) -> float:
        return QUICK_PATIENCE if self.quick else PATIENCE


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


def _peers_in(process: WorkerProcess, settings: Settings) -> tuple[list[Entrant], list[str]]:
    """The peers that load, and why the others don't."""
    found, reasons = [], []
    for name in PEERS:
        try:
            found.append(_find(process, name, settings))
        except WorkerError as error:
            reasons.append(str(error))
    return found, list(dict.fromkeys(reasons))


class Workers:
    """Starts a run's processes. They load their contenders side by side, in the background."""

    def __init__(
        self, settings: Settings, stack: ExitStack, ours_alone: bool, backward: bool
    ) -> None:
        def start(names: list[str], python: str | None = None) -> WorkerProcess:
            process = stack.enter_context(closing(WorkerProcess(python)))
            process.preload(names, backward)
            return process

        self._settings = settings
        if ours_alone:
            self._ours, self._here = start([OURS]), start([*PEERS, PLAIN])
        else:
            self._ours = self._here = start([OURS, *PEERS, PLAIN])
        self._elsewhere = [(python, start([*PEERS], python)) for python in settings.peer_pythons]

    def are_loading(self) -> bool:
        processes = [self._ours, self._here, *(process for _, process in self._elsewhere)]
        return any(process.is_preloading() for process in processes)

    def for_accuracy(self) -> list[Entrant]:
        return [_find(self._ours, OURS, self._settings), *self._peers()]

    def for_timing(self) -> Iterator[Entrant]:
        here, settings = self._here, self._settings
        yield _find(self._ours, OURS, settings)
        # Next, because a shared machine's speed drifts, and this ratio is the closest.
        yield _find(here, CONV2D, settings)
        if not settings.on_cpu:
            yield _find(here, OURS_ON_CPU, settings)
        yield from self._peers()
        for name in (GRID_SAMPLE, PLAIN):
            yield _find(here, name, settings)
        for name in (GRID_SAMPLE_GRAPH, UNACCELERATED):
            with suppress(WorkerError):
                yield _find(here, name, settings)

    def _peers(self) -> Iterator[Entrant]:
        yield from _peers_in(self._here, self._settings)[0]
        for python, process in self._elsewhere:
            found, reasons = _peers_in(process, self._settings)
            if not found:
                raise UsageError(
                    f"--peer-python {python} must be a Python with NumPy and one of "
                    f"{', '.join(PEERS)}, got: {'; '.join(reasons)}"
                )
            yield from found
