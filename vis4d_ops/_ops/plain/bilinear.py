"""Bilinear sampling by gathers, which any device has and autograd can differentiate twice."""

from typing import NamedTuple

import torch
from torch import Tensor


class Position(NamedTuple):
    """Where samples lie along one axis of a map."""

    pixel: Tensor  # the pixel at or before each sample
    fraction: Tensor  # the distance from that pixel
    inside: Tensor  # whether -1 < position < size


class Tap(NamedTuple):
    """One of the four pixels around each sample. All fields are (..., 1, samples)."""

    pixel: Tensor  # its flat index, or that of the appended zero if it is off the map
    weight: Tensor
    dweight_dy: Tensor
    dweight_dx: Tensor

    def gather(self, maps: Tensor) -> Tensor:
        return maps.gather(-1, self._indices(maps))

    def scatter_add(self, maps: Tensor, values: Tensor) -> Tensor:
        return maps.scatter_add(-1, self._indices(maps), values)

    def _indices(self, maps: Tensor) -> Tensor:
        return self.pixel.expand(*maps.shape[:-1], -1)


def flat_maps(maps: Tensor) -> Tensor:
    """Flattens each (height, width) map and appends a zero, which taps off the map read."""
    return torch.nn.functional.pad(maps.flatten(-2), (0, 1))


def taps_of(y: Position, x: Position, height: int, width: int) -> list[Tap]:
    inside = y.inside & x.inside
    rows = [(y.pixel, 1 - y.fraction, -1), (y.pixel + 1, y.fraction, 1)]
    columns = [(x.pixel, 1 - x.fraction, -1), (x.pixel + 1, x.fraction, 1)]
    taps = []
    for row, weight_y, sign_y in rows:
        for column, weight_x, sign_x in columns:
            on_map = inside & (row >= 0) & (row < height) & (column >= 0) & (column < width)
            pixel = torch.where(on_map, row * width + column, height * width)
            taps.append(Tap(pixel, weight_y * weight_x, sign_y * weight_x, sign_x * weight_y))
    return taps
