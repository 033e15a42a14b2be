"""mmcv's sparse convolution and pooling. Its pairs are (taps, 2, N), padded with -1."""

from collections.abc import Sequence

import torch
from torch import Tensor

from vis4d_ops._ops import sparse
from vis4d_ops._ops.sparse import Pairs, Window
from vis4d_ops._stand_ins.modules.outputs import check_indices, check_shape

Integers = Sequence[int]


def _padded(pairs: Pairs, width: int) -> tuple[Tensor, Tensor]:
    table = pairs.rows.new_full((len(pairs.counts), 2, width), -1)
    for tap, rows in zip(table, pairs.rows.split(pairs.counts.tolist()), strict=True):
        tap[:, : len(rows)] = rows.T
    return table, pairs.counts.int()


def _unpadded(function: str, table: Tensor, counts: Tensor, inverse: int = 0) -> Pairs:
    check_shape(function, "indice_pairs", table, "K", 2, "N")
    check_shape(function, "indice_pair_num", counts, len(table))
    check_indices(function, "indice_pair_num", counts, table.shape[2] + 1)
    rows = torch.cat([tap[:, :count] for tap, count in zip(table, counts.tolist(), strict=True)], 1)
    return Pairs((rows.flip(0) if inverse else rows).T, counts.to(table.device))


def get_indice_pairs_forward(
    indices: Tensor,
    batchSize: int,
    outSpatialShape: Integers,
    spatialShape: Integers,
    kernelSize: Integers,
    stride: Integers,
    padding: Integers,
    dilation: Integers,
    outPadding: Integers,
    _subM: int,
    _transpose: int,
) -> list[Tensor]:
    lists = outSpatialShape, spatialShape, kernelSize, stride, padding, dilation
    out_shape, shape, *geometry = (tuple(map(int, each)) for each in lists)
    check_shape("get_indice_pairs", "indices", indices, "N", 1 + len(shape))
    window, grid = Window(*geometry), (int(batchSize), shape)
    if _subM:
        # mmcv pads by half the kernel even if that is dilated, and so off centre.
        window = Window.centered(window.kernel_size, (1,) * len(shape))
        window = window._replace(dilation=geometry[3])
        sites, pairs = indices, sparse.find_pairs(indices, indices, *grid, window)
    elif _transpose:
        sites, pairs = sparse.transposed_sites(indices, *grid, out_shape, window)
    else:
        sites = sparse.output_sites(indices, *grid, window)
        pairs = sparse.find_pairs(indices, sites, *grid, window)
    return [sites, *_padded(pairs, len(indices))]


def get_indice_pairs_with_grid(indices: Tensor, gridOut: Tensor, *rest: Integers) -> list[Tensor]:
    """mmcv calls this "backward". It is the same search, with scratch memory that we don't need."""
    return get_indice_pairs_forward(indices, *rest)  # type: ignore[arg-type]


def _conv_inputs(
    function: str, filters: Tensor, table: Tensor, counts: Tensor, outputs: int, inverse: int
) -> tuple[Tensor, Pairs, Tensor]:
    # If a key's pairs are those of a smaller kernel, as in Cylinder3D, mmcv uses the first taps.
    weight = filters.reshape(-1, *filters.shape[-2:])[: len(table)].permute(2, 0, 1)
    return weight, _unpadded(function, table, counts, inverse), table.new_empty((outputs, 0))


@torch.no_grad()
def fused_indice_conv_forward(
    features: Tensor,
    filters: Tensor,
    bias: Tensor | None,
    indicePairs: Tensor,
    indiceNum: Tensor,
    numActOut: int,
    _inverse: int,
    _subM: int,
) -> Tensor:
    given = filters, indicePairs, indiceNum, numActOut, _inverse
    weight, pairs, sites = _conv_inputs("indice_conv_forward", *given)
    return sparse.convolve(features, weight, bias, pairs, sites)


def indice_conv_forward(
    features: Tensor,
    filters: Tensor,
    indicePairs: Tensor,
    indiceNum: Tensor,
    numActOut: int,
    _inverse: int,
    _subM: int,
) -> Tensor:
    rest = indicePairs, indiceNum, numActOut, _inverse, _subM
    return fused_indice_conv_forward(features, filters, None, *rest)


@torch.no_grad()
def indice_conv_backward(
    features: Tensor,
    filters: Tensor,
    outGrad: Tensor,
    indicePairs: Tensor,
    indiceNum: Tensor,
    _inverse: int,
    _subM: int,
) -> list[Tensor]:
    given = filters, indicePairs, indiceNum, len(outGrad), _inverse
    weight, pairs, sites = _conv_inputs("indice_conv_backward", *given)
    by_features, by_weight, _ = torch.ops.vis4d.sparse_conv_backward(
        outGrad, [True, True, False], features, weight, None, *pairs, sites
    )
    by_filters = filters.new_zeros(filters.shape)
    by_filters.view(-1, *filters.shape[-2:])[: len(indicePairs)] = by_weight.permute(1, 2, 0)
    return [by_features, by_filters]


def _pool_rows(
    function: str, features: Tensor, table: Tensor, counts: Tensor, outputs: int
) -> tuple[Tensor, Tensor]:
    check_shape(function, "features", features, "N", "C")
    inputs, targets = _unpadded(function, table, counts).rows.long().unbind(1)
    check_indices(function, "the inputs in indice_pairs", inputs, len(features))
    check_indices(function, "the outputs in indice_pairs", targets, outputs)
    return inputs, targets


@torch.no_grad()
def indice_maxpool_forward(
    features: Tensor, indicePairs: Tensor, indiceNum: Tensor, numAct: int
) -> Tensor:
    """A maximum is at least 0."""
    inputs, outputs = _pool_rows("indice_maxpool_forward", features, indicePairs, indiceNum, numAct)
    members = features.index_select(0, inputs)
    pooled = features.new_zeros(numAct, features.shape[1])
    return pooled.scatter_reduce_(0, outputs[:, None].expand_as(members), members, "amax")


@torch.no_grad()
def indice_maxpool_backward(
    features: Tensor, outFeatures: Tensor, outGrad: Tensor, indicePairs: Tensor, indiceNum: Tensor
) -> Tensor:
    """Each input that equals the maximum gets the whole gradient."""
    name = "indice_maxpool_backward"
    inputs, outputs = _pool_rows(name, features, indicePairs, indiceNum, len(outFeatures))
    check_shape(name, "out_bp", outGrad, len(outFeatures), features.shape[1])
    gradients = outGrad[outputs].where(features[inputs] == outFeatures[outputs], 0)
    return torch.zeros_like(features).index_add_(0, inputs, gradients.to(features.dtype))
