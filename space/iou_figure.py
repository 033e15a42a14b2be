"""The picture of two 3D boxes and their intersection."""

import numpy as np
import plotly.graph_objects as go
import solids
from live_plot import BLUE, GREEN, GREY, ORANGE
from scipy.spatial import ConvexHull

_BOX_EDGES = [(k, (k + 1) % 4) for k in range(4)]
_BOX_EDGES += [(a + 4, b + 4) for a, b in _BOX_EDGES] + [(k, k + 4) for k in range(4)]
_LEAST_REACH = np.array([3.0, 3.0, 2.0])


def _lines(ends: solids.Points, **style: object) -> go.Scatter3d:
    gaps = np.full((len(ends), 1, 3), np.nan)
    x, y, z = np.concatenate([ends, gaps], axis=1).reshape(-1, 3).T
    return go.Scatter3d(x=x, y=y, z=z, mode="lines", hoverinfo="skip", **style)


def _faces(hull: ConvexHull, **style: object) -> go.Mesh3d:
    (x, y, z), (i, j, k) = hull.points.T, hull.simplices.T
    lighting = {"ambient": 0.7, "diffuse": 0.5, "specular": 0}
    return go.Mesh3d(
        x=x, y=y, z=z, i=i, j=j, k=k, flatshading=True, lighting=lighting, hoverinfo="skip", **style
    )


def draw(corners: solids.Points, shared: ConvexHull | None, unit: str) -> go.Figure:
    traces = []
    for box, name, color in zip(corners, ["Box A", "Box B"], [BLUE, ORANGE], strict=True):
        line = {"color": color, "width": 5}
        traces.append(_lines(box[np.array(_BOX_EDGES)], name=name, legendgroup=name, line=line))
        traces.append(_faces(ConvexHull(box), legendgroup=name, color=color, opacity=0.08))
    if shared is not None:
        name, line = "Intersection", {"color": "#047857", "width": 3}
        traces += [
            _faces(shared, name=name, legendgroup=name, showlegend=True, color=GREEN),
            _lines(solids.edges(shared), legendgroup=name, showlegend=False, line=line),
        ]
    # The axes grow in whole steps, so that the view doesn't rescale while a box moves.
    reach = np.maximum(np.ceil(np.abs(corners).max(axis=(0, 1))), _LEAST_REACH)
    axes = {
        f"{name}axis": {
            "title": {"text": f"{name} ({unit})"},
            "range": [-half, half],
            "gridcolor": GREY,
            "dtick": 1,
            "zeroline": False,
            "showspikes": False,
            "tickfont": {"size": 11},
        }
        for name, half in zip("xyz", reach, strict=True)
    }
    scene = {
        "aspectratio": dict(zip("xyz", reach / reach.max(), strict=True)),
        "camera": {"eye": {"x": 0.85, "y": -1.4, "z": 0.6}, "center": {"z": -0.13}},
        "dragmode": "turntable",
    }
    layout = {
        "scene": scene | axes,
        "uirevision": "keep the camera",
        "margin": dict.fromkeys("lrtb", 0),
        "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "top"},
    }
    return go.Figure(traces, layout)
