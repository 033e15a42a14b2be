"""Helpers for loading the libtorch extension and the CUDA kernels with ctypes."""

import ctypes
from pathlib import Path

from vis4d_ops import _native


class Status(ctypes.Structure):
    _fields_ = (("code", ctypes.c_int), ("message", ctypes.c_char * 252))


def library_path(name: str) -> Path:
    """A library's path. It has the same folder and suffix as the module `_native`."""
    native = Path(_native.__file__)
    return native.with_name(native.name.replace("_native", name))
