"""The page's HTML fragments. All text that goes into them is escaped."""

import html

from vis4d_ops._cli.bench import wording


def escape(text: str) -> str:
    """Also good for Plotly's labels, which take some HTML. Undecoded bytes become '?'."""
    return html.escape(text.encode(errors="replace").decode(), quote=False)


def note(text: str) -> str:
    return f'<p class="note">{escape(text)}</p>'


def problem(text: str) -> str:
    return f'<p class="problem" role="alert">{escape(text)}</p>'


def figures(values: dict[str, str]) -> str:
    items = (f"<div><dt>{escape(k)}</dt><dd>{escape(v)}</dd></div>" for k, v in values.items())
    return f'<dl class="figures">{"".join(items)}</dl>'


def duration(seconds: float) -> str:
    return wording.duration(seconds).replace("us", "µs")
