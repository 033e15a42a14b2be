"""From points to voxels."""

import operator
from collections.abc import Sequence
from typing import Any, Literal

from vis4d_ops._runtime.arrays import Array, SupportsDLPack, call
from vis4d_ops._runtime.checks import refuse_tangents
from vis4d_ops._runtime.descriptions import DESCRIPTIONS
from vis4d_ops._runtime.operators import define

from .overlap import check_choice

_voxelize = define("voxelize")
_voxel_coordinates = define("voxel_coordinates")
_scatter = define("scatter_to_voxels")
REDUCTIONS = DESCRIPTIONS["scatter_to_voxels"].choices("reduce")

Numbers = Sequence[float] | SupportsDLPack


def _numbers(function: str, name: str, given: Any, count: int) -> list[float]:
    listed = (
        given.tolist()
        if not isinstance(given, (list, tuple)) and hasattr(given, "tolist")
        else given
    )
    try:
        if len(listed) == count:
            # torch 2.4 fails to compile a float of a symbolic int, and `index` makes it a constant.
            return [float(operator.index(n) if isinstance(n, int) else n) for n in listed]
    except (TypeError, ValueError):
        pass
    raise RuntimeError(f"{function}: {name} must be {count} numbers, got {given!r}")


def _grid(function: str, voxel_size: Numbers, point_range: Numbers) -> list[float]:
    sizes = _numbers(function, "voxel_size", voxel_size, 3)
    return sizes + _numbers(function, "point_range", point_range, 6)


def voxelize(
    points: Array, voxel_size: Numbers, point_range: Numbers, max_points: int, max_voxels: int
) -> tuple[Array, Array, Array]:
    """Keeps the first `max_points` points of each of the first `max_voxels` occupied cells.

    Args:
        points: (N, F), with x, y and z first.
        voxel_size: along x, y and z.
        point_range: the low x, y and z of the grid, and then the high ones.

    Returns:
        The voxels (V, max_points, F), padded with zeros, their int64 coordinates (V, 3) as z, y and
        x, and their int64 counts (V,). The voxels are in the order of their first points.
    """
    grid = _grid("voxelize", voxel_size, point_range)
    voxels, coordinates, counts = call(_voxelize, points, *grid, max_points, max_voxels)
    return voxels, coordinates, counts


def voxel_coordinates(points: Array, voxel_size: Numbers, point_range: Numbers) -> Array:
    """Dynamic voxelization: each point's cell (N, 3) as int64 z, y and x, or -1s if it has none."""
    grid = _grid("voxel_coordinates", voxel_size, point_range)
    coordinates: Array = call(_voxel_coordinates, points, *grid)
    return coordinates


def scatter_to_voxels(
    features: Array, coordinates: SupportsDLPack, reduce: Literal["max", "mean", "sum"] = "max"
) -> tuple[Array, Array, Array, Array]:
    """Reduces the rows of `features` (N, C) whose integer `coordinates` (N, D) are equal.

    A row with a negative coordinate is left out. The gradient of a maximum goes to the first point
    that has it.

    Returns:
        The voxels' features (V, C), their coordinates (V, D) in lexicographic order, each point's
        voxel or -1 (N,), and the voxels' counts (V,).
    """
    check_choice("scatter_to_voxels", "reduce", reduce, REDUCTIONS)
    refuse_tangents("scatter_to_voxels", features)
    results = call(_scatter, features, coordinates, REDUCTIONS[reduce])
    return results[0], results[1], results[2], results[3]
