"""Draws the pictures of docs/formats.md: python docs/images/formats.py"""

import math
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import vis4d_ops

HERE = Path(__file__).parent
BLUE, RED, GREY = "#1f6fb2", "#c8452d", "#666666"
SIZES = np.array([4.0, 2.2, 1.8])
# Where each of the world's axes points on the page.
Z_UP = np.array([[1, 0], [0.7, 0.6], [0, 1]])
Y_DOWN = np.array([[1, 0], [0, -1], [0.55, 0.5]])


def arrow(plot: Axes, start: Any, end: Any, color: str) -> None:
    style = {"arrowstyle": "-|>", "color": color, "shrinkA": 0, "shrinkB": 0}
    plot.annotate("", end, start, arrowprops=style)


def label(plot: Axes, place: Any, text: str, color: str, **style: Any) -> None:
    plot.annotate(text, place, color=color, ha="center", va="center", fontsize=11, **style)


def start(plot: Axes, fmt: str, row: str, axes: Any, origin: tuple[float, float]) -> None:
    plot.set(aspect="equal", xlim=(-4.4, 4), ylim=(-3.1, 3.1))
    plot.set_axis_off()
    plot.set_title(f'"{fmt}"\n{row}', fontsize=11)
    for name, direction in zip("xyz", axes, strict=False):
        arrow(plot, origin, origin + direction, GREY)
        label(plot, origin + 1.3 * direction, name, GREY)


def turn(plot: Axes, centre: Any, x: Any, toward: Any, angle: float, text: str) -> None:
    """Marks a positive angle, which starts along `x` and turns to `toward`."""
    steps = np.linspace(0, angle, 20)[:, None]
    arc = np.cos(steps) * x + np.sin(steps) * toward
    plot.plot(*np.stack([centre, centre + 3.2 * x]).T, ":", color=RED)
    plot.plot(*(centre + 2.7 * arc).T, color=RED, linewidth=1)
    plot.plot(*centre, "o", color=RED)
    arrow(plot, centre, centre + 3.2 * arc[-1], RED)
    label(plot, centre + 3.3 * arc[10], text, RED)


def rotated(plot: Axes, fmt: str, unit: str, sign: int) -> None:
    page = np.array([[1, 0], [0, -1]])
    start(plot, fmt, f"cx, cy, w, h, {unit}", page, (-4.1, 2.7))
    angle = math.radians(30)
    along = 2 * np.array([math.cos(angle), sign * math.sin(angle)]) @ page
    across = 1.1 * np.array([-sign * math.sin(angle), math.cos(angle)]) @ page
    outline = [i * along + j * across for i, j in ((-1, -1), (1, -1), (1, 1), (-1, 1))]
    plot.fill(*np.transpose(outline), facecolor="#e3eef8", edgecolor=BLUE, linewidth=2)
    turn(plot, np.zeros(2), page[0], sign * page[1], angle, "30" if unit == "degrees" else "π/6")
    label(plot, 1.3 * across, "w", BLUE)
    label(plot, -1.15 * along, "h", BLUE)
    label(plot, (-0.8, 0.3 * sign), "cx, cy", RED)


def cuboid(plot: Axes, page: Any, sizes: Any, **rotation: Any) -> Any:
    """Draws a box around the origin, and returns its corners on the page."""
    corners = vis4d_ops.box_corners(torch.zeros(3), torch.tensor(sizes), **rotation).numpy() @ page
    for low in range(4):
        following = (low + 1) % 4
        for edge in ([low, following], [low + 4, following + 4], [low, low + 4]):
            plot.plot(*corners[edge].T, color=BLUE, linewidth=1.5)
    return corners


def name_edges(plot: Axes, corners: Any, edges: dict[str, list[int]]) -> None:
    for name, edge in edges.items():
        card = {"facecolor": "white", "edgecolor": "none", "pad": 1}
        label(plot, corners[edge].mean(0), name, BLUE, bbox=card)


def upright(plot: Axes, fmt: str, row: str) -> None:
    camera, angle = fmt in ("camera", "kitti"), 0.3
    page = Y_DOWN if camera else Z_UP
    start(plot, fmt, row, page, (-4.1, -1.6 if camera else -2.7))
    sizes = SIZES[[0, 2, 1]] if camera else SIZES
    corners = cuboid(plot, page, sizes, yaw=torch.tensor(angle), axis="y" if camera else "z")
    plot.fill(*corners[[3, 2, 6, 7] if camera else [0, 1, 2, 3]].T, color="#e3eef8")
    edges = [[4, 5], [0, 4], [0, 3]] if camera else [[6, 7], [4, 7], [3, 7]]
    name_edges(plot, corners, dict(zip("lwh", edges, strict=True)))
    point = np.array([0, 0 if fmt == "lidar" else -SIZES[2] / 2])
    turn(plot, point, page[0], -page[2] if camera else page[1], angle, "r")
    label(
        plot,
        (1, -2.5),
        "x, y, z: " + ("the centre" if fmt == "lidar" else "the floor's centre"),
        RED,
    )


def eight_corners(plot: Axes) -> None:
    start(plot, "corners", "(8, 3), in any order", Z_UP, (-4.1, -2.7))
    for index, corner in enumerate(cuboid(plot, Z_UP, SIZES, matrix=torch.eye(3))):
        disc = {"boxstyle": "circle", "facecolor": "white", "edgecolor": RED, "pad": 0.15}
        label(plot, corner, str(index), RED, bbox=disc)
    label(plot, (1, -2.5), "the order of box_corners", RED)


def quaternion(plot: Axes) -> None:
    start(plot, "quaternion", "x, y, z, sx, sy, sz, qw, qx, qy, qz", Z_UP, (-4.1, -2.7))
    corners = cuboid(plot, Z_UP, SIZES, quaternion=torch.tensor([1, 0.1, -0.2, 0.05]))
    name_edges(plot, corners, {"sx": [0, 1], "sy": [1, 2], "sz": [0, 4]})
    plot.plot(0, 0, "o", color=RED)
    label(plot, (1, -2.7), "x, y, z: the centre", RED)


def panels(name: str, rows: int, columns: int, *drawings: tuple[Any, ...]) -> None:
    figure = Figure((3.6 * columns, 3.2 * rows), layout="constrained")
    for index, (draw, *arguments) in enumerate(drawings):
        draw(figure.add_subplot(rows, columns, index + 1), *arguments)
    figure.savefig(HERE / f"{name}.png", dpi=80)


if __name__ == "__main__":
    panels(
        "formats_rotated",
        1,
        3,
        (rotated, "detectron2", "degrees", -1),
        (rotated, "mmcv", "radians", 1),
        (rotated, "opencv", "degrees", 1),
    )
    panels(
        "formats_3d",
        2,
        3,
        (upright, "lidar", "x, y, z, l, w, h, r"),
        (upright, "lidar_floor", "x, y, z, l, w, h, r"),
        (quaternion,),
        (upright, "camera", "x, y, z, l, h, w, r"),
        (upright, "kitti", "h, w, l, x, y, z, r"),
        (eight_corners,),
    )
