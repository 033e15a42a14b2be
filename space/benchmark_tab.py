"""The tab that runs the benchmark on this machine."""

from collections.abc import Iterator

import benchmark_report
import gradio as gr
import live_plot
import markup
from benchmark_report import WORKLOADS
from benchmark_run import DEADLINE_SECONDS, Run, SharedRun

_INTRODUCTION = f"""
Times vis4d-ops beside torchvision and plain PyTorch **on this machine**, after checking every
contender's results. A workload takes 10 to 30 seconds and shows as soon as it is done. The run
stops after {DEADLINE_SECONDS} seconds at the latest. Other visitors share the CPU, so times vary.
"Plain PyTorch" is the package's own reference, which for boxes works in float64.
"""
_AT_FIRST = ["iou3d-overlapping", "attention-decoder", "conv-512"]
_REFRESH_SECONDS = 0.5
_shared = SharedRun()


def _progress(run: Run, joined: bool) -> str:
    whose = "Another visitor's run is under way, and you are watching it. " if joined else ""
    step = markup.note(f"{whose}{run.step} ({run.elapsed():.0f} s)")
    return f'<progress value="{run.fraction:.3f}" aria-label="Progress"></progress>{step}'


def _results(run: Run) -> tuple[str, str]:
    reports = list(run.reports)
    chart = live_plot.encode(benchmark_report.chart(reports)) if reports else ""
    return chart, benchmark_report.table(reports)


def _watch(workloads: list[str]) -> Iterator[tuple[object, ...]]:
    if not workloads:
        yield markup.problem("Choose at least one workload."), gr.skip(), gr.skip()
        return
    run, joined = _shared.start_or_join([name for name in WORKLOADS if name in workloads])
    while not run.finished.is_set():
        yield _progress(run, joined), *_results(run)
        run.finished.wait(_REFRESH_SECONDS)
    ending = "".join(map(markup.problem, run.problems))
    yield ending or markup.note("Finished. Shorter bars are faster."), *_results(run)


def build() -> None:
    gr.Markdown(_INTRODUCTION)
    choices = [(title, name) for name, title in WORKLOADS.items()]
    workloads = gr.CheckboxGroup(choices, value=_AT_FIRST, label="Workloads")
    start = gr.Button("Run the benchmark", variant="primary")
    progress = gr.HTML(elem_id="benchmark-progress")
    with gr.Row():
        with gr.Column():
            chart = live_plot.component("benchmark-chart")
        with gr.Column():
            table = gr.HTML(elem_id="benchmark-table")
    start.click(
        _watch, workloads, [progress, chart, table], show_progress="hidden", concurrency_limit=20
    )
