"""Sparse max pooling."""

from typing import Any

import torch

from vis4d_ops._ops.sparse import max_pool

from ._layer import PerAxis, SparseLayer
from ._tensor import SparseConvTensor


class SparseMaxPool(SparseLayer):
    """As in spconv, the maximum of 0 and a window's sites. `stride` defaults to its size."""

    def __init__(
        self,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        indice_key: str | None = None,
        algo: Any = None,
        record_voxel_count: bool = False,
        name: str | None = None,
    ) -> None:
        window = kernel_size, kernel_size if stride is None else stride, padding, dilation
        super().__init__(self.ndim, *window, indice_key, record_voxel_count, name)

    def forward(self, input: SparseConvTensor) -> SparseConvTensor:
        self._check_input(input)
        neighbors = self._neighbors(input, "strided")
        pooled = max_pool(input.features, neighbors.pairs)
        torch._check(pooled.shape[0] == neighbors.out_indices.shape[0])  # A tracer can't know it.
        return self._output(input, pooled, neighbors, True)


class SparseMaxPool2d(SparseMaxPool):
    ndim = 2


class SparseMaxPool3d(SparseMaxPool):
    ndim = 3
