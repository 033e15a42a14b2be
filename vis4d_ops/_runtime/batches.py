"""Broadcasts leading dimensions, and flattens them into an operator's one batch dimension."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .arrays import call, refuse_as, shape_of
from .checks import check_dense
from .operators import Kernel

#: An argument's name, its value, and its shape without the leading dimensions.
Batched = tuple[str, Any, tuple[int, ...]]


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


def _first_result(function: str, operator: Kernel, inputs: list[Any], renamed: Any) -> Any:
    try:
        results = call(operator, *inputs)
    except RuntimeError:
        refuse_as(function, operator, inputs, **renamed)
        raise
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
        if rank < 0 or shape[rank:] != item:
            expected = ", ".join(["...", *map(str, item)])
            raise RuntimeError(f"{function}: {name} must have shape ({expected}), got {shape}")
        try:
            batch = tuple(torch.broadcast_shapes(batch, shape[:rank]))
        except RuntimeError:
            raise RuntimeError(
                f"{function}: the leading dimensions of {name} must broadcast with {batch}, "
                f"got shape {shape}"
            ) from None
    return batch
