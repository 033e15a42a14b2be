"""The named workloads of the box operators."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import torch

from vis4d_ops._testing.families import CUBE

from .cases import Array, Case, Workload, both_ways, iou_case, nms_case, to_tensor
from .remote.contenders import MMCV, TORCHVISION, UPRIGHT_NMS
from .sampled_cases import aligned_case, join_case, matrix_case, nms_3d_case, one_against_many_case

_CUBE = CUBE - 0.5
_ALIGNED_PAIRS = 100_000


def _draw_cuboids(rng: np.random.Generator, count: int, spread: float) -> Array:
    """Edges of 1 to 4 at any rotation. With a spread of 0.25, all hold the origin."""
    axes, triangle = np.linalg.qr(rng.normal(size=(count, 3, 3)))
    axes *= np.sign(np.diagonal(triangle, axis1=1, axis2=2))[:, None]
    axes *= np.linalg.det(axes)[:, None, None]
    corners = _CUBE * rng.uniform(1, 4, (count, 1, 3)) @ axes
    return np.asarray(corners + rng.uniform(-spread, spread, (count, 1, 3)))


def _cuboids(counts: tuple[int, int], spread: float, dtype: torch.dtype) -> Case:
    rng = np.random.default_rng(0)
    first, second = (to_tensor(_draw_cuboids(rng, count, spread), dtype) for count in counts)
    return iou_case([(first, second)])


def _dense_cuboids(count: int, dtype: torch.dtype) -> Case:
    rng = np.random.default_rng(0)
    return matrix_case(*(to_tensor(_draw_cuboids(rng, count, 0.25), dtype) for _ in range(2)))


def _draw_rectangles(rng: np.random.Generator, count: int, field: float) -> Array:
    """Sides of 20 to 80 at any angle. In a field of 14, all hold its middle."""
    return rng.uniform([0, 0, 20, 20, -180], [field, field, 80, 80, 180], (count, 5))


def _rectangles(counts: tuple[int, int], field: float, dtype: torch.dtype) -> Case:
    rng = np.random.default_rng(0)
    first, second = (to_tensor(_draw_rectangles(rng, count, field), dtype) for count in counts)
    return iou_case([(first, second)])


def _one_against_many(
    draw: Callable[[np.random.Generator, int], Array], counts: tuple[int, int], dtype: torch.dtype
) -> Case:
    rng = np.random.default_rng(0)
    sets = {count: to_tensor(draw(rng, count), dtype) for count in sorted(counts)}
    return one_against_many_case(sets[counts[0]], sets[counts[1]])


def _draw_clusters(rng: np.random.Generator, count: int) -> Array:
    """Twenty detections of each object, with 100 objects to a field of 1000."""
    objects = _draw_rectangles(rng, count // 20, 1000 * math.sqrt(count / 2000))
    boxes = rng.permutation(objects.repeat(20, 0))
    boxes[:, [0, 1, 4]] += rng.normal(size=(count, 3)) * [3, 3, 5]
    boxes[:, 2:4] *= rng.uniform(0.85, 1.15, (count, 2))
    return boxes


def _clusters(count: int, dtype: torch.dtype) -> Case:
    rng = np.random.default_rng(0)
    boxes, scores = _draw_clusters(rng, count), rng.permutation(count) / count
    return nms_case([(to_tensor(boxes, dtype), to_tensor(scores, dtype), 0.5)])


def _clusters_under_a_giant(count: int, dtype: torch.dtype) -> Case:
    """The giant ranks first, so it is measured against every box, and drops none."""
    rng = np.random.default_rng(0)
    boxes, scores = _draw_clusters(rng, count), rng.permutation(count) / count
    field = boxes[:, :2].max()
    boxes[scores.argmax()] = field / 2, field / 2, 2 * field, 2 * field, 30
    return nms_case([(to_tensor(boxes, dtype), to_tensor(scores, dtype), 0.5)])


def _copies(count: int, dtype: torch.dtype) -> Case:
    rng = np.random.default_rng(0)
    boxes = to_tensor(_draw_rectangles(rng, 1, 1000).repeat(count, 0), dtype)
    scores = to_tensor(rng.permutation(count) / count, dtype)
    return nms_case([(boxes, scores, 0.5)], known=scores.argmax()[None].numpy())


def _lattice(count: int, dtype: torch.dtype) -> Case:
    """The places are further apart than a box's diagonal can be long."""
    rng = np.random.default_rng(0)
    boxes, scores = _draw_rectangles(rng, count, 0), rng.permutation(count) / count
    boxes[:, :2] = 128 * np.stack(np.divmod(rng.permutation(count), math.isqrt(count)), 1)
    return nms_case([(to_tensor(boxes, dtype), to_tensor(scores, dtype), 0.5)])


def _stood_up(rng: np.random.Generator, rectangles: Array) -> Array:
    """Upright 3D boxes on these footprints, 40 to 50 high, with their middles up to 5 above 0."""
    x, y, width, length, degrees = rectangles.T[:, :, None]
    ground = (_CUBE[:, 0] * width + 1j * _CUBE[:, 1] * length) * np.exp(-1j * np.radians(degrees))
    heights = rng.uniform(0, 5, x.shape) + _CUBE[:, 2] * rng.uniform(40, 50, x.shape)
    return np.stack([x + ground.real, y + ground.imag, heights], 2)


def _clusters_3d(count: int, dtype: torch.dtype) -> Case:
    rng = np.random.default_rng(0)
    boxes, scores = _draw_clusters(rng, count), rng.permutation(count) / count
    return nms_3d_case(to_tensor(_stood_up(rng, boxes), dtype), to_tensor(scores, dtype), 0.5)


def _scenes(count: int, dtype: torch.dtype) -> Case:
    """A box meets about one of the other set."""
    rng = np.random.default_rng(0)
    sets = (_stood_up(rng, _draw_rectangles(rng, count, 100 * math.sqrt(count))) for _ in range(2))
    return join_case(*(to_tensor(boxes, dtype) for boxes in sets))


def _aligned(
    draw: Callable[[np.random.Generator, int], Array], backward: bool, dtype: torch.dtype
) -> Case:
    rng = np.random.default_rng(0)
    arrays = [draw(rng, _ALIGNED_PAIRS), draw(rng, _ALIGNED_PAIRS)]
    arrays += [rng.uniform(0.5, 2, _ALIGNED_PAIRS)] if backward else []
    return aligned_case(*(to_tensor(array, dtype) for array in arrays))


BOX_WORKLOADS = [
    Workload(
        "iou3d-overlapping",
        "box_iou_3d",
        "60x60, all overlapping, any rotation",
        partial(_cuboids, (60, 60), 0.25),
        quick=True,
        any_rotation=True,
    ),
    Workload(
        "iou3d-apart",
        "box_iou_3d",
        "300x200, mostly apart",
        partial(_cuboids, (300, 200), 10),
        any_rotation=True,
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
    Workload(
        "iou3d-dense",
        "box_iou_3d",
        "2,000x2,000, all overlapping, any rotation",
        partial(_dense_cuboids, 2000),
        peers=(),
        any_rotation=True,
    ),
    *(
        Workload(
            f"{prefix}-{name}",
            operator,
            "{:,}x{:,}, mostly apart".format(*counts),
            partial(_one_against_many, draw, counts),
            peers=(TORCHVISION,),
            any_rotation=operator == "box_iou_3d",
        )
        for prefix, operator, draw in [
            ("iou3d", "box_iou_3d", partial(_draw_cuboids, spread=8)),
            ("rotated", "box_iou_rotated", partial(_draw_rectangles, field=600)),
        ]
        for name, counts in [("row", (1, 1_000_000)), ("column", (1_000_000, 1))]
    ),
    *(
        Workload(
            f"nms-{count // 1000}k",
            "nms_rotated",
            f"{count:,} boxes in {count // 20:,} clusters, threshold 0.5",
            partial(_clusters, count),
            peers=peers,
            quick=count == 2000,
        )
        for count, peers in [(2000, None), (20_000, (UPRIGHT_NMS,)), (200_000, ())]
    ),
    Workload(
        "nms-coinciding",
        "nms_rotated",
        "20,000 copies of one box, threshold 0.5",
        partial(_copies, 20_000),
        peers=(UPRIGHT_NMS, MMCV),
    ),
    Workload(
        "nms-disjoint",
        "nms_rotated",
        "20,000 boxes of which none overlap, threshold 0.5",
        partial(_lattice, 20_000),
        peers=(UPRIGHT_NMS,),
    ),
    Workload(
        "nms-giant",
        "nms_rotated",
        "20,000 boxes in 1,000 clusters, the best one covering all, threshold 0.5",
        partial(_clusters_under_a_giant, 20_000),
        peers=(UPRIGHT_NMS,),
    ),
    *(
        Workload(
            f"nms3d-{count // 1000}k",
            "nms_3d",
            f"{count:,} upright boxes in {count // 20:,} clusters, threshold 0.5",
            partial(_clusters_3d, count),
        )
        for count in (2000, 20_000, 200_000)
    ),
    *both_ways(
        "aligned-general",
        "aligned_iou_3d",
        f"{_ALIGNED_PAIRS:,} overlapping pairs, any rotation",
        partial(_aligned, partial(_draw_cuboids, spread=0.25)),
        peers=(),
        any_rotation=True,
    ),
    *both_ways(
        "aligned-upright",
        "aligned_iou_3d",
        f"{_ALIGNED_PAIRS:,} overlapping pairs, upright",
        partial(_aligned, lambda rng, count: _stood_up(rng, _draw_rectangles(rng, count, 14))),
    ),
    *both_ways(
        "aligned-rotated",
        "aligned_iou_rotated",
        f"{_ALIGNED_PAIRS:,} overlapping pairs",
        partial(_aligned, partial(_draw_rectangles, field=14)),
    ),
    *(
        Workload(
            f"join-{name}",
            "join_3d",
            f"two sets of {count:,} upright boxes in one scene",
            partial(_scenes, count),
            peers=(),
        )
        for name, count in (("100k", 100_000), ("1m", 1_000_000))
    ),
]
