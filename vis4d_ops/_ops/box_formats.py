"""The formats that each box function takes, and which operator reads them."""

from typing import Any, Literal, NamedTuple

import torch.fx
from torch import Tensor

from vis4d_ops._runtime.arrays import shape_of
from vis4d_ops._runtime.checks import check_dense
from vis4d_ops._runtime.descriptions import DESCRIPTIONS

RotatedFormat = Literal["detectron2", "mmcv", "opencv"]
UprightFormat = Literal["lidar", "lidar_floor", "camera", "kitti"]
SolidFormat = Literal["corners", "quaternion"] | UprightFormat

_CODES = DESCRIPTIONS["box_overlap"].choices("fmt")

SEVEN_COLUMNS = """
  "lidar"        x, y, z of the centre, length, width, height, yaw   OpenPCDet, Waymo
  "lidar_floor"  the same, with z at the floor                       mmdet3d's LiDAR and depth boxes
  "camera"       x, y, z, length, height, width, yaw about y         mmdet3d's and OpenPCDet's camera boxes
  "kitti"        height, width, length, x, y, z, yaw about y         KITTI's label files"""  # noqa: E501


class Format(NamedTuple):
    #: The C library's v4d_box_kind.
    code: int
    #: The shape of one box.
    shape: tuple[int, ...]
    #: Which of a family's three operators to call (see csrc/geometry/box_arguments.h), and the
    #: inputs that only the third one takes.
    variant: int
    last_inputs: tuple[int, ...]

    @property
    def allows_more_columns(self) -> bool:
        return self.shape[-1] >= 7


def _format(name: str, *shape: int) -> Format:
    code = _CODES[name]
    variant = {"detectron2": 0, "corners": 1}.get(name, 2)
    return Format(code, shape, variant, (code,) if variant == 2 else ())


#: By the end of a function's name, and then by its `fmt`.
FORMATS = {
    "rotated": {name: _format(name, 5) for name in ("detectron2", "mmcv", "opencv")},
    "3d": {
        "corners": _format("corners", 8, 3),
        **{name: _format(name, 7) for name in ("lidar", "lidar_floor", "camera", "kitti")},
        "quaternion": _format("quaternion", 10),
    },
    "bev": {
        **{name: _format("lidar_bev", 7) for name in ("lidar", "lidar_floor")},
        **{name: _format(f"{name}_bev", 7) for name in ("camera", "kitti")},
    },
}


def find_format(function: str, kind: str, fmt: Any) -> Format:
    formats = FORMATS[kind]
    if isinstance(fmt, str) and fmt in formats:
        return formats[fmt]
    if kind == "bev":
        raise RuntimeError(f"{function}: fmt must be one of these, got {fmt!r}:{SEVEN_COLUMNS}")
    elsewhere = [f"_{other}" for other in FORMATS if isinstance(fmt, str) and fmt in FORMATS[other]]
    advice = f". That is for the {' and '.join(elsewhere)} functions" if elsewhere else ""
    raise RuntimeError(f"{function}: fmt must be one of {list(formats)}, got {fmt!r}{advice}")


def own_columns(function: str, name: str, boxes: Any, form: Format) -> Any:
    """The boxes without any further columns, such as a velocity. Refuses to guess a format."""
    shape = shape_of(boxes)
    # Under jit.trace a size is a tensor, and under FX there is none.
    is_proxy = isinstance(boxes, torch.fx.Proxy)
    if is_proxy or (shape and isinstance(shape[-1], Tensor)):
        return boxes[..., : form.shape[-1]] if form.allows_more_columns else boxes
    if not shape or shape[-1] == form.shape[-1] or shape[-1] < 7:
        return boxes
    if form.allows_more_columns:
        if isinstance(boxes, Tensor):
            check_dense(function, name, boxes)
        return boxes[..., : form.shape[-1]] if hasattr(type(boxes), "__getitem__") else boxes
    expected = ", ".join(map(str, form.shape))
    use = "pass" if len(form.shape) == 2 else "use the _3d or the _bev function, with"
    raise RuntimeError(
        f"{function}: {name} must have shape (N, {expected}), got {tuple(shape)}. For boxes of "
        f"seven or more columns, {use} the fmt that says what they hold:{SEVEN_COLUMNS}\n"
        '  "quaternion" has ten: the centre, three sizes and (w, x, y, z), for the _3d functions'
    )
