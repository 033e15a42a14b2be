"""SECOND's sparse backbone, with its searches for neighbours, on the voxels of a scan."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from vis4d_ops._ops import sparse
from vis4d_ops._ops.sparse import Sizes, Window
from vis4d_ops._ops.voxels import voxelize
from vis4d_ops._testing import plain_sparse

from .cases import Array, Case, Workload, both_ways, relative_case
from .remote.sparse_contenders import ENTRY, LAYERS, Layer
from .scans import CENTERPOINT_VOXELS, SECOND_VOXELS, Scans


def _layers(shape: Sizes) -> Iterator[tuple[Layer, Sizes, Window]]:
    for layer in LAYERS:
        stride = (1, 1, 1) if layer.key else layer.stride
        window = Window(layer.kernel_size, stride, layer.padding, (1, 1, 1))
        yield layer, shape, window
        shape = window.output_shape(shape)


def count_multiply_adds(indices: Tensor, shape: Sizes, channels: int) -> list[int]:
    """For each layer. Only the pairs of sites that exist count."""
    counts = []
    for layer, grid, window in _layers(shape):
        sites = indices if layer.key else sparse.output_sites(indices, 1, grid, window)
        pairs = sparse.find_pairs(indices, sites, 1, grid, window)
        counts.append(len(pairs.rows) * channels * layer.channels)
        indices, channels = sites, layer.channels
    return counts


def _backbone(scan: Callable[[], Array], grid: Any, backward: bool, dtype: torch.dtype) -> Case:
    """With backward there is no ReLU, as rounding would decide some of its derivatives."""
    voxels, coordinates, counts = voxelize(torch.tensor(scan()).float(), *grid)
    features = (voxels.sum(1) / counts[:, None]).to(dtype)
    indices = torch.nn.functional.pad(coordinates, (1, 0)).int()
    x, y, z = (round((grid[1][3 + axis] - grid[1][axis]) / grid[0][axis]) for axis in range(3))
    shape, random = (z + 1, y, x), torch.Generator().manual_seed(0)

    rows, sites, weights = features.double(), indices, []
    for layer, sizes, window in _layers(shape):
        weight = torch.randn(layer.channels, *layer.kernel_size, rows.shape[1], generator=random)
        weight = (weight * 2 / math.sqrt(weight[0].numel())).to(dtype).double()
        weights.append(weight.requires_grad_(backward))
        taps = weight.flatten(1, -2)
        rows, sites = plain_sparse.convolve(rows, sites, taps, None, sizes, window, bool(layer.key))
        rows = rows if backward else rows.relu()
    call = features, indices, list(shape), *(weight.detach().to(dtype) for weight in weights)
    if not backward:
        return relative_case(call, [rows, sites], None, roundings=len(LAYERS))
    grad_output = torch.randn(rows.shape, generator=random).to(dtype)
    truth = [rows.detach(), *torch.autograd.grad(rows, weights, grad_output.double())]
    return relative_case((*call, grad_output), truth, None, roundings=len(LAYERS))


def sparse_workloads(scans: Scans) -> list[Workload]:
    kitti, sweeps = scans.names()
    return [
        *both_ways(
            "sparse-kitti",
            ENTRY,
            f"SECOND's backbone, {kitti}",
            partial(_backbone, scans.kitti_scan, SECOND_VOXELS),
        ),
        *both_ways(
            "sparse-nuscenes",
            ENTRY,
            f"SECOND's backbone on CenterPoint's voxels, {sweeps}",
            partial(_backbone, scans.ten_sweeps, CENTERPOINT_VOXELS),
        ),
    ]
