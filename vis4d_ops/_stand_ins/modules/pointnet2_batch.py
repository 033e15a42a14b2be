"""OpenPCDet's `pointnet2_batch_cuda`. The leading integers mostly repeat the tensors' sizes."""

from torch import Tensor

from . import grouping, searches

__all__ = [
    "ball_query_wrapper",
    "farthest_point_sampling_wrapper",
    "furthest_point_sampling_wrapper",
    "gather_points_grad_wrapper",
    "gather_points_wrapper",
    "group_points_grad_wrapper",
    "group_points_wrapper",
    "three_interpolate_grad_wrapper",
    "three_interpolate_wrapper",
    "three_nn_wrapper",
]


def farthest_point_sampling_wrapper(
    b: int, n: int, m: int, xyz: Tensor, temp: Tensor, idx: Tensor
) -> int:
    searches.sample("farthest_point_sampling_wrapper", xyz, m, idx)
    return 1


# Its name in older releases, and in their forks.
furthest_point_sampling_wrapper = farthest_point_sampling_wrapper


def ball_query_wrapper(
    b: int, n: int, m: int, radius: float, nsample: int, new_xyz: Tensor, xyz: Tensor, idx: Tensor
) -> int:
    searches.query_balls("ball_query_wrapper", new_xyz, xyz, (0.0, radius), nsample, idx)
    return 1


def three_nn_wrapper(
    b: int, n: int, m: int, unknown: Tensor, known: Tensor, dist2: Tensor, idx: Tensor
) -> None:
    searches.find_nearest("three_nn_wrapper", unknown, known, 3, dist2, idx)


def gather_points_wrapper(
    b: int, c: int, n: int, m: int, points: Tensor, idx: Tensor, out: Tensor
) -> int:
    grouping.gather("gather_points_wrapper", points, idx, out)
    return 1


def gather_points_grad_wrapper(
    b: int, c: int, n: int, m: int, grad_out: Tensor, idx: Tensor, grad: Tensor
) -> int:
    grouping.gather_backward("gather_points_grad_wrapper", grad_out, idx, grad)
    return 1


def group_points_wrapper(
    b: int, c: int, n: int, m: int, nsample: int, points: Tensor, idx: Tensor, out: Tensor
) -> int:
    grouping.gather("group_points_wrapper", points, idx, out)
    return 1


def group_points_grad_wrapper(
    b: int, c: int, n: int, m: int, nsample: int, grad_out: Tensor, idx: Tensor, grad: Tensor
) -> int:
    grouping.gather_backward("group_points_grad_wrapper", grad_out, idx, grad)
    return 1


def three_interpolate_wrapper(
    b: int, c: int, m: int, n: int, points: Tensor, idx: Tensor, weight: Tensor, out: Tensor
) -> None:
    grouping.interpolate("three_interpolate_wrapper", points, idx, weight, out)


def three_interpolate_grad_wrapper(
    b: int, c: int, n: int, m: int, grad_out: Tensor, idx: Tensor, weight: Tensor, grad: Tensor
) -> None:
    grouping.interpolate_backward("three_interpolate_grad_wrapper", grad_out, idx, weight, grad)
