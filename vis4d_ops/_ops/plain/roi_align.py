"""Rotated RoIAlign in plain PyTorch. The CPU lays out the grids, and the device samples them."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .precision import without_autocast, working_dtype

#: The most numbers that one step gathers, which bounds the memory.
_STEP_NUMBERS = 1 << 24
#: As in csrc/ops/roi_align/grids.c, a bin with more samples along a side gives 0.
_MOST_SAMPLES = 2.0**40


class Settings(NamedTuple):
    output_size: Sequence[int]
    spatial_scale: float = 1.0
    sampling_ratio: int = -1
    aligned: bool = True
    fmt: str = "detectron2"


class _Grids(NamedTuple):
    """The part of each RoI's grid of samples that may be on the map. Pairs are (column, row)."""

    images: Tensor
    per_bin: Tensor  # (R, 2) samples
    first: Tensor  # (R, 2), where the part starts in the whole grid
    counts: Tensor  # (R, 2) samples
    origins: Tensor  # (R, 2), the (x, y) of the part's first sample
    steps: Tensor  # (R, 2, 2), the (x, y) from one column, and from one row, to the next
    weights: Tensor  # of one sample in its bin's mean


def check_images(function: str, rois: Tensor, images: int) -> None:
    index = rois[:, 0]
    wrong = ~((index >= 0) & (index < images) & (index == index.floor()))
    if wrong.any():
        row = int(wrong.nonzero()[0])
        raise RuntimeError(
            f"{function}: rois must start with the index of one of the {images} images in input, "
            f"got {float(index[row]):g} in row {row}"
        )


def _samples_per_bin(rois: Tensor, bins: Tensor, settings: Settings) -> Tensor:
    if settings.sampling_ratio > 0:
        return torch.full_like(rois[:, 3:5], settings.sampling_ratio, dtype=torch.float64)
    sides = rois[:, 3:5].to(working_dtype(rois)) * settings.spatial_scale / bins
    return sides.ceil().clamp(min=0 if settings.aligned else 1).double()


def _directions(angles: Tensor, fmt: str) -> Tensor:
    """The unit vectors (R, 2, 2) along the width and along the height."""
    radians = angles if fmt == "mmcv" else angles.fmod(360) * (math.pi / 180)
    cosine, sine = radians.cos(), radians.sin() * (-1 if fmt == "detectron2" else 1)
    if fmt != "mmcv":
        square = angles.fmod(90) == 0
        cosine, sine = (torch.where(square, each.round(), each) for each in (cosine, sine))
    return torch.stack([cosine, sine, -sine, cosine], 1).view(-1, 2, 2)


def _make_grids(input: Tensor, rois: Tensor, settings: Settings) -> _Grids:
    rois = rois.detach().cpu()
    check_images("roi_align_rotated", rois, len(input))
    bins, (height, width) = (
        torch.tensor(settings.output_size, device="cpu").flip(0),
        input.shape[2:],
    )
    boxes, per_bin = (
        rois[:, 1:5].double() * settings.spatial_scale,
        _samples_per_bin(rois, bins, settings),
    )
    usable = boxes.isfinite().all(1) & rois[:, 5].isfinite() & (height * width > 0)
    usable = (usable & ((per_bin > 0) & (per_bin <= _MOST_SAMPLES)).all(1))[:, None]
    boxes, per_bin = boxes.where(usable, 1), per_bin.where(usable, 1)
    centers = boxes[:, :2] - (0.5 if settings.aligned else 0)
    totals = per_bin * bins
    spacings = (boxes[:, 2:] if settings.aligned else boxes[:, 2:].clamp(min=1)) / totals
    directions = _directions(rois[:, 5].double().where(usable[:, 0], 0), settings.fmt)

    corners = centers.new_tensor([[x, y] for x in (-2, width + 1) for y in (-2, height + 1)])
    reach = ((corners - centers[:, None])[:, :, None] * directions[:, None]).sum(3)
    reach = reach / spacings[:, None] + (totals[:, None] - 1) / 2
    first = reach.amin(1).floor().nan_to_num(0).clamp(min=0).minimum(totals)
    end = (reach.amax(1).ceil() + 1).nan_to_num(math.inf).minimum(totals).maximum(first)
    steps = directions * spacings[:, :, None]
    origins = centers + ((first - (totals - 1) / 2)[:, :, None] * steps).sum(1)
    whole = (each.long() for each in (rois[:, 0], per_bin, first, (end - first) * usable))
    real = (each.to(working_dtype(input)) for each in (origins, steps, 1 / per_bin.prod(1)))
    return _Grids(*whole, *real)


def _taps(input: Tensor, rois: Tensor, settings: Settings) -> Iterator[tuple[Tensor, ...]]:
    """Yields each sample's bin, and the pixel and the weight of one of its taps.

    A sample that is off the map has the pixel after the last.
    """
    batch, channels, height, width = input.shape
    grids = _make_grids(input, rois, settings)
    ends = grids.counts.prod(1).cumsum(0)
    total, step = int(ends[-1]) if len(ends) else 0, max(_STEP_NUMBERS // max(channels, 1), 1)
    grids, ends = _Grids(*(each.to(input.device) for each in grids)), ends.to(input.device)
    sizes = grids.origins.new_tensor([width, height])
    for start in range(0, max(total, 1), step):
        samples = torch.arange(start, min(start + step, total), device=input.device)
        # Count the RoIs that end at or before each sample. Not every device has `searchsorted`.
        endings = (ends - start).clamp(0, len(samples))
        roi = ends.new_zeros(len(samples) + 1).index_add(0, endings, torch.ones_like(ends))
        roi = roi.cumsum(0)[:-1]
        grid = _Grids(*(each.index_select(0, roi) for each in grids))
        counts = grid.counts
        index = samples - ends.index_select(0, roi) + counts[:, 0] * counts[:, 1]
        place = torch.stack([index % counts[:, 0], index // counts[:, 0]], 1)
        cell = (grid.first + place) // grid.per_bin
        bins = (roi * settings.output_size[0] + cell[:, 1]) * settings.output_size[1] + cell[:, 0]

        points = grid.origins + (place[:, :, None] * grid.steps).sum(1)
        inside = ((points >= -1) & (points <= sizes)).all(1)
        points = points.where(inside[:, None], 0).clamp(min=0).minimum(sizes - 1)
        low = points.floor()
        sides = (
            (low.long(), 1 - (points - low)),
            ((low + 1).minimum(sizes - 1).long(), points - low),
        )
        for y, y_weight in sides:
            for x, x_weight in sides:
                pixels = (grid.images * height + y[:, 1]) * width + x[:, 0]
                weights = grid.weights * y_weight[:, 1] * x_weight[:, 0]
                yield bins, pixels.where(inside, batch * height * width), weights[:, None]


def _rows(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return tensor.permute(0, 2, 3, 1).flatten(0, 2).to(dtype).contiguous()


def forward(input: Tensor, rois: Tensor, settings: Settings) -> Tensor:
    with without_autocast(input.device):
        rows = torch.nn.functional.pad(_rows(input, working_dtype(input)), (0, 0, 0, 1))
        sums = rows.new_zeros(len(rois), *settings.output_size, input.shape[1]).flatten(0, 2)
        for bins, pixels, weights in _taps(input, rois, settings):
            sums.index_add_(0, bins, rows.index_select(0, pixels) * weights)
    pooled = sums.view(len(rois), *settings.output_size, input.shape[1])
    return pooled.permute(0, 3, 1, 2).to(input.dtype)


def backward(grad_output: Tensor, input: Tensor, rois: Tensor, settings: Settings) -> Tensor:
    batch, channels, height, width = input.shape
    with without_autocast(input.device):
        rows = _rows(grad_output, working_dtype(input))
        sums = rows.new_zeros(batch * height * width + 1, channels)
        for bins, pixels, weights in _taps(input, rois, settings):
            sums.index_add_(0, pixels, rows.index_select(0, bins) * weights)
    return sums[:-1].view(batch, height, width, channels).permute(0, 3, 1, 2).to(input.dtype)
