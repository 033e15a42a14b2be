"""Searches in point clouds.

A cloud is (N, 3 or more), with x, y and z first. Each function also takes a batch (..., N, 3 or
more), or a list of clouds of any sizes, for which it returns lists.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from vis4d_ops._runtime.arrays import SupportsDLPack, call, call_as
from vis4d_ops._runtime.operators import define

from .box_formats import SolidFormat, find_format, own_columns

Clouds = TypeVar("Clouds", bound=SupportsDLPack | list[Any])

_ball_query = define("ball_query")
_nearest_neighbors = define("nearest_neighbors")
_farthest_points = define("farthest_points")
_farthest_by_distance = define("farthest_points_by_distance")
_points_in_boxes = define("points_in_boxes")
_boxes_and_their_points = define("boxes_and_their_points")


def _for_each_cloud(function: str, run: Callable[..., Any], **clouds: Any) -> Any:
    arrays = list(clouds.values())
    counts = [len(each) if isinstance(each, (list, tuple)) else None for each in arrays]
    if counts[0] != counts[-1]:
        came = ["no list" if count is None else f"a list of {count}" for count in counts]
        raise RuntimeError(
            f"{function}: {' and '.join(clouds)} must be lists of one length, or neither a list, "
            f"got {' and '.join(came)}"
        )
    return run(*arrays) if counts[0] is None else [run(*each) for each in zip(*arrays, strict=True)]


def farthest_points(points: Clouds, count: int) -> Clouds:
    """The int64 indices (..., count) of points that are spread over the cloud.

    The first is the cloud's first point, and each next one is the farthest from all before it.
    Once every distinct point has been taken, the first is repeated. An empty cloud gives -1.
    """
    indices: Clouds = _for_each_cloud(
        "farthest_points", lambda cloud: call(_farthest_points, cloud, count), points=points
    )
    return indices


def farthest_points_by_distance(distances: Clouds, count: int) -> Clouds:
    """As `farthest_points`, from a matrix (..., N, N) whose row i is measured from point i."""
    indices: Clouds = _for_each_cloud(
        "farthest_points_by_distance",
        lambda matrix: call(_farthest_by_distance, matrix, count),
        distances=distances,
    )
    return indices


def ball_query(
    centers: Clouds, points: Clouds, radius: float, count: int, *, min_radius: float = 0.0
) -> Clouds:
    """The int64 indices (..., M, count) of the first points that are nearer than `radius` to each
    of the M centres.

    Spare places repeat the first index, and an empty ball gives -1. Points that are nearer than
    `min_radius` are left out, unless they are exactly at the centre.
    """
    indices: Clouds = _for_each_cloud(
        "ball_query",
        lambda own, cloud: call(_ball_query, own, cloud, radius, min_radius, count),
        centers=centers,
        points=points,
    )
    return indices


def nearest_neighbors(queries: Clouds, points: Clouds, k: int) -> tuple[Clouds, Clouds]:
    """The squared distances and the int64 indices (..., M, k) of the points nearest to each query.

    The nearest comes first. Where there are too few points, the distance is infinite and the index
    is -1. The distances have no gradient.
    """
    found: Any = _for_each_cloud(
        "nearest_neighbors",
        lambda own, cloud: call(_nearest_neighbors, own, cloud, k),
        queries=queries,
        points=points,
    )
    if isinstance(queries, (list, tuple)):
        found = [pair[0] for pair in found], [pair[1] for pair in found]
    return found[0], found[1]


def points_in_boxes(points: Clouds, boxes: Clouds, *, fmt: SolidFormat) -> Clouds:
    """For each point, the int64 index of the first box that holds it, or -1.

    A box's top and bottom are inside it, and its sides are not. With "corners", all faces are.
    """
    name = "points_in_boxes"
    form = find_format(name, "3d", fmt)

    def run(cloud: Any, own: Any) -> Any:
        return call(_points_in_boxes, cloud, own_columns(name, "boxes", own, form), form.code)

    indices: Clouds = _for_each_cloud(name, run, points=points, boxes=boxes)
    return indices


def boxes_and_their_points(points: Any, boxes: Any, *, fmt: SolidFormat) -> Any:
    """Every (item of the batch, box, point in that box), in ascending order, as int64 (K, 3)."""
    name = "points_in_boxes"
    form = find_format(name, "3d", fmt)
    inputs = points, own_columns(name, "boxes", boxes, form), form.code
    return call_as(name, _boxes_and_their_points, inputs)
