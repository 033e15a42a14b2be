"""Hands tensors to the C library. The rules on shapes and dtypes are all there."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined, unused-ignore]

from vis4d_ops import _native

_EXPORTABLE = {
    torch.float32,
    torch.float64,
    torch.float16,
    torch.bfloat16,
    torch.int64,
    torch.int32,
    torch.int16,
    torch.int8,
    torch.uint64,
    torch.uint32,
    torch.uint16,
    torch.uint8,
}

#: The attribute in which a tensor holds a NumPy array, with negative strides, that it stands for.
STANDS_FOR = "_vis4d_ops_array"

# DLPack's type codes, by the start of the dtype's name.
_TYPE_CODES = {"int": 0, "uint": 1, "float": 2, "bfloat": 4, "complex": 5, "bool": 6}
_OPAQUE = 3


def outline(tensor: Tensor | None, *placement: Any) -> Any:
    """A capsule with the tensor's shape and dtype alone, wherever the tensor is."""
    if tensor is None:
        return None
    name = str(tensor.dtype).removeprefix("torch.")
    code = next((code for kind, code in _TYPE_CODES.items() if name.startswith(kind)), _OPAQUE)
    return _native.outline(code, 8 * tensor.dtype.itemsize, tuple(tensor.shape), *placement)


class PlacedOutlines:
    """Makes outlines that also overlap as their tensors do.

    Not every device has addresses, so each storage is given a made-up one, far from the others.
    """

    def __init__(self) -> None:
        self._addresses: dict[int, int] = {}

    def __call__(self, tensor: Tensor | None) -> Any:
        if tensor is None or not torch._C._has_storage(tensor):
            return outline(tensor)
        unused = (len(self._addresses) + 1) << 56
        start = self._addresses.setdefault(tensor.untyped_storage()._cdata, unused)
        return outline(tensor, tensor.stride(), start + tensor.storage_offset() * tensor.itemsize)


def capsule(tensor: Tensor | None) -> Any:
    """A tensor as a capsule. One that no kernel takes still gets the library's own error."""
    if tensor is not None and tensor.dtype in _EXPORTABLE:
        array = getattr(tensor, STANDS_FOR, None)
        return to_dlpack(tensor) if array is None else array.__dlpack__()
    return outline(tensor)


def size(tensor: Tensor, axis: int) -> int:
    """For allocating a result before the check that will refuse a tensor without this axis."""
    shape = tensor.shape
    return shape[axis] if axis < len(shape) else 0


def at_least_float32(*tensors: Tensor) -> torch.dtype:
    """The dtype of a box operator's result."""
    return torch.float64 if torch.float64 in [tensor.dtype for tensor in tensors] else torch.float32


def has_symbolic_size(*tensors: Tensor | None) -> bool:
    """Then there is nothing to check yet. The real call will."""
    given = [tensor for tensor in tensors if tensor is not None]
    sizes = (size for t in given for size in (*t.shape, *t.stride(), t.storage_offset()))
    return not all(isinstance(size, int) for size in sizes)


def check_placement(operator: str, **tensors: Tensor | None) -> None:
    """Require ordinary dense tensors, all on the first one's device."""
    given = {name: tensor for name, tensor in tensors.items() if tensor is not None}
    first_name, first = next(iter(given.items()))
    for name, tensor in given.items():
        if tensor.layout != torch.strided:
            raise RuntimeError(f"{operator}: {name} must be a dense tensor, got {tensor.layout}")
        if tensor.device != first.device:
            raise RuntimeError(
                f"{operator}: {name} must be on the device of {first_name}, {first.device}, "
                f"got {tensor.device}"
            )


def refuse_tangents(operator: str, *tensors: object) -> None:
    """torch would drop them without a word, and report a derivative of zero."""
    for tensor in tensors:
        if isinstance(tensor, Tensor) and unpack_dual(tensor).tangent is not None:
            raise RuntimeError(f"{operator}: forward-mode differentiation is not supported")
