"""The tab that runs rotated NMS on a generated scene or the visitor's file."""

import math
import tempfile
import timeit
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import box_file
import car_park
import gradio as gr
import live_plot
import markup
import nms_figure
import numpy as np
import torch
from detections import MAX_BOXES, BoxFileError, Detections

import vis4d_ops

_SCENES = {f"{cars * car_park.GUESSES_PER_CAR:,}": cars for cars in (45, 245, 6_250)}
_FILE_RULES = f"""
A CSV or an (N, 6) `.npy` of **cx, cy, w, h, angle, score**, up to **{box_file.MAX_MEGABYTES} MB**
and **{MAX_BOXES:,} boxes**. The angle is in degrees, counter-clockwise with y down. With a header
of one line, which may be a `#` comment, columns may come in any order. Other columns are carried
along, and all boxes compete, whatever their label.
"""


@lru_cache(maxsize=4)
def _load(upload: str | None, scene: str, seed: int) -> Detections:
    """Gradio names an upload's folder after its content, so the path is a safe cache key."""
    if upload is None:
        return car_park.generate(_SCENES[scene], seed)
    try:
        return box_file.read(Path(upload))
    except FileNotFoundError:
        raise BoxFileError("Uploads are deleted after an hour. Upload the file again.") from None


def _remarks(detections: Detections) -> str:
    remarks = [detections.reading]
    if 0 < np.abs(detections.values[:, 4]).max() <= 2 * math.pi:
        remarks.append("The angles are all small: if they are radians, convert them to degrees.")
    if len(detections.values) > nms_figure.MAX_DRAWN:
        remarks.append(
            f"The picture shows the {nms_figure.MAX_DRAWN:,} boxes in the middle; "
            "the figures and the download cover them all."
        )
    return " ".join([*remarks, "Drag to zoom, and double-click to go back."])


def _show(
    download: gr.DownloadButton, upload: str | None, scene: str, seed: int, threshold: float | None
) -> tuple[str, str, Any]:
    nothing = gr.update(value=None, interactive=False)
    if threshold is None:
        return markup.problem("The threshold must be from 0 to 1."), "", nothing
    try:
        detections = _load(upload, scene, seed)
    except BoxFileError as error:
        return markup.problem(str(error)), "", nothing
    values = torch.from_numpy(detections.values)
    nms = partial(vis4d_ops.nms_rotated, values[:, :5], values[:, 5], threshold)
    keep = nms().numpy()
    figures = {
        "Boxes kept": f"{len(keep):,} of {len(values):,}",
        "Time of the call": markup.duration(timeit.timeit(nms, number=1)),
    }
    with tempfile.TemporaryDirectory() as folder:
        kept = download.move_resource_to_block_cache(detections.save(keep, Path(folder)))
    return (
        markup.figures(figures) + markup.note(_remarks(detections)),
        live_plot.encode(nms_figure.draw(detections, keep)),
        gr.update(value=kept, interactive=True),
    )


def build() -> None:
    with gr.Row():
        with gr.Column(scale=5):
            threshold = gr.Slider(
                0,
                1,
                0.3,
                step=0.01,
                label="IoU threshold",
                info="A box is dropped if it overlaps a kept one by more than this.",
                buttons=[],
            )
            summary = gr.HTML(elem_id="nms-summary")
            plot = live_plot.component("nms-plot")
        with gr.Column(scale=2, min_width=280):
            download = gr.DownloadButton("Download the kept boxes", variant="primary")
            scene = gr.Radio(list(_SCENES), value=next(iter(_SCENES)), label="Generated boxes")
            another = gr.Button("Generate another scene")
            upload = gr.File(label="Or your own boxes", height=160, elem_id="nms-upload")
            gr.Markdown(_FILE_RULES)
    seed = gr.Number(0, precision=0, minimum=0, visible=False)
    another.click(lambda last: (last + 1, None), seed, [seed, upload], show_progress="hidden")
    scene.input(lambda: None, None, upload, show_progress="hidden")
    # With no triggers named, it runs when the page loads and when any input changes.
    gr.on(
        fn=partial(_show, download),
        inputs=[upload, scene, seed, threshold],
        outputs=[summary, plot, download],
        show_progress="hidden",
        trigger_mode="always_last",
    )
