"""The time and the peak memory of a call."""

from __future__ import annotations

import ctypes
import gc
import re
import time
from pathlib import Path
from typing import Any

import torch

from .entries import Call

MIN_SAMPLES, MAX_SAMPLES = 5, 2000


def _synchronize(device: torch.device) -> None:
    """Waits until a GPU has finished the work that was queued on it."""
    synchronize = getattr(getattr(torch, device.type, None), "synchronize", None)
    if synchronize and device.type != "cpu":
        synchronize()


def sample_times(call: Call, device: torch.device, seconds: float, quick: bool) -> list[float]:
    """Times calls for `seconds`. Slow calls get up to `overrun` times that to reach MIN_SAMPLES."""
    overrun = 2 if quick else 8
    samples: list[float] = []
    total = 0.0
    gc.disable()
    try:
        while len(samples) < MAX_SAMPLES:
            start = time.perf_counter()
            call()
            _synchronize(device)
            samples.append(time.perf_counter() - start)
            total += samples[-1]
            if total > seconds * (1 if len(samples) >= MIN_SAMPLES else overrun):
                break
    finally:
        gc.enable()
    return samples


def _resident_bytes(field: str) -> int:
    status = Path("/proc/self/status").read_text()
    return int(re.findall(rf"{field}:\s*(\d+) kB", status)[0]) * 1024


def _reset_resident_peak() -> int | None:
    try:
        # Release the freed memory that malloc holds, as reusing it would not raise the peak.
        getattr(ctypes.CDLL(None), "malloc_trim", lambda pad: None)(0)
        Path("/proc/self/clear_refs").write_text("5")
        _resident_bytes("VmHWM")  # This raises in sandboxes whose kernel doesn't track the peak.
        return _resident_bytes("VmRSS")
    except (OSError, TypeError, IndexError):
        return None


def with_peak_memory(call: Call, device: torch.device) -> tuple[Any, int | None]:
    """The call's result and the peak bytes that it added, or None if they can't be measured."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        allocated = torch.cuda.memory_allocated(device)
        return call(), torch.cuda.max_memory_allocated(device) - allocated
    before = _reset_resident_peak() if device.type == "cpu" else None
    result = call()
    return result, None if before is None else max(_resident_bytes("VmHWM") - before, 0)
