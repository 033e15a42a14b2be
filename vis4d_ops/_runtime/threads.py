"""Lends torch's threads to the kernels, and says how many of them a call may use.

The kernels link to no OpenMP runtime, so they can't bring a second one into the process.
"""

import ctypes
import os
import sys
import threading
from contextlib import suppress

import torch

from vis4d_ops import _native

from . import cpu_quota

_OPENMP = ("GOMP_parallel", "omp_get_max_threads", "omp_get_num_threads", "omp_get_thread_num")

_quota = cpu_quota.read()


def _find_in_torch(*names: str) -> list[int]:
    """The addresses that these functions have for torch, or none if one of them is missing."""
    libraries: list[str | None] = ["torch_cpu" if sys.platform == "win32" else torch._C.__file__]
    if sys.platform == "linux":
        libraries.insert(0, None)  # As for torch itself, a preloaded runtime comes first.
    for library in libraries:
        with suppress(OSError, AttributeError):
            functions = [getattr(ctypes.CDLL(library), name) for name in names]
            return [ctypes.cast(function, ctypes.c_void_p).value or 0 for function in functions]
    return []


def _borrow() -> str | None:
    if openmp := _find_in_torch(*_OPENMP):
        _native.use_openmp(_quota or 0, *openmp)
        return "OpenMP"
    if pool := _find_in_torch("torch_parallel_for"):
        _native.use_torch_pool(*pool)
        return "pool"
    return None


#: Which of torch's ways to run threads the torch-free module has, if any.
source = _borrow()


class _ThisThread(threading.local):
    #: A fork copies one thread but not its team, for which it would then wait forever.
    lost_team = False


_this_thread = _ThisThread()
if sys.platform != "win32":
    os.register_at_fork(after_in_child=lambda: setattr(_this_thread, "lost_team", True))


def limit() -> int | None:
    """The CPU quota, as it was at import."""
    return _quota


def usable_threads() -> int:
    if source is None or _this_thread.lost_team:
        return 1
    threads = torch.get_num_threads()
    return _quota if _quota and _quota < threads else threads
