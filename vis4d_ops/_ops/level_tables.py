"""Checks attention's tables of levels when they are on a GPU, with one wait for each new table.

A model passes the same tensors to all of its layers, forward and backward. The CUDA kernels check
the levels on every call too. That catches what is missed here, but can only fail a later call.
"""

from typing import Any

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef

from vis4d_ops._runtime import cuda
from vis4d_ops._runtime.checks import check
from vis4d_ops._runtime.descriptions import DESCRIPTIONS

_MOST_REMEMBERED = 256

#: For each pair of tables that has passed: the pixels that it fits, and references to its storages.
#: Those hold no data, but keep a later storage from getting the same identity.
_passed: dict[Any, tuple[int, list[StorageWeakRef]]] = {}


def _identity(table: Tensor | None) -> Any:
    """The same for a detached table, as in checkpointing, and different after a change in place."""
    if table is None:
        return None
    version = 0 if table.is_inference() else table._version  # An inference tensor has no counter.
    storage = table.untyped_storage()._cdata
    return storage, table.storage_offset(), table.shape, table.stride(), table.dtype, version


def _remember(shapes: Tensor, starts: Tensor | None, pixels: int) -> None:
    if len(_passed) >= _MOST_REMEMBERED:
        _passed.clear()
    storages = [StorageWeakRef(t.untyped_storage()) for t in (shapes, starts) if t is not None]
    _passed[_identity(shapes), _identity(starts)] = pixels, storages


def leave_to_the_kernels(shapes: Tensor) -> Tensor:
    """For a table that we make anew on every call, so that checking it would wait every time."""
    eager = not torch.compiler.is_compiling() and type(shapes) is Tensor
    if eager and cuda.index_of(shapes) is not None and torch._C._has_storage(shapes):
        _remember(shapes, None, 0)
    return shapes


def check_once(
    index: int, value: Tensor, shapes: Tensor, starts: Tensor | None, *rest: Any
) -> None:
    """Takes the GPU's index, and the inputs of attention's forward or backward operator."""
    if shapes is None or value.dim() < 2:
        return  # The C library refuses these.
    if cuda.index_of(shapes) is None and (starts is None or cuda.index_of(starts) is None):
        return
    passed = _passed.get((_identity(shapes), _identity(starts)))
    if (passed and passed[0] <= value.shape[1]) or cuda.is_capturing(index):
        return
    copies = shapes.cpu(), None if starts is None else starts.cpu()
    check(DESCRIPTIONS["ms_deform_attn"], (value, *copies, *rest[:2]))
    _remember(shapes, starts, value.shape[1])
