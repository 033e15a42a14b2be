"""BEVFusion's `bev_pool_ext` and BEVDet's `bev_pool_v2_ext`.

Their rows come in runs, each given by its start and its length. A run is summed into one cell.
"""

import math

import torch
from torch import Tensor

from vis4d_ops._ops.bev_pool import bev_pool, bev_pool_v2

from .outputs import check_indices, check_shape, fill

__all__ = [
    "bev_pool_backward",
    "bev_pool_forward",
    "bev_pool_v2_backward",
    "bev_pool_v2_backward_opt",
    "bev_pool_v2_forward",
]


def _cells_of_rows(
    function: str, rows: int, lengths: Tensor, starts: Tensor, cells: Tensor
) -> Tensor:
    """`cells` has one for each run. A row that is in no run gets -1."""
    check_shape(function, "interval_lengths", lengths, len(starts))
    check_indices(function, "interval_lengths", lengths, rows + 1)
    ends = starts.long() + lengths
    check_indices(function, "the end of an interval", ends, rows + 1)
    if len(ends) and starts[0] == 0 and ends[-1] == rows and bool((ends[:-1] == starts[1:]).all()):
        return cells.repeat_interleave(lengths, output_size=rows)
    members = torch.arange(int(lengths.sum()), device=ends.device) + (
        ends - lengths.cumsum(0)
    ).repeat_interleave(lengths)
    return cells.new_full([rows], -1).index_put_([members], cells.repeat_interleave(lengths))


def _cells_of_coordinates(
    function: str, coords: Tensor, lengths: Tensor, starts: Tensor, sizes: list[int]
) -> Tensor:
    check_shape(function, "geom_feats", coords, "N", 4)
    check_indices(function, "interval_starts", starts, len(coords))
    firsts, cells = coords[starts.long()], starts.new_zeros(len(starts), dtype=torch.int64)
    # The columns are those of H, W, D and the batch.
    for column, size in zip((3, 2, 0, 1), sizes, strict=True):
        check_indices(function, f"column {column} of geom_feats", firsts[:, column], size)
        cells = cells * size + firsts[:, column]
    return _cells_of_rows(function, len(coords), lengths, starts, cells)


@torch.no_grad()
def bev_pool_forward(
    x: Tensor, coords: Tensor, lengths: Tensor, starts: Tensor, b: int, d: int, h: int, w: int
) -> Tensor:
    sizes = [int(size) for size in (b, d, h, w)]  # Some callers pass tensors.
    cells = _cells_of_coordinates("bev_pool_forward", coords, lengths, starts, sizes)
    return bev_pool(x, cells, math.prod(sizes)).view(*sizes, x.shape[1])


@torch.no_grad()
def bev_pool_backward(
    grad: Tensor, coords: Tensor, lengths: Tensor, starts: Tensor, b: int, d: int, h: int, w: int
) -> Tensor:
    sizes = [int(size) for size in (b, d, h, w)]
    check_shape("bev_pool_backward", "out_grad", grad, *sizes, "C")
    cells = _cells_of_coordinates("bev_pool_backward", coords, lengths, starts, sizes)
    # The operator reads only the shape and the dtype of the features.
    features = grad.new_empty(()).expand(len(coords), grad.shape[4])
    gradient: Tensor = torch.ops.vis4d.bev_pool_backward(
        grad.flatten(0, 3), features, cells, math.prod(sizes)
    )
    return gradient


@torch.no_grad()
def bev_pool_v2_forward(
    depth: Tensor,
    feat: Tensor,
    out: Tensor,
    ranks_depth: Tensor,
    ranks_feat: Tensor,
    ranks_bev: Tensor,
    lengths: Tensor,
    starts: Tensor,
) -> None:
    name = "bev_pool_v2_forward"
    check_indices(name, "interval_starts", starts, len(ranks_bev))
    cells = _cells_of_rows(name, len(ranks_bev), lengths, starts, ranks_bev[starts.long()])
    inputs = depth.flatten(), feat.flatten(0, -2), ranks_depth, ranks_feat, cells
    fill(name, "out", out, bev_pool_v2(*inputs, out.shape[:-1].numel()))


@torch.no_grad()
def bev_pool_v2_backward(
    grad: Tensor,
    grad_depth: Tensor,
    grad_feat: Tensor,
    depth: Tensor,
    feat: Tensor,
    ranks_depth: Tensor,
    ranks_feat: Tensor,
    ranks_bev: Tensor,
    lengths: Tensor,
    starts: Tensor,
) -> None:
    """Here the runs only group equal `ranks_feat`, which the operator does itself."""
    inputs = depth.flatten(), feat.flatten(0, -2), ranks_depth, ranks_feat, ranks_bev
    gradients = torch.ops.vis4d.bev_pool_v2_backward(
        grad.flatten(0, -2), *inputs, grad.shape[:-1].numel()
    )
    fill("bev_pool_v2_backward", "depth_grad", grad_depth, gradients[0])
    fill("bev_pool_v2_backward", "feat_grad", grad_feat, gradients[1])


bev_pool_v2_backward_opt = bev_pool_v2_backward
