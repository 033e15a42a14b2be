"""PointNet++'s gathering, grouping and interpolation, in plain PyTorch.

A batch has features (B, C, N). Stacked clouds have rows (N1 + N2 + ..., C), and a tensor of their
sizes. Each backward function adds to the gradient that it is given.
"""

import torch
from torch import Tensor

from vis4d_ops._ops.bev_pool import bev_pool

from .outputs import check_indices, check_shape, fill

_CACHED_NUMBERS = 1 << 18


def _by_channel(function: str, features: Tensor, idx: Tensor) -> Tensor:
    check_shape(function, "features", features, len(idx), "C", "N")
    check_indices(function, "idx", idx, features.shape[2])
    return idx.long().flatten(1)[:, None].expand(-1, features.shape[1], -1)


def gather(function: str, features: Tensor, idx: Tensor, out: Tensor) -> None:
    indices = _by_channel(function, features, idx)
    if out.is_contiguous() and out.numel() == indices.numel() and out.dtype == features.dtype:
        torch.gather(features.detach(), 2, indices, out=out.detach().view(indices.shape))
    else:
        fill(function, "out", out, features.gather(2, indices))


def gather_backward(function: str, grad_out: Tensor, idx: Tensor, grad_features: Tensor) -> None:
    indices = _by_channel(function, grad_features, idx)
    check_shape(function, "grad_out", grad_out, *grad_features.shape[:2], *idx.shape[1:])
    grad_features.detach().scatter_add_(
        2, indices, grad_out.detach().flatten(2).to(grad_features.dtype)
    )


@torch.no_grad()
def interpolate(function: str, features: Tensor, idx: Tensor, weight: Tensor, out: Tensor) -> None:
    check_shape(function, "weight", weight, *idx.shape)
    neighbors = features.gather(2, _by_channel(function, features, idx.mT))
    fill(
        function, "out", out, (neighbors.unflatten(2, idx.mT.shape[1:]) * weight.mT[:, None]).sum(2)
    )


@torch.no_grad()
def interpolate_backward(
    function: str, grad_out: Tensor, idx: Tensor, weight: Tensor, grad_features: Tensor
) -> None:
    check_shape(function, "weight", weight, *idx.shape)
    gather_backward(function, grad_out[..., None] * weight[:, None], idx, grad_features)


def split(function: str, name: str, stacked: Tensor, sizes: Tensor) -> tuple[Tensor, ...]:
    counts = sizes.tolist()
    if sizes.dim() != 1 or min(counts, default=0) < 0 or sum(counts) != len(stacked):
        raise RuntimeError(
            f"{function}: the sizes of the clouds must add up to the {len(stacked)} rows of "
            f"{name}, got {counts}"
        )
    return stacked.detach().split(counts) if counts else ()


def _stacked_rows(
    function: str, rows: Tensor, sizes: Tensor, idx: Tensor, idx_sizes: Tensor
) -> Tensor:
    """Each index's row in the stack, or the row after the last for one that is past its cloud.

    mmcv gives zeros for such an index, and an empty cloud has no other.
    """
    check_shape(function, "idx_batch_cnt", idx_sizes, len(sizes))
    parts, start = [idx.new_empty((0, idx.shape[1]), dtype=torch.int64)], 0
    clouds = split(function, "features", rows, sizes)
    for cloud, own in zip(clouds, split(function, "idx", idx, idx_sizes), strict=True):
        check_indices(function, "idx", own, 2**31)
        parts.append((own.long() + start).masked_fill_(own >= len(cloud), len(rows)))
        start += len(cloud)
    return torch.cat(parts)


def group_stacked(
    function: str, features: Tensor, sizes: Tensor, idx: Tensor, idx_sizes: Tensor, out: Tensor
) -> None:
    rows = _stacked_rows(function, features, sizes, idx, idx_sizes)
    padded = torch.nn.functional.pad(features.detach(), (0, 0, 0, 1))
    if out.shape != (len(idx), features.shape[1], idx.shape[1]):
        fill(function, "out", out, padded[rows].mT)
        return
    # The rows must be transposed, which is several times faster for a part that stays in the cache.
    step = max(1, _CACHED_NUMBERS // max(out.shape[1] * out.shape[2], 1))
    for part, own in zip(out.detach().split(step), rows.split(step), strict=True):
        part.copy_(padded.index_select(0, own.flatten()).view(*own.shape, padded.shape[1]).mT)


@torch.no_grad()
def group_stacked_backward(
    function: str, grad_out: Tensor, idx: Tensor, idx_sizes: Tensor, sizes: Tensor, grad: Tensor
) -> None:
    rows = _stacked_rows(function, grad, sizes, idx, idx_sizes)
    check_shape(function, "grad_out", grad_out, len(idx), grad.shape[1], idx.shape[1])
    grad += bev_pool(grad_out.mT.flatten(0, 1), rows.flatten(), len(grad) + 1)[:-1]
