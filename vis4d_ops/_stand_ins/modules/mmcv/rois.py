"""mmcv's pooling of RoIs. The rotated kind runs on our kernels, and the others on torchvision's.

Each backward function adds to `grad_input`.
"""

from typing import Any

import torch
from torch import Tensor

from vis4d_ops._ops.box_formats import FORMATS
from vis4d_ops._ops.plain.precision import working_dtype
from vis4d_ops._ops.plain.roi_align import check_images
from vis4d_ops._ops.roi_align import roi_align_rotated
from vis4d_ops._stand_ins.modules.outputs import check_shape, fill

_AVERAGE = 1


def _clockwise(function: str, rois: Tensor, clockwise: bool) -> Tensor:
    check_shape(function, "rois", rois, "R", 6)
    return rois if clockwise else torch.cat([rois[:, :5], -rois[:, 5:]], 1)


@torch.no_grad()
def roi_align_rotated_forward(
    input: Tensor,
    rois: Tensor,
    output: Tensor,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool,
    clockwise: bool,
) -> None:
    name, size = "roi_align_rotated_forward", (pooled_height, pooled_width)
    rois = _clockwise(name, rois, clockwise)
    pooled = roi_align_rotated(
        input, rois, size, spatial_scale, sampling_ratio, aligned, fmt="mmcv"
    )
    fill(name, "output", output, pooled)


@torch.no_grad()
def roi_align_rotated_backward(
    grad_output: Tensor,
    rois: Tensor,
    grad_input: Tensor,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool,
    clockwise: bool,
) -> None:
    rois = _clockwise("roi_align_rotated_backward", rois, clockwise)
    settings = (pooled_height, pooled_width), spatial_scale, sampling_ratio, aligned
    # The operator reads only the shape and the dtype of its `input`.
    grad_input += torch.ops.vis4d.roi_align_rotated_backward(
        grad_output, grad_input, rois, *settings, FORMATS["rotated"]["mmcv"].code
    )


def _torchvision_operators() -> Any:
    import torchvision  # noqa: F401 - Imported late, because the other functions work without it.

    return torch.ops.torchvision


def _checked(function: str, maps: Tensor, rois: Tensor) -> Tensor:
    """The RoIs in the working dtype. torchvision would read wherever a wrong index points."""
    check_shape(function, "input", maps, *"BCHW")
    check_shape(function, "rois", rois, "R", 5)
    check_images(function, rois, len(maps))
    return rois.to(working_dtype(maps))


def _require_average(function: str, pool_mode: int) -> None:
    if pool_mode != _AVERAGE:
        raise NotImplementedError(f"vis4d-ops has no mmcv._ext.{function} with pool_mode 'max'")


@torch.no_grad()
def roi_align_forward(
    input: Tensor,
    rois: Tensor,
    output: Tensor,
    argmax_y: Tensor,
    argmax_x: Tensor,
    aligned_height: int,
    aligned_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    pool_mode: int,
    aligned: bool,
) -> None:
    name = "roi_align_forward"
    _require_average(name, pool_mode)
    rois, size = _checked(name, input, rois), (aligned_height, aligned_width)
    pooled = _torchvision_operators().roi_align(
        input.to(rois.dtype), rois, spatial_scale, *size, sampling_ratio, aligned
    )
    fill(name, "output", output, pooled)


@torch.no_grad()
def roi_align_backward(
    grad_output: Tensor,
    rois: Tensor,
    argmax_y: Tensor,
    argmax_x: Tensor,
    grad_input: Tensor,
    aligned_height: int,
    aligned_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    pool_mode: int,
    aligned: bool,
) -> None:
    name = "roi_align_backward"
    _require_average(name, pool_mode)
    rois, size = _checked(name, grad_input, rois), (aligned_height, aligned_width)
    check_shape(name, "grad_output", grad_output, len(rois), grad_input.shape[1], *size)
    settings = spatial_scale, *size, *grad_input.shape, sampling_ratio, aligned
    grad_input += _torchvision_operators()._roi_align_backward(
        grad_output.to(rois.dtype), rois, *settings
    )


def _bin_edges(low: Tensor, high: Tensor, bins: int, pixels: int) -> tuple[Tensor, Tensor]:
    """The first pixel (R, bins) of each bin, and the pixel after its last."""
    steps = torch.arange(bins + 1, device=low.device)
    edges = (steps * ((high - low) / bins)[:, None] + low[:, None]).nan_to_num(0)
    first, end = edges[:, :-1].floor().clamp(0, pixels), edges[:, 1:].ceil().clamp(0, pixels)
    return first, end.where((high > low)[:, None], 0)


@torch.no_grad()
def roi_pool_forward(
    input: Tensor,
    rois: Tensor,
    output: Tensor,
    argmax: Tensor,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
) -> None:
    """torchvision rounds an RoI before it makes bins, and mmcv doesn't. So each bin is an RoI."""
    name = "roi_pool_forward"
    rois = _checked(name, input, rois)
    low, high = rois[:, 1:3] * spatial_scale, (rois[:, 3:] + 1) * spatial_scale
    top, bottom = _bin_edges(low[:, 1], high[:, 1], pooled_height, input.shape[2])
    left, right = _bin_edges(low[:, 0], high[:, 0], pooled_width, input.shape[3])
    sides = left[:, None], top[:, :, None], right[:, None] - 1, bottom[:, :, None] - 1
    bins = torch.stack(torch.broadcast_tensors(rois[:, :1, None], *sides), 3)
    # To torchvision, only a bin that is off the map is empty.
    is_empty = (bins[..., 3:] < bins[..., 1:3]).any(3, keepdim=True)
    bins[..., 1:].masked_fill_(is_empty, -2)
    found = _torchvision_operators().roi_pool(input.to(rois.dtype), bins.flatten(0, 2), 1.0, 1, 1)
    for what, target, result in zip(("output", "argmax"), (output, argmax), found, strict=True):
        fill(name, what, target, result.view(*bins.shape[:3], input.shape[1]).permute(0, 3, 1, 2))


@torch.no_grad()
def roi_pool_backward(
    grad_output: Tensor,
    rois: Tensor,
    argmax: Tensor,
    grad_input: Tensor,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
) -> None:
    name, size = "roi_pool_backward", (pooled_height, pooled_width)
    rois = _checked(name, grad_input, rois)
    for what, tensor in {"grad_output": grad_output, "argmax": argmax}.items():
        check_shape(name, what, tensor, len(rois), grad_input.shape[1], *size)
    grad_input += _torchvision_operators()._roi_pool_backward(
        grad_output.to(rois.dtype).contiguous(), rois, argmax, 1.0, *size, *grad_input.shape
    )
