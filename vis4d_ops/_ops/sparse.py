"""The operators under the sparse layers. A site is a row of a batch index and coordinates."""

import itertools
from typing import NamedTuple

import torch
from torch import Tensor

from vis4d_ops._runtime.arrays import call
from vis4d_ops._runtime.checks import refuse_tangents
from vis4d_ops._runtime.operators import define

from .plain import sparse as plain
from .voxels import scatter_to_voxels

_output_sites = define("sparse_output_sites")
_pairs = define("sparse_pairs")
_convolve = define("sparse_conv", plain.forward, plain.backward)

Sizes = tuple[int, ...]


class Window(NamedTuple):
    """Input p feeds output q through tap k if p = q * stride - padding + k * dilation."""

    kernel_size: Sizes
    stride: Sizes
    padding: Sizes
    dilation: Sizes

    @classmethod
    def centered(cls, kernel_size: Sizes, dilation: Sizes) -> "Window":
        padding = tuple([k // 2 * d for k, d in zip(kernel_size, dilation, strict=True)])
        return cls(kernel_size, (1,) * len(kernel_size), padding, dilation)

    def output_shape(self, shape: Sizes) -> Sizes:
        axes = zip(shape, *self, strict=True)
        return tuple([(size + 2 * p - d * (k - 1) - 1) // s + 1 for size, k, s, p, d in axes])


class Pairs(NamedTuple):
    #: (P, 2): the row of an input, and that of an output which it feeds.
    rows: Tensor
    #: (taps,): how many of the rows belong to each tap in turn.
    counts: Tensor

    def inverted(self) -> "Pairs":
        return Pairs(self.rows.flip(1), self.counts)


def _geometry(batch_size: int, shape: Sizes, window: Window) -> list[int]:
    """The operators take three axes, so any missing ones are put in front."""
    lists = zip((1, 1, 1, 0, 1), (shape, *window), strict=True)
    return [batch_size, *[n for fill, each in lists for n in [fill] * (3 - len(each)) + [*each]]]


def output_sites(indices: Tensor, batch_size: int, shape: Sizes, window: Window) -> Tensor:
    """Each site that some input feeds, as int32, in ascending order."""
    sites: Tensor = call(_output_sites, indices, *_geometry(batch_size, shape, window))
    return sites


def find_pairs(
    indices: Tensor, out_indices: Tensor, batch_size: int, shape: Sizes, window: Window
) -> Pairs:
    rows, counts = call(_pairs, indices, out_indices, *_geometry(batch_size, shape, window))
    return Pairs(rows, counts)


def check_sites(indices: Tensor, batch_size: int, shape: Sizes) -> None:
    """Refuses a site that is outside the grid, or repeated."""
    ones = (1,) * len(shape)
    find_pairs(indices, indices[:0], batch_size, shape, Window.centered(ones, ones))


def transposed_sites(
    indices: Tensor, batch_size: int, shape: Sizes, out_shape: Sizes, window: Window
) -> tuple[Tensor, Pairs]:
    """A transposed layer's outputs are the sites that would feed its inputs in an ordinary one."""
    check_sites(indices, batch_size, shape)
    wide = indices.long()
    axes = zip(window.kernel_size, window.padding, window.dilation, strict=True)
    taps = itertools.product([0], *(range(-p, k * d - p, d) for k, p, d in axes))
    reached = (wide * wide.new_tensor([1, *window.stride]))[:, None] + wide.new_tensor([*taps])
    reached = reached[(reached < wide.new_tensor([batch_size, *out_shape])).all(2)]
    sites = scatter_to_voxels(reached.new_empty((len(reached), 0)).float(), reached)[1].int()
    return sites, find_pairs(sites, indices, batch_size, out_shape, window).inverted()


def convolve(
    features: Tensor, weight: Tensor, bias: Tensor | None, pairs: Pairs, out_indices: Tensor
) -> Tensor:
    """`weight` is (out channels, taps, channels)."""
    refuse_tangents("sparse_conv", features, weight, bias)
    output: Tensor = call(_convolve, features, weight, bias, *pairs, out_indices)
    return output


def max_pool(features: Tensor, pairs: Pairs) -> Tensor:
    """Every output must have a pair. As in spconv and mmcv, a maximum is at least 0."""
    members = features.index_select(0, pairs.rows[:, 0])
    return torch.relu(scatter_to_voxels(members, pairs.rows[:, 1:], "max")[0])
