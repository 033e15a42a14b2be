"""A pair of 3D boxes as the visitor sets it, and the pairs to start from."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

import vis4d_ops


class Box(NamedTuple):
    x: float = 0
    y: float = 0
    z: float = 0
    length: float = 4
    width: float = 2
    height: float = 1.5
    yaw: float = 0
    pitch: float = 0
    roll: float = 0

    def corners(self) -> torch.Tensor:
        center, size, angles = torch.tensor(self, dtype=torch.float64).split(3)
        turn = Rotation.from_euler("ZYX", angles.numpy(), degrees=True).as_matrix()
        return vis4d_ops.box_corners(center, size, matrix=torch.from_numpy(turn))


class Placement(NamedTuple):
    unit: str
    metres_per_unit: float
    offset: tuple[float, float, float] = (0, 0, 0)


AT_ORIGIN, FAR, TINY = "Metres", "Metres, 1 km away", "Millimetres"
PLACEMENTS = {
    AT_ORIGIN: Placement("m", 1),
    FAR: Placement("m", 1, (800, 600, 0)),
    TINY: Placement("mm", 1e-3),
}

USUAL, MIRRORED, ZIGZAG = "PyTorch3D's", "Mirrored", "Vis4D's zig-zag"
ORDERS = {
    USUAL: [0, 1, 2, 3, 4, 5, 6, 7],
    MIRRORED: [4, 5, 6, 7, 0, 1, 2, 3],
    ZIGZAG: [0, 1, 3, 2, 4, 5, 7, 6],
}


@dataclass(frozen=True)
class Pair:
    first: Box
    second: Box
    placement: str = AT_ORIGIN
    order: str = USUAL

    def kernel_corners(self) -> torch.Tensor:
        """(2, 8, 3) as a detector gives them: in metres, and rounded to float32."""
        place = PLACEMENTS[self.placement]
        corners = torch.stack([self.first.corners(), self.second.corners()])
        placed = corners * place.metres_per_unit + torch.tensor(place.offset)
        return placed[:, ORDERS[self.order]].float()

    def drawn_corners(self) -> NDArray[np.float64]:
        """The rounded corners that the kernel gets, in the sliders' units and the usual order."""
        place = PLACEMENTS[self.placement]
        placed = self.kernel_corners().double().numpy()[:, np.argsort(ORDERS[self.order])]
        return np.asarray((placed - place.offset) / place.metres_per_unit)


class Preset(NamedTuple):
    pair: Pair
    why: str


def _original(gave: float, exact: float) -> str:
    """The figures are from tests/data/hard_pairs.json."""
    return f" On another such pair, the original vis4d_cuda_ops gave {gave} for a true {exact}."


_TILTED = Box(yaw=25, pitch=10, roll=15)

PRESETS = {
    "Any rotation": Preset(
        Pair(Box(-0.4, yaw=10), Box(0.5, 0.2, 0.3, 3, 2, 2, yaw=55, pitch=20, roll=15)),
        "Boxes may turn about all three axes. The other cases are the hard ones.",
    ),
    "Identical": Preset(
        Pair(_TILTED, _TILTED),
        "Every face lies in a face of the other box, and must be counted once. The answer has to "
        "be exactly 1." + _original(0.999998, 1),
    ),
    "On one floor": Preset(
        Pair(Box(yaw=20), Box(0.1, 0.05, yaw=22)),
        "A car and its detection share the planes of their floors and roofs, which clipping may "
        "count twice or not at all." + _original(0.637, 0.895),
    ),
    "Shared face": Preset(
        Pair(Box(-1, length=2, roll=30), Box(1, length=2, roll=30)),
        "The boxes touch along a whole face. They share an area but no volume, and rounding "
        "decides on which side of the face each corner falls.",
    ),
    "Nearly coincident": Preset(
        Pair(Box(yaw=35), Box(0.01, 0.01, length=4.01, yaw=35.1)),
        "A good detection, a centimetre off. Its faces are too close to the label's to be told "
        "apart with a fixed tolerance." + _original(0.622, 0.99),
    ),
    "Tiny rotation": Preset(
        Pair(_TILTED, _TILTED._replace(yaw=25.5)),
        "Faces that are almost parallel cross along lines that rounding can move a long way."
        + _original(0.909, 0.991),
    ),
    "Thin": Preset(
        Pair(Box(width=0.01, height=2.5, yaw=-30), Box(0, 0, 0.5, 3, 0.01, 2.5, -30.1, 20)),
        "Two posters, a centimetre thick. Their fronts and backs are nearly the same plane."
        + _original(0.535, 0.494),
    ),
    "Millimetres": Preset(
        Pair(_TILTED, _TILTED._replace(x=0.1, yaw=30), placement=TINY),
        "A tolerance that suits cars swallows a box of a few millimetres."
        + _original(1.349, 0.963),
    ),
    "Far away": Preset(
        Pair(Box(yaw=40), Box(0.2, 0.1, 0.05, yaw=44), placement=FAR),
        "A kilometre from the origin, float32 has steps of 0.06 mm, so faces are no longer flat "
        "and the last digits are the rounding's." + _original(0.834, 0.867),
    ),
    "Vis4D's corners": Preset(
        Pair(_TILTED, _TILTED, order=ZIGZAG),
        "Vis4D lists corners in a zig-zag, on which the original vis4d_cuda_ops silently gives a "
        "box an IoU of 0.23 with itself. Here a box is the hull of its corners, in any order.",
    ),
}
