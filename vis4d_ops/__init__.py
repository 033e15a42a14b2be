"""The operators of 3D detection, as C kernels for PyTorch."""

# torch comes first, so that the kernels bind to its OpenMP runtime and don't start a second one.
import torch as _torch  # noqa: F401

from . import _native
from ._attention import ms_deform_attn
from ._box_iou import box_iou_3d, box_iou_rotated
from ._nms import nms_rotated

__version__: str = _native.version
__all__ = ["box_iou_3d", "box_iou_rotated", "ms_deform_attn", "nms_rotated"]
