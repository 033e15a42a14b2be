"""The points in boxes, in the forms that mmcv and OpenPCDet want them."""

import torch
from torch import Tensor

from vis4d_ops._ops.box_formats import UprightFormat
from vis4d_ops._ops.points import boxes_and_their_points

from .outputs import check_shape


def widened(boxes: Tensor, margin: float) -> Tensor:
    """OpenPCDet moves the sides out. float32 would lose the smaller margin, but MPS needs it."""
    wide = boxes.detach().to(torch.float32 if boxes.is_mps else torch.float64, copy=True)
    wide[..., 3:5] += 2 * margin
    return wide


def mark(function: str, points: Tensor, boxes: Tensor, fmt: UprightFormat, mask: Tensor) -> None:
    """Overwrites `mask` (B, boxes, points) with 1 where a box holds a point, and else 0."""
    pairs = boxes_and_their_points(points, boxes, fmt=fmt)
    check_shape(function, "the output", mask, *boxes.shape[:2], points.shape[1])
    mask.zero_()[tuple(pairs.T)] = 1


@torch.no_grad()
def pool(
    function: str,
    xyz: Tensor,
    boxes: Tensor,
    fmt: UprightFormat,
    features: Tensor,
    pooled: Tensor,
    is_empty: Tensor,
) -> None:
    """Each box gets its first points with their features, over and over if there are too few."""
    check_shape(function, "xyz", xyz, *"BN", 3)
    check_shape(function, "pts_feature", features, *xyz.shape[:2], "C")
    items, box, point = boxes_and_their_points(xyz, boxes, fmt=fmt).T
    check_shape(function, "pooled_features", pooled, *boxes.shape[:2], "S", 3 + features.shape[2])
    check_shape(function, "pooled_empty_flag", is_empty, *boxes.shape[:2])
    counts = (items * boxes.shape[1] + box).bincount(minlength=is_empty.numel())
    filled = counts.nonzero()
    places = (counts.cumsum(0) - counts)[filled] + torch.arange(
        pooled.shape[2], device=xyz.device
    ) % counts[filled]
    rows = torch.cat([xyz, features], 2).flatten(0, 1).to(pooled.dtype)
    pooled.view(len(counts), *pooled.shape[2:])[filled[:, 0]] = rows[
        (items * xyz.shape[1] + point)[places]
    ]
    is_empty.copy_((counts == 0).view_as(is_empty))
