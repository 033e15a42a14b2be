"""The two kinds of box, for the operators that take either."""

from typing import NamedTuple


class BoxKind(NamedTuple):
    code: int  # its v4d_box_kind
    suffix: str  # of its operators' names
    shape: tuple[int, ...]


ROTATED = BoxKind(0, "rotated", (5,))
SOLID = BoxKind(1, "3d", (8, 3))
