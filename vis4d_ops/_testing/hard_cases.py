"""The pairs of boxes on which `bench --accuracy` measures each contender's error."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from . import exact
from .families import (
    CUBE,
    Array,
    Family,
    Pair,
    Rotated,
    Solid,
    draw,
    moved,
    placed,
    power,
    tolerance_3d,
    turn,
)

EVERYDAY = "everyday sizes"
EXTREME = "extreme sizes and shapes"
UNDOCUMENTED = "input that the peers' docs don't allow"

#: An error that is enough to move a detection across a threshold of AP.
GROSS_ERROR = 0.01
ROTATED_TOLERANCE = 1e-6
# How many pairs a family has, in a whole run and in a quick one.
_COUNTS = {"box_iou_3d": (50, 8), "box_iou_rotated": (100, 25)}


@dataclass(frozen=True)
class Pairs:
    """Box i of the first set goes with box i of the second."""

    first: Tensor
    second: Tensor
    iou: Array
    tolerance: Array
    #: If the sets were converted from another format: its name, and both sets in it.
    as_given: tuple[str, Tensor, Tensor] | None = None


@dataclass(frozen=True)
class HardCase:
    name: str
    operator: str
    description: str
    group: str
    #: Takes the dtype, and whether the run is a quick one.
    make: Callable[[torch.dtype, bool], Pairs]
    #: The boxes are turned only about z, as contenders that multiply area by height require.
    upright: bool = False
    dtype: torch.dtype = torch.float32


def _detection(rng: Generator) -> Array:
    """In pixels."""
    return rng.uniform([0, 0, 10, 10, -180], [1000, 1000, 300, 300, 180])


def _jittered(rng: Generator) -> Pair:
    box = _detection(rng)
    return box, box + rng.normal(size=5) * [2, 2, 1, 1, 3]


def _same_rectangle(rng: Generator) -> Pair:
    return [_detection(rng)] * 2


def _last_digits(rng: Generator) -> Pair:
    box = _detection(rng)
    return box, box * (1 + power(rng, -7.5, -5) * rng.normal(size=5))


def _slid(rng: Generator) -> Pair:
    box = _detection(rng)
    return box, moved(box, box[2] * rng.uniform(-1, 1), 0)


def _barely_turned_rectangle(rng: Generator) -> Pair:
    box = _detection(rng)
    return box, box + np.array([0, 0, 0, 0, power(rng, -5, -1)])


def _small_rectangles(rng: Generator) -> Pair:
    scale = power(rng, -3, -2)
    return [box * [scale, scale, scale, scale, 1] for box in Rotated.general(rng)]


def _strips(rng: Generator) -> Pair:
    box = _detection(rng)
    box[3] = box[2] * power(rng, -4, -2)
    return box, moved(box, *box[2:4] * rng.uniform(-0.5, 0.5, 2))


def _rectangles_on_a_map(rng: Generator) -> Pair:
    offset = [*power(rng, 2, 4) * rng.normal(size=2), 0, 0, 0]
    return [box + offset for box in Rotated.general(rng)]


def _car(rng: Generator) -> Array:
    """In metres, standing on the origin."""
    return np.asarray((CUBE - [0.5, 0.5, 0]) * rng.uniform([3.5, 1.5, 1.4], [5, 2, 1.9]))


def _parked(rng: Generator, *boxes: Array) -> Pair:
    heading, place = turn(rng.uniform(-np.pi, np.pi), 2), [*rng.uniform(-40, 40, 2), 0]
    return [box @ heading + place for box in boxes]


def _car_and_detection(rng: Generator) -> Pair:
    car = _car(rng)
    found = car * rng.uniform(0.95, 1.05, 3) @ turn(0.03 * rng.normal(), 2)
    return _parked(rng, car, found + rng.normal(size=3) * [0.1, 0.1, 0.05])


def _same_cuboid(rng: Generator) -> Pair:
    return placed(rng, *[_car(rng)] * 2)


def _nearly_same_cuboid(rng: Generator) -> Pair:
    box, size = _car(rng), power(rng, -6, -2)
    other = box @ turn(size * rng.normal(), rng.integers(3)) + size * rng.normal(size=3)
    return placed(rng, box, other)


def _same_heading(rng: Generator) -> Pair:
    car = _car(rng)
    return _parked(rng, car, car + np.array([*rng.uniform(-1, 1, 2), 0]))


def _barely_turned_car(rng: Generator) -> Pair:
    car = _car(rng)
    return _parked(rng, car, car @ turn(power(rng, -6, -2), 2))


def _small_cuboids(rng: Generator) -> Pair:
    scale = power(rng, -2, -1.3)
    return [box * scale for box in Solid.general(rng)]


def _posters_and_poles(rng: Generator) -> Pair:
    size = np.array([1, rng.choice([1, 0.03]), rng.uniform(0.01, 0.03)])
    return placed(rng, (CUBE - 0.5) * size, (CUBE - rng.uniform(0.1, 0.9, 3)) * size)


def _cars_on_a_map(rng: Generator) -> Pair:
    offset = [*power(rng, 2, 4) * rng.normal(size=2), 0]
    return [box + offset for box in _car_and_detection(rng)]


def _right_handed(boxes: Array) -> Array:
    """Reorders the corners of mirrored boxes, which the families include, as PyTorch3D expects."""
    mirrored = np.linalg.det(boxes[:, [1, 3, 4]] - boxes[:, :1]) < 0
    return np.where(mirrored[:, None, None], boxes[:, [1, 0, 3, 2, 5, 4, 7, 6]], boxes)


def _make(family: Family, operator: str, dtype: torch.dtype, quick: bool) -> Pairs:
    sets = draw(family, _COUNTS[operator][quick], np.float64)
    if operator == "box_iou_rotated":
        first, second = (torch.from_numpy(boxes).to(dtype) for boxes in sets)
        iou = np.array(list(map(exact.iou_rotated, first.tolist(), second.tolist())))
        return Pairs(first, second, iou, np.full(len(iou), ROTATED_TOLERANCE))
    first, second = (torch.from_numpy(_right_handed(boxes)).to(dtype) for boxes in sets)
    iou = np.array([iou for _, iou in map(exact.overlap_3d, first.tolist(), second.tolist())])
    # 16-bit boxes get the same tolerance as float32 ones.
    wide = (boxes.to(torch.promote_types(dtype, torch.float32)) for boxes in (first, second))
    with np.errstate(invalid="ignore"):  # the largest overflow float16
        tolerance = np.array(list(map(tolerance_3d, *(boxes.numpy() for boxes in wide))))
    return Pairs(first, second, iou, tolerance)


_UPRIGHT = (_car_and_detection, _same_heading, _barely_turned_car, _cars_on_a_map)
_SOLIDS: list[tuple[str, str, Family, str]] = [
    (EVERYDAY, "general", Solid.general, "any rotation"),
    (EVERYDAY, "detection", _car_and_detection, "a car and its detection"),
    (EVERYDAY, "identical", _same_cuboid, "a box and itself"),
    (EVERYDAY, "near-identical", _nearly_same_cuboid, "moved and turned by 1e-6 to 0.01"),
    (EVERYDAY, "same-heading", _same_heading, "on one floor, shifted"),
    (EVERYDAY, "shared-faces", Solid.shared_faces, "touching or nested"),
    (EVERYDAY, "tiny-rotation", _barely_turned_car, "turned by 1e-6 to 0.01 radians"),
    (EVERYDAY, "small", _small_cuboids, "edges of 1 to 20 cm, in metres"),
    (EVERYDAY, "thin", _posters_and_poles, "posters and poles, 1 to 3 cm thick"),
    (EVERYDAY, "far", _cars_on_a_map, "cars about 100 m to 10 km from the origin"),
    (EXTREME, "slivers", Solid.thin_cuboids, "aspect ratios up to 1e5"),
    (EXTREME, "tiny", Solid.tiny, "scales of 1e-35 to 1e-3"),
    (EXTREME, "huge", Solid.huge, "scales of 1e3 to 1e36"),
    (EXTREME, "very-far", Solid.far_away, "up to 1e6 sizes from the origin"),
    (EXTREME, "sheared", Solid.sheared, "parallelepipeds"),
    (EXTREME, "frustums", Solid.frustums, "frustums and pyramids"),
    (UNDOCUMENTED, "other-order", Solid.shuffled_corners, "corners in another order"),
    (UNDOCUMENTED, "warped", Solid.warped, "faces that are not planar"),
]
_RECTANGLES: list[tuple[str, str, Family, str]] = [
    (EVERYDAY, "detection", _jittered, "a box and its detection, in pixels"),
    (EVERYDAY, "identical", _same_rectangle, "a box and itself"),
    (EVERYDAY, "near-identical", _last_digits, "differing from the 5th to 8th digit"),
    (EVERYDAY, "same-angle", _slid, "slid along one side"),
    (EVERYDAY, "shared-edges", Rotated.shared_edges, "touching or nested"),
    (EVERYDAY, "sides-swapped", Rotated.sides_swapped, "one box, written at a right angle"),
    (EVERYDAY, "tiny-rotation", _barely_turned_rectangle, "turned by 1e-5 to 0.1 degrees"),
    (EVERYDAY, "small", _small_rectangles, "sides of 0.5 to 40 mm, in metres"),
    (EVERYDAY, "thin", _strips, "aspect ratios of 100 to 10,000"),
    (EVERYDAY, "far", _rectangles_on_a_map, "about 100 m to 10 km from the origin"),
    (EXTREME, "slivers", Rotated.thin, "aspect ratios up to 1e15"),
    (EXTREME, "tiny", Rotated.tiny, "scales of 1e-36 to 1e-3"),
    (EXTREME, "huge", Rotated.huge, "scales of 1e3 to 1e37"),
    (EXTREME, "very-far", Rotated.far_away, "up to 1e18 sizes from the origin"),
    (EXTREME, "many-turns", Rotated.many_turns, "angles of up to 1e37 degrees"),
    (UNDOCUMENTED, "negative", Rotated.negative_sizes, "negative sides"),
]

HARD_CASES = [
    HardCase(
        f"{prefix}-{name}",
        operator,
        description,
        group,
        partial(_make, family, operator),
        upright=family in _UPRIGHT,
    )
    for prefix, operator, families in [
        ("3d", "box_iou_3d", _SOLIDS),
        ("rotated", "box_iou_rotated", _RECTANGLES),
    ]
    for group, name, family, description in families
]
