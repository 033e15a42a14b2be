"""Wraps tensors in DLPack capsules for the C library, which checks their shapes and dtypes."""

from typing import Any

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined, unused-ignore]

from vis4d_ops import _native

#: On a tensor that stands in for a NumPy array with negative strides, the attribute that holds it.
STANDS_FOR = "_vis4d_ops_array"

# DLPack's type codes, by the start of the dtype's name.
_TYPE_CODES = {"int": 0, "uint": 1, "float": 2, "bfloat": 4, "complex": 5, "bool": 6}
_OPAQUE = 3


def _dlpack_dtype(dtype: torch.dtype) -> tuple[int, int]:
    name = str(dtype).removeprefix("torch.")
    code = next((code for kind, code in _TYPE_CODES.items() if name.startswith(kind)), _OPAQUE)
    return code, 8 * dtype.itemsize


_EXPORTABLE = {
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64),
    *(getattr(torch, f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)),
}
#: The dtypes that the kernels take, by DLPack's type code and number of bits.
DTYPES = {_dlpack_dtype(dtype): dtype for dtype in _EXPORTABLE}


def outline(tensor: Tensor, *placement: Any) -> Any:
    """A capsule for the checks, with the shape and dtype of a tensor on any device, but no data."""
    return _native.outline(*_dlpack_dtype(tensor.dtype), tuple(tensor.shape), *placement)


class PlacedOutlines:
    """Makes outlines with strides and addresses, so that the checks can find overlapping tensors.

    Not every device has addresses, so each storage is given a made-up one, far from the others.
    """

    def __init__(self) -> None:
        self._addresses: dict[int, int] = {}

    def __call__(self, tensor: Tensor) -> Any:
        if not torch._C._has_storage(tensor):
            return outline(tensor)
        unused = (len(self._addresses) + 1) << 56
        start = self._addresses.setdefault(tensor.untyped_storage()._cdata, unused)
        return outline(tensor, tensor.stride(), start + tensor.storage_offset() * tensor.itemsize)


def capsule(tensor: Tensor) -> Any:
    """A tensor as a capsule. An unsupported dtype gets an outline, which the C library refuses."""
    if tensor.dtype in _EXPORTABLE:
        array = getattr(tensor, STANDS_FOR, None)
        return to_dlpack(tensor) if array is None else array.__dlpack__()
    return outline(tensor)
