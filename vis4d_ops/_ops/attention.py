"""Multi-scale deformable attention."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.fx
from torch import Tensor

from vis4d_ops._runtime.arrays import Array, SupportsDLPack, call, is_array
from vis4d_ops._runtime.checks import check, refuse_tangents
from vis4d_ops._runtime.descriptions import DESCRIPTIONS
from vis4d_ops._runtime.operators import define

from . import level_tables
from .plain import attention as plain

Shapes = Tensor | Sequence[Sequence[int]]


def ms_deform_attn(
    value: Array,
    spatial_shapes: SupportsDLPack | Sequence[Sequence[int]],
    sampling_locations: Array,
    attention_weights: Array,
) -> Array:
    """Weighted sums of bilinear samples from several maps.

    Args:
        value: (B, S, heads, C), the maps' pixels, one level after another.
        spatial_shapes: each level's (h, w), as an (L, 2) integer tensor or a list.
        sampling_locations: (B, Q, heads, L, P, 2) as (x, y), with [0, 1] spanning the map.
        attention_weights: (B, Q, heads, L, P), used as given.

    Returns:
        (B, Q, heads * C), with the dtype of `value`. Pixels outside a map count as zero.
    """
    shapes = shapes_tensor(spatial_shapes)
    if isinstance(value, np.ndarray) and isinstance(shapes, Tensor):
        shapes = shapes.cpu().numpy()  # A tensor would force a copy of any negative-stride array.
    return attention_forward(value, shapes, None, sampling_locations, attention_weights)


def attention_forward(value: Array, shapes: Any, starts: Any, *samples: Any) -> Array:
    refuse_tangents("ms_deform_attn", value, *samples)
    output: Array = call(_forward, value, *tables_for(value, shapes, starts), *samples)
    return output


def tables_for(value: Any, shapes: Any, starts: Any) -> tuple[Any, Any]:
    """Moves the levels' shapes and starts to `value`'s device, under ZeroGPU's emulation only.

    There a CPU tensor may report the device `cuda`, and no call may mix it with ordinary ones.
    """
    if not (isinstance(value, Tensor) and value.is_cpu and value.device.type != "cpu"):
        return shapes, starts
    tables = (t if isinstance(t, Tensor | None) else torch.tensor(t) for t in (shapes, starts))
    shapes, starts = (None if t is None else t.to(value.device) for t in tables)
    return shapes, starts


@torch.fx.wrap
def shapes_tensor(shapes: Any) -> Any:
    """A list of (height, width) as a tensor. An array is left as it is."""
    if is_array(shapes):
        return shapes
    try:
        rows = [[_whole_number(height), _whole_number(width)] for height, width in shapes]
        sides = [side for row in rows for side in row]
        if devices := [side.device for side in sides if isinstance(side, Tensor)]:
            # Stack them on their own device, because copying them from a GPU would synchronise.
            table = torch.stack([_scalar(side, devices[0]) for side in sides]).view(-1, 2)
            return level_tables.leave_to_the_kernels(table)
        return torch.tensor(rows, dtype=torch.int64, device="cpu").reshape(len(rows), 2)
    except (TypeError, ValueError, RuntimeError):
        raise RuntimeError(
            "ms_deform_attn: spatial_shapes must be a tensor or a list of integer (height, width), "
            f"got {shapes!r}"
        ) from None


def _scalar(side: Any, device: torch.device) -> Tensor:
    return side.to(device) if isinstance(side, Tensor) else torch.full((), side, device=device)


def _whole_number(side: Any) -> Any:
    # operator.index would pin a symbolic size, or a trace's tensor, to its present value.
    return side if isinstance(side, (int, torch.SymInt, Tensor)) else operator.index(side)


def _plain_inputs(value: Tensor, shapes: Tensor, starts: Any, *samples: Tensor) -> tuple[Any, ...]:
    """Copies the levels to the CPU, where they can be checked against `value`, and lists them."""
    shapes, starts = shapes.cpu(), None if starts is None else starts.cpu()
    check(DESCRIPTIONS["ms_deform_attn"], (value, shapes, starts, *samples[:2]))
    return value, plain.list_levels(shapes, starts), *samples


def _plain_backward(*inputs: Any) -> tuple[Tensor, ...]:
    recorded = torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in inputs)
    return plain.backward(*_plain_inputs(*inputs), differentiable=recorded)


_forward = define(
    "ms_deform_attn",
    lambda *inputs: [plain.forward(*_plain_inputs(*inputs))],
    _plain_backward,
    uses_atomics=lambda *inputs: True,
    check_on_gpu=level_tables.check_once,
)
