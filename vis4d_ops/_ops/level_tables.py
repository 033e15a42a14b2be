"""Checks attention's tables of levels when they are on a GPU, with one wait for each new table.

A model passes the same tensors to all of its layers, forward and backward. The CUDA kernels check
the levels on every call too. That catches what is missed here, but can only fail a later call.
"""

import weakref
from typing import Any, NamedTuple

import torch
from torch import Tensor

from vis4d_ops._runtime import cuda
from vis4d_ops._runtime.checks import check
from vis4d_ops._runtime.descriptions import DESCRIPTIONS


class _Passed(NamedTuple):
    shapes: "weakref.ref[Tensor]"
    starts: "weakref.ref[Tensor] | None"
    versions: tuple[int, int]
    pixels: int


#: By the `id` of the shapes. An entry goes when its tensor does.
_passed: dict[int, _Passed] = {}


def _version(table: Tensor | None) -> int:
    """Counts changes in place. A tensor that was made in inference mode has no counter."""
    return 0 if table is None or table.is_inference() else int(table._version)


def _remember(shapes: Tensor, starts: Tensor | None, pixels: int) -> None:
    key, entries = id(shapes), _passed
    entries[key] = _Passed(
        weakref.ref(shapes, lambda _: entries.pop(key, None)),
        None if starts is None else weakref.ref(starts),
        (_version(shapes), _version(starts)),
        pixels,
    )


def leave_to_the_kernels(shapes: Tensor) -> Tensor:
    """For a table that we make anew on every call, so that checking it would wait every time."""
    if not torch.compiler.is_compiling() and type(shapes) is Tensor:
        _remember(shapes, None, 0)
    return shapes


def check_once(
    index: int, value: Tensor, shapes: Tensor, starts: Tensor | None, *rest: Any
) -> None:
    """Takes the GPU's index, and the inputs of attention's forward or backward operator."""
    passed = _passed.get(id(shapes))
    if (
        passed
        and (passed.starts and passed.starts()) is starts
        and passed.versions == (_version(shapes), _version(starts))
        and value.dim() > 1
        and passed.pixels <= value.shape[1]
    ):
        return
    tables = [shapes] if starts is None else [shapes, starts]
    if all(cuda.index_of(table) is None for table in tables) or cuda.is_capturing(index):
        return
    copies = shapes.cpu(), None if starts is None else starts.cpu()
    check(DESCRIPTIONS["ms_deform_attn"], (value, *copies, *rest[:2]))
    _remember(shapes, starts, value.shape[1])
