"""Rotated RoIAlign."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from vis4d_ops._runtime.arrays import Array, call
from vis4d_ops._runtime.checks import refuse_tangents
from vis4d_ops._runtime.descriptions import DESCRIPTIONS
from vis4d_ops._runtime.operators import define

from .box_formats import RotatedFormat, find_format
from .conv import Pair, pair
from .plain import roi_align as plain

_NAME = "roi_align_rotated"
_FORMATS = list(DESCRIPTIONS[_NAME].choices("fmt"))


def roi_align_rotated(
    input: Array,
    rois: Array | Sequence[Array],
    output_size: Pair,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = True,
    *,
    fmt: RotatedFormat = "detectron2",
) -> Array:
    """Divides each rotated box into bins, and averages bilinear samples of `input` in each bin.

    Args:
        input: (B, C, H, W). Only this argument gets a gradient.
        rois: (R, 6), each row the index of an image and then a box. Or a list with the boxes
            (L, 5) of each image.
        output_size: the number of bins along a box's sides, as one number or (height, width).
        spatial_scale: multiplies the boxes' centres and sizes, to bring them to the map's scale.
        sampling_ratio: the samples along each side of a bin. With 0 or less, it is the length of
            that side in pixels, rounded up.
        aligned: whether the first pixel's centre is at 0.5. If not, it is at 0, and a box is at
            least one pixel wide and high.

    Returns:
        (R, C, height, width), with the dtype of `input`.
    """
    refuse_tangents(_NAME, input)
    code = find_format(_NAME, "rotated", fmt).code
    size = pair("output_size", output_size, _NAME)
    table: Any = rois
    if isinstance(rois, (list, tuple)):
        table = call(_with_indices, *rois) if rois else call(lambda x: x.new_empty(0, 6), input)
    output: Array = call(_forward, input, table, size, spatial_scale, sampling_ratio, aligned, code)
    return output


def _with_indices(*boxes: Tensor) -> Tensor:
    if any(not isinstance(b, Tensor) or b.shape[1:] != (5,) for b in boxes):
        came = [tuple(b.shape) if isinstance(b, Tensor) else type(b).__name__ for b in boxes]
        raise RuntimeError(f"{_NAME}: a list of rois must hold arrays of shape (L, 5), got {came}")
    # 16 bits can't hold every index.
    wide = [each.to(torch.promote_types(each.dtype, torch.float32)) for each in boxes]
    return torch.cat([torch.nn.functional.pad(b, (1, 0), value=i) for i, b in enumerate(wide)])


def _settings(*inputs: Any) -> plain.Settings:
    size, scale, ratio, aligned, code = inputs
    return plain.Settings(size, scale, ratio, aligned, _FORMATS[code])


_forward = define(
    _NAME,
    lambda input, rois, *rest: [plain.forward(input, rois, _settings(*rest))],
    lambda grad, input, rois, *rest: [plain.backward(grad, input, rois, _settings(*rest))],
)
