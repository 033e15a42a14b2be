"""The least time that a device could take for a workload, from rates that are measured on it."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .cases import Workload
from .remote.measure import sample_times

# The additions, multiplications and divisions that math/box_fit.h makes for one overlapping pair at
# any rotation, counted by running it on a number type that counts.
_FLOPS_OF_A_3D_PAIR = 3500
_ALL_OVERLAPPING = ("iou3d-overlapping", "iou3d-dense")


def _best_time(call: Callable[[], Any], device: torch.device) -> float:
    return min(sample_times(call, device, 0.3))


@functools.cache
def _bytes_per_second(device: torch.device) -> float:
    """Read and written, by a copy that no cache holds."""
    source = torch.ones(1 << 27, device=device)
    target = torch.zeros_like(source)
    return 2 * source.nbytes / _best_time(lambda: target.copy_(source), device)


@functools.cache
def _flops_per_second(device: torch.device, dtype: torch.dtype) -> float:
    side = 1024 if device.type == "cpu" else 4096
    matrix = torch.rand(side, side, dtype=dtype, device=device)
    return 2 * side**3 / _best_time(lambda: matrix @ matrix, device)


def least_seconds(workload: Workload, call: tuple[Any, ...], device: torch.device) -> float | None:
    """The longer of moving each tensor once and doing the arithmetic. None if there is no model."""
    wide = isinstance(call[0], Tensor) and call[0].dtype == torch.float64
    precision = torch.float64 if wide else torch.float32
    if workload.operator == "ms_deform_attn":
        value, _, _, weights = call[:4]
        results = weights.shape[:3].numel() * value.shape[3]
        flops = 2 * 4 * weights.numel() * value.shape[3]
    elif workload.operator == "deform_conv2d":
        _, offset, weight = call[:3]
        pixels = offset[:, 0].numel()
        results, flops = pixels * len(weight), 2 * pixels * weight.numel()
    elif workload.name in _ALL_OVERLAPPING:
        pairs = len(call[0]) * len(call[1])
        results, flops, precision = 2 * pairs, _FLOPS_OF_A_3D_PAIR * pairs, torch.float64
    else:
        return None
    inputs = sum(tensor.nbytes for tensor in call if isinstance(tensor, Tensor))
    # Backward, the inputs include one of the result's size, and each has a gradient.
    moved = 2 * inputs if workload.backward else inputs + results * call[0].itemsize
    flops *= 3 if workload.backward else 1
    return float(
        max(moved / _bytes_per_second(device), flops / _flops_per_second(device, precision))
    )
