"""Sparse convolution as layers."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from vis4d_ops._ops.sparse import convolve

from ._layer import PerAxis, SparseLayer
from ._tensor import SparseConvTensor


class SparseConvolution(SparseLayer):
    """The base of the convolutions. `weight` is (out channels, *kernel_size, in channels).

    `algo`, `fp32_accum` and `large_kernel_fast_algo` tune spconv's GPU kernels, and are ignored.
    """

    def __init__(
        self,
        ndim: int,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis = 3,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        bias: bool = True,
        subm: bool = False,
        output_padding: PerAxis = 0,
        transposed: bool = False,
        inverse: bool = False,
        indice_key: str | None = None,
        algo: Any = None,
        fp32_accum: bool | None = None,
        record_voxel_count: bool = False,
        *,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
    ) -> None:
        records = record_voxel_count and not (subm or inverse)
        super().__init__(ndim, kernel_size, stride, padding, dilation, indice_key, records, name)
        if groups != 1:
            raise ValueError(f"{type(self).__name__}: groups must be 1, got {groups}")
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.subm, self.transposed, self.inverse = subm, transposed, inverse
        self.output_padding = self._per_axis("output_padding", output_padding, 0)
        self.conv1x1 = max(self.kernel_size) == 1 and (
            subm or (max(self.stride), max(self.padding + self.output_padding)) == (1, 0)
        )
        weight = torch.empty(out_channels, *self.kernel_size, in_channels)
        self.weight = nn.Parameter(_from_stored(weight) if self.conv1x1 else weight)
        self.bias: nn.Parameter | None
        self.register_parameter("bias", nn.Parameter(torch.empty(out_channels)) if bias else None)
        self.reset_parameters()
        if self.conv1x1:
            # A hook, because mmdet3d replaces `_load_from_state_dict` but still runs the hooks.
            register: Any = self._register_load_state_dict_pre_hook
            register(SparseConvolution._read_pointwise, True)

    def reset_parameters(self) -> None:
        """Uniform within 1 / sqrt(fan-in), as for torch's convolutions."""
        bound = 1 / math.sqrt(max(math.prod(self.weight.shape[1:]), 1))
        for parameter in (self.weight, self.bias):
            if parameter is not None:
                nn.init.uniform_(parameter, -bound, bound)

    def forward(self, input: SparseConvTensor) -> SparseConvTensor:
        self._check_input(input)
        if input.features.shape[1] != self.in_channels:
            raise RuntimeError(
                f"{type(self).__name__}: input must have {self.in_channels} channels, "
                f"got features of shape {tuple(input.features.shape)}"
            )
        if self.inverse and (not self.conv1x1 or self.indice_key in input.indice_dict):
            neighbors = self._inverse_neighbors(input)
        elif self.conv1x1:
            # As in spconv, such a layer keeps its sites' order, and may share any layer's key.
            neighbors = self._search(input, "submanifold")
        else:
            kind = "submanifold" if self.subm else "transposed" if self.transposed else "strided"
            neighbors = self._neighbors(input, kind)
        weight = self.weight.flatten(1, -2)
        # Autograd would keep the indices, which some models go on to change in place.
        sites = neighbors.out_indices.new_empty((neighbors.out_indices.shape[0], 0))
        output = convolve(input.features, weight, self.bias, neighbors.pairs, sites)
        return self._output(input, output, neighbors, not (self.inverse or self.conv1x1))

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        weight = destination.get(f"{prefix}weight")
        if self.conv1x1 and weight is not None:
            destination[f"{prefix}weight"] = weight.flatten(1).T.reshape(weight.shape)

    def _read_pointwise(self, state_dict: dict[str, Any], prefix: str, *_: Any) -> None:
        stored = state_dict.get(f"{prefix}weight")
        if isinstance(stored, Tensor) and stored.shape == self.weight.shape:
            state_dict[f"{prefix}weight"] = _from_stored(stored)

    def extra_repr(self) -> str:
        channels = f"{self.in_channels}, {self.out_channels}"
        return f"{channels}, {super().extra_repr()}, bias={self.bias is not None}"


def _from_stored(weight: Tensor) -> Tensor:
    """spconv reads a pointwise layer's weight as (in, out), although its shape says (out, in).

    Its checkpoints therefore hold the numbers in that order, and so do our state dicts. The
    parameter is a transposed view, which means what its shape says, and shares their memory.
    """
    return weight.reshape(weight.shape[-1], weight.shape[0]).T.view(weight.shape)


class StridedConv(SparseConvolution):
    """Its output has every site whose window holds an input, in ascending order."""

    transposed = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        bias: bool = True,
        indice_key: str | None = None,
        algo: Any = None,
        fp32_accum: bool | None = None,
        record_voxel_count: bool = False,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(
            self.ndim,
            *(in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias),
            transposed=self.transposed,
            indice_key=indice_key,
            record_voxel_count=record_voxel_count,
            name=name,
        )


class SubmanifoldConv(SparseConvolution):
    """Keeps the input's sites. The kernel is centred, whatever `stride` and `padding` say."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        bias: bool = True,
        indice_key: str | None = None,
        algo: Any = None,
        fp32_accum: bool | None = None,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(
            self.ndim,
            *(in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias),
            subm=True,
            indice_key=indice_key,
            name=name,
        )


class InverseConv(SparseConvolution):
    """Goes back to the input sites of the strided layer that has the same `indice_key`."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        indice_key: str,
        bias: bool = True,
        algo: Any = None,
        fp32_accum: bool | None = None,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
    ) -> None:
        sizes = self.ndim, in_channels, out_channels, kernel_size
        super().__init__(*sizes, bias=bias, inverse=True, indice_key=indice_key, name=name)


class SparseConv2d(StridedConv):
    ndim = 2


class SparseConv3d(StridedConv):
    ndim = 3


class SubMConv2d(SubmanifoldConv):
    ndim = 2


class SubMConv3d(SubmanifoldConv):
    ndim = 3


class SparseInverseConv2d(InverseConv):
    ndim = 2


class SparseInverseConv3d(InverseConv):
    ndim = 3
