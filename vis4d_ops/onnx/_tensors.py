"""Shares memory between torch's tensors and ONNX Runtime's values."""

import ctypes
from types import SimpleNamespace
from typing import Any, NamedTuple

import onnx
import torch
from torch import Tensor

_ELEMENTS = onnx.TensorProto
#: By their names in ONNX Runtime.
_TYPES = {
    f"tensor({_ELEMENTS.DataType.Name(element).lower()})": (element, dtype)
    for element, dtype in {
        _ELEMENTS.FLOAT: torch.float32,
        _ELEMENTS.DOUBLE: torch.float64,
        _ELEMENTS.FLOAT16: torch.float16,
        _ELEMENTS.BFLOAT16: torch.bfloat16,
        _ELEMENTS.INT64: torch.int64,
        _ELEMENTS.INT32: torch.int32,
        _ELEMENTS.INT16: torch.int16,
        _ELEMENTS.INT8: torch.int8,
        _ELEMENTS.UINT64: torch.uint64,
        _ELEMENTS.UINT32: torch.uint32,
        _ELEMENTS.UINT16: torch.uint16,
        _ELEMENTS.UINT8: torch.uint8,
        _ELEMENTS.BOOL: torch.bool,
    }.items()
}


class Port(NamedTuple):
    """An input or an output of a graph."""

    name: str
    element: int
    dtype: torch.dtype
    #: A size that may vary is a name or None. The whole is None where the model doesn't say.
    shape: tuple[int | str | None, ...] | None

    @classmethod
    def of(cls, argument: Any, has_rank: bool = False) -> "Port":
        """ONNX Runtime gives an unknown shape as it does a scalar's."""
        if argument.type not in _TYPES:
            raise RuntimeError(
                f"Session: {argument.name} is a {argument.type}, which no torch tensor can hold"
            )
        shape = tuple(argument.shape) if argument.shape or has_rank else None
        return cls(argument.name, *_TYPES[argument.type], shape)

    def fit(self, tensor: Any) -> Tensor:
        """The tensor itself, unless it has to be cast or made contiguous."""
        if not isinstance(tensor, Tensor) or tensor.layout != torch.strided:
            came = tensor.layout if isinstance(tensor, Tensor) else type(tensor).__name__
            raise RuntimeError(f"Session: {self.name} must be a dense tensor, got {came}")
        if self.shape is not None and (
            tensor.dim() != len(self.shape)
            or any(isinstance(a, int) and a != b for a, b in zip(self.shape, tensor.shape))  # noqa: B905
        ):
            sizes = ", ".join(str(size) if isinstance(size, int) else "any" for size in self.shape)
            raise RuntimeError(
                f"Session: {self.name} must have shape ({sizes}), got {tuple(tensor.shape)}"
            )
        if tensor.dtype != self.dtype:
            tensor = self._cast(tensor.detach())
        return torch.resolve_neg(tensor).contiguous()

    def _cast(self, tensor: Tensor) -> Tensor:
        if _family(tensor.dtype) != _family(self.dtype):
            raise RuntimeError(f"Session: {self.name} must be {self.dtype}, got {tensor.dtype}")
        cast = tensor.to(self.dtype, memory_format=torch.contiguous_format)
        widens = cast.is_floating_point() and cast.itemsize > tensor.itemsize
        if not (widens or _have_same_values(cast, tensor)):
            raise RuntimeError(
                f"Session: {self.name} has values that don't fit {self.dtype}, which the model "
                f"takes. Export it with {tensor.dtype} inputs, or convert them yourself"
            )
        return cast

    def bind(self, binding: Any, tensor: Tensor) -> None:
        # An empty tensor has no address, and ONNX Runtime demands one.
        address = tensor.data_ptr() or 64
        device = tensor.device
        binding.bind_input(
            self.name, device.type, device.index or 0, self.element, list(tensor.shape), address
        )

    def view(self, value: Any, device: torch.device) -> Tensor:
        """A tensor on the value's memory, which keeps the value alive."""
        shape = torch.Size(value.shape())
        size = shape.numel() * self.dtype.itemsize
        if size == 0:
            return torch.empty(shape, dtype=self.dtype, device=device)
        # As bytes, because ONNX Runtime's own exports lack bfloat16 and bool.
        if device.type == "cpu":
            memory: Any = (ctypes.c_char * size).from_address(value.data_ptr())
            memory.owner = value
            return torch.frombuffer(memory, dtype=self.dtype).view(shape)
        interface = {"shape": (size,), "typestr": "|u1", "data": (value.data_ptr(), False)}
        memory = SimpleNamespace(__cuda_array_interface__=interface | {"version": 2}, owner=value)
        return torch.as_tensor(memory, device=device).view(self.dtype).view(shape)


def _have_same_values(cast: Tensor, original: Tensor) -> bool:
    # Between signed and unsigned integers, a number that wraps round also wraps back.
    same_sign = (cast.float() < 0) == (original.float() < 0)
    same = (cast.to(original.dtype) == original) & same_sign
    return bool((same | original.isnan()).all())


def _family(dtype: torch.dtype) -> tuple[bool, ...]:
    return dtype.is_floating_point, dtype.is_complex, dtype == torch.bool
