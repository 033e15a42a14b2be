"""`mmcv._ext`. mmcv's Python passes many arguments by keyword, so their names are mmcv's."""

from torch import Tensor

from vis4d_ops import _native
from vis4d_ops._stand_ins.modules import attention
from vis4d_ops._stand_ins.modules.deform_conv import (
    deform_conv_backward_filter as deform_conv_backward_parameters,
)
from vis4d_ops._stand_ins.modules.deform_conv import (
    deform_conv_backward_input,
    deform_conv_forward,
    modulated_deform_conv_backward,
    modulated_deform_conv_forward,
)
from vis4d_ops._stand_ins.modules.outputs import check_shape

from .boxes import (
    box_iou_rotated,
    iou3d_boxes_overlap_bev_forward,
    iou3d_nms3d_forward,
    iou3d_nms3d_normal_forward,
    nms,
    nms_rotated,
)
from .focal_loss import (
    sigmoid_focal_loss_backward,
    sigmoid_focal_loss_forward,
    softmax_focal_loss_backward,
    softmax_focal_loss_forward,
)
from .points import (
    ball_query_forward,
    furthest_point_sampling_forward,
    furthest_point_sampling_with_dist_forward,
    gather_points_backward,
    gather_points_forward,
    group_points_backward,
    group_points_forward,
    knn_forward,
    points_in_boxes_all_forward,
    points_in_boxes_cpu_forward,
    points_in_boxes_part_forward,
    roiaware_pool3d_backward,
    roiaware_pool3d_forward,
    roipoint_pool3d_forward,
    stack_ball_query_forward,
    stack_group_points_backward,
    stack_group_points_forward,
    three_interpolate_backward,
    three_interpolate_forward,
    three_nn_forward,
)
from .rois import (
    roi_align_backward,
    roi_align_forward,
    roi_align_rotated_backward,
    roi_align_rotated_forward,
    roi_pool_backward,
    roi_pool_forward,
)
from .sparse import (
    fused_indice_conv_forward,
    get_indice_pairs_forward,
    get_indice_pairs_with_grid,
    indice_conv_backward,
    indice_conv_forward,
    indice_maxpool_backward,
    indice_maxpool_forward,
)
from .voxels import (
    dynamic_point_to_voxel_backward,
    dynamic_point_to_voxel_forward,
    dynamic_voxelize_forward,
    hard_voxelize_forward,
)

__all__ = [
    "ball_query_forward",
    "box_iou_rotated",
    "deform_conv_backward_input",
    "deform_conv_backward_parameters",
    "deform_conv_forward",
    "dynamic_point_to_voxel_backward",
    "dynamic_point_to_voxel_forward",
    "dynamic_voxelize_forward",
    "furthest_point_sampling_forward",
    "furthest_point_sampling_with_dist_forward",
    "fused_indice_conv_forward",
    "gather_points_backward",
    "gather_points_forward",
    "get_compiler_version",
    "get_compiling_cuda_version",
    "get_indice_pairs_2d_backward",
    "get_indice_pairs_2d_forward",
    "get_indice_pairs_3d_backward",
    "get_indice_pairs_3d_forward",
    "group_points_backward",
    "group_points_forward",
    "hard_voxelize_forward",
    "indice_conv_backward",
    "indice_conv_forward",
    "indice_maxpool_backward",
    "indice_maxpool_forward",
    "iou3d_boxes_overlap_bev_forward",
    "iou3d_nms3d_forward",
    "iou3d_nms3d_normal_forward",
    "knn_forward",
    "modulated_deform_conv_backward",
    "modulated_deform_conv_forward",
    "ms_deform_attn_backward",
    "ms_deform_attn_forward",
    "nms",
    "nms_rotated",
    "points_in_boxes_all_forward",
    "points_in_boxes_cpu_forward",
    "points_in_boxes_part_forward",
    "roi_align_backward",
    "roi_align_forward",
    "roi_align_rotated_backward",
    "roi_align_rotated_forward",
    "roi_pool_backward",
    "roi_pool_forward",
    "roiaware_pool3d_backward",
    "roiaware_pool3d_forward",
    "roipoint_pool3d_forward",
    "sigmoid_focal_loss_backward",
    "sigmoid_focal_loss_forward",
    "softmax_focal_loss_backward",
    "softmax_focal_loss_forward",
    "stack_ball_query_forward",
    "stack_group_points_backward",
    "stack_group_points_forward",
    "three_interpolate_backward",
    "three_interpolate_forward",
    "three_nn_forward",
]

ms_deform_attn_forward = attention.ms_deform_attn_forward
get_indice_pairs_2d_forward = get_indice_pairs_3d_forward = get_indice_pairs_forward
get_indice_pairs_2d_backward = get_indice_pairs_3d_backward = get_indice_pairs_with_grid


def ms_deform_attn_backward(
    value: Tensor,
    value_spatial_shapes: Tensor,
    value_level_start_index: Tensor,
    sampling_locations: Tensor,
    attention_weights: Tensor,
    grad_output: Tensor,
    grad_value: Tensor,
    grad_sampling_loc: Tensor,
    grad_attn_weight: Tensor,
    im2col_step: int,
) -> None:
    """Adds to `grad_value`, and overwrites the other two gradients."""
    name, samples = "ms_deform_attn_backward", (sampling_locations, attention_weights)
    check_shape(name, "grad_value", grad_value, *value.shape)
    check_shape(name, "grad_sampling_loc", grad_sampling_loc, *sampling_locations.shape)
    check_shape(name, "grad_attn_weight", grad_attn_weight, *attention_weights.shape)
    gradients = attention.ms_deform_attn_backward(
        value, value_spatial_shapes, value_level_start_index, *samples, grad_output, im2col_step
    )
    grad_value.detach().add_(gradients[0])
    grad_sampling_loc.detach().copy_(gradients[1])
    grad_attn_weight.detach().copy_(gradients[2])


def get_compiler_version() -> str:
    return f"none: vis4d-ops {_native.version} stands in for mmcv._ext"


def get_compiling_cuda_version() -> str:
    return "not available"
