"""The contenders' entries for the operators on points. Building an index is part of each call."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .entries import Call, Entries, Untimed, direct


def ours(ops: Any) -> Entries:
    names = "voxelize", "farthest_points", "ball_query", "nearest_neighbors", "bev_pool"
    in_boxes = direct(ops.points_in_boxes, fmt="lidar_floor")
    return {"points_in_boxes": in_boxes, **{name: direct(getattr(ops, name)) for name in names}}


def spconv(generator: Any) -> Entries:
    def voxelize(points: Tensor, size: Any, bounds: Any, max_points: int, max_voxels: int) -> Call:
        # Its dense grid is allocated once, and is not timed.
        run = generator(size, bounds, points.shape[1], max_voxels, max_points, points.device)
        return partial(run, points)

    return {"voxelize": voxelize}


def mmcv(ops: Any) -> Entries:
    def in_boxes(points: Tensor, boxes: Tensor) -> Call:
        def first_boxes(mask: Tensor) -> Tensor:
            found, first = mask[0].max(1)
            return first.where(found > 0, -1)

        run = partial(ops.points_in_boxes_cpu, points[None, :, :3].contiguous(), boxes[None])
        return lambda: Untimed(first_boxes, run())

    return {"voxelize": direct(ops.voxelization), "points_in_boxes": in_boxes}


def fpsample(module: Any, height: int) -> Entries:
    def sample(points: Tensor, count: int) -> Call:
        # It starts from the first point in the order of its own tree, so its samples differ.
        run = partial(module.bucket_fps_kdline_sampling, points.numpy(), count, height, 0)
        return lambda: Untimed(lambda found: torch.from_numpy(found.astype("int64")), run())

    return {"farthest_points": sample}


def scipy(tree: Any) -> Entries:
    def ball_query(centers: Tensor, points: Tensor, radius: float, count: int) -> Call:
        def as_table(balls: Sequence[list[int]]) -> Tensor:
            return torch.tensor([(ball + (ball[:1] or [-1]) * count)[:count] for ball in balls])

        options = {"workers": torch.get_num_threads(), "return_sorted": True}
        return lambda: Untimed(
            as_table, tree(points.numpy()).query_ball_point(centers.numpy(), radius, **options)
        )

    def nearest(queries: Tensor, points: Tensor, k: int) -> Call:
        return lambda: Untimed(
            lambda found: (torch.from_numpy(found[0] ** 2), torch.from_numpy(found[1])),
            tree(points.numpy()).query(queries.numpy(), k, workers=torch.get_num_threads()),
        )

    return {"ball_query": ball_query, "nearest_neighbors": nearest}


def _index_add(features: Tensor, cells: Tensor, count: int) -> Tensor:
    return features.new_zeros(count, features.shape[1]).index_add_(0, cells, features)


INDEX_ADD: Entries = {"bev_pool": direct(_index_add)}
