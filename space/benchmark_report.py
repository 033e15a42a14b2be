"""The benchmark's results as a chart and a table."""

import markup
import plotly.graph_objects as go
from live_plot import BLUE, GREY, GRID

from vis4d_ops._cli.bench.remote.contenders import OURS
from vis4d_ops._cli.bench.speed_table import speed_up, verdict
from vis4d_ops._cli.bench.wording import Report, Result, Row, three_digits

WORKLOADS = {
    "iou3d-overlapping": "3D IoU",
    "nms-2k": "Rotated NMS",
    "attention-decoder": "Deformable attention",
    "conv-512": "Deformable convolution",
    "rotated-overlapping": "Rotated IoU",
}
_ROW_HEIGHT = 26


def _results(reports: list[Report]) -> list[Result]:
    return [result for report in reports for result in report["results"]]


def _times(ratio: float) -> str:
    return f"{three_digits(ratio)}\N{MULTIPLICATION SIGN}"


def _verdict(row: Row) -> str:
    check = row["check"]
    if row["error"] or check is None:
        return verdict(row)
    error = f", off by up to {check['max_error']:.0e}" if check["max_error"] else ""
    if check["wrong"]:
        return f"{check['wrong']:,} of {check['checked']:,} out of tolerance{error}"
    return f"all {check['checked']:,} right"


def table(reports: list[Report]) -> str:
    if not reports:
        return ""
    lines = []
    for result in _results(reports):
        title = f"{WORKLOADS[result['workload']]}: {result['description']}"
        lines.append(f'<tr><th colspan="4">{markup.escape(title)}</th></tr>')
        for row in result["contenders"]:
            ratio = speed_up(row, result)
            cells = [
                row["contender"],
                markup.duration(row["seconds"]["median"]) if row["seconds"] else "",
                _times(ratio) if ratio and row["contender"] != OURS else "",
                _verdict(row),
            ]
            lines.append(f"<tr>{''.join(f'<td>{markup.escape(c)}</td>' for c in cells)}</tr>")
    head = "".join(f"<th>{name}</th>" for name in ["Contender", "Median", "Over ours", "Results"])
    machine = "{processor}, {instruction_set}, threads: {threads}; torch {torch}, float32."
    return (
        f'<div class="scrolls"><table><thead><tr>{head}</tr></thead>'
        f"<tbody>{''.join(lines)}</tbody></table></div>"
        + markup.note(machine.format_map(reports[0]["environment"]))
    )


def chart(reports: list[Report]) -> go.Figure:
    """Each workload's bars have a scale of their own, on which the slowest fills the width."""
    names: list[str] = []
    bars: list[tuple[int, float, str, str]] = []
    titles = []
    for result in _results(reports):
        title = f"<b>{WORKLOADS[result['workload']]}</b>"
        titles.append({"text": title, "x": 0, "y": len(names), "xanchor": "left"})
        names.append("")
        # A row without a check is a baseline, which times another operator.
        timed = [row for row in result["contenders"] if row["seconds"] and row["check"]]
        slowest = max((row["seconds"]["median"] for row in timed), default=0)
        for row in timed:
            seconds, is_ours = row["seconds"]["median"], row["contender"] == OURS
            label = markup.duration(seconds)
            if not is_ours and (ratio := speed_up(row, result)):
                label += f" ({_times(ratio)})"
            bars.append((len(names), seconds / slowest, label, BLUE if is_ours else GREY))
            names.append(markup.escape(row["contender"]))
    trace = go.Bar(
        y=[bar[0] for bar in bars],
        x=[bar[1] for bar in bars],
        text=[bar[2] for bar in bars],
        marker={"color": [bar[3] for bar in bars]},
        orientation="h",
        width=0.75,
        textposition="auto",
        insidetextfont={"color": "#0f172a"},
        hoverinfo="skip",
    )
    layout = {
        "height": _ROW_HEIGHT * len(names) + 10,
        "margin": {"l": 96, "r": 4, "t": 5, "b": 5},
        "xaxis": {"visible": False, "range": [0, 1], "fixedrange": True},
        "yaxis": {
            "tickvals": list(range(len(names))),
            "ticktext": names,
            "range": [len(names) - 0.5, -0.5],
            "fixedrange": True,
            "showgrid": False,
            "zeroline": False,
            "showline": True,
            "linecolor": GRID,
        },
        "annotations": [title | {"showarrow": False} for title in titles],
    }
    return go.Figure(trace, layout)
