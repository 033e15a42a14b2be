"""The Space's page. `python app.py` serves it."""

from pathlib import Path

import benchmark_tab
import box_file
import gradio as gr
import iou_tab
import nms_tab

_INTRODUCTION = """
# vis4d-ops
The operators of 3D detection as exact, fast C kernels for PyTorch, and a drop-in for
`vis4d_cuda_ops`. Everything below is computed live, on a CPU.
"""
_FONTS = [gr.themes.Font(name) for name in ("system-ui", "sans-serif")]
_THEME = gr.themes.Default(primary_hue="blue", font=_FONTS)
_HERE = Path(__file__).parent
_HOUR = 3600

with gr.Blocks(title="vis4d-ops", analytics_enabled=False, delete_cache=(600, _HOUR)) as demo:
    gr.Markdown(_INTRODUCTION)
    with gr.Tab("3D IoU"):
        iou_tab.build()
    with gr.Tab("Rotated NMS"):
        nms_tab.build()
    with gr.Tab("Benchmark"):
        benchmark_tab.build()

if __name__ == "__main__":
    # Gradio serves on localhost unless GRADIO_SERVER_NAME says otherwise, as it does on a Space.
    demo.launch(
        share=False,
        ssr_mode=False,
        max_file_size=box_file.MAX_BYTES,
        run_history=False,
        footer_links=["gradio", "settings"],
        theme=_THEME.set(body_text_color_subdued="*neutral_500"),
        css_paths=_HERE / "style.css",
        head=f"<script>{(_HERE / 'plain_file_names.js').read_text()}</script>",
    )
