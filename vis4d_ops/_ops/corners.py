"""From a 3D box's centre, size and rotation to its corners."""

from typing import Any, Literal

import torch.fx
from torch import Tensor

from vis4d_ops import _native
from vis4d_ops._runtime.arguments import (
    at_least_float32,
    capsule,
    check_placement,
    has_symbolic_size,
    outline,
    refuse_tangents,
    size,
)
from vis4d_ops._runtime.arrays import Array
from vis4d_ops._runtime.batches import call_batched
from vis4d_ops._runtime.library import define, refuse_second_derivative, save_inputs

# By v4d_rotation_form: the argument that has it, and the shape of one rotation.
_FORMS = (("yaw", ()), ("yaw", ()), ("yaw", ()), ("quaternion", (4,)), ("matrix", (3, 3)))
_YAW_FORMS = {"x": 0, "y": 1, "z": 2}
_QUATERNION, _MATRIX = 3, 4


def box_corners(
    centers: Array,
    sizes: Array,
    *,
    yaw: Array | None = None,
    axis: Literal["x", "y", "z"] | None = None,
    quaternion: Array | None = None,
    matrix: Array | None = None,
) -> Array:
    """The corners (..., 8, 3) of boxes. Leading dimensions broadcast. Differentiable once.

    Give the rotation in one of its three forms. It takes the box's own axes to the world's.

    Args:
        centers: (..., 3), the middles of the boxes.
        sizes: (..., 3), whole edges along each box's own x, y and z.
        yaw: (...), in radians about `axis`. About "z" it turns x toward y; about "y", z toward x;
            about "x", y toward z.
        quaternion: (..., 4) as (w, x, y, z), of any length. All zeros is no rotation.
        matrix: (..., 3, 3), used as given: its columns are the box's axes.

    Returns:
        Corners in PyTorch3D's order; float64 if an input is, and otherwise float32.
    """
    given = sum(1 for rotation in (yaw, quaternion, matrix) if rotation is not None)
    if given != 1:
        raise RuntimeError(
            f"box_corners: one of yaw, quaternion and matrix must be given, got {given}"
        )
    if yaw is None:
        if axis is not None:
            raise RuntimeError(f"box_corners: axis goes only with yaw, got {axis!r} without it")
        form, rotation = (_QUATERNION, quaternion) if matrix is None else (_MATRIX, matrix)
    elif axis in ("x", "y", "z"):
        form, rotation = _YAW_FORMS[axis], yaw
    else:
        raise RuntimeError(f"box_corners: with yaw, axis must be 'x', 'y' or 'z', got {axis!r}")
    corners: Array = _broadcast_corners(centers, sizes, rotation, form)
    return corners


# FX can't follow the broadcasting, so it keeps this as one call.
@torch.fx.wrap
def _broadcast_corners(centers: Any, sizes: Any, rotation: Any, form: int) -> Any:
    refuse_tangents("box_corners", centers, sizes, rotation)
    name, item = _FORMS[form]
    batched = [("centers", centers, (3,)), ("sizes", sizes, (3,)), (name, rotation, item)]
    return call_batched("box_corners", _forward, batched, form)


def _check(
    centers: Tensor, sizes: Tensor, rotation: Tensor, form: int, grad: Tensor | None = None
) -> None:
    named = {_FORMS[form][0] if 0 <= form < len(_FORMS) else "rotation": rotation}
    check_placement("box_corners", centers=centers, sizes=sizes, **named, grad_corners=grad)
    if not has_symbolic_size(centers, sizes, rotation, grad):
        _native.check_box_corners((*map(outline, (centers, sizes, rotation)), form), outline(grad))


def _new_corners(centers: Tensor, sizes: Tensor, rotation: Tensor, _: int) -> Tensor:
    dtype = at_least_float32(centers, sizes, rotation)
    return centers.new_empty((size(centers, 0), 8, 3), dtype=dtype)


def _new_gradients(_: Tensor, *inputs: Any) -> tuple[Tensor, ...]:
    return tuple(tensor.new_empty(tensor.shape) for tensor in inputs[:3])


def _forward_native(host: Any, *inputs: Any) -> Tensor:
    corners = _new_corners(*inputs)
    for_c = (*map(capsule, inputs[:3]), inputs[3])
    _native.box_corners_forward(host, for_c, capsule(corners))
    return corners


def _backward_native(host: Any, grad: Tensor, *inputs: Any) -> tuple[Tensor, ...]:
    gradients = _new_gradients(grad, *inputs)
    for_c = (*map(capsule, inputs[:3]), inputs[3])
    _native.box_corners_backward(host, for_c, *map(capsule, (grad, *gradients)))
    return gradients


_INPUTS = "Tensor centers, Tensor sizes, Tensor rotation, int form"
_backward = define(
    f"box_corners_backward(Tensor grad_corners, {_INPUTS}) -> (Tensor, Tensor, Tensor)",
    check=lambda grad, centers, sizes, rotation, form: _check(centers, sizes, rotation, form, grad),
    native=_backward_native,
    fake=_new_gradients,
    backward=refuse_second_derivative("box_corners"),
)
_forward = define(
    f"box_corners({_INPUTS}) -> Tensor",
    check=_check,
    native=_forward_native,
    fake=_new_corners,
    backward=lambda ctx, grad: (*_backward(grad, *ctx.saved_tensors, *ctx.settings), None),
    setup_context=save_inputs(3),
)
