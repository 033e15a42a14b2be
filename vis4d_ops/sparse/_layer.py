"""What convolution and pooling share: their geometry, and finding or reusing neighbours."""

import operator
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from vis4d_ops._ops import sparse
from vis4d_ops._ops.sparse import Pairs, Sizes, Window

from ._containers import SparseModule
from ._tensor import SparseConvTensor, are_same_sites, check_shapes

PerAxis = int | Sequence[int]

_VOXEL_COUNT = "max_num_voxels_during_training"


class Neighbors(NamedTuple):
    """What a layer leaves in `indice_dict` under its key."""

    kind: str
    window: Window
    indices: Tensor
    spatial_shape: Sizes
    out_indices: Tensor
    out_spatial_shape: Sizes
    pairs: Pairs


class SparseLayer(SparseModule):
    def __init__(
        self,
        ndim: int,
        kernel_size: PerAxis,
        stride: PerAxis,
        padding: PerAxis,
        dilation: PerAxis,
        indice_key: str | None,
        record_voxel_count: bool,
        name: str | None,
    ) -> None:
        super().__init__(name)
        if not 1 <= ndim <= 3:
            raise NotImplementedError(f"vis4d-ops has no sparse layers with {ndim} axes")
        self.ndim, self.indice_key = ndim, indice_key
        self.kernel_size = self._per_axis("kernel_size", kernel_size, 1)
        self.stride = self._per_axis("stride", stride, 1)
        self.padding = self._per_axis("padding", padding, 0)
        self.dilation = self._per_axis("dilation", dilation, 1)
        self.output_padding = [0] * ndim
        if record_voxel_count:
            self.register_buffer(_VOXEL_COUNT, torch.zeros(1, dtype=torch.int32))

    def _per_axis(self, name: str, value: Any, least: int) -> list[int]:
        try:
            given = value if isinstance(value, Iterable) else [value] * self.ndim
            sizes = [operator.index(size) for size in given]
        except TypeError:
            sizes = []
        if len(sizes) != self.ndim or min(sizes) < least:
            # A ValueError, as torch's modules raise.
            raise ValueError(
                f"{type(self).__name__}: {name} must be an integer of at least {least}, "
                f"or {self.ndim} of them, got {value!r}"
            )
        return sizes

    def _check_input(self, input: object) -> None:
        name = type(self).__name__
        if not isinstance(input, SparseConvTensor):
            came = type(input).__name__
            raise RuntimeError(f"{name}: input must be a SparseConvTensor, got the type {came}")
        check_shapes(name, input)
        if len(input.spatial_shape) != self.ndim:
            raise RuntimeError(
                f"{name}: input must have {self.ndim} axes, got spatial_shape {input.spatial_shape}"
            )

    def _refuse_key(self, expected: str, came: str) -> RuntimeError:
        return RuntimeError(
            f"{type(self).__name__}: indice_key {self.indice_key!r} must {expected}, got {came}"
        )

    def _window(self, kind: str) -> Window:
        if kind == "submanifold":
            return Window.centered(tuple(self.kernel_size), tuple(self.dilation))
        return Window(*map(tuple, (self.kernel_size, self.stride, self.padding, self.dilation)))

    def _search(self, input: SparseConvTensor, kind: str) -> Neighbors:
        indices, shape, window = input.indices, tuple(input.spatial_shape), self._window(kind)
        grid = input.batch_size, shape
        if kind == "transposed":
            # As in spconv, the dilation doesn't widen the grid.
            axes = zip(shape, *window[:3], self.output_padding, strict=True)
            out_shape = tuple([(size - 1) * s - 2 * p + k + more for size, k, s, p, more in axes])
            sites, pairs = sparse.transposed_sites(indices, *grid, out_shape, window)
        else:
            is_strided = kind == "strided"
            out_shape = window.output_shape(shape) if is_strided else shape
            sites = sparse.output_sites(indices, *grid, window) if is_strided else indices
            pairs = sparse.find_pairs(indices, sites, *grid, window)
        return Neighbors(kind, window, indices, shape, sites, out_shape, pairs)

    def _check_sites(self, input: SparseConvTensor, indices: Tensor, shape: Sizes) -> None:
        if tuple(input.spatial_shape) != shape or not are_same_sites(input.indices, indices):
            raise self._refuse_key(
                f"be used on the {len(indices)} sites in a grid of {list(shape)} that it knows",
                f"{len(input.indices)} other ones in {input.spatial_shape}",
            )

    def _neighbors(self, input: SparseConvTensor, kind: str) -> Neighbors:
        """Searches, unless an earlier layer with the same key has."""
        known: Neighbors | None = input.find_indice_pair(self.indice_key)
        if known is None:
            return self._search(input, kind)
        if (known.kind, known.window) != (kind, self._window(kind)):
            raise self._refuse_key(
                f"be reused with the same kernel, a {known.kind} {known.window}",
                f"a {kind} {self._window(kind)}",
            )
        self._check_sites(input, known.indices, known.spatial_shape)
        return known

    def _inverse_neighbors(self, input: SparseConvTensor) -> Neighbors:
        known: Neighbors | None = input.find_indice_pair(self.indice_key)
        if known is None or known.kind == "submanifold":
            came = "a submanifold layer's" if known else f"only the keys {list(input.indice_dict)}"
            raise self._refuse_key("be that of an earlier strided layer", came)
        if known.window.kernel_size != tuple(self.kernel_size):
            expected = f"be reused with the same kernel_size, {list(known.window.kernel_size)}"
            raise self._refuse_key(expected, str(self.kernel_size))
        self._check_sites(input, known.out_indices, known.out_spatial_shape)
        ends = known.out_indices, known.out_spatial_shape, known.indices, known.spatial_shape
        return Neighbors("inverse", known.window, *ends, known.pairs.inverted())

    def _output(
        self, input: SparseConvTensor, features: Tensor, neighbors: Neighbors, keeps_key: bool
    ) -> SparseConvTensor:
        output = input.replace_feature(features)
        output.indices = neighbors.out_indices
        output.spatial_shape = list(neighbors.out_spatial_shape)
        # A copy, so that two branches from one tensor may use the same key.
        output.indice_dict = dict(input.indice_dict)
        if keeps_key and self.indice_key is not None:
            output.indice_dict[self.indice_key] = neighbors
        if (count := self._buffers.get(_VOXEL_COUNT)) is not None:
            count.clamp_(min=len(features))
        return output

    def extra_repr(self) -> str:
        settings = ("kernel_size", "stride", "padding", "dilation", "indice_key")
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in settings)
