"""A page that grows downwards, on which both charts are laid out in points."""

import textwrap
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from ..wording import Report, machine

# People with any common colour blindness can tell these apart.
BLUE, RED, AMBER = "#0b63c5", "#c9402a", "#e8b54a"
INK, GREY, SILVER, PALE = "#1f2328", "#59636e", "#b9c0c8", "#eceff2"

MARGIN, LINE, FONT_SIZE = 16, 12, 8.5
_POINTS_PER_INCH, _DPI, _MOST_PIXELS = 72, 160, 30_000
# The average character's width, divided by the font size.
_CHARACTER = 0.56


def wrapped(text: str, width: float, lines: int) -> list[str]:
    """A text that doesn't fit ends in an ellipsis."""
    columns = int(width / (_CHARACTER * FONT_SIZE))
    parts = textwrap.wrap(text, columns) or [""]
    return parts if len(parts) <= lines else [*parts[: lines - 1], parts[lines - 1][:-1] + "…"]


class Canvas:
    def __init__(self, width: float, title: str, report: Report, caveat: str = "") -> None:
        self.width = width
        #: The middle of the next free line.
        self.y: float = MARGIN + LINE / 2
        self._figure = Figure()
        self._axes = self._figure.add_axes((0, 0, 1, 1))
        self._axes.set_axis_off()
        self.text(MARGIN, self.y, title, size=12.5, weight="bold")
        self.y += 1.5 * LINE
        dtypes = ", ".join(dict.fromkeys(result["dtype"] for result in report["results"]))
        subtitle = f"{machine(report['environment'])}; {dtypes}{caveat}"
        for line in wrapped(subtitle, width - 2 * MARGIN, 4):
            self.text(MARGIN, self.y, line, GREY)
            self.y += LINE

    def text(self, x: float, y: float, text: str, color: str = INK, **style: Any) -> None:
        style = {"size": FONT_SIZE, **style}
        self._axes.text(x, y + 0.35 * style["size"], text, color=color, **style)

    def bar(self, left: float, right: float, y: float, color: str) -> None:
        height = 0.75 * LINE
        shape = Rectangle((left, y - height / 2), right - left, height, color=color, lw=0, zorder=2)
        self._axes.add_patch(shape)

    def line(self, xs: tuple[float, float], ys: tuple[float, float], color: str = PALE) -> None:
        self._axes.plot(xs, ys, color=color, lw=0.9, zorder=1)

    def rule(self, y: float) -> None:
        self.line((MARGIN, self.width - MARGIN), (y, y))

    def legend(self, entries: dict[str, str]) -> None:
        x: float = MARGIN
        for label, color in entries.items():
            self.bar(x, x + LINE, self.y, color)
            self.text(x + LINE + 4, self.y, label, GREY)
            x += 2.5 * LINE + len(label) * _CHARACTER * FONT_SIZE
        self.y += LINE

    def save(self, path: Path, metadata: dict[str, None]) -> None:
        """The background is opaque white, so that the chart is legible on a dark page too."""
        height = self.y - LINE / 2 + MARGIN
        self._axes.set(xlim=(0, self.width), ylim=(height, 0))
        self._figure.set_size_inches(self.width / _POINTS_PER_INCH, height / _POINTS_PER_INCH)
        dpi = min(_DPI, _MOST_PIXELS * _POINTS_PER_INCH / height)
        self._figure.savefig(path, dpi=dpi, facecolor="white", metadata=metadata)
