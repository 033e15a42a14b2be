"""The named workloads of the box operators."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from vis4d_ops._testing.families import CUBE, Array, random_cuboids

from .cases import Case, Workload, both_ways, iou_case, nms_case, to_tensor
from .remote.contenders import MMCV, TORCHVISION, UPRIGHT_NMS
from .sampled_cases import (
    aligned_case,
    formatted_case,
    join_case,
    matrix_case,
    nms_3d_case,
    one_against_many_case,
)

_CUBE = CUBE - 0.5
_ALIGNED_PAIRS = 100_000
_Draw = Callable[[np.random.Generator, int], Array]


def _random_rectangles(rng: np.random.Generator, count: int, field: float) -> Array:
    """Sides of 20 to 80 at any angle. In a field of 14, all contain its centre."""
    return rng.uniform([0, 0, 20, 20, -180], [field, field, 80, 80, 180], (count, 5))


def _two_sets(draw: _Draw, counts: Sequence[int], dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    rng = np.random.default_rng(0)
    return to_tensor(draw(rng, counts[0]), dtype), to_tensor(draw(rng, counts[1]), dtype)


def _matrix(draw: _Draw, counts: tuple[int, int], dtype: torch.dtype) -> Case:
    return iou_case([_two_sets(draw, counts, dtype)])


def _sampled_matrix(draw: _Draw, counts: tuple[int, int], dtype: torch.dtype) -> Case:
    return matrix_case(*_two_sets(draw, counts, dtype))


def _one_against_many(draw: _Draw, counts: tuple[int, int], dtype: torch.dtype) -> Case:
    one, many = _two_sets(draw, sorted(counts), dtype)
    return one_against_many_case(*((one, many) if counts[0] == 1 else (many, one)))


def _random_clusters(rng: np.random.Generator, count: int) -> Array:
    """Twenty detections of each object, with 100 objects to a field of 1000."""
    objects = _random_rectangles(rng, count // 20, 1000 * math.sqrt(count / 2000))
    boxes = rng.permutation(objects.repeat(20, 0))
    boxes[:, [0, 1, 4]] += rng.normal(size=(count, 3)) * [3, 3, 5]
    boxes[:, 2:4] *= rng.uniform(0.85, 1.15, (count, 2))
    return boxes


def _clusters(count: int, dtype: torch.dtype, giant: bool = False) -> Case:
    """A giant box ranks first, so it is compared with every box, and suppresses none."""
    rng = np.random.default_rng(0)
    boxes, scores = _random_clusters(rng, count), rng.permutation(count) / count
    if giant:
        field = boxes[:, :2].max()
        boxes[scores.argmax()] = field / 2, field / 2, 2 * field, 2 * field, 30
    return nms_case([(to_tensor(boxes, dtype), to_tensor(scores, dtype), 0.5)])


def _copies(count: int, dtype: torch.dtype) -> Case:
    rng = np.random.default_rng(0)
    boxes = to_tensor(_random_rectangles(rng, 1, 1000).repeat(count, 0), dtype)
    scores = to_tensor(rng.permutation(count) / count, dtype)
    return nms_case([(boxes, scores, 0.5)], known=scores.argmax()[None].numpy())


def _lattice(count: int, dtype: torch.dtype) -> Case:
    """The centres are further apart than the longest diagonal, so no boxes overlap."""
    rng = np.random.default_rng(0)
    boxes, scores = _random_rectangles(rng, count, 0), rng.permutation(count) / count
    boxes[:, :2] = 128 * np.stack(np.divmod(rng.permutation(count), math.isqrt(count)), 1)
    return nms_case([(to_tensor(boxes, dtype), to_tensor(scores, dtype), 0.5)])


def _extrude(rng: np.random.Generator, rectangles: Array) -> Array:
    """Upright 3D boxes on these footprints, 40 to 50 high, with their centres up to 5 above 0."""
    x, y, width, length, degrees = rectangles.T[:, :, None]
    ground = (_CUBE[:, 0] * width + 1j * _CUBE[:, 1] * length) * np.exp(-1j * np.radians(degrees))
    heights = rng.uniform(0, 5, x.shape) + _CUBE[:, 2] * rng.uniform(40, 50, x.shape)
    return np.stack([x + ground.real, y + ground.imag, heights], 2)


def _clusters_3d(count: int, dtype: torch.dtype) -> Case:
    rng = np.random.default_rng(0)
    boxes, scores = _random_clusters(rng, count), rng.permutation(count) / count
    return nms_3d_case(to_tensor(_extrude(rng, boxes), dtype), to_tensor(scores, dtype), 0.5)


def _scenes(count: int, dtype: torch.dtype) -> Case:
    """A box overlaps about one box of the other set."""
    rng = np.random.default_rng(0)
    sets = (_extrude(rng, _random_rectangles(rng, count, 100 * math.sqrt(count))) for _ in range(2))
    return join_case(*(to_tensor(boxes, dtype) for boxes in sets))


def _aligned(draw: _Draw, backward: bool, dtype: torch.dtype) -> Case:
    rng = np.random.default_rng(0)
    arrays = [draw(rng, _ALIGNED_PAIRS), draw(rng, _ALIGNED_PAIRS)]
    arrays += [rng.uniform(0.5, 2, _ALIGNED_PAIRS)] if backward else []
    return aligned_case(*(to_tensor(array, dtype) for array in arrays))


def _lidar_rows(rng: np.random.Generator, count: int, field: float) -> Array:
    """Upright boxes with the footprints of `_random_rectangles` and the heights of `_extrude`."""
    x, y, length, width, degrees = _random_rectangles(rng, count, field).T
    z, height = rng.uniform(0, 5, count), rng.uniform(40, 50, count)
    return np.stack([x, y, z, length, width, height, -np.radians(degrees)], 1)


def _formatted(
    draw: _Draw, counts: tuple[int, int], fmt: str, mode: str, aligned: bool, dtype: torch.dtype
) -> Case:
    return formatted_case([_two_sets(draw, counts, dtype)], fmt, mode, aligned)


def _matching(mode: str, in_one_call: bool, dtype: torch.dtype) -> Case:
    sets = _two_sets(partial(_lidar_rows, field=1000), (8 * 900, 8 * 50), dtype)
    queries, labels = sets[0].view(8, 900, 7), sets[1].view(8, 50, 7)
    calls = [(queries, labels)] if in_one_call else list(zip(queries, labels, strict=True))
    return formatted_case(calls, "lidar", mode)


_CROWDED_LIDAR = partial(_lidar_rows, field=14)

BOX_WORKLOADS = [
    Workload(
        "iou3d-overlapping",
        "box_iou_3d",
        "60x60, all overlapping, any rotation",
        partial(_matrix, partial(random_cuboids, spread=0.25), (60, 60)),
        quick=True,
        any_rotation=True,
    ),
    Workload(
        "iou3d-apart",
        "box_iou_3d",
        "300x200, mostly apart",
        partial(_matrix, partial(random_cuboids, spread=10), (300, 200)),
        any_rotation=True,
    ),
    Workload(
        "rotated-overlapping",
        "box_iou_rotated",
        "500x500, all overlapping",
        partial(_matrix, partial(_random_rectangles, field=14), (500, 500)),
        quick=True,
    ),
    Workload(
        "rotated-apart",
        "box_iou_rotated",
        "20,000x100, mostly apart",
        partial(_matrix, partial(_random_rectangles, field=1000), (20_000, 100)),
    ),
    Workload(
        "iou3d-dense",
        "box_iou_3d",
        "2,000x2,000, all overlapping, any rotation",
        partial(_sampled_matrix, partial(random_cuboids, spread=0.25), (2000, 2000)),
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
            ("iou3d", "box_iou_3d", partial(random_cuboids, spread=8)),
            ("rotated", "box_iou_rotated", partial(_random_rectangles, field=600)),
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
        partial(_clusters, 20_000, giant=True),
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
        partial(_aligned, partial(random_cuboids, spread=0.25)),
        peers=(),
        any_rotation=True,
    ),
    *both_ways(
        "aligned-upright",
        "aligned_iou_3d",
        f"{_ALIGNED_PAIRS:,} overlapping pairs, upright",
        partial(_aligned, lambda rng, count: _extrude(rng, _random_rectangles(rng, count, 14))),
    ),
    *both_ways(
        "aligned-rotated",
        "aligned_iou_rotated",
        f"{_ALIGNED_PAIRS:,} overlapping pairs",
        partial(_aligned, partial(_random_rectangles, field=14)),
    ),
    Workload(
        "aligned-lidar",
        "aligned_iou_3d",
        f'{_ALIGNED_PAIRS:,} overlapping pairs in the format "lidar"',
        partial(_formatted, _CROWDED_LIDAR, (_ALIGNED_PAIRS,) * 2, "lidar", "iou", True),
        peers=(),
    ),
    *(
        Workload(
            f"giou-{name}",
            operator,
            f'GIoU, 500x500, all overlapping, in the format "{fmt}"',
            partial(_formatted, draw, (500, 500), fmt, "giou", False),
            peers=(),
        )
        for name, operator, fmt, draw in [
            ("rotated", "box_iou_rotated", "detectron2", partial(_random_rectangles, field=14)),
            ("lidar", "box_iou_3d", "lidar", _CROWDED_LIDAR),
        ]
    ),
    *(
        Workload(
            f"matching-{mode}{suffix}",
            "box_iou_3d",
            f'{title}, 8x900x50, mostly apart, in the format "lidar", in {calls}',
            partial(_matching, mode, not suffix),
            peers=(),
        )
        for mode, title in [("iou", "IoU"), ("giou", "GIoU")]
        for suffix, calls in [("", "one call"), ("-loop", "8 calls")]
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
