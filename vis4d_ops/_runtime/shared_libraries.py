"""What the optional libraries, which ctypes loads, have in common."""

import ctypes
from pathlib import Path

from vis4d_ops import _native


class Status(ctypes.Structure):
    _fields_ = (("code", ctypes.c_int), ("message", ctypes.c_char * 252))


def library_path(name: str) -> Path:
    """Beside the torch-free module, and with its suffix."""
    native = Path(_native.__file__)
    return native.with_name(native.name.replace("_native", name))
