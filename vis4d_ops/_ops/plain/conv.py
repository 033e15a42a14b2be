"""Deformable convolution, one kernel point at a time. The caller has checked the inputs.

It uses gathers because zero offsets fall on grid lines, which grid_sample may round to either side.
The backward pass is spelled out because it runs inside an operator, where autograd is off.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .bilinear import Position, Tap, flat_maps, taps_of
from .precision import without_autocast, working_dtype


class Geometry(NamedTuple):
    """Each field is (height, width)."""

    stride: Sequence[int]
    padding: Sequence[int]
    dilation: Sequence[int]


class _Point(NamedTuple):
    """The samples of one kernel point."""

    taps: list[Tap]
    inside: Tensor
    mask: Tensor  # zero for samples off the map


def _position(origin: Tensor, offset: Tensor, size: int) -> Position:
    """Each field has shape (B, offset groups, 1, out pixels)."""
    inside = (offset > -1 - origin) & (offset < size - origin)
    offset = torch.where(inside, offset, 0.0)
    whole = offset.detach().floor()
    fields = origin + whole.long(), offset - whole, inside
    return Position(*(field.flatten(2)[:, :, None] for field in fields))


def _each_point(
    input: Tensor, offset: Tensor, mask: Tensor | None, kernel: Sequence[int], geometry: Geometry
) -> Iterator[_Point]:
    height, width = input.shape[2:]
    points = kernel[0] * kernel[1]
    offsets = offset.unflatten(1, (offset.shape[1] // (2 * points), points, 2))
    rows, columns = (
        torch.arange(size, device=input.device) * stride - padding
        for size, stride, padding in zip(
            offset.shape[2:], geometry.stride, geometry.padding, strict=True
        )
    )
    for point, (down, across) in enumerate(itertools.product(*map(range, kernel))):
        y = _position(rows[:, None] + down * geometry.dilation[0], offsets[:, :, point, 0], height)
        x = _position(columns + across * geometry.dilation[1], offsets[:, :, point, 1], width)
        inside = y.inside & x.inside
        scale = (
            torch.ones_like(y.fraction)
            if mask is None
            else mask[:, point::points].flatten(2)[:, :, None].to(offset.dtype)
        )
        yield _Point(taps_of(y, x, height, width), inside, torch.where(inside, scale, 0.0))


def _regroup(tensor: Tensor, groups: int) -> Tensor:
    """Reshapes (B, old groups, channels per group, pixels) to have `groups` groups."""
    batch, before, channels, pixels = tensor.shape
    return tensor.reshape(batch, groups, before * channels // groups, pixels)


def _tap_values(point: _Point, maps: Tensor) -> list[Tensor]:
    return [tap.gather(maps) for tap in point.taps]


def _samples(point: _Point, values: list[Tensor], groups: int) -> Tensor:
    terms = (tap.weight * value for tap, value in zip(point.taps, values, strict=True))
    return _regroup(point.mask * sum(terms), groups)


def _arrange(
    input: Tensor, offset: Tensor, weight: Tensor, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    """The input by offset group, with a zero after each map, and the weight by group and point."""
    offset_groups = offset.shape[1] // (2 * weight.shape[2] * weight.shape[3])
    groups = input.shape[1] // weight.shape[1]
    maps = flat_maps(input.to(dtype))
    weights = weight.to(dtype).flatten(2).unflatten(0, (groups, weight.shape[0] // groups))
    return _regroup(maps[:, None], offset_groups), weights


def forward(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    geometry: Geometry,
) -> Tensor:
    dtype = working_dtype(input, offset, weight, bias, mask)
    maps, weights = _arrange(input, offset, weight, dtype)
    shape = (input.shape[0], weight.shape[0], *offset.shape[2:])
    output = maps.new_zeros(shape)
    with without_autocast(input.device):
        points = _each_point(input, offset.to(dtype), mask, weight.shape[2:], geometry)
        for number, point in enumerate(points):
            samples = _samples(point, _tap_values(point, maps), weights.shape[0])
            output = output + (weights[..., number] @ samples).reshape(shape)
    if bias is not None:
        output = output + bias.to(dtype)[:, None, None]
    return output.to(input.dtype)


def _point_gradients(point: _Point, values: list[Tensor], grad_samples: Tensor) -> Tensor:
    """(B, offset groups, 3, out pixels): the gradients of dy, dx and the mask."""
    terms = [
        (value * grad_samples).sum(2, keepdim=True)
        * torch.cat([point.mask * tap.dweight_dy, point.mask * tap.dweight_dx, tap.weight], 2)
        for tap, value in zip(point.taps, values, strict=True)
    ]
    return torch.where(point.inside, torch.stack(terms).sum(0), 0.0)


def backward(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    geometry: Geometry,
    grad_output: Tensor,
    wanted: Sequence[bool] = (True,) * 5,
) -> dict[str, Tensor]:
    """Returns at least the wanted gradients, by their input's name, in the working dtype."""
    to_input, to_points, to_weight = wanted[0], wanted[1] or wanted[4], wanted[2]
    dtype = working_dtype(input, offset, weight, bias, mask)
    maps, weights = _arrange(input, offset, weight, dtype)
    grad = _regroup(grad_output.to(dtype).flatten(2)[:, None], weights.shape[0])
    grad_maps = torch.zeros_like(maps)
    grad_points, grad_weights = [], []
    with without_autocast(input.device):
        points = _each_point(input, offset.to(dtype), mask, weight.shape[2:], geometry)
        for number, point in enumerate(points):
            values = _tap_values(point, maps) if to_points or to_weight else []
            if to_input or to_points:
                grad_samples = _regroup(weights[..., number].mT @ grad, maps.shape[1])
            if to_input:
                for tap in point.taps:
                    contribution = point.mask * tap.weight * grad_samples
                    grad_maps = tap.scatter_add(grad_maps, contribution)
            if to_points:
                grad_points.append(_point_gradients(point, values, grad_samples))
            if to_weight:
                grad_weights.append((grad @ _samples(point, values, weights.shape[0]).mT).sum(0))
    gradients = {
        "input": grad_maps[..., :-1].reshape(input.shape),
        "bias": grad.sum((0, 3)).flatten(),
    }
    if to_points:
        stacked = torch.stack(grad_points, 2)
        gradients["offset"] = stacked[:, :, :, :2].reshape(offset.shape)
        gradients["mask"] = stacked[:, :, :, 2].flatten(1, 2).unflatten(2, offset.shape[2:])
    if to_weight:
        gradients["weight"] = torch.stack(grad_weights, 3).reshape(weight.shape)
    return gradients
