"""The least time that a device could take for some work, from ceilings that are measured on it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import IntEnum
from functools import partial
from typing import Any

import torch
from torch import Tensor

from vis4d_ops import _native

from .entrants import Settings
from .remote.measure import sample_times
from .work import Work

#: By name, in units a second.
Ceilings = dict[str, float]

_FMAS = {torch.float32: "float32_fmas", torch.float64: "float64_fmas"}
# About a millisecond's worth for a core. Short samples are the likeliest to go undisturbed.
_AMOUNT_PER_THREAD = 1 << 26


class Loop(IntEnum):
    """The C API's v4d_ceiling."""

    FLOAT32_FMAS = 0
    FLOAT64_FMAS = 1
    CACHED_LOADS = 2
    MEMORY_READS = 3
    MEMORY_FILLS = 4


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def _best_time(call: Callable[[], Any], settings: Settings, share: float) -> float:
    """Takes that share of the time that a contender gets."""
    with torch_threads(settings.threads):
        call()
        device = torch.device(settings.device)
        return min(sample_times(call, device, share * settings.seconds, settings.patience))


def _thread_counts(settings: Settings) -> set[int]:
    """On little work, or a busy machine, waiting for other threads costs more than they save."""
    return {1, settings.threads}


def _cpu_ceilings(settings: Settings, share: float) -> Ceilings:
    def rate(loop: Loop, threads: int) -> float:
        amount = _AMOUNT_PER_THREAD * threads
        run = partial(_native.run_ceiling, threads, loop, amount, 0)
        return amount / _best_time(run, settings, share)

    return {
        name: max(rate(loop, threads) for threads in _thread_counts(settings))
        for name, loop in [
            (_FMAS[torch.float32], Loop.FLOAT32_FMAS),
            (_FMAS[torch.float64], Loop.FLOAT64_FMAS),
            ("cached_bytes", Loop.CACHED_LOADS),
        ]
    }


def _torchs_rates(settings: Settings) -> Ceilings:
    """Of a large product, and of a copy that no cache holds, in bytes read and written."""
    rates = {}
    for dtype, name in _FMAS.items():
        if dtype == torch.float32 or torch.device(settings.device).type != "mps":
            matrix = torch.rand(4096, 4096, dtype=dtype, device=settings.device)
            rates[name] = 4096**3 / _best_time(partial(torch.mm, matrix, matrix), settings, 0.3)
    source = torch.ones(1 << 27, device=settings.device)
    copy = partial(torch.zeros_like(source).copy_, source)
    return rates | {"copied_bytes": 2 * source.nbytes / _best_time(copy, settings, 0.3)}


def _sweep(loop: Loop, tensors: list[Tensor], threads: int) -> None:
    for tensor in tensors:
        storage = tensor.untyped_storage()
        _native.run_ceiling(threads, loop, min(tensor.nbytes, storage.nbytes()), storage.data_ptr())


def _memory_times(work: Work, settings: Settings) -> dict[str, float]:
    """At the work's own sizes, which decide the cache that serves and whether pages are new."""

    def read(threads: int) -> None:
        _sweep(Loop.MEMORY_READS, work.inputs, threads)

    def fill(threads: int) -> None:
        outputs = [torch.empty(size, dtype=torch.uint8) for size in work.output_bytes]
        _sweep(Loop.MEMORY_FILLS, outputs, threads)

    def best(part: Callable[[int], None]) -> float:
        counts = _thread_counts(settings)
        return min(_best_time(partial(part, threads), settings, 0.05) for threads in counts)

    return {"read": best(read), "fill": best(fill)}


class Limits:
    """Ceilings are at their best over a whole run, as a busy moment would make a limit too high."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.ceilings = _cpu_ceilings(settings, 0.3) if settings.on_cpu else _torchs_rates(settings)

    def note(self, work: Work) -> Callable[[], dict[str, float]]:
        """Gives a function for the end of the run: the seconds of each part of the work."""
        # By part and ceiling. The function must not keep the work's tensors.
        amounts = {"arithmetic": {_FMAS[dtype]: count for dtype, count in work.fmas.items()}}
        measured = {}
        if self._settings.on_cpu:
            amounts["loads"] = {"cached_bytes": work.loaded_bytes}
            measured = _memory_times(work, self._settings)
            for name, rate in _cpu_ceilings(self._settings, 0.05).items():
                self.ceilings[name] = max(self.ceilings[name], rate)
        else:
            moved = sum(tensor.nbytes for tensor in work.inputs) + sum(work.output_bytes)
            amounts["copy"] = {"copied_bytes": moved}
        return lambda: {part: self._seconds(each) for part, each in amounts.items()} | measured

    def _seconds(self, amounts: dict[str, float]) -> float:
        return sum(amounts.get(name, 0) / rate for name, rate in self.ceilings.items())
