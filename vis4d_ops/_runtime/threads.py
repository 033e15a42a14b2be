"""Lends torch's threads to the kernels, and says how many of them a call may use.

The kernels link to no OpenMP runtime, so they can't bring a second one into the process.
"""

import ctypes
import sys
from contextlib import suppress

import torch

from vis4d_ops import _native

from . import cpu_quota

_OPENMP = ("GOMP_parallel", "omp_get_max_threads", "omp_get_num_threads", "omp_get_thread_num")

_quota = cpu_quota.read()


def _find_in_torch(*names: str) -> list[int]:
    """The addresses of these functions as torch resolves them, or [] if any is missing."""
    libraries: list[str | None] = ["torch_cpu" if sys.platform == "win32" else torch._C.__file__]
    if sys.platform == "linux":
        libraries.insert(0, None)  # A preloaded runtime takes precedence, as it does for torch.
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


#: The threads that the torch-free module uses: torch's "OpenMP", its "pool", or None.
source = _borrow()


def limit() -> int | None:
    """The CPU quota, as it was at import."""
    return _quota


def usable_threads() -> int:
    if source is None or _native.is_forked_thread():
        return 1
    threads = torch.get_num_threads()
    return _quota if _quota and _quota < threads else threads
