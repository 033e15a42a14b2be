"""The operators of 3D detection, as C kernels for PyTorch."""

import sysconfig as _sysconfig

if _sysconfig.get_config_var("Py_GIL_DISABLED"):
    # Such a Python would load a vendored copy's module, and crash in it.
    raise ImportError("vis4d_ops doesn't run on free-threaded Python. Use a build with the GIL")

try:
    from ._native import version as __version__
except ModuleNotFoundError:
    raise ImportError(
        f"vis4d_ops at {__path__[0]} has no compiled kernels for this system. If that is a source "
        "checkout, run from another folder, or build it in place with `pip install -e .`. If it is "
        "a vendored copy, a .gitignore may have held its .so files back"
    ) from None
except ImportError as _error:
    raise ImportError(
        f"the kernels of vis4d_ops don't load here ({_error}). A vendored copy must come whole, "
        "not as Git LFS pointers, from the same kind of system with a C library that is no newer"
    ) from None

from . import _pickles, nn, sparse
from ._ops import flops as _flops
from ._ops.attention import ms_deform_attn
from ._ops.bev_pool import bev_pool, bev_pool_v2
from ._ops.conv import deform_conv2d
from ._ops.corners import box_corners
from ._ops.join import overlapping_pairs_3d, overlapping_pairs_bev, overlapping_pairs_rotated
from ._ops.losses import iou_loss_3d, iou_loss_bev, iou_loss_rotated
from ._ops.nms import nms_3d, nms_bev, nms_rotated
from ._ops.overlap import box_iou_3d, box_iou_bev, box_iou_rotated
from ._ops.points import (
    ball_query,
    farthest_points,
    farthest_points_by_distance,
    nearest_neighbors,
    points_in_boxes,
)
from ._ops.roi_align import roi_align_rotated
from ._ops.voxels import scatter_to_voxels, voxel_coordinates, voxelize
from ._runtime import first_use as _first_use
from ._stand_ins import drop_in as _drop_in
from ._stand_ins.accelerate import accelerate


def _load_fault_finder() -> _first_use.FaultFinder:
    from ._testing.self_check import find_fault  # Imported late, as only a GPU needs it.

    return find_fault


_first_use.load_fault_finder = _load_fault_finder
_drop_in.warn_if_hidden()
_flops.register()

__all__ = [
    "__version__",
    "accelerate",
    "ball_query",
    "bev_pool",
    "bev_pool_v2",
    "box_corners",
    "box_iou_3d",
    "box_iou_bev",
    "box_iou_rotated",
    "deform_conv2d",
    "farthest_points",
    "farthest_points_by_distance",
    "iou_loss_3d",
    "iou_loss_bev",
    "iou_loss_rotated",
    "ms_deform_attn",
    "nearest_neighbors",
    "nms_3d",
    "nms_bev",
    "nms_rotated",
    "nn",
    "overlapping_pairs_3d",
    "overlapping_pairs_bev",
    "overlapping_pairs_rotated",
    "points_in_boxes",
    "roi_align_rotated",
    "scatter_to_voxels",
    "sparse",
    "voxel_coordinates",
    "voxelize",
]

_pickles.register(__name__)
