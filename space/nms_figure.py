"""The picture of rotated boxes before and after NMS."""

import markup
import numpy as np
import plotly.graph_objects as go
from detections import Detections
from live_plot import BLUE, GRID, ORANGE
from numpy.typing import NDArray

MAX_DRAWN = 2_000
_UNIT_OUTLINE = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1], [-1, -1], [np.nan, np.nan]]) / 2


def outlines(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """(N, 6, 2): each box's closed outline, and a NaN that ends the line."""
    cos, sin = np.cos(np.radians(values[:, 4])), np.sin(np.radians(values[:, 4]))
    axes = np.array([[cos, -sin], [sin, cos]]).transpose(2, 0, 1) * values[:, 2:4, None]
    return np.asarray(values[:, None, :2] + _UNIT_OUTLINE @ axes)


def _drawn(values: NDArray[np.float64]) -> NDArray[np.intp]:
    """The boxes nearest the middle. A random sample would omit boxes that suppress others."""
    centers = values[:, :2]
    middle = centers[np.abs(centers - np.median(centers, axis=0)).max(axis=1).argmin()]
    return np.argsort(np.abs(centers - middle).max(axis=1), kind="stable")[:MAX_DRAWN]


def _paths(values: NDArray[np.float64], **style: object) -> go.Scatter:
    x, y = outlines(values).reshape(-1, 2).T
    return go.Scatter(x=x, y=y, mode="lines", hoverinfo="skip", **style)


def _title(text: str, axes: str) -> dict[str, object]:
    place = {"xref": f"x{axes} domain", "yref": f"y{axes} domain", "x": 0, "y": 1}
    anchors = {"xanchor": "left", "yanchor": "bottom"}
    return {"text": f"<b>{text}</b>", "showarrow": False, "font": {"size": 15}, **place, **anchors}


def draw(detections: Detections, keep: NDArray[np.int64]) -> go.Figure:
    values = detections.values
    before = _drawn(values)
    after = np.intersect1d(before, keep)
    right = {"xaxis": "x2", "yaxis": "y2"}
    labels = [f"score {values[k, 5]:g}<br>{markup.escape(detections.describe(k))}" for k in after]
    traces = [
        _paths(values[before], line={"color": ORANGE, "width": 0.7}, opacity=0.8),
        _paths(values[after], line={"color": BLUE, "width": 1.5}, **right),
        go.Scatter(
            x=values[after, 0],
            y=values[after, 1],
            mode="markers",
            marker={"color": BLUE, "size": 3},
            text=labels,
            hoverinfo="text",
            **right,
        ),
    ]
    axis = {"gridcolor": GRID, "zeroline": False, "showline": True, "linecolor": GRID}
    axis |= {"mirror": True, "tickfont": {"size": 11}, "automargin": True}
    layout = {
        "grid": {"rows": 1, "columns": 2, "pattern": "independent", "xgap": 0.1, "ygap": 0.16},
        "xaxis": axis,
        "yaxis": axis | {"scaleanchor": "x", "autorange": "reversed"},
        "xaxis2": axis | {"matches": "x"},
        "yaxis2": axis | {"matches": "y", "autorange": "reversed"},
        "annotations": [_title("Before", ""), _title("After", "2")],
        "showlegend": False,
        "hovermode": "closest",
        "margin": {"l": 30, "r": 4, "t": 28, "b": 24},
        # The zoom is kept when the threshold changes, and reset when the boxes change.
        "uirevision": str(hash(values.tobytes())),
    }
    return go.Figure(traces, layout)
