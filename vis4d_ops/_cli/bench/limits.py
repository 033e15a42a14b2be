"""A lower bound on a workload's time, from the device's measured peak rates (its ceilings)."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import IntEnum
from functools import partial
from typing import Any

import torch
from torch import Tensor

from vis4d_ops import _native

from .remote.measure import sample_times
from .work import Work
from .workers import Settings

#: FMAs or bytes per second, by name.
Ceilings = dict[str, float]

_FMAS = {torch.float32: "float32_fmas", torch.float64: "float64_fmas"}
_TENSOR_CORES = "float16_fmas"
# A core takes about a millisecond for this. Short samples are the least likely to be interrupted.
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


def _best_time(call: Callable[[], Any], settings: Settings, fraction: float) -> float:
    """Samples for this fraction of the time that a contender gets."""
    with torch_threads(settings.threads):
        call()
        device = torch.device(settings.device)
        return min(sample_times(call, device, fraction * settings.seconds, settings.quick))


def _thread_counts(settings: Settings) -> set[int]:
    """One thread is tried too, since it can be the fastest on little work or a busy machine."""
    return {1, settings.threads}


def _cpu_ceilings(settings: Settings, fraction: float) -> Ceilings:
    def rate(loop: Loop, threads: int) -> float:
        amount = _AMOUNT_PER_THREAD * threads
        run = partial(_native.run_ceiling, threads, loop, amount, 0)
        return amount / _best_time(run, settings, fraction)

    loops = {
        "float32_fmas": Loop.FLOAT32_FMAS,
        "float64_fmas": Loop.FLOAT64_FMAS,
        "cached_bytes": Loop.CACHED_LOADS,
    }
    counts = _thread_counts(settings)
    return {name: max(rate(loop, threads) for threads in counts) for name, loop in loops.items()}


def _gpu_ceilings(settings: Settings) -> Ceilings:
    """The rates of torch's large matrix product, and of a copy too large for any cache."""
    rates = {}
    for dtype, name in (_FMAS | {torch.float16: _TENSOR_CORES}).items():
        if dtype != torch.float64 or torch.device(settings.device).type != "mps":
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
    """Measured at the workload's sizes, which decide the cache level and the page faults."""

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
    """Keeps the best ceilings of the whole run, as a busy moment would make a limit too high."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.ceilings = _cpu_ceilings(settings, 0.3) if settings.on_cpu else _gpu_ceilings(settings)

    def add(self, work: Work) -> Callable[[], dict[str, float]]:
        """Returns a function to call after the run, which gives the seconds of each part."""
        # The amounts by part and ceiling. The function keeps these, so the tensors can be freed.
        amounts = {"arithmetic": {_FMAS[dtype]: count for dtype, count in work.fmas.items()}}
        measured = {}
        if self._settings.on_cpu:
            amounts["loads"] = {"cached_bytes": work.loaded_bytes}
            measured = _memory_times(work, self._settings)
            for name, rate in _cpu_ceilings(self._settings, 0.05).items():
                self.ceilings[name] = max(self.ceilings[name], rate)
        else:
            if work.suits_tensor_cores:
                amounts["arithmetic"] = {_TENSOR_CORES: sum(work.fmas.values())}
            moved = sum(tensor.nbytes for tensor in work.inputs) + sum(work.output_bytes)
            amounts["copy"] = {"copied_bytes": moved}
        return lambda: {part: self._seconds(each) for part, each in amounts.items()} | measured

    def _seconds(self, amounts: dict[str, float]) -> float:
        return sum(amounts.get(name, 0) / rate for name, rate in self.ceilings.items())
