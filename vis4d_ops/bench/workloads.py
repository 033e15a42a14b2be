"""The named workloads. All are seeded, so every run and every contender gets the same inputs."""

import itertools
import math
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from .cases import Array, Case, Workload, attention_case, conv_case, iou_case, nms_case

# PyTorch3D's order of corners.
_CUBE = np.array([[x, y, z] for z in (0, 1) for x, y in [(0, 0), (1, 0), (1, 1), (0, 1)]]) - 0.5
_ENCODER_LEVELS = [(100, 167), (50, 84), (25, 42), (13, 21)]
_DECODER_LEVELS = [(28, 37)] * 4
_HEADS, _CHANNELS, _POINTS, _SCATTER_PIXELS = 8, 32, 4, 2


def _tensor(array: Array, dtype: torch.dtype) -> Tensor:
    return torch.from_numpy(array).to(dtype)


def _cuboids(counts: tuple[int, int], spread: float, dtype: torch.dtype) -> Case:
    """Edges of 1 to 4 at any rotation. With a spread of 0.25, all hold the origin."""
    rng = np.random.default_rng(0)

    def draw(count: int) -> Tensor:
        axes, triangle = np.linalg.qr(rng.normal(size=(count, 3, 3)))
        axes *= np.sign(np.diagonal(triangle, axis1=1, axis2=2))[:, None]
        axes *= np.linalg.det(axes)[:, None, None]
        corners = _CUBE * rng.uniform(1, 4, (count, 1, 3)) @ axes
        return _tensor(corners + rng.uniform(-spread, spread, (count, 1, 3)), dtype)

    return iou_case([(draw(counts[0]), draw(counts[1]))])


def _draw_rectangles(rng: np.random.Generator, count: int, field: float) -> Array:
    """Sides of 20 to 80 at any angle. In a field of 14, all hold its middle."""
    return rng.uniform([0, 0, 20, 20, -180], [field, field, 80, 80, 180], (count, 5))


def _rectangles(counts: tuple[int, int], field: float, dtype: torch.dtype) -> Case:
    rng = np.random.default_rng(0)
    first, second = (_tensor(_draw_rectangles(rng, count, field), dtype) for count in counts)
    return iou_case([(first, second)])


def _clusters(count: int, dtype: torch.dtype) -> Case:
    """Twenty detections of each object, with 100 objects to a field of 1000."""
    rng = np.random.default_rng(0)
    objects = _draw_rectangles(rng, count // 20, 1000 * math.sqrt(count / 2000))
    boxes = rng.permutation(objects.repeat(20, 0))
    boxes[:, [0, 1, 4]] += rng.normal(size=(count, 3)) * [3, 3, 5]
    boxes[:, 2:4] *= rng.uniform(0.85, 1.15, (count, 2))
    scores = rng.permutation(count) / count
    return nms_case([(_tensor(boxes, dtype), _tensor(scores, dtype), 0.5)])


def _attention(
    levels: list[tuple[int, int]],
    batch: int,
    queries: int | None,
    backward: bool,
    dtype: torch.dtype,
) -> Case:
    """Queries lie anywhere, or with None, one on each pixel."""
    rng = np.random.default_rng(0)
    pixel_centres = [
        ((x + 0.5) / w, (y + 0.5) / h)
        for h, w in levels
        for y, x in itertools.product(range(h), range(w))
    ]
    centres = (
        np.array([pixel_centres] * batch) if queries is None else rng.random((batch, queries, 2))
    )
    samples = (*centres.shape[:2], _HEADS, len(levels), _POINTS)
    offsets = _SCATTER_PIXELS * rng.normal(size=(*samples, 2)) / np.array(levels)[:, None, ::-1]
    weights = np.exp(rng.normal(size=samples))
    grad_output = [rng.normal(size=(*samples[:2], _HEADS * _CHANNELS))] if backward else []
    return attention_case(
        _tensor(rng.normal(size=(batch, len(pixel_centres), _HEADS, _CHANNELS)), dtype),
        torch.tensor(levels),
        _tensor(centres[:, :, None, None, None] + offsets, dtype),
        _tensor(weights / weights.sum((3, 4), keepdims=True), dtype),
        *(_tensor(grad, dtype) for grad in grad_output),
    )


def _convolution(
    shape: tuple[int, int, int, int], groups: int, backward: bool, dtype: torch.dtype
) -> Case:
    """3x3 and modulated, with as many channels out as in."""
    rng = np.random.default_rng(0)
    batch, channels, height, width = shape
    arrays = [
        rng.normal(size=shape),
        _SCATTER_PIXELS * rng.normal(size=(batch, 18, height, width)),
        rng.normal(size=(channels, channels // groups, 3, 3)) / math.sqrt(9 * channels / groups),
        rng.normal(size=channels),
        rng.random((batch, 9, height, width)),
        *([rng.normal(size=shape)] if backward else []),
    ]
    return conv_case(*(_tensor(array, dtype) for array in arrays))


def _both_ways(
    name: str,
    operator: str,
    description: str,
    make: Callable[[bool, torch.dtype], Case],
    quick: bool,
) -> list[Workload]:
    return [
        Workload(name, operator, f"{description}; forward", partial(make, False), quick=quick),
        Workload(
            f"{name}-backward",
            operator,
            f"{description}; forward and backward",
            partial(make, True),
            backward=True,
            quick=quick,
        ),
    ]


WORKLOADS = [
    Workload(
        "iou3d-overlapping",
        "box_iou_3d",
        "60x60, all overlapping, any rotation",
        partial(_cuboids, (60, 60), 0.25),
        quick=True,
    ),
    Workload(
        "iou3d-apart", "box_iou_3d", "300x200, mostly apart", partial(_cuboids, (300, 200), 10)
    ),
    Workload(
        "rotated-overlapping",
        "box_iou_rotated",
        "500x500, all overlapping",
        partial(_rectangles, (500, 500), 14),
        quick=True,
    ),
    Workload(
        "rotated-apart",
        "box_iou_rotated",
        "20,000x100, mostly apart",
        partial(_rectangles, (20_000, 100), 1000),
    ),
    *(
        Workload(
            f"nms-{count // 1000}k",
            "nms_rotated",
            f"{count:,} boxes in {count // 20:,} clusters, threshold 0.5",
            partial(_clusters, count),
            with_peers=count == 2000,
            quick=count == 2000,
        )
        for count in (2000, 20_000, 200_000)
    ),
    *_both_ways(
        "attention-encoder",
        "ms_deform_attn",
        "four levels from 100x167, a query per pixel",
        partial(_attention, _ENCODER_LEVELS, 1, None),
        quick=False,
    ),
    *_both_ways(
        "attention-decoder",
        "ms_deform_attn",
        "batch 5, four 28x37 levels, 900 queries",
        partial(_attention, _DECODER_LEVELS, 5, 900),
        quick=True,
    ),
    *(
        workload
        for name, shape, groups in [
            ("256", (1, 256, 50, 84), 1),
            ("64", (1, 64, 128, 128), 1),
            ("512", (1, 512, 25, 42), 1),
            ("batch", (8, 128, 32, 32), 1),
            ("grouped", (1, 256, 50, 84), 32),
        ]
        for workload in _both_ways(
            f"conv-{name}",
            "deform_conv2d",
            "batch {}, {} channels, {}x{}".format(*shape)
            + (f", {groups} groups" if groups > 1 else ""),
            partial(_convolution, shape, groups),
            quick=name == "256",
        )
    ),
]
