"""Deformable attention by grid_sample, one level at a time. The caller has checked the inputs.

The backward pass is spelled out because it runs inside an operator, where autograd is off.
Nothing here uses float64 unless an input does, since some devices don't support it.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from .bilinear import Position, flat_maps, taps_of
from .precision import without_autocast, working_dtype

_BILINEAR, _ZERO_PADDING, _ALIGN_CORNERS = 0, 0, False
#: A location that is off any map.
_FAR_OUT = -2.0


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
    weights: Tensor  # (N, Q, P), zero for samples off the map
    inside: Tensor  # (N, Q, P)
    x: Position
    y: Position

    def sample(self) -> Tensor:
        grid = 2 * self.locations - 1
        return torch.grid_sampler_2d(self.image, grid, _BILINEAR, _ZERO_PADDING, _ALIGN_CORNERS)

    def by_grid_sample(self, grad_samples: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The samples (N, C, Q, P), and the gradients of the image and of the locations."""
        height, width = self.image.shape[2:]
        x = _within_cell(self.locations[..., 0], self.x, width)
        y = _within_cell(self.locations[..., 1], self.y, height)
        grad_image, grad_grid = torch.ops.aten.grid_sampler_2d_backward(
            grad_samples,
            self.image,
            2 * torch.stack([x, y], 3) - 1,
            _BILINEAR,
            _ZERO_PADDING,
            _ALIGN_CORNERS,
            [True, True],
        )
        return self.sample(), grad_image.flatten(2), 2 * grad_grid

    def by_gathers(self, grad_samples: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """A slower `by_grid_sample` that runs on any device, and is itself differentiable."""
        height, width = self.image.shape[2:]
        y, x = (Position(*(field.flatten(1)[:, None] for field in p)) for p in (self.y, self.x))
        maps, grad = flat_maps(self.image), grad_samples.flatten(2)
        samples, grad_maps = torch.zeros_like(grad), torch.zeros_like(maps)
        grad_xy = grad.new_zeros(len(grad), 2, grad.shape[2])
        for tap in taps_of(y, x, height, width):
            values = tap.gather(maps)
            samples = samples + tap.weight * values
            grad_maps = tap.scatter_add(grad_maps, tap.weight * grad)
            dweight = torch.cat([width * tap.dweight_dx, height * tap.dweight_dy], 1)
            grad_xy = grad_xy + dweight * (values * grad).sum(1, keepdim=True)
        grad_xy = grad_xy.mT.reshape(self.locations.shape)
        return samples.reshape(grad_samples.shape), grad_maps[..., :-1], grad_xy

    def differentiate(self, grad_samples: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        try:
            return self.by_grid_sample(grad_samples)
        except NotImplementedError:  # as on MPS before torch 2.13
            return self.by_gathers(grad_samples)


def _rounding_error(location: Tensor, size: int, product: Tensor) -> Tensor:
    """The rounding error of location * size in float32, by Dekker's exact product."""
    spread = location * (2**12 + 1)
    high = spread - (spread - location)
    low = location - high
    size_low = size % 2**12
    size_high = size - size_low
    return high * size_high - product + high * size_low + low * size_high + low * size_low


def _position(location: Tensor, size: int) -> Position:
    """As in the kernels, rounding to float32 never moves a sample across a grid line."""
    location = torch.where(location.abs() < 2, location, _FAR_OUT)
    product = location * size
    rounded = product.detach()
    wide = location.dtype == torch.float64
    error = 0.0 if wide else _rounding_error(location.detach(), size, rounded)
    # The sample is at pixel product - 0.5, which lies between the lines nearest - 1 and nearest.
    nearest = rounded.round()
    rest = rounded - nearest
    pixel = nearest.long() - 1 + (rest - 0.5 + error >= 0).long() - (rest + 0.5 + error < 0).long()
    fraction = product - (pixel + 0.5).to(product.dtype) + error
    return Position(
        pixel, fraction, (pixel < size) & ((pixel >= 0) | ((pixel == -1) & (fraction > 0)))
    )


def _within_cell(location: Tensor, position: Position, size: int) -> Tensor:
    """Moves a sample on a grid line far enough that grid_sample's rounding can't cross it."""
    margin = min(2 * size * torch.finfo(location.dtype).eps, 0.25)
    nudged = (position.pixel + (position.fraction.clamp(margin, 1 - margin) + 0.5)) / size
    if size.bit_count() == 1:  # With a power of two, a sample on a line is not rounded.
        nudged = torch.where(position.fraction == 0, location, nudged)
    return torch.where(location == _FAR_OUT, location, nudged)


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
        x, y = _position(xy[..., 0], width), _position(xy[..., 1], height)
        inside = x.inside & y.inside
        yield _LevelSamples(
            number,
            pixels,
            image.unflatten(2, (height, width)),
            # grid_sample spreads NaN and has a gradient at exactly -1, so move these off the map.
            torch.where(inside[..., None], xy, _FAR_OUT),
            torch.where(inside, _merge_heads(weights[:, :, :, number].to(dtype)), 0.0),
            inside,
            x,
            y,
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
    value: Tensor,
    levels: list[Level],
    locations: Tensor,
    weights: Tensor,
    grad_output: Tensor,
    *,
    differentiable: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    dtype = working_dtype(value, locations, weights)
    grad_value = value.new_zeros(value.shape, dtype=dtype)
    grad_locations = locations.new_zeros(locations.shape)
    grad_weights = weights.new_zeros(weights.shape)
    per_head = grad_output.to(dtype).reshape(*locations.shape[:3], value.shape[3])
    grad = _merge_heads(per_head).transpose(1, 2)[..., None]
    with without_autocast(value.device):
        for level in _each_level(value, levels, locations, weights):
            method = level.by_gathers if differentiable else level.differentiate
            samples, grad_image, grad_xy = method(grad * level.weights[:, None])
            grad_xy = torch.where(level.inside[..., None], grad_xy, 0.0)
            grad_weight = torch.where(level.inside, (samples * grad).sum(1), 0.0)
            grad_value[:, level.pixels] += _split_heads(grad_image.mT, value)
            grad_locations[:, :, :, level.number] = _split_heads(grad_xy, value)
            grad_weights[:, :, :, level.number] = _split_heads(grad_weight, value)
    return grad_value.to(value.dtype), grad_locations, grad_weights
