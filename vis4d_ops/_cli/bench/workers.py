"""Starts a run's worker processes, and finds the contenders in them."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from vis4d_ops._runtime import cuda_library

from ..errors import UsageError, WorkerError
from .process import WorkerProcess
from .remote import contenders
from .remote.contenders import OURS, OURS_ON_CPU, PEERS, PLAIN


@dataclass(frozen=True)
class Settings:
    device: str
    dtype: torch.dtype | None
    threads: int
    seconds: float
    peer_pythons: list[str]
    with_scaling: bool = False
    quick: bool = False
    with_limit: bool = False

    @property
    def on_cpu(self) -> bool:
        return torch.device(self.device).type == "cpu"


@dataclass(frozen=True)
class RemoteContender:
    """A contender that a worker process has loaded. It reads its arguments from `inputs`."""

    name: str
    process: WorkerProcess
    settings: Settings
    inputs: Path
    version: str
    torch: str
    operators: list[str]

    def new_row(self, *empty_fields: str) -> dict[str, Any]:
        identity = {"contender": self.name, "version": self.version, "torch": self.torch}
        return identity | dict.fromkeys(empty_fields)

    def request(self, method: str, entry: str, **arguments: Any) -> dict[str, Any]:
        # This sets the thread count, and loads the contender again if its process has crashed.
        self.process.request("find", name=self.name, threads=self.settings.threads)
        device = "cpu" if self.name == OURS_ON_CPU else self.settings.device
        arguments |= {"name": self.name, "entry": entry, "inputs": str(self.inputs)}
        return self.process.request(method, device=device, **arguments)


class Workers:
    """The processes import their contenders in parallel, and end when `stack` closes."""

    def __init__(
        self, settings: Settings, stack: ExitStack, ours_alone: bool = False, backward: bool = False
    ) -> None:
        def start(names: list[str], python: str | None = None) -> WorkerProcess:
            process = stack.enter_context(closing(WorkerProcess(python)))
            process.preload(names, backward)
            return process

        self._settings = settings
        self.inputs = Path(stack.enter_context(tempfile.TemporaryDirectory()), "inputs.pt")
        if ours_alone:
            self._ours, self._local = start([OURS]), start([*PEERS, PLAIN])
        else:
            self._ours = self._local = start([OURS, *PEERS, PLAIN])
        self._foreign = [(python, start([*PEERS], python)) for python in settings.peer_pythons]

    def are_loading(self) -> bool:
        processes = [self._ours, self._local, *(process for _, process in self._foreign)]
        return any(process.is_preloading() for process in processes)

    def for_accuracy(self) -> list[RemoteContender]:
        return [self._find(self._ours, OURS), *self._peers()]

    def for_timing(self) -> Iterator[RemoteContender]:
        yield self._find(self._ours, OURS)
        # conv2d's time is the closest to ours, so it runs next, before the machine's speed drifts.
        yield self._find(self._local, contenders.CONV2D)
        if not self._settings.on_cpu:
            yield self._find(self._local, OURS_ON_CPU)
        if torch.device(self._settings.device).type == "cuda" and not cuda_library.obstacle():
            yield self._find(self._ours, contenders.OURS_IN_A_GRAPH)
        yield from self._peers()
        for name in (contenders.GRID_SAMPLE, contenders.INDEX_ADD, PLAIN):
            yield self._find(self._local, name)
        for name in (contenders.GRID_SAMPLE_GRAPH, contenders.UNACCELERATED):
            with suppress(WorkerError):
                yield self._find(self._local, name)

    def _find(self, process: WorkerProcess, name: str) -> RemoteContender:
        reply = process.request("find", name=name, threads=self._settings.threads)
        return RemoteContender(name, process, self._settings, self.inputs, **reply)

    def _peers(self) -> Iterator[RemoteContender]:
        for python, process in [(None, self._local), *self._foreign]:
            reasons = []
            for name in PEERS:
                try:
                    yield self._find(process, name)
                except WorkerError as error:
                    reasons.append(str(error))
            if python is not None and len(reasons) == len(PEERS):
                raise UsageError(
                    f"--peer-python {python} must be a Python with NumPy and one of "
                    f"{', '.join(PEERS)}, got: {'; '.join(dict.fromkeys(reasons))}"
                )
