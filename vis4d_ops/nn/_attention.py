"""Deformable attention as a layer."""

import math
from collections.abc import Sequence
from typing import Optional, Union

import torch
import torch.fx
from torch import Tensor

from vis4d_ops._ops.attention import Shapes, attention_forward, shapes_tensor, tables_for

# The FX of torch 2.4 fails on annotations that are written with `|`.
_OptionalTensor = Optional[Tensor]  # noqa: UP045
_Shapes = Union[Tensor, Sequence[Sequence[int]]]  # noqa: UP007


class MultiScaleDeformableAttention(torch.nn.Module):
    """Each query samples `n_points` places near its reference point, per head and level.

    It takes the arguments of Deformable DETR's module and loads its state dicts.
    """

    def __init__(
        self, d_model: int = 256, n_levels: int = 4, n_heads: int = 8, n_points: int = 4
    ) -> None:
        super().__init__()
        if min(d_model, n_levels, n_heads, n_points) < 1 or d_model % n_heads:
            raise ValueError(
                "all sizes must be at least 1 and n_heads must divide d_model, "
                f"got {d_model=}, {n_levels=}, {n_heads=}, {n_points=}"
            )
        self.d_model, self.n_levels = d_model, n_levels
        self.n_heads, self.n_points = n_heads, n_points
        samples = n_heads * n_levels * n_points
        self.sampling_offsets = torch.nn.Linear(d_model, 2 * samples)
        self.attention_weights = torch.nn.Linear(d_model, samples)
        self.value_proj = torch.nn.Linear(d_model, d_model)
        self.output_proj = torch.nn.Linear(d_model, d_model)
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Each head starts with equally weighted points, one pixel apart in its own direction."""
        for layer in (self.sampling_offsets, self.attention_weights):
            layer.weight.zero_()
        for layer in (self.value_proj, self.output_proj):
            torch.nn.init.xavier_uniform_(layer.weight)
        for layer in (self.attention_weights, self.value_proj, self.output_proj):
            layer.bias.zero_()
        angles = torch.arange(self.n_heads) * (math.tau / self.n_heads)
        rays = torch.stack([angles.cos(), angles.sin()], 1)
        rays /= rays.abs().amax(1, keepdim=True)
        steps = torch.arange(1, self.n_points + 1).repeat(self.n_levels)
        self.sampling_offsets.bias.copy_((rays[:, None] * steps[:, None]).flatten())

    def forward(
        self,
        query: Tensor,
        reference_points: Tensor,
        input_flatten: Tensor,
        input_spatial_shapes: _Shapes,
        input_level_start_index: _OptionalTensor = None,
        input_padding_mask: _OptionalTensor = None,
    ) -> Tensor:
        """Returns (B, Q, d_model).

        Args:
            query: (B, Q, d_model).
            reference_points: (B, Q, n_levels, 2) as (x, y), with [0, 1] spanning the map, or with 4
                numbers as (x, y, w, h) of a box. B and n_levels may be 1, and are then broadcast.
            input_flatten: (B, S, d_model), the maps' pixels, one level after another.
            input_spatial_shapes: each level's (h, w), as an (n_levels, 2) tensor or a list.
            input_level_start_index: each level's first pixel. By default the levels are adjacent.
            input_padding_mask: (B, S), true for pixels that are padding.
        """
        inputs = (query, reference_points, input_flatten, input_spatial_shapes, input_padding_mask)
        shapes = _checked_shapes(self.d_model, self.n_levels, *inputs)
        value = _without_padding(self.value_proj(input_flatten), input_padding_mask)
        samples = (self.n_heads, self.n_levels, self.n_points)
        weights = self.attention_weights(query).unflatten(2, (self.n_heads, -1)).softmax(3)
        offsets = self.sampling_offsets(query).unflatten(2, (*samples, 2))
        output = attention_forward(
            value.unflatten(2, (self.n_heads, -1)),
            shapes,
            input_level_start_index,
            _locations(reference_points, offsets, shapes),
            weights.unflatten(3, samples[1:]),
        )
        projected: Tensor = self.output_proj(output)
        return projected

    def extra_repr(self) -> str:
        settings = ("d_model", "n_levels", "n_heads", "n_points")
        return ", ".join(f"{name}={getattr(self, name)}" for name in settings)


# FX can't follow a branch on a shape or on a missing argument, so it keeps these as single calls.
@torch.fx.wrap
def _checked_shapes(
    width: int,
    levels: int,
    query: Tensor,
    references: Tensor,
    pixels: Tensor,
    given_shapes: Shapes,
    mask: Tensor | None,
) -> Tensor:
    """Broadcasting would hide some wrong shapes, and torch's errors don't name the argument."""
    table = shapes_tensor(given_shapes)
    table = table if isinstance(table, Tensor) else torch.tensor(table.tolist())
    shapes: Tensor = tables_for(pixels, table, None)[0]
    if isinstance(query.shape[0], Tensor):
        return shapes  # Under jit.trace, every comparison below would warn.
    if query.dim() != 3 or query.shape[2] != width:
        raise _wrong_shape("query", f"(B, Q, {width})", query)
    batch, queries = query.shape[:2]
    if pixels.dim() != 3 or pixels.shape[0] != batch or pixels.shape[2] != width:
        raise _wrong_shape("input_flatten", f"({batch}, S, {width})", pixels)
    if shapes.shape != (levels, 2):
        raise _wrong_shape("input_spatial_shapes", f"({levels}, 2)", shapes)
    if mask is not None and mask.shape != pixels.shape[:2]:
        raise _wrong_shape("input_padding_mask", f"({batch}, {pixels.shape[1]})", mask)
    if not (
        references.dim() == 4
        and (references.shape[0] == batch or references.shape[0] == 1)
        and references.shape[1] == queries
        and (references.shape[2] == levels or references.shape[2] == 1)
        and (references.shape[3] == 2 or references.shape[3] == 4)
    ):
        expected = f"({batch}, {queries}, {levels}, 2 or 4)"
        raise _wrong_shape("reference_points", expected, references)
    return shapes


@torch.fx.wrap
def _without_padding(value: Tensor, mask: Tensor | None) -> Tensor:
    return value if mask is None else value.masked_fill(mask.unsqueeze(2), 0)


@torch.fx.wrap
def _locations(references: Tensor, offsets: Tensor, shapes: Tensor) -> Tensor:
    # In 16 bits, a location on a wide map would be a pixel off.
    offsets = offsets.to(torch.promote_types(offsets.dtype, torch.float32))
    references = references.to(torch.promote_types(references.dtype, torch.float32))
    # torch's loops are ten times as fast along all of a head's numbers as along one (x, y).
    # So each level's pair is repeated for its points, and one pass then makes the locations.
    levels, points = offsets.shape[3:5]

    def by_sample(pairs: Tensor) -> Tensor:
        by_level = pairs.expand(*pairs.shape[:-2], levels, 2)
        return torch.cat([by_level] * points, -1).flatten(-2).unsqueeze(-2)

    centers, steps = by_sample(references[..., :2]), offsets.flatten(3)
    if references.shape[-1] == 2:
        sizes = by_sample(_moved(shapes, offsets.device).flip(1)).to(offsets.dtype)
        return torch.addcdiv(centers, steps, sizes).view_as(offsets)
    sizes = by_sample(references[..., 2:])
    return torch.addcmul(centers, steps, sizes, value=0.5 / points).view_as(offsets)


def _moved(shapes: Tensor, device: torch.device) -> Tensor:
    if shapes.device.type != "cpu" or device.type != "cuda":
        return shapes.to(device)
    # Copying from the CPU would wait for the GPU, and can't be captured in a CUDA graph. A scalar
    # factor needs no copy, because it is passed as a kernel argument.
    one = torch.ones((), dtype=shapes.dtype, device=device)
    return torch.stack([one * side for side in shapes.flatten()]).view(shapes.shape)


def _wrong_shape(name: str, expected: str, tensor: Tensor) -> RuntimeError:
    return RuntimeError(
        f"MultiScaleDeformableAttention: {name} must have shape {expected}, "
        f"got {tuple(tensor.shape)}"
    )
