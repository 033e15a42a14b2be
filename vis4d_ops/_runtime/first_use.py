"""Trusts a CUDA kernel only after it has agreed with the CPU's, on this machine's own GPU."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager

import torch

from vis4d_ops import _native

from . import cuda
from .descriptions import Description

#: Takes an operator's name, a GPU's index and a dtype. Says what is wrong, or returns None.
FaultFinder = Callable[[str, int, torch.dtype], str | None]

#: The package sets this. It imports the cases, which use the package's own public functions.
load_fault_finder: Callable[[], FaultFinder] | None = None

#: Whether the kernels may run, by operator, GPU and dtype.
_verdicts: dict[tuple[str, int, torch.dtype], bool] = {}
#: By family and GPU. One fault is enough to distrust a whole family.
_faults: dict[tuple[str, int], str] = {}
_lock = threading.Lock()
_this_thread = threading.local()


def is_checking() -> bool:
    return getattr(_this_thread, "is_checking", False)


@contextmanager
def checking() -> Iterator[None]:
    """Makes this thread's calls run the kernels, whatever the verdicts and torch's settings."""
    _this_thread.is_checking = True
    try:
        # Otherwise the backward pass would run on autograd's thread, which may be waiting for us.
        with torch.autograd.set_multithreading_enabled(False):
            yield
    finally:
        _this_thread.is_checking = False


def allows(description: Description, index: int, dtype: torch.dtype) -> bool:
    """Whether a call may run the kernel. Checks the kernel first, unless that has been done."""
    key, family = (description.name, index, dtype), (description.family, index)
    if (verdict := _verdicts.get(key)) or is_checking():
        return True
    if verdict is not None:
        return False
    if family not in _faults and cuda.is_capturing(index):
        return True  # The check has to wait for the GPU, so it is left to a later call.
    assert load_fault_finder
    find_fault = load_fault_finder()
    with _lock:
        if family not in _faults and (fault := _on_a_new_thread(lambda: find_fault(*key))):
            _faults[family] = _describe(description.family, index, fault)
            _verdicts.clear()
        if family in _faults:
            cuda.report_fallback(_faults[family])
        _verdicts[key] = family not in _faults
        return _verdicts[key]


def _on_a_new_thread(function: Callable[[], str | None]) -> str | None:
    """A new thread has none of the caller's state, such as autocast, inference mode or a trace."""
    result: Future[str | None] = Future()

    def run() -> None:
        try:
            result.set_result(function())
        except BaseException as error:
            result.set_exception(error)

    # An executor would refuse new work once the main thread has ended.
    threading.Thread(target=run, name="vis4d-ops first-use check").start()
    return result.result()


def _describe(family: str, index: int, fault: str) -> str:
    major, minor = torch.cuda.get_device_capability(index)
    return (
        f"those for {family} failed their check at first use ({fault}). Please report this, with "
        f"the output of `vis4d-ops info --check`: vis4d-ops {_native.version}, torch "
        f"{torch.__version__} for CUDA {torch.version.cuda}, cuda:{index} is "
        f"{torch.cuda.get_device_name(index)} (sm_{major}{minor})"
    )
