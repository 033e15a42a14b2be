"""Features at the occupied sites of a grid."""

import copy
import math
import operator
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from vis4d_ops._ops.sparse import check_sites
from vis4d_ops._runtime.checks import check_dense


class SparseConvTensor:
    """Features at the occupied sites of a batch of grids.

    Args:
        features: (N, C).
        indices: int32 or int64 (N, 1 + axes), each row a batch index and then the coordinates.
        spatial_shape: the grid's size along each axis.
        indice_dict: the neighbours that layers have found, by their `indice_key`.

    The other arguments tune spconv, and are ignored.
    """

    def __init__(
        self,
        features: Tensor,
        indices: Tensor,
        spatial_shape: Iterable[int],
        batch_size: int,
        grid: Tensor | None = None,
        voxel_num: Tensor | None = None,
        indice_dict: dict[Any, Any] | None = None,
        benchmark: bool = False,
        permanent_thrust_allocator: bool = False,
        enable_timer: bool = False,
        force_algo: Any = None,
    ) -> None:
        self.features, self.indices = features, indices
        self.spatial_shape = [int(size) for size in spatial_shape]
        self.batch_size = operator.index(batch_size)
        self.indice_dict = {} if indice_dict is None else indice_dict
        self.grid, self.voxel_num, self.benchmark = grid, voxel_num, benchmark
        check_shapes("SparseConvTensor", self)

    @classmethod
    def from_dense(cls, x: Tensor) -> "SparseConvTensor":
        """Keeps the sites of a channels-last tensor (B, ..., C) that are not all zero."""
        occupied = (x != 0).any(-1)
        return cls(x[occupied], occupied.nonzero().int(), x.shape[1:-1], len(x))

    def dense(self, channels_first: bool = True) -> Tensor:
        """(B, C, ...), or else (B, ..., C), with zeros where there is no site."""
        check_shapes("dense", self)
        check_sites(self.indices, self.batch_size, tuple(self.spatial_shape))
        batch, *coordinates = self.indices.to(self.features.device).long().unbind(1)
        place = torch.zeros_like(batch)
        for coordinate, size in zip(coordinates, self.spatial_shape, strict=True):
            place = place * size + coordinate
        channels = self.features.shape[1]
        if not channels_first:
            result = self.features.new_zeros(self.batch_size, self.spatial_size, channels)
            result[batch, place] = self.features
            return result.view(self.batch_size, *self.spatial_shape, channels)
        result = self.features.new_zeros(self.batch_size, channels, self.spatial_size)
        result[batch, :, place] = self.features
        return result.view(self.batch_size, channels, *self.spatial_shape)

    @property
    def spatial_size(self) -> int:
        return math.prod(self.spatial_shape)

    def shadow_copy(self) -> "SparseConvTensor":
        return copy.copy(self)

    def replace_feature(self, feature: Tensor) -> "SparseConvTensor":
        """A tensor with the same sites and other features."""
        # There is no check here, because some models replace the features and then the indices.
        result = self.shadow_copy()
        result.features = feature
        return result

    def select_by_index(self, valid_indices: Tensor) -> "SparseConvTensor":
        kept = self.features[valid_indices], self.indices[valid_indices]
        return SparseConvTensor(*kept, self.spatial_shape, self.batch_size)

    def find_indice_pair(self, key: Any) -> Any:
        return None if key is None else self.indice_dict.get(key)

    def __add__(self, other: "SparseConvTensor | Tensor") -> "SparseConvTensor":
        if not isinstance(other, SparseConvTensor):
            return self.replace_feature(self.features + other)
        if not are_same_sites(self.indices, other.indices):
            raise RuntimeError("SparseConvTensor: both sides of + must have the same indices")
        return self.replace_feature(self.features + other.features)

    __radd__ = __add__

    def __repr__(self) -> str:
        sites, channels = self.features.shape
        grid = f"spatial_shape={self.spatial_shape}, batch_size={self.batch_size}"
        return f"SparseConvTensor({sites} sites, {channels} channels, {grid})"


def are_same_sites(first: Tensor, second: Tensor) -> bool:
    return first is second or (first.shape == second.shape and bool((first == second).all()))


def check_shapes(caller: str, tensor: SparseConvTensor) -> None:
    features, indices, columns = tensor.features, tensor.indices, 1 + len(tensor.spatial_shape)
    check_dense(caller, "features", features)
    check_dense(caller, "indices", indices)
    if indices.dim() != 2 or indices.shape[1] != columns:
        raise RuntimeError(
            f"{caller}: indices must have shape (N, {columns}), for the batch index and each axis "
            f"of spatial_shape {tensor.spatial_shape}, got {tuple(indices.shape)}"
        )
    if indices.dtype not in (torch.int32, torch.int64):
        raise RuntimeError(f"{caller}: indices must have dtype int32 or int64, got {indices.dtype}")
    if features.dim() != 2 or features.shape[0] != indices.shape[0]:
        raise RuntimeError(
            f"{caller}: features must have shape ({indices.shape[0]}, C) to match indices, "
            f"got {tuple(features.shape)}"
        )
