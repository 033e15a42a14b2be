"""Loads the CUDA kernels at the first CUDA call, and says why if they can't be used."""

import ctypes
import functools
import os
from pathlib import Path

import torch

from vis4d_ops import _native

from .shared_libraries import Status, library_path

PATH = library_path("_cuda_kernels")

_REBUILD = (
    "install vis4d-ops again with VIS4D_OPS_CUDA=1 and pip's "
    "--force-reinstall --no-deps --no-cache-dir"
)


class UnusableError(RuntimeError):
    """The CUDA kernels can't be used. The message says why, and how to fix it."""


def setting() -> str | None:
    return os.environ.get("VIS4D_OPS_CUDA")


@functools.cache
def _library(path: Path) -> ctypes.CDLL:
    if torch.version.hip:
        raise UnusableError("this torch is for ROCm, and the kernels are for NVIDIA's cards")
    if os.name == "nt":
        raise UnusableError("there are none for Windows; WSL has them")
    if not path.exists():
        raise UnusableError(
            f"they weren't built. Put nvcc on PATH or set CUDA_HOME, and {_REBUILD}"
        )
    try:
        library = ctypes.CDLL(str(path))
        library.v4d_cuda_open.restype = Status
        library.v4d_cuda_version.restype = ctypes.c_char_p
    except (OSError, AttributeError) as error:
        raise UnusableError(
            f"their library doesn't load ({error}). To fix it, {_REBUILD}"
        ) from None
    if (version := library.v4d_cuda_version().decode()) != _native.version:
        raise UnusableError(f"they are left over from vis4d-ops {version}. To fix it, {_REBUILD}")
    return library


def open_kernels(index: int) -> int:
    """The address of the kernels' table, if they run on this device."""
    kernels = ctypes.c_void_p()
    status = _library(PATH).v4d_cuda_open(index, ctypes.byref(kernels))
    if kernels.value is None:
        reason = status.message.decode(errors="replace").removeprefix("cuda_open: ")
        if reason.endswith("out of memory"):
            # A lack of memory may be temporary, so it must not select the fallback for good.
            raise torch.cuda.OutOfMemoryError(f"vis4d-ops can't start on cuda:{index}: {reason}")
        raise UnusableError(
            f"they can't run on cuda:{index} ({reason}). Update the driver, or with a CUDA toolkit "
            f"that it supports and TORCH_CUDA_ARCH_LIST=native, {_REBUILD}"
        )
    return kernels.value


def obstacle() -> str | None:
    """Why the kernels can't run on the current GPU, or None if they can. May initialise CUDA."""
    if setting() == "0":
        return "VIS4D_OPS_CUDA is 0"
    try:
        _library(PATH)
        if not torch.cuda.is_available():
            return "they are built, but torch finds no GPU"
        open_kernels(torch.cuda.current_device())
    except (UnusableError, torch.cuda.OutOfMemoryError) as reason:
        return str(reason)
    return None


def explain() -> str:
    if reason := obstacle():
        return f"kernels not in use: {reason}"
    return f"kernels in use, on {torch.cuda.get_device_name()}"
