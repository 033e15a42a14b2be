"""Multi-scale deformable attention.

The kernels' `inputs` are value, spatial_shapes, level_start_index (or None), sampling_locations
and attention_weights.
"""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.fx
from torch import Tensor

from vis4d_ops import _native
from vis4d_ops._runtime.arguments import (
    capsule,
    check_placement,
    has_symbolic_size,
    outline,
    refuse_tangents,
    size,
)
from vis4d_ops._runtime.arrays import Array, SupportsDLPack, call, is_array
from vis4d_ops._runtime.library import define, save_inputs
from vis4d_ops._runtime.second_derivatives import differentiate_plainly

from .plain import attention as reference

Shapes = Tensor | Sequence[Sequence[int]]
Gradients = tuple[Tensor, Tensor, Tensor]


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
        (B, Q, heads * C), of the dtype of `value`. The maps are zero outside.
    """
    shapes = shapes_tensor(spatial_shapes)
    if isinstance(value, np.ndarray) and isinstance(shapes, Tensor):
        shapes = shapes.cpu().numpy()  # With a tensor in the call, a reversed array is copied.
    return attention_forward(value, shapes, None, sampling_locations, attention_weights)


def attention_forward(value: Array, shapes: Any, starts: Any, *samples: Any) -> Array:
    refuse_tangents("ms_deform_attn", value, *samples)
    output: Array = call(_forward, value, *tables_for(value, shapes, starts), *samples)
    return output


def tables_for(value: Any, shapes: Any, starts: Any) -> tuple[Any, Any]:
    """Level tables may stay on the CPU, except under ZeroGPU's emulation of CUDA.

    There a tensor is on the CPU but has the device `cuda`, and no call may mix the two.
    """
    if not (isinstance(value, Tensor) and value.is_cpu and value.device.type != "cpu"):
        return shapes, starts
    shapes, starts = (t.to(value.device) if isinstance(t, Tensor) else t for t in (shapes, starts))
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
            # Where they are: fetching them from a GPU would wait for it.
            return torch.stack([_scalar(side, devices[0]) for side in sides]).view(-1, 2)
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


def _new_output(value: Tensor, _shapes: Tensor, _starts: Any, locations: Tensor, _: Any) -> Tensor:
    return value.new_empty((size(value, 0), size(locations, 1), size(value, 2) * size(value, 3)))


def _new_gradients(
    value: Tensor, _shapes: Tensor, _starts: Any, locations: Tensor, weights: Tensor, _: Any
) -> Gradients:
    return (
        value.new_empty(value.shape),
        locations.new_empty(locations.shape),
        weights.new_empty(weights.shape),
    )


def _forward_native(host: Any, *inputs: Any) -> Tensor:
    output = _new_output(*inputs)
    _native.ms_deform_attn_forward(host, *map(capsule, (*inputs, output)))
    return output


def _backward_native(host: Any, *inputs: Any) -> Gradients:
    gradients = _new_gradients(*inputs)
    _native.ms_deform_attn_backward(host, *map(capsule, inputs + gradients))
    return gradients


def _check(
    value: Tensor,
    shapes: Tensor,
    starts: Tensor | None,
    locations: Tensor,
    weights: Tensor,
    grad_output: Tensor | None = None,
) -> None:
    def unless_on_cpu(table: Tensor | None) -> Tensor | None:
        plain = table is not None and table.device.type == "cpu" and table.layout == torch.strided
        return None if plain else table

    check_placement(
        "ms_deform_attn",
        value=value,
        spatial_shapes=unless_on_cpu(shapes),
        level_start_index=unless_on_cpu(starts),
        sampling_locations=locations,
        attention_weights=weights,
        grad_output=grad_output,
    )
    tensors = (value, shapes, starts, locations, weights, grad_output)
    if not has_symbolic_size(*tensors):
        _native.check_ms_deform_attn(*map(outline, tensors))


def _reference_inputs(*inputs: Any) -> tuple[Any, ...]:
    """Checks the levels' extent, and puts the inputs as the reference takes them."""
    value, shapes, starts, locations, weights, *grad_output = inputs
    shapes, starts = shapes.cpu(), None if starts is None else starts.cpu()
    _native.check_ms_deform_attn(
        outline(value), capsule(shapes), capsule(starts), outline(locations), outline(weights), None
    )
    levels = reference.list_levels(shapes, starts)
    return value, levels, locations, weights, *grad_output


def _differentiate(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
    grad_value, grad_locations, grad_weights = attention_backward(*ctx.saved_tensors, grad_output)
    return grad_value, None, None, grad_locations, grad_weights


def _differentiate_again(ctx: Any, *grad_gradients: Tensor) -> tuple[Tensor | None, ...]:
    def plain(*inputs: Any) -> Gradients:
        return reference.backward(*_reference_inputs(*inputs), differentiable=True)

    return tuple(differentiate_plainly(plain, ctx.saved_tensors, grad_gradients))


_INPUTS = (
    "Tensor value, Tensor spatial_shapes, Tensor? level_start_index, "
    "Tensor sampling_locations, Tensor attention_weights"
)
_forward = define(
    f"ms_deform_attn({_INPUTS}) -> Tensor",
    check=_check,
    native=_forward_native,
    elsewhere=lambda *inputs: reference.forward(*_reference_inputs(*inputs)),
    fake=_new_output,
    backward=_differentiate,
    setup_context=save_inputs(5),
)
attention_backward = define(
    f"ms_deform_attn_backward({_INPUTS}, Tensor grad_output) -> (Tensor, Tensor, Tensor)",
    check=_check,
    native=_backward_native,
    uses_atomics=lambda *inputs: True,
    elsewhere=lambda *inputs: reference.backward(*_reference_inputs(*inputs)),
    fake=_new_gradients,
    backward=_differentiate_again,
    setup_context=save_inputs(6),
)
