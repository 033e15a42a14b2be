"""Shares memory between torch's tensors and ONNX Runtime's values."""

import ctypes
from types import SimpleNamespace
from typing import Any, NamedTuple

import onnx
import torch
from torch import Tensor

# ONNX, ONNX Runtime and torch all know these types by the same names.
_FLOATS = ["float", "double", "float16", "bfloat16"]
_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_TYPES = {
    f"tensor({name})": (getattr(onnx.TensorProto, name.upper()), getattr(torch, name))
    for name in [*_FLOATS, *_INTEGERS, "bool"]
}


class TensorSpec(NamedTuple):
    """The name, type and shape of one of a graph's inputs or outputs."""

    name: str
    onnx_type: int
    dtype: torch.dtype
    #: A dynamic size is a name or None. The shape is None if the model doesn't state its rank.
    shape: tuple[int | str | None, ...] | None

    @classmethod
    def of(cls, argument: Any, has_rank: bool = False) -> "TensorSpec":
        """ONNX Runtime gives [] for an unknown shape too. With `has_rank`, [] means a scalar."""
        if argument.type not in _TYPES:
            raise RuntimeError(
                f"Session: {argument.name} is a {argument.type}, which no torch tensor can hold"
            )
        shape = tuple(argument.shape) if argument.shape or has_rank else None
        return cls(argument.name, *_TYPES[argument.type], shape)

    def prepare(self, tensor: Any) -> Tensor:
        """Checks an input, and copies it only if it must be cast or made contiguous."""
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
        if _kind(tensor.dtype) != _kind(self.dtype):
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
            self.name, device.type, device.index or 0, self.onnx_type, list(tensor.shape), address
        )

    def view(self, value: Any, device: torch.device) -> Tensor:
        """A tensor on the value's memory, which keeps the value alive."""
        shape = torch.Size(value.shape())
        size = shape.numel() * self.dtype.itemsize
        if size == 0:
            return torch.empty(shape, dtype=self.dtype, device=device)
        # Share raw bytes, because ONNX Runtime's own conversions lack bfloat16 and bool.
        if device.type == "cpu":
            memory: Any = (ctypes.c_char * size).from_address(value.data_ptr())
            memory.owner = value
            return torch.frombuffer(memory, dtype=self.dtype).view(shape)
        interface = {"shape": (size,), "typestr": "|u1", "data": (value.data_ptr(), False)}
        memory = SimpleNamespace(__cuda_array_interface__=interface | {"version": 2}, owner=value)
        return torch.as_tensor(memory, device=device).view(self.dtype).view(shape)


def _have_same_values(cast: Tensor, original: Tensor) -> bool:
    # An integer that wraps between signed and unsigned also wraps back, so compare the signs too.
    same_sign = (cast.float() < 0) == (original.float() < 0)
    same = (cast.to(original.dtype) == original) & same_sign
    return bool((same | original.isnan()).all())


def _kind(dtype: torch.dtype) -> tuple[bool, ...]:
    return dtype.is_floating_point, dtype.is_complex, dtype == torch.bool
