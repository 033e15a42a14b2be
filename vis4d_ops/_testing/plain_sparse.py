"""Sparse convolution without the kernels: each tap's pairs come from a binary search."""

import itertools
import math

import torch
from torch import Tensor

from vis4d_ops._ops.plain import sparse
from vis4d_ops._ops.sparse import Sizes, Window


def convolve(
    features: Tensor,
    indices: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    shape: Sizes,
    window: Window,
    keeps_sites: bool = False,
) -> tuple[Tensor, Tensor]:
    """Returns the output's features and sites. `weight` is (out channels, taps, channels)."""
    sizes = torch.tensor([2**31, *window.output_shape(shape)])
    steps = torch.tensor([math.prod(sizes[axis + 1 :].tolist()) for axis in range(len(sizes))])
    stride, fed = torch.tensor([1, *window.stride]), []
    for tap in itertools.product(*map(range, window.kernel_size)):
        offsets = [p - k * d for k, p, d in zip(tap, window.padding, window.dilation, strict=True)]
        moved = indices + torch.tensor([0, *offsets])
        is_site = ((moved % stride == 0) & (moved >= 0) & (moved // stride < sizes)).all(1)
        fed.append((moved // stride * steps).sum(1).where(is_site, -1))
    keys = (indices * steps).sum(1) if keeps_sites else torch.cat(fed).unique()
    keys = keys[keys >= 0]
    ascending, order = keys.sort()
    pairs = []
    for targets in fed:
        inputs = torch.isin(targets, keys).nonzero()[:, 0]
        pairs.append(
            torch.stack([inputs, order[torch.searchsorted(ascending, targets[inputs])]], 1)
        )
    sites, counts = (keys[:, None] // steps % sizes).int(), torch.tensor([*map(len, pairs)])
    return sparse.forward(features, weight, bias, torch.cat(pairs), counts, sites)[0], sites
