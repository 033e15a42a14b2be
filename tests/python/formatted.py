"""Boxes in each format, and the functions that take them."""

from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from exact_formats import ROTATED, UPRIGHT

import vis4d_ops


class Kind(NamedTuple):
    ending: str
    fmt: str

    def __str__(self):
        return f"{self.ending}-{self.fmt}"

    def function(self, name):
        return partial(getattr(vis4d_ops, f"{name}_{self.ending}"), fmt=self.fmt)

    @property
    def modes(self):
        return [
            "iou",
            "iof",
            "intersection",
            "diou",
            *["giou"] * (self.fmt not in ("quaternion", "corners")),
        ]


FLAT = [Kind("rotated", fmt) for fmt in ROTATED] + [Kind("bev", fmt) for fmt in UPRIGHT]
PRISMS = FLAT + [Kind("3d", fmt) for fmt in UPRIGHT]
QUATERNION = Kind("3d", "quaternion")
KINDS = [*PRISMS, QUATERNION]
#: One for each kernel, and for each unit of angles.
FEW = [Kind("rotated", "detectron2"), Kind("bev", "camera"), Kind("3d", "lidar"), QUATERNION]


def written_as(fmt, rectangles, floors, heights):
    """Detectron2's rotated boxes, raised to prisms. The conversion rounds."""
    x, y, length, width, degrees = np.moveaxis(np.asarray(rectangles, float), -1, 0)
    r, zero = np.radians(degrees), 0 * x
    columns = {
        "detectron2": [x, y, length, width, degrees],
        "mmcv": [x, y, length, width, -r],
        "opencv": [x, y, length, width, -degrees],
        "lidar": [x, y, floors + heights / 2, length, width, heights, -r],
        "lidar_floor": [x, y, floors, length, width, heights, -r],
        "camera": [x, -floors, y, length, heights, width, r],
        "kitti": [heights, width, length, x, -floors, y, r],
        "quaternion": [
            x,
            y,
            floors + heights / 2,
            length,
            width,
            heights,
            np.cos(r / 2),
            zero,
            zero,
            -np.sin(r / 2),
        ],
    }[fmt]
    return torch.from_numpy(np.stack(np.broadcast_arrays(*columns), -1))


def scene(kind, *shape, seed=0, extent=3):
    """Ordinary float64 boxes, of which many pairs overlap."""
    rng = np.random.default_rng(seed)
    rectangles = rng.uniform([0, 0, 1, 1, -400], [extent, extent, 4, 4, 400], (*shape, 5))
    boxes = written_as(
        kind.fmt.replace("corners", "quaternion"),
        rectangles,
        rng.uniform(0, 2, shape),
        rng.uniform(1, 3, shape),
    )
    if boxes.shape[-1] == 10:
        boxes[..., 6:] = torch.from_numpy(rng.normal(size=(*shape, 4)))
    if kind.fmt == "corners":
        return vis4d_ops.box_corners(boxes[..., :3], boxes[..., 3:6], quaternion=boxes[..., 6:])
    return boxes


def with_gradients(function, first, second, weights=None):
    both = [boxes.detach().clone().requires_grad_() for boxes in (first, second)]
    result = function(*both)
    weights = torch.ones_like(result) if weights is None else weights
    return result.detach(), *torch.autograd.grad(result, both, weights)
