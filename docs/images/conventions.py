"""Draws the two pictures of docs/api.md: python docs/images/conventions.py"""

import math
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Arc, Polygon

import vis4d_ops

HERE = Path(__file__).parent
BLUE, RED, GREY = "#1f6fb2", "#c8452d", "#666666"


def arrow(plot: Axes, start: Any, end: Any, color: str) -> None:
    style = {"arrowstyle": "-|>", "color": color, "shrinkA": 0, "shrinkB": 0}
    plot.annotate("", end, start, arrowprops=style)


def label(plot: Axes, place: Any, text: str, color: str, **style: Any) -> None:
    plot.annotate(text, place, color=color, ha="center", va="center", fontsize=12, **style)


def rotated_box() -> Figure:
    figure = Figure((5, 3.6), layout="constrained")
    plot = figure.add_subplot(aspect="equal", xlim=(0, 10), ylim=(7, 0), xlabel="x", ylabel="y")
    plot.xaxis.set(ticks_position="top", label_position="top")
    centre, angle = np.array([5, 3.5]), math.radians(30)
    along = 3 * np.array([math.cos(angle), -math.sin(angle)])
    across = 1.5 * np.array([math.sin(angle), math.cos(angle)])
    outline = [centre + i * along + j * across for i, j in ((-1, -1), (1, -1), (1, 1), (-1, 1))]
    plot.add_patch(Polygon(outline, facecolor="#e3eef8", edgecolor=BLUE, linewidth=2))
    plot.plot([5, 9], [3.5, 3.5], "--", color=GREY, linewidth=1)
    plot.plot(*centre, "o", color=RED)
    arrow(plot, centre, centre + along, RED)
    plot.add_patch(Arc((5, 3.5), 3, 3, theta1=-30, theta2=0, color=RED))
    label(plot, (7, 3), "30°", RED)
    label(plot, (4.2, 3.95), "(cx, cy)", RED)
    label(plot, centre + 1.3 * across, "w", BLUE)
    label(plot, centre - 1.15 * along, "h", BLUE)
    plot.set_title("(cx, cy, w, h, degrees) = (5, 3.5, 6, 3, 30)", y=-0.12, fontsize=11)
    return figure


def corner_order() -> Figure:
    figure = Figure((5, 3.6), layout="constrained")
    plot = figure.add_subplot(aspect="equal", xlim=(-1.9, 5.4), ylim=(-1.2, 3.9))
    plot.set_axis_off()
    oblique = np.array([[1, 0], [0.5, 0.45], [0, 1]])
    sizes = torch.tensor([3.4, 2.4, 2.2])
    corners = vis4d_ops.box_corners(sizes / 2, sizes, matrix=torch.eye(3)).numpy() @ oblique
    for low in range(4):
        following = (low + 1) % 4
        for edge in ([low, following], [low + 4, following + 4], [low, low + 4]):
            plot.plot(*corners[edge].T, "--" if 3 in edge else "-", color=BLUE)
    for index, corner in enumerate(corners):
        disc = {"boxstyle": "circle", "facecolor": "white", "edgecolor": RED}
        label(plot, corner, str(index), RED, bbox=disc)
    origin = np.array([-1.7, -0.7])
    for name, direction in zip("xyz", oblique, strict=True):
        arrow(plot, origin, origin + direction, GREY)
        label(plot, origin + 1.25 * direction, name, GREY)
    plot.set_title("The order that box_corners gives. Any other will do.", y=-0.06, fontsize=11)
    return figure


if __name__ == "__main__":
    rotated_box().savefig(HERE / "rotated_box.png", dpi=80)
    corner_order().savefig(HERE / "corner_order.png", dpi=80)
