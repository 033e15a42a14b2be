"""Sparse convolution in plain PyTorch: for each tap, a gather, a matrix product and a scatter."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import torch
from torch import Tensor

from .precision import without_autocast, working_dtype


def _by_tap(pairs: Tensor, counts: Tensor) -> list[tuple[Tensor, Tensor]]:
    bounds = pairwise(accumulate(counts.tolist(), initial=0))
    return [(pairs[begin:end, 0].long(), pairs[begin:end, 1].long()) for begin, end in bounds]


def forward(
    features: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    pairs: Tensor,
    counts: Tensor,
    out_indices: Tensor,
) -> list[Tensor]:
    dtype = working_dtype(features, weight, bias)
    rows, taps = features.to(dtype), weight.to(dtype)
    output = rows.new_zeros(len(out_indices), len(weight))
    with without_autocast(features.device):
        for tap, (inputs, outputs) in enumerate(_by_tap(pairs, counts)):
            output.index_add_(0, outputs, rows.index_select(0, inputs) @ taps[:, tap].T)
    return [output if bias is None else output + bias]


def backward(
    grad_output: Tensor,
    wanted: Sequence[bool],
    features: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    pairs: Tensor,
    counts: Tensor,
    out_indices: Tensor,
) -> list[Tensor | None]:
    dtype = working_dtype(features, weight, bias)
    gradient, rows, taps = grad_output.to(dtype), features.to(dtype), weight.to(dtype)
    results: list[Tensor | None] = [None] * 3
    if wanted[0]:
        swapped = taps.permute(2, 1, 0), None, pairs.flip(1), counts, features
        results[0] = forward(gradient, *swapped)[0].to(features.dtype)
    if wanted[1]:
        with without_autocast(features.device):
            sums = [
                gradient.index_select(0, outputs).T @ rows.index_select(0, inputs)
                for inputs, outputs in _by_tap(pairs, counts)
            ]
        results[1] = torch.stack(sums, 1).to(weight.dtype) if sums else torch.zeros_like(weight)
    if wanted[2] and bias is not None:
        results[2] = gradient.sum(0).to(bias.dtype)
    return results
