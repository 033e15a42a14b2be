"""Deformable attention by grid_sample, one level at a time. The caller has checked the inputs.

The backward pass is spelled out because it runs inside an operator, where autograd is off.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from ._precision import without_autocast, working_dtype

_BILINEAR, _ZERO_PADDING, _ALIGN_CORNERS = 0, 0, False


class Level(NamedTuple):
    height: int
    width: int
    start: int


def list_levels(shapes: Tensor, starts: Tensor | None = None) -> list[Level]:
    """Without `starts`, the levels follow one another from pixel 0."""
    if starts is None:
        areas = shapes.prod(1)
        starts = areas.cumsum(0) - areas
    return [Level(*row) for row in torch.column_stack([shapes, starts]).tolist()]


class _LevelSamples(NamedTuple):
    """One level, with images and heads merged into grid_sample's batch of N."""

    number: int
    pixels: slice
    image: Tensor  # (N, C, h, w)
    locations: Tensor  # (N, Q, P, 2)
    weights: Tensor  # (N, Q, P), zero outside
    inside: Tensor  # (N, Q, P)

    def sample(self) -> Tensor:
        grid = 2 * self.locations - 1
        return torch.grid_sampler_2d(self.image, grid, _BILINEAR, _ZERO_PADDING, _ALIGN_CORNERS)

    def grid_for_slopes(self) -> Tensor:
        height, width = self.image.shape[2:]
        x, y = self.locations[..., 0], self.locations[..., 1]
        return 2 * torch.stack([_within_cell(x, width), _within_cell(y, height)], 3) - 1


def _pixel(location: Tensor, size: int) -> Tensor:
    """In float64 where there is any, so that a sample's side of a grid line is the kernels'."""
    return (location if location.device.type == "mps" else location.double()) * size - 0.5


def _within_cell(location: Tensor, size: int) -> Tensor:
    """Moves a sample on a grid line far enough that grid_sample's rounding can't cross it."""
    pixel = _pixel(location, size)
    cell = pixel.floor()
    margin = min(2 * size * torch.finfo(location.dtype).eps, 0.25)
    nudged = (cell + (pixel - cell).clamp(margin, 1 - margin) + 0.5) / size
    if size.bit_count() == 1:  # a power of two, with which nothing on the line is rounded
        nudged = torch.where(pixel == cell, location, nudged)
    return nudged.to(location.dtype)


def _merge_heads(tensor: Tensor) -> Tensor:
    """(B, Q, heads, ...) to (B * heads, Q, ...)."""
    return tensor.transpose(1, 2).flatten(0, 1)


def _split_heads(tensor: Tensor, value: Tensor) -> Tensor:
    return torch.unflatten(tensor, 0, (value.shape[0], value.shape[2])).transpose(1, 2)


def _each_level(
    value: Tensor, levels: list[Level], locations: Tensor, weights: Tensor
) -> Iterator[_LevelSamples]:
    if value.numel() == 0 or weights.numel() == 0:
        return
    dtype = working_dtype(value, locations, weights)
    for number, (height, width, start) in enumerate(levels):
        if height * width == 0:
            continue
        pixels = slice(start, start + height * width)
        image = _merge_heads(value[:, pixels].to(dtype)).transpose(1, 2)
        xy = _merge_heads(locations[:, :, :, number].to(dtype))
        x, y = _pixel(xy[..., 0], width), _pixel(xy[..., 1], height)
        inside = (x > -1) & (x < width) & (y > -1) & (y < height)
        yield _LevelSamples(
            number,
            pixels,
            image.unflatten(2, (height, width)),
            # grid_sample spreads NaN and has a slope at exactly -1, so such samples go far out.
            torch.where(inside[..., None], xy, -2.0),
            torch.where(inside, _merge_heads(weights[:, :, :, number].to(dtype)), 0.0),
            inside,
        )


def forward(value: Tensor, levels: list[Level], locations: Tensor, weights: Tensor) -> Tensor:
    batch, _, heads, channels = value.shape
    dtype = working_dtype(value, locations, weights)
    output = value.new_zeros((batch * heads, channels, locations.shape[1]), dtype=dtype)
    with without_autocast(value.device):
        for level in _each_level(value, levels, locations, weights):
            output = output + (level.sample() * level.weights[:, None]).sum(3)
    return _split_heads(output.transpose(1, 2), value).flatten(2).to(value.dtype).contiguous()


def backward(
    value: Tensor, levels: list[Level], locations: Tensor, weights: Tensor, grad_output: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    dtype = working_dtype(value, locations, weights)
    grad_value = value.new_zeros(value.shape, dtype=dtype)
    grad_locations = locations.new_zeros(locations.shape)
    grad_weights = weights.new_zeros(weights.shape)
    per_head = grad_output.to(dtype).reshape(*locations.shape[:3], value.shape[3])
    grad = _merge_heads(per_head).transpose(1, 2)[..., None]
    with without_autocast(value.device):
        for level in _each_level(value, levels, locations, weights):
            grad_image, grad_grid = torch.ops.aten.grid_sampler_2d_backward(
                grad * level.weights[:, None],
                level.image,
                level.grid_for_slopes(),
                _BILINEAR,
                _ZERO_PADDING,
                _ALIGN_CORNERS,
                [True, True],
            )
            grad_xy = torch.where(level.inside[..., None], 2 * grad_grid, 0.0)
            grad_weight = torch.where(level.inside, (level.sample() * grad).sum(1), 0.0)
            grad_value[:, level.pixels] += _split_heads(grad_image.flatten(2).mT, value)
            grad_locations[:, :, :, level.number] = _split_heads(grad_xy, value)
            grad_weights[:, :, :, level.number] = _split_heads(grad_weight, value)
    return grad_value.to(value.dtype), grad_locations, grad_weights
