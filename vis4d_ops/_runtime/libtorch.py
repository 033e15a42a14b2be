"""Loads the libtorch extension if it is built and compatible, and otherwise records why not."""

import ctypes
import os
from collections.abc import Callable
from typing import Any, cast

import torch

from vis4d_ops import _native

from . import threads
from .shared_libraries import Status, library_path

_OLDEST_TORCH = (2, 10)


class _Info(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_char_p),
        ("instruction_set", ctypes.c_char_p),
        ("instruction_sets", ctypes.c_char_p),
        ("openmp", ctypes.c_bool),
    )


class _UnfitError(Exception):
    """Says why the extension can't be used."""


def _open() -> ctypes.CDLL:
    if os.environ.get("VIS4D_OPS_LIBTORCH") == "0":
        raise _UnfitError("VIS4D_OPS_LIBTORCH is 0")
    if os.name == "nt":
        raise _UnfitError("there is none for Windows")
    if tuple(map(int, torch.__version__.split(".")[:2])) < _OLDEST_TORCH:
        raise _UnfitError(f"it needs torch 2.10 or later, and this is {torch.__version__}")
    path = library_path("_libtorch_kernels")
    if not path.exists():
        raise _UnfitError(
            "it wasn't built; that takes a C++ compiler and `pip install --no-build-isolation`"
        )
    try:
        # ctypes resolves every symbol now, so none can turn out to be missing during a call.
        library = ctypes.CDLL(str(path))
        library.v4d_get_info.restype = library.v4d_torch_implement.restype = Status
        library.v4d_torch_define_for_gpu.restype = Status
        limit_threads = library.v4d_torch_limit_threads
    except (OSError, AttributeError) as error:
        raise _UnfitError(f"it doesn't load beside torch {torch.__version__}: {error}") from None
    info = _Info()
    status = library.v4d_get_info(ctypes.byref(info))
    if status.code != 0:
        raise _UnfitError(status.message.decode(errors="replace").removeprefix("info: "))
    if info.version.decode() != _native.version:
        raise _UnfitError(f"it is left over from vis4d-ops {info.version.decode()}")
    if quota := threads.limit():
        limit_threads(quota, ctypes.c_void_p(_native.parallel_for_address()))
    return library


def _load() -> tuple[ctypes.CDLL | None, str]:
    try:
        return _open(), ""
    except _UnfitError as reason:
        if os.environ.get("VIS4D_OPS_LIBTORCH") == "1":
            raise ImportError(
                f"VIS4D_OPS_LIBTORCH is 1, but the libtorch extension can't be used: {reason}"
            ) from None
        return None, str(reason)


_extension, _reason = _load()
_lacking: list[str] = []
_gpu_library = torch.library.Library("vis4d_cuda", "IMPL")


def in_use() -> bool:
    return _extension is not None


def implement(schema: str) -> bool:
    """Registers the extension's CPU kernel for an operator, if there is one."""
    if _extension is None:
        return False
    if _extension.v4d_torch_implement(schema.encode()).code != 0:
        _lacking.append(schema.partition("(")[0])
        return False
    return True


def define_for_gpu(schema: str) -> Callable[..., Any] | None:
    """The extension's way to an operator's CUDA kernel, if it has one. See bindings/torch/gpu.h."""
    if _extension is None or _extension.v4d_torch_define_for_gpu(schema.encode()).code != 0:
        return None
    operator = getattr(torch.ops.vis4d_cuda, schema.partition("(")[0]).default
    _gpu_library.impl(operator, torch.library.fallthrough_kernel, "Autograd")
    return cast(Callable[..., Any], operator._op)  # Without the Python wrapper round it.


def explain() -> str:
    if _extension is None:
        return f"extension not in use: {_reason}"
    lacking = f", but is too old for {', '.join(_lacking)}" if _lacking else ""
    return f"extension in use: it is built, and fits torch {torch.__version__}{lacking}"


def free_idle_memory() -> None:
    """Both the extension and the torch-free module keep scratch memory between calls."""
    _native.free_idle_memory()
    if _extension is not None:
        _extension.v4d_torch_free_idle_memory()
