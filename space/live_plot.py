"""A Plotly figure that is updated in place.

`gr.Plot` makes a new plot for each value, which flickers and loses the camera and the zoom.
"""

from importlib.resources import files
from pathlib import Path
from urllib.parse import quote

import gradio as gr
import plotly.graph_objects as go

# These colours are legible on both a light and a dark page.
BLUE, ORANGE, GREEN, GREY, GRID = "#3b82f6", "#f97316", "#10b981", "#94a3b8", "rgba(128,128,128,.2)"

_LIBRARY = Path(str(files("plotly") / "package_data" / "plotly.min.js"))


def component(elem_id: str, value: str = "") -> gr.HTML:
    """Its value comes from `encode`, or is empty for no plot."""
    gr.set_static_paths([_LIBRARY])
    return gr.HTML(
        value,
        html_template="",
        head=f'<script src="gradio_api/file={quote(_LIBRARY.as_posix())}"></script>',
        js_on_load=Path(__file__).with_suffix(".js").read_text(),
        elem_id=elem_id,
    )


def encode(figure: go.Figure) -> str:
    clear = "rgba(0,0,0,0)"
    figure.update_layout(template="none", paper_bgcolor=clear, plot_bgcolor=clear)
    return str(figure.to_json())
