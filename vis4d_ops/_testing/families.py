"""Seeded pairs of boxes, of the kinds on which overlap kernels go wrong.

Each family takes a generator and returns two boxes in float64. Its name is part of its seed, so
renaming a family changes its boxes, and with them the published figures of accuracy.
"""

import zlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]
Pair = Sequence[Any] | Array
Family = Callable[[Generator], Pair]

# In PyTorch3D's order of corners.
CUBE = np.array(
    [[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0], [0, 0, 1], [1, 0, 1], [1, 1, 1], [0, 1, 1]], float
)
ZIGZAG = [0, 1, 3, 2, 4, 5, 7, 6]


def draw(family: Family, count: int, dtype: DTypeLike, seed: int = 0) -> tuple[Array, Array]:
    rng = np.random.default_rng([zlib.crc32(family.__name__.encode()), seed])
    first, second = zip(*(family(rng) for _ in range(count)), strict=True)
    return np.array(first).astype(dtype), np.array(second).astype(dtype)


def power(rng: Generator, low: float, high: float) -> float:
    return 10 ** rng.uniform(low, high)


def rectangle(rng: Generator) -> Array:
    return np.array([*rng.uniform(-1, 1, 2), *rng.uniform(0.5, 4, 2), rng.uniform(-180, 180)])


def moved(box: Array, along: float, across: float) -> Array:
    sine, cosine = np.sin(np.radians(box[4])), np.cos(np.radians(box[4]))
    step = along * np.array([cosine, -sine]) + across * np.array([sine, cosine])
    return np.asarray(box + np.array([*step, 0, 0, 0]))


class Rotated:
    @staticmethod
    def general(rng: Generator) -> Pair:
        return rectangle(rng), rectangle(rng)

    @staticmethod
    def near_identical(rng: Generator) -> Pair:
        box = rectangle(rng)
        return box, box * (1 + power(rng, -16, -2) * rng.normal(size=5))

    @staticmethod
    def shared_edges(rng: Generator) -> Pair:
        box = rectangle(rng)
        share = rng.choice([0.25, 0.5, 1])
        other = moved(box, box[2] * rng.choice([(1 - share) / 2, (1 + share) / 2, 0.3]), 0)
        return box, other * [1, 1, share, 1, 1]

    @staticmethod
    def on_a_grid(rng: Generator) -> Pair:
        return [
            [*rng.integers(-2, 3, 2), *rng.integers(1, 5, 2), 45 * rng.integers(-8, 9)]
            for _ in range(2)
        ]

    @staticmethod
    def sides_swapped(rng: Generator) -> Pair:
        box = rectangle(rng)
        return box, box[[0, 1, 3, 2, 4]] + [0, 0, 0, 0, 90 + 180 * rng.integers(-3, 3)]

    @staticmethod
    def thin(rng: Generator) -> Pair:
        box = rectangle(rng) * [0, 0, 1, power(rng, -15, -2), 1]
        other = moved(box, rng.uniform(-1, 1), box[3] * rng.uniform(-1, 1))
        other[4] += np.degrees(box[3]) * rng.choice([0, 1]) * rng.normal()
        return box, other

    @staticmethod
    def thin_and_crossing(rng: Generator) -> Pair:
        return [rectangle(rng) * [1, 1, power(rng, 0, 12), power(rng, -12, 0), 1] for _ in range(2)]

    @staticmethod
    def sliver_in_a_box(rng: Generator) -> Pair:
        return rectangle(rng), rectangle(rng) * [1, 1, power(rng, 0, 14), power(rng, -14, 0), 1]

    @staticmethod
    def tiny(rng: Generator) -> Pair:
        scale = power(rng, -36, -3)
        return [rectangle(rng) * [scale, scale, scale, scale, 1] for _ in range(2)]

    @staticmethod
    def huge(rng: Generator) -> Pair:
        scale = power(rng, 3, 37)
        return [rectangle(rng) * [scale, scale, scale, scale, 1] for _ in range(2)]

    @staticmethod
    def far_away(rng: Generator) -> Pair:
        offset = [*(power(rng, 2, 18) * rng.normal(size=2)), 0, 0, 0]
        return rectangle(rng) + offset, rectangle(rng) + offset

    @staticmethod
    def many_turns(rng: Generator) -> Pair:
        return [rectangle(rng) * [1, 1, 1, 1, power(rng, 0, 35)] for _ in range(2)]

    @staticmethod
    def negative_sizes(rng: Generator) -> Pair:
        return [rectangle(rng) * [1, 1, *rng.choice([-1, -1, 1], 2), 1] for _ in range(2)]


def rotation(rng: Generator) -> Array:
    matrix, triangle = np.linalg.qr(rng.normal(size=(3, 3)))
    return np.asarray(matrix * np.sign(np.diag(triangle)))


def turn(angle: float, axis: Any) -> Array:
    a, b = (axis + 1) % 3, (axis + 2) % 3
    matrix = np.eye(3)
    matrix[[a, a, b, b], [a, b, a, b]] = np.cos(angle), np.sin(angle), -np.sin(angle), np.cos(angle)
    return matrix


def cuboid(rng: Generator, axes: Array | None = None) -> Array:
    axes = rotation(rng) if axes is None else axes
    return np.asarray((CUBE - 0.5) * rng.uniform(1, 4, 3) @ axes + rng.uniform(-1, 1, 3))


def random_cuboids(rng: Generator, count: int, spread: float) -> Array:
    """Edges of 1 to 4 at any rotation. With a spread of 0.25, all contain the origin."""
    axes, triangle = np.linalg.qr(rng.normal(size=(count, 3, 3)))
    axes *= np.sign(np.diagonal(triangle, axis1=1, axis2=2))[:, None]
    axes *= np.linalg.det(axes)[:, None, None]
    corners = (CUBE - 0.5) * rng.uniform(1, 4, (count, 1, 3)) @ axes
    return np.asarray(corners + rng.uniform(-spread, spread, (count, 1, 3)))


def frustum(rng: Generator) -> Array:
    corners = CUBE - 0.5
    corners[4:, :2] *= rng.choice([0, 0.3, 0.9, 0.999, 3])
    return np.asarray(corners * rng.uniform(1, 4, 3))


def placed(rng: Generator, *boxes: Array) -> list[Array]:
    axes, centre = rotation(rng), rng.uniform(-3, 3, 3)
    return [box @ axes + centre for box in boxes]


class Solid:
    @staticmethod
    def general(rng: Generator) -> Pair:
        return cuboid(rng), cuboid(rng)

    @staticmethod
    def upright(rng: Generator) -> Pair:
        axis = rng.integers(3)
        return [cuboid(rng, turn(rng.uniform(-4, 4), axis)) for _ in range(2)]

    @staticmethod
    def turned_about_different_axes(rng: Generator) -> Pair:
        return [cuboid(rng, turn(rng.uniform(-4, 4), axis)) for axis in rng.permutation(3)[:2]]

    @staticmethod
    def common_tilted_axis(rng: Generator) -> Pair:
        return placed(rng, *Solid.upright(rng))

    @staticmethod
    def near_identical(rng: Generator) -> Pair:
        box = cuboid(rng)
        size = power(rng, -15, -2)
        return box, box @ (np.eye(3) + size * rng.normal(size=(3, 3))) + size * rng.normal(size=3)

    @staticmethod
    def on_a_grid(rng: Generator) -> Pair:
        return [CUBE * rng.integers(1, 4, 3) + rng.integers(-1, 2, 3) for _ in range(2)]

    @staticmethod
    def shared_faces(rng: Generator) -> Pair:
        return placed(rng, *Solid.on_a_grid(rng))

    @staticmethod
    def sheared_on_a_grid(rng: Generator) -> Pair:
        return [CUBE @ rng.integers(-2, 3, (3, 3)) + rng.integers(-1, 1, 3) for _ in range(2)]

    @staticmethod
    def thin(rng: Generator) -> Pair:
        size = [1, rng.choice([1, 1e-3]), power(rng, -4, -1)]
        return placed(rng, *(box * size for box in Solid.general(rng)))

    @staticmethod
    def thin_cuboids(rng: Generator) -> Pair:
        size = np.array([1, rng.choice([1, 1e-3]), power(rng, -5, -1)])
        tilt = turn(size[2] * rng.normal(), rng.integers(3))
        return placed(rng, (CUBE - 0.5) * size, (CUBE - rng.uniform(0, 1, 3)) * size @ tilt)

    @staticmethod
    def tiny(rng: Generator) -> Pair:
        scale = power(rng, -35, -3)
        return cuboid(rng) * scale, cuboid(rng) * scale

    @staticmethod
    def huge(rng: Generator) -> Pair:
        scale = power(rng, 3, 36)
        return cuboid(rng) * scale, cuboid(rng) * scale

    @staticmethod
    def small_in_large(rng: Generator) -> Pair:
        return cuboid(rng) * power(rng, -6, -1), cuboid(rng)

    @staticmethod
    def far_away(rng: Generator) -> Pair:
        offset = power(rng, 2, 6) * rng.normal(size=3)
        family = [Solid.general, Solid.near_identical][rng.integers(2)]
        return [box + offset for box in family(rng)]

    @staticmethod
    def sheared(rng: Generator) -> Pair:
        return [cuboid(rng, rng.normal(size=(3, 3))) for _ in range(2)]

    @staticmethod
    def frustums(rng: Generator) -> Pair:
        first = placed(rng, frustum(rng))[0] / 3
        return first, cuboid(rng) if rng.integers(2) else frustum(rng)

    @staticmethod
    def frustums_with_shared_faces(rng: Generator) -> Pair:
        box = frustum(rng)
        other = rng.choice([box, box * [1, 1, -1], box * [0.5, 1, 1]])
        return placed(rng, box, other + np.array([0, 0, rng.choice([0, 2 * box[4, 2]])]))

    @staticmethod
    def warped(rng: Generator) -> Pair:
        return [cuboid(rng) + power(rng, -8, -0.5) * rng.normal(size=(8, 3)) for _ in range(2)]

    @staticmethod
    def any_points(rng: Generator) -> Pair:
        return rng.normal(size=(2, 8, 3))

    @staticmethod
    def points_on_a_grid(rng: Generator) -> Pair:
        return rng.integers(0, 3, (2, 8, 3))

    @staticmethod
    def shuffled_corners(rng: Generator) -> Pair:
        return rng.permutation(cuboid(rng)), cuboid(rng)[ZIGZAG]


def members(group: type) -> list[Family]:
    return [getattr(group, name) for name in vars(group) if not name.startswith("_")]


def tolerance_3d(box1: Array, box2: Array) -> float:
    """1e-5, or 4 ulp of the largest coordinate over the shortest edge, if rounding bent a box."""
    allowed = 1e-5
    for box in (box1, box2):
        wide = box.astype(np.float64)
        edges = wide[[1, 3, 4]] - wide[0]
        bend = np.abs(wide[0] + CUBE @ edges - wide).max()
        ulp = float(np.spacing(np.abs(box).max()))
        shortest = np.linalg.norm(edges, axis=1).min()
        if 0 < bend <= 4 * ulp and shortest > 0:
            allowed = max(allowed, 4 * ulp / shortest)
    return allowed
