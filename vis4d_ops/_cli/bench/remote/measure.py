"""The time and the peak memory of a call."""

from __future__ import annotations

import ctypes
import gc
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

MIN_SAMPLES, MAX_SAMPLES = 5, 2000
# A slow contender stops short of MIN_SAMPLES once it has used its time this many times over.
PATIENCE, QUICK_PATIENCE = 8, 2


def finish(device: torch.device) -> None:
    """Waits for a device that works in the background."""
    synchronize = getattr(getattr(torch, device.type, None), "synchronize", None)
    if synchronize and device.type != "cpu":
        synchronize()


def sample_times(
    call: Callable[[], Any], device: torch.device, seconds: float, patience: float
) -> list[float]:
    samples: list[float] = []
    total = 0.0
    gc.disable()
    try:
        while len(samples) < MAX_SAMPLES:
            start = time.perf_counter()
            call()
            finish(device)
            samples.append(time.perf_counter() - start)
            total += samples[-1]
            if total > seconds * (1 if len(samples) >= MIN_SAMPLES else patience):
                break
    finally:
        gc.enable()
    return samples


def _resident_bytes(field: str) -> int:
    status = Path("/proc/self/status").read_text()
    return int(re.findall(rf"{field}:\s*(\d+) kB", status)[0]) * 1024


def _reset_resident_peak() -> int | None:
    try:
        # Freed memory that malloc still holds would be used again unseen.
        getattr(ctypes.CDLL(None), "malloc_trim", lambda pad: None)(0)
        Path("/proc/self/clear_refs").write_text("5")
        _resident_bytes("VmHWM")  # a sandbox's kernel may not keep it
        return _resident_bytes("VmRSS")
    except (OSError, TypeError, IndexError):
        return None


def with_peak_memory(call: Callable[[], Any], device: torch.device) -> tuple[Any, int | None]:
    """The result, and the most bytes that the call added. None where the system doesn't tell."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        allocated = torch.cuda.memory_allocated(device)
        return call(), torch.cuda.max_memory_allocated(device) - allocated
    before = _reset_resident_peak() if device.type == "cpu" else None
    result = call()
    return result, None if before is None else max(_resident_bytes("VmHWM") - before, 0)
