"""The C library's description of each operator. csrc/runtime/op.h explains the fields."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from vis4d_ops import _native

#: A call's arguments by slot. An absent tensor is None.
Values = dict[int, Any]


class Argument(NamedTuple):
    name: str
    kind: str
    dtype: str | None
    shape: str | None
    shapes: list[str]
    shape_by: int
    like: int
    optional: bool
    written: bool
    any_strides: bool
    may_stay_on_cpu: bool
    wanted_by: int
    wanted_bit: int
    choices: list[str]
    symbols: str
    onnx_name: str
    onnx_repeats: bool


class Description(NamedTuple):
    number: int
    name: str
    schema: str
    arguments: dict[int, Argument]
    inputs: Sequence[int]
    outputs: Sequence[int]
    presets: Values
    backward: str | None
    onnx_name: str | None
    onnx_inputs: Sequence[int]
    onnx_attributes: Sequence[int]
    exports_as: str | None
    family: str
    cuda: bool
    takes_batches: bool

    def values(self, inputs: Sequence[Any]) -> Values:
        """The arguments by slot. Trailing inputs that the dispatcher omits get their defaults."""
        return self.presets | dict(zip(self.inputs, inputs, strict=False))

    def tensors(self, values: Values) -> dict[int, Any]:
        """The tensors that are not None, by slot, in the order in which they are checked."""
        slots = (slot for slot, each in self.arguments.items() if each.kind == "tensor")
        return {slot: values[slot] for slot in slots if values[slot] is not None}

    def choices(self, name: str) -> dict[str, int]:
        """Maps each choice of the enum argument `name` to its integer code."""
        enum = next(each for each in self.arguments.values() if each.name == name)
        return {choice: code for code, choice in enumerate(enum.choices)}

    def is_wanted(self, slot: int, values: Values) -> bool:
        output = self.arguments[slot]
        if not output.wanted_by:
            return True
        flags = values[output.wanted_by]
        wanted = flags[output.wanted_bit] if isinstance(flags, Sequence) else flags
        return bool(wanted) and values[output.like] is not None

    def new_outputs(self, inputs: Sequence[Any]) -> list[Tensor]:
        """Uninitialised outputs, laid out as the C library's. The inputs' sizes may be symbolic."""
        values = self.values(inputs)
        tensors = self.tensors(values)
        sizes: dict[str, Any] = {}
        for slot in self.inputs:
            given = values[slot] if isinstance(values[slot], Sequence) else [values[slot]]
            sizes |= zip(self.arguments[slot].symbols, given, strict=False)
        for slot, tensor in tensors.items():
            axes, shape = self._axes(slot, values), list(tensor.shape)
            if axes[0] == "...":
                leading = max(len(shape) - len(axes) + 1, 0)
                shape[:leading] = [shape[:leading]]
            sizes = dict(zip(axes, shape, strict=False)) | sizes
        if any("?" in self._axes(slot, values) for slot in self.outputs):
            sizes["?"] = self._new_dynamic_size()
        return [self._new_output(slot, values, sizes) for slot in self.outputs]

    def _axes(self, slot: int, values: Values) -> list[str]:
        argument = self.arguments[slot]
        shape = argument.shapes[values[argument.shape_by]] if argument.shapes else argument.shape
        return shape.split(", ") if shape else self._axes(argument.like, values)

    def _new_output(self, slot: int, values: Values, sizes: dict[str, Any]) -> Tensor:
        output, like = self.arguments[slot], values.get(self.arguments[slot].like)
        tensors = self.tensors(values).values()
        dtype = torch.float32
        if output.dtype in ("int32", "int64"):
            dtype = getattr(torch, output.dtype)
        elif output.dtype == "widest" and any(each.dtype == torch.float64 for each in tensors):
            dtype = torch.float64
        elif output.dtype == "same" and like is not None:
            dtype = like.dtype
        layout = torch.contiguous_format
        if not self.is_wanted(slot, values):
            shape = [0]
        else:
            shape = [size for axis in self._axes(slot, values) for size in _sizes_of(axis, sizes)]
            if output.any_strides and _is_channels_last(like):
                layout = torch.channels_last
        device = next(iter(tensors)).device
        return torch.empty(shape, dtype=dtype, device=device, memory_format=layout)

    def _new_dynamic_size(self) -> Any:
        try:
            context = torch.library.get_ctx()
        except RuntimeError:
            raise RuntimeError(
                f"{self.name}: the result's size depends on the data, and meta tensors hold none"
            ) from None
        return context.new_dynamic_size()


def _sizes_of(axis: str, sizes: dict[str, Any]) -> Any:
    if axis == "...":
        return sizes[axis]
    # A symbol is missing only if a tensor has too few axes, which the real call will refuse.
    return [int(axis) if axis.isdigit() else math.prod(sizes.get(s, 0) for s in axis.split("*"))]


def _is_channels_last(tensor: Any) -> Any:
    return tensor.dim() == 4 and tensor.shape[1] > 1 and tensor.stride(1) == 1 < tensor.stride(3)


def _read(number: int, fields: tuple[Any, ...]) -> Description:
    raw: Any = Description(number, *fields)
    arguments = {slot: Argument(*each) for slot, each in enumerate(raw.arguments, 1)}
    presets = {
        slot: None if arguments[slot].kind == "tensor" else preset
        for slot, preset in enumerate(raw.presets, 1)
    }
    description: Description = raw._replace(arguments=arguments, presets=presets)
    return description


DESCRIPTIONS = {each[0]: _read(number, each) for number, each in enumerate(_native.descriptions())}
