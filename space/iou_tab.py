"""The tab with two 3D boxes to move, size and turn."""

import timeit
from typing import Any

import gradio as gr
import iou_figure
import live_plot
import markup
import solids
from box_pairs import ORDERS, PLACEMENTS, PRESETS, Box, Pair

import vis4d_ops

# Each slider's minimum, maximum and step, in the order of Box's fields.
SLIDERS = {
    **dict.fromkeys(["x", "y", "z"], (-3, 3, 0.01)),
    **dict.fromkeys(["length", "width", "height"], (0.01, 5, 0.01)),
    **dict.fromkeys(["yaw °", "pitch °", "roll °"], (-180, 180, 0.1)),
}


def _settings(pair: Pair) -> list[Any]:
    return [pair.placement, pair.order, *pair.first, *pair.second]


def _show(pair: Pair) -> tuple[str, str]:
    first, second = pair.kernel_corners().split(1)
    place = PLACEMENTS[pair.placement]
    iou = vis4d_ops.box_iou_3d(first, second).item()
    volume = vis4d_ops.box_iou_3d(first, second, mode="intersection").item()
    seconds = min(timeit.repeat(lambda: vis4d_ops.box_iou_3d(first, second), number=1, repeat=9))
    corners = pair.drawn_corners()
    shared = solids.intersection(*corners)
    figures = {
        "IoU": f"{iou:.5f}",
        "SciPy's, as a check": f"{solids.iou(corners[0], corners[1], shared):.5f}",
        "Shared volume": f"{volume / place.metres_per_unit**3:.3f} {place.unit}³",
        "Time of the call": markup.duration(seconds),
    }
    return markup.figures(figures), live_plot.encode(iou_figure.draw(corners, shared, place.unit))


def _show_settings(placement: str, order: str, *numbers: float | None) -> Any:
    # A slider's field sends whatever is in it while the visitor types.
    limits = [*SLIDERS.items()] * 2
    values = []
    for number, (name, (least, greatest, _)) in zip(numbers, limits, strict=True):
        if number is None or not least <= number <= greatest:
            return markup.problem(f"{name} must be from {least} to {greatest}."), gr.skip()
        values.append(number)
    first, second = Box(*values[: len(SLIDERS)]), Box(*values[len(SLIDERS) :])
    return _show(Pair(first, second, placement, order))


def _choose(name: str) -> list[Any]:
    return [markup.note(PRESETS[name].why), *_settings(PRESETS[name].pair)]


def _sliders(letter: str, box: Box) -> list[gr.Slider]:
    with gr.Column(min_width=150, elem_id=f"box-{letter.lower()}"):
        return [
            gr.Slider(least, greatest, value, step=step, label=f"{letter} {name}", buttons=[])
            for value, (name, (least, greatest, step)) in zip(box, SLIDERS.items(), strict=True)
        ]


def build() -> None:
    start, (pair, why) = next(iter(PRESETS.items()))
    first_figures, first_plot = _show(pair)
    preset = gr.Radio(list(PRESETS), value=start, label="Case", container=False, elem_id="cases")
    reason = gr.HTML(markup.note(why), elem_id="iou-reason")
    with gr.Row():
        with gr.Column(scale=3):
            figures = gr.HTML(first_figures, elem_id="iou-figures")
            plot = live_plot.component("iou-plot", first_plot)
        with gr.Column(scale=2), gr.Row():
            sliders = _sliders("A", pair.first) + _sliders("B", pair.second)
    with gr.Row():
        placement = gr.Dropdown(list(PLACEMENTS), label="Units and place", min_width=220)
        order = gr.Dropdown(list(ORDERS), label="Order of the corners", min_width=220)
    settings: list[gr.Dropdown | gr.Slider] = [placement, order, *sliders]
    preset.input(_choose, preset, [reason, *settings], show_progress="hidden")
    gr.on(
        [setting.change for setting in settings],
        _show_settings,
        settings,
        [figures, plot],
        show_progress="hidden",
        trigger_mode="always_last",
        preprocess=False,
    )
