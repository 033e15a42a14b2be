"""Broadcasts leading dimensions, and arranges them as an operator takes them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .arrays import call, call_as, shape_of
from .checks import check_dense
from .operators import Kernel

#: An argument's name, its value, and its shape without the leading dimensions.
Batched = tuple[str, Any, tuple[Any, ...]]

#: The C library's V4D_MAX_LEADING_AXES.
_MOST_LEADING = 3


def call_batched(
    function: str, operator: Kernel, batched: Sequence[Batched], *settings: Any, **renamed: str
) -> Any:
    """Returns the operator's first result. `renamed` is passed to `refuse_as`."""
    arrays = [array for _, array, _ in batched]
    shapes = [shape_of(array) for array in arrays]
    # torch.compile skips this shortcut: it may not know the lengths, and removes needless views.
    if not torch.compiler.is_compiling() and all(
        len(shapes[i]) == len(batched[i][2]) + 1 and shapes[i][0] == shapes[0][0]
        for i in range(len(shapes))
    ):
        return _first_result(function, operator, [*arrays, *settings], renamed)

    def broadcasting(*tensors: Tensor) -> Tensor:
        batch = _common_batch(function, batched, tensors)
        flat = [_spread(tensors[i], batch, batched[i][2]) for i in range(len(tensors))]
        result: Tensor = _first_result(function, operator, [*flat, *settings], renamed)
        return result.view(batch + tuple(result.shape[1:]))

    return call(broadcasting, *arrays)


def call_pairwise(function: str, operator: Kernel, sets: Sequence[Batched], *settings: Any) -> Any:
    """For an operator that takes leading dimensions itself. Broadcasting them copies nothing.

    The shape of each of the two sets starts with a letter, which stands for any number of rows.
    """
    (_, first, item), (_, second, _) = sets
    if len(shape_of(first)) == len(item) == len(shape_of(second)):
        return call_as(function, operator, [first, second, *settings])

    def broadcasting(*tensors: Tensor) -> Tensor:
        batch = _common_batch(function, sets, tensors)
        spread = [tensor.expand(*batch, *[-1] * len(item)) for tensor in tensors]
        merged = max(len(batch) - _MOST_LEADING, 0)
        spread = [tensor.flatten(0, merged) for tensor in spread]
        result: Tensor = call_as(function, operator, [*spread, *settings])
        return result.view(batch + tuple(result.shape[-2:])) if merged else result

    return call(broadcasting, first, second)


def _first_result(function: str, operator: Kernel, inputs: list[Any], renamed: Any) -> Any:
    results = call_as(function, operator, inputs, **renamed)
    return results[0] if isinstance(results, tuple) else results


def _spread(tensor: Tensor, batch: tuple[int, ...], item: tuple[int, ...]) -> Tensor:
    if tensor.requires_grad and not item:
        # The gradient is a sum. With one result it would depend on the thread count, so make two.
        return torch.stack([tensor, tensor], -1).expand(*batch, 2)[..., 0].reshape(-1)
    spread = tensor.expand(batch + item)
    return spread.flatten(0, len(batch) - 1) if batch else spread[None]


def _common_batch(
    function: str, batched: Sequence[Batched], tensors: Sequence[Any]
) -> tuple[int, ...]:
    batch: tuple[int, ...] = ()
    for index, (name, _, item) in enumerate(batched):
        tensor = tensors[index]
        check_dense(function, name, tensor)
        shape = tuple(tensor.shape)
        rank = len(shape) - len(item)
        sizes = zip(shape[rank:], item, strict=False)
        if rank < 0 or any(size != wanted for size, wanted in sizes if isinstance(wanted, int)):
            expected = ", ".join(["...", *map(str, item)])
            raise RuntimeError(f"{function}: {name} must have shape ({expected}), got {shape}")
        try:
            batch = _broadcast(batch, shape[:rank])
        except (RuntimeError, ValueError):
            raise RuntimeError(
                f"{function}: the leading dimensions of {name} must broadcast with {batch}, "
                f"got shape {shape}"
            ) from None
    return batch


def _broadcast(first: tuple[int, ...], second: tuple[int, ...]) -> tuple[int, ...]:
    # Only torch's function takes traced sizes, but it is slower, and its first call imports SymPy.
    if torch.compiler.is_compiling() or not all(type(size) is int for size in first + second):
        return tuple(torch.broadcast_shapes(first, second))
    return np.broadcast_shapes(first, second)
