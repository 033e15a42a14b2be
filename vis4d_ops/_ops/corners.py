"""From a 3D box's centre, size and rotation to its corners."""

from typing import Any, Literal

import torch.fx

from vis4d_ops._runtime.arrays import Array
from vis4d_ops._runtime.batches import Batched, call_batched
from vis4d_ops._runtime.checks import refuse_tangents
from vis4d_ops._runtime.descriptions import DESCRIPTIONS
from vis4d_ops._runtime.operators import define

_forward = define("box_corners")
_FORMS = DESCRIPTIONS["box_corners"].choices("form")
_ROTATION_SHAPES = {"yaw": (), "quaternion": (4,), "matrix": (3, 3)}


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

    Give one of `yaw`, `quaternion` and `matrix`. It rotates the box's own axes into the world's.

    Args:
        centers: (..., 3), the centres of the boxes.
        sizes: (..., 3), full edge lengths along each box's own x, y and z axes.
        yaw: (...), in radians about `axis`. About "z" it turns x toward y; about "y", z toward x;
            about "x", y toward z.
        quaternion: (..., 4) as (w, x, y, z), normalised for you. All zeros means no rotation.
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
        form, rotation = ("quaternion", quaternion) if matrix is None else ("matrix", matrix)
    elif axis in ("x", "y", "z"):
        form, rotation = f"yaw_{axis}", yaw
    else:
        raise RuntimeError(f"box_corners: with yaw, axis must be 'x', 'y' or 'z', got {axis!r}")
    corners: Array = _broadcast_corners(centers, sizes, rotation, form)
    return corners


# FX can't trace the broadcasting, so it records this function as one call.
@torch.fx.wrap
def _broadcast_corners(centers: Any, sizes: Any, rotation: Any, form: str) -> Any:
    refuse_tangents("box_corners", centers, sizes, rotation)
    name = form.split("_")[0]
    batched: list[Batched] = [("centers", centers, (3,)), ("sizes", sizes, (3,))]
    batched += [(name, rotation, _ROTATION_SHAPES[name])]
    return call_batched("box_corners", _forward, batched, _FORMS[form], rotation=name)
