"""Checks a call that the C library doesn't run itself: a traced one, or one on another device."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from vis4d_ops import _native

from .capsules import PlacedOutlines, capsule, outline
from .descriptions import Description


def check(
    description: Description, inputs: Sequence[Any], function: str = "", /, **renamed: str
) -> None:
    """`function` and `renamed` put the caller's own names into the error's message."""
    function = function or description.name
    names = {slot: renamed.get(a.name, a.name) for slot, a in description.arguments.items()}
    values = description.values(inputs)
    tensors = description.tensors(values)
    _check_placement(function, description, tensors, names)
    if any(map(_has_symbolic_size, tensors.values())):
        return  # Symbolic sizes can't be checked. The real call checks them.
    placed = outline if description.outputs else PlacedOutlines()
    for slot, tensor in tensors.items():
        holds_data = type(tensor) in (Tensor, torch.nn.Parameter) and tensor.device.type == "cpu"
        # Within torch.func's transforms, a tensor of the ordinary type may only wrap another.
        holds_data = holds_data and torch._C._has_storage(tensor)
        is_read = holds_data and description.arguments[slot].may_stay_on_cpu
        with torch._C._DisableFuncTorch():  # torch 2.4 would wrap the tensor while exporting it.
            values[slot] = capsule(tensor) if is_read else placed(tensor)
    given = [values[slot] for slot in description.inputs[: len(inputs)]]
    _native.check(description.number, given, function, list(names.values()))


def _has_symbolic_size(tensor: Tensor) -> bool:
    sizes = *tensor.shape, *tensor.stride(), tensor.storage_offset()
    return not all(isinstance(size, int) for size in sizes)


def _check_placement(
    function: str, description: Description, tensors: dict[int, Any], names: dict[int, str]
) -> None:
    """Requires ordinary dense tensors, all on the first one's device."""
    first = min(tensors, default=0)
    for slot, tensor in tensors.items():
        check_dense(function, names[slot], tensor)
        stays = description.arguments[slot].may_stay_on_cpu and tensor.device.type == "cpu"
        if tensor.device != tensors[first].device and not stays:
            raise RuntimeError(
                f"{function}: {names[slot]} must be on the device of {names[first]}, "
                f"{tensors[first].device}, got {tensor.device}"
            )


def check_dense(function: str, name: str, tensor: object) -> None:
    if not isinstance(tensor, Tensor) or tensor.layout != torch.strided:
        came = tensor.layout if isinstance(tensor, Tensor) else f"the type {type(tensor).__name__}"
        raise RuntimeError(f"{function}: {name} must be a dense tensor, got {came}")


def refuse_tangents(function: str, *tensors: object) -> None:
    """Refuses forward-mode autograd, for which torch would silently give a derivative of zero."""
    if forward_ad._current_level < 0:
        return  # No tensor can have a tangent, and asking each one would take a microsecond.
    for tensor in tensors:
        if isinstance(tensor, Tensor) and forward_ad.unpack_dual(tensor).tangent is not None:
            raise RuntimeError(f"{function}: forward-mode differentiation is not supported")
