"""The functions that `accelerate` replaces (targets), and how each calls our kernels (routes).

A route takes the arguments of its target, in the target's order and with its defaults filled in.
It returns None for a call that the kernels can't handle.
"""

import math
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from vis4d_ops._ops.attention import Shapes, attention_forward, shapes_tensor
from vis4d_ops._ops.conv import deform_conv2d
from vis4d_ops._ops.overlap import box_iou_3d, box_iou_rotated
from vis4d_ops._ops.points import farthest_points, nearest_neighbors, points_in_boxes
from vis4d_ops._stand_ins.modules import box_points, dcnv3

from .answers import is_answered


class Route(NamedTuple):
    #: The target's parameter names. A function whose parameters differ is left alone.
    parameters: str
    run: Callable[..., Any]


class Target(NamedTuple):
    module: str  # a pattern, as for fnmatch
    name: str  # of a function, or of a class and its method
    route: Route
    #: Older releases have a function of this name without the arguments that concern us.
    is_recent: bool = False


def _is_on_cpu(tensor: Tensor) -> bool:
    # Under ZeroGPU, `is_cpu` is also true of a tensor whose device is `cuda`.
    return tensor.device.type == "cpu"


def _table(shapes: Shapes) -> Tensor | None:
    """None for shapes that only the originals take: floats, other arrays, or another device."""
    try:
        table = shapes_tensor(shapes)
    except RuntimeError:
        return None
    usable = isinstance(table, Tensor) and table.dtype in (torch.int32, torch.int64)
    return table if usable and _is_on_cpu(table) else None


def _attend(
    value: Tensor, shapes: Shapes, locations: Tensor, weights: Tensor, starts: Tensor | None = None
) -> Tensor | None:
    table = _table(shapes) if _is_on_cpu(value) else None
    if table is None:
        return None
    if torch.is_autocast_enabled("cpu") and value.dtype != torch.float64:
        value = value.float()  # as autocast does for grid_sample
    if torch.promote_types(value.dtype, weights.dtype) != value.dtype:
        return None  # The original's result has the wider dtype.
    # Levels that don't cover all pixels are a model's mistake. Let the original report it.
    if starts is None and not _covers(table, value):
        return None
    return attention_forward(value, table, starts, locations, weights)


def _covers(table: Tensor, value: Tensor) -> bool:
    """A compiled graph can't branch on a tensor's values, so it skips this check."""
    return torch.compiler.is_compiling() or sum(h * w for h, w in table.tolist()) == value.shape[1]


def _attend_as_method(
    _self: Any,
    value: Tensor,
    _shapes: Any,
    shapes_list: Shapes,
    _starts: Any,
    locations: Tensor,
    weights: Tensor,
    _step: Any,
) -> Tensor | None:
    return _attend(value, shapes_list, locations, weights)


def _attend_with_counts(
    value: Tensor,
    shapes: Shapes,
    locations: Tensor,
    weights: Tensor,
    counts: Sequence[int],
    method: str,
) -> Tensor | None:
    """Repeats levels that have more points than others, which avoids copying the samples."""
    if method != "default" or len(counts) != len(shapes) or not _is_on_cpu(value):
        return None
    table = _table(shapes)
    if table is None or not _covers(table, value):
        return None
    points = math.gcd(*counts)
    levels = [level for level, count in enumerate(counts) for _ in range(count // points)]
    areas = table.prod(1)
    samples = (len(levels), points)
    return _attend(
        value,
        table[levels],
        locations.unflatten(3, samples),
        weights.flatten(3).unflatten(3, samples),
        (areas.cumsum(0) - areas)[levels],
    )


def _convolve(input: Tensor, *arguments: Any) -> Tensor | None:
    if not _is_on_cpu(input) or not input.is_floating_point():
        return None
    # torchvision's result is never channels-last, and models rely on that when they call `view`.
    return deform_conv2d(input, *arguments).contiguous()


def _mmcv_iou(iou: Callable[..., Tensor], fmt: str) -> Callable[[Tensor, Tensor], Tensor | None]:
    """mmcv's differentiable IoUs need a kernel that only a compiled mmcv has, for GPUs."""

    def run(first: Tensor, second: Tensor) -> Tensor | None:
        if not (_is_on_cpu(first) or is_answered("mmcv._ext")):
            return None
        own = slice(5 if fmt == "mmcv" else 7)
        return iou(first[..., own], second[..., own], aligned=True, fmt=fmt).to(first.dtype)

    return run


def _sample_farthest(_context: Any, xyz: Tensor, count: int) -> Tensor | None:
    return farthest_points(xyz, count).clamp_(min=0).int() if _is_on_cpu(xyz) else None


def _find_nearest(
    _context: Any, k: int, xyz: Tensor, centers: Tensor | None, transposed: bool
) -> Tensor | None:
    if not _is_on_cpu(xyz):
        return None
    clouds = [
        each.mT if transposed else each for each in (xyz if centers is None else centers, xyz)
    ]
    return nearest_neighbors(clouds[0], clouds[1], k)[1].clamp_(min=0).int().mT.contiguous()


def _find_first_boxes(points: Tensor, boxes: Tensor) -> Tensor | None:
    return points_in_boxes(points, boxes, fmt="lidar_floor").int() if _is_on_cpu(points) else None


def _find_all_boxes(points: Tensor, boxes: Tensor) -> Tensor | None:
    if not _is_on_cpu(points):
        return None
    mask = points.new_empty(*points.shape[:2], boxes.shape[1], dtype=torch.int32)
    box_points.mark("points_in_boxes_all", points, boxes, "lidar_floor", mask.mT)
    return mask


def _torchvision_iou(boxes1: Tensor, boxes2: Tensor, fmt: str) -> Tensor | None:
    if fmt not in ("cxcywhr", "xywhr", "xyxyxyxy") or not _is_on_cpu(boxes1):
        return None
    if any(b.dim() != 2 or not b.is_floating_point() for b in (boxes1, boxes2)):
        return None
    convert = sys.modules["torchvision.ops.boxes"].box_convert
    first, second = (
        b if fmt == "cxcywhr" else convert(b, fmt, "cxcywhr") for b in (boxes1, boxes2)
    )
    if first.shape[1] != 5 or second.shape[1] != 5:
        return None
    # torchvision's result is float32 whatever it is given, and has no gradient.
    return box_iou_rotated(first.detach(), second.detach()).float()


def _find_distribution(requirement: Any) -> Any:
    """InternImage asks for the installed version of DCNv3, to know which arguments it takes."""
    if not (isinstance(requirement, str) and requirement == "DCNv3" and is_answered("DCNv3")):
        return None
    return sys.modules["pkg_resources"].Distribution(project_name="DCNv3", version=dcnv3.VERSION)


_SAMPLES = "sampling_locations attention_weights"
_ATTENTION = Route(f"value value_spatial_shapes {_SAMPLES}", _attend)
_ATTENTION_V2 = Route(f"{_ATTENTION.parameters} num_points_list method", _attend_with_counts)
_ATTENTION_METHOD = Route(
    "self value value_spatial_shapes value_spatial_shapes_list level_start_index "
    f"{_SAMPLES} im2col_step",
    _attend_as_method,
)
_CONVOLUTION = Route("input offset weight bias stride padding dilation mask", _convolve)
_MMCV_IOU_2D = Route("box1 box2", _mmcv_iou(box_iou_rotated, "mmcv"))
_MMCV_IOU_3D = Route("box3d1 box3d2", _mmcv_iou(box_iou_3d, "lidar"))
_TORCHVISION_IOU = Route("boxes1 boxes2 fmt", _torchvision_iou)
_TRANSFORMERS = "transformers.models.*.modeling_*"

# A patch also finds the modules that import a target by name, as Vis4D's BEVFormer does.
TARGETS = (
    Target("vis4d.op.layer.ms_deform_attn", "ms_deformable_attention_cpu", _ATTENTION),
    Target("mapdet3d.op.layer.ms_deform_attn", "ms_deformable_attention_cpu", _ATTENTION),
    Target("mmcv.ops.multi_scale_deform_attn", "multi_scale_deformable_attn_pytorch", _ATTENTION),
    Target("mmcv.ops.diff_iou_rotated", "diff_iou_rotated_2d", _MMCV_IOU_2D),
    Target("mmcv.ops.diff_iou_rotated", "diff_iou_rotated_3d", _MMCV_IOU_3D),
    # These four insist on CUDA before they call mmcv's compiled module.
    Target(
        "mmcv.ops.furthest_point_sample",
        "FurthestPointSampling.forward",
        Route("ctx points_xyz num_points", _sample_farthest),
    ),
    Target("mmcv.ops.knn", "KNN.forward", Route("ctx k xyz center_xyz transposed", _find_nearest)),
    Target(
        "mmcv.ops.points_in_boxes", "points_in_boxes_part", Route("points boxes", _find_first_boxes)
    ),
    Target(
        "mmcv.ops.points_in_boxes", "points_in_boxes_all", Route("points boxes", _find_all_boxes)
    ),
    Target("*groundingdino.*.ms_deform_attn", "multi_scale_deformable_attn_pytorch", _ATTENTION),
    Target(_TRANSFORMERS, "MultiScaleDeformableAttention.forward", _ATTENTION_METHOD),
    Target(_TRANSFORMERS, "multi_scale_deformable_attention", _ATTENTION),
    Target(_TRANSFORMERS, "multi_scale_deformable_attention_v2", _ATTENTION_V2),
    Target("torchvision.ops.deform_conv", "deform_conv2d", _CONVOLUTION),
    Target("torchvision.ops.boxes", "box_iou", _TORCHVISION_IOU, is_recent=True),
    Target("pkg_resources", "get_distribution", Route("dist", _find_distribution)),
)
