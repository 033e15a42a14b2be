"""mmcv's functions on point clouds. `sizes` are keywords that repeat the tensors' sizes."""

from torch import Tensor

from vis4d_ops._ops.points import farthest_points_by_distance, points_in_boxes
from vis4d_ops._stand_ins.modules import box_cells, box_points, grouping, searches
from vis4d_ops._stand_ins.modules.outputs import fill


def points_in_boxes_part_forward(boxes: Tensor, points: Tensor, box_idx_of_points: Tensor) -> None:
    found = points_in_boxes(points, boxes, fmt="lidar_floor")
    fill("points_in_boxes_part_forward", "box_idx_of_points", box_idx_of_points, found)


def points_in_boxes_all_forward(boxes: Tensor, points: Tensor, mask: Tensor) -> None:
    box_points.mark("points_in_boxes_all_forward", points, boxes, "lidar_floor", mask.mT)


def points_in_boxes_cpu_forward(boxes: Tensor, points: Tensor, mask: Tensor) -> None:
    name = "points_in_boxes_cpu_forward"
    box_points.mark(name, points[None], boxes[None], "lidar_floor", mask[None])


def roipoint_pool3d_forward(
    xyz: Tensor, boxes: Tensor, features: Tensor, pooled: Tensor, is_empty: Tensor
) -> None:
    box_points.pool(
        "roipoint_pool3d_forward", xyz, boxes, "lidar_floor", features, pooled, is_empty
    )


def furthest_point_sampling_forward(
    xyz: Tensor, temp: Tensor, idx: Tensor, b: int, n: int, m: int
) -> None:
    searches.sample("furthest_point_sampling_forward", xyz, m, idx)


def furthest_point_sampling_with_dist_forward(
    distances: Tensor, temp: Tensor, idx: Tensor, b: int, n: int, m: int
) -> None:
    found = farthest_points_by_distance(distances, m).clamp_(min=0)
    fill("furthest_point_sampling_with_dist_forward", "idx", idx, found)


def ball_query_forward(
    centers: Tensor,
    xyz: Tensor,
    idx: Tensor,
    b: int,
    n: int,
    m: int,
    min_radius: float,
    max_radius: float,
    nsample: int,
) -> None:
    searches.query_balls("ball_query_forward", centers, xyz, (min_radius, max_radius), nsample, idx)


def stack_ball_query_forward(
    centers: Tensor,
    center_sizes: Tensor,
    xyz: Tensor,
    sizes: Tensor,
    idx: Tensor,
    max_radius: float,
    nsample: int,
) -> None:
    pairs = searches.stacked_pairs("stack_ball_query_forward", centers, center_sizes, xyz, sizes)
    searches.query_stacked_balls("stack_ball_query_forward", pairs, max_radius, nsample, idx)


def knn_forward(
    xyz: Tensor, centers: Tensor, idx: Tensor, dist2: Tensor, b: int, n: int, m: int, nsample: int
) -> None:
    searches.find_nearest("knn_forward", centers, xyz, nsample, dist2, idx)


def three_nn_forward(
    targets: Tensor, sources: Tensor, dist2: Tensor, idx: Tensor, *_: int, **sizes: int
) -> None:
    searches.find_nearest("three_nn_forward", targets, sources, 3, dist2, idx)


def three_interpolate_forward(
    features: Tensor, idx: Tensor, weight: Tensor, out: Tensor, *_: int, **sizes: int
) -> None:
    grouping.interpolate("three_interpolate_forward", features, idx, weight, out)


def three_interpolate_backward(
    grad_out: Tensor, idx: Tensor, weight: Tensor, grad: Tensor, *_: int, **sizes: int
) -> None:
    grouping.interpolate_backward("three_interpolate_backward", grad_out, idx, weight, grad)


def gather_points_forward(
    features: Tensor, idx: Tensor, out: Tensor, *_: int, **sizes: int
) -> None:
    grouping.gather("gather_points_forward", features, idx, out)


def gather_points_backward(
    grad_out: Tensor, idx: Tensor, grad: Tensor, *_: int, **sizes: int
) -> None:
    grouping.gather_backward("gather_points_backward", grad_out, idx, grad)


def group_points_forward(features: Tensor, idx: Tensor, out: Tensor, *_: int, **sizes: int) -> None:
    grouping.gather("group_points_forward", features, idx, out)


def group_points_backward(
    grad_out: Tensor, idx: Tensor, grad: Tensor, *_: int, **sizes: int
) -> None:
    grouping.gather_backward("group_points_backward", grad_out, idx, grad)


def stack_group_points_forward(
    features: Tensor,
    counts: Tensor,
    idx: Tensor,
    idx_counts: Tensor,
    out: Tensor,
    *_: int,
    **sizes: int,
) -> None:
    grouping.group_stacked("stack_group_points_forward", features, counts, idx, idx_counts, out)


def stack_group_points_backward(
    grad_out: Tensor,
    idx: Tensor,
    idx_counts: Tensor,
    counts: Tensor,
    grad: Tensor,
    *_: int,
    **sizes: int,
) -> None:
    grouping.group_stacked_backward(
        "stack_group_points_backward", grad_out, idx, idx_counts, counts, grad
    )


def roiaware_pool3d_forward(
    rois: Tensor,
    pts: Tensor,
    pts_feature: Tensor,
    argmax: Tensor,
    pts_idx_of_voxels: Tensor,
    pooled_features: Tensor,
    pool_method: int,
) -> None:
    tensors = rois, pts, pts_feature, argmax, pts_idx_of_voxels, pooled_features
    box_cells.pool("roiaware_pool3d_forward", "lidar_floor", 0, *tensors, pool_method)


def roiaware_pool3d_backward(
    pts_idx_of_voxels: Tensor, argmax: Tensor, grad_out: Tensor, grad_in: Tensor, pool_method: int
) -> None:
    tensors = pts_idx_of_voxels, argmax, grad_out, grad_in
    box_cells.add_gradient("roiaware_pool3d_backward", *tensors, pool_method)
