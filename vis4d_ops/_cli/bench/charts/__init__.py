"""`--plot`. Only `draw` imports matplotlib, which is optional."""

import importlib
from pathlib import Path

from ...errors import UsageError
from ..report import SPEED
from ..wording import Report

# Leave out dates and versions, so that the same results give the same bytes.
_METADATA: dict[str, dict[str, None]] = {
    ".png": {"Software": None},
    ".svg": {"Date": None, "Creator": None},
    ".pdf": {"CreationDate": None},
}


def check(path: Path) -> None:
    if path.suffix.lower() not in _METADATA:
        raise UsageError(f"--plot {path} must end in one of {', '.join(_METADATA)}")
    try:
        importlib.import_module("matplotlib.figure")
    except ImportError as error:
        raise UsageError(f"--plot needs `pip install vis4d-ops[plot]`: {error}") from None


def draw(report: Report, path: Path) -> None:
    from matplotlib import style

    from . import accuracy, speed

    # A user's own style would break the layout, and a `$` in a name must not start a formula.
    with style.context(["default", {"svg.hashsalt": "vis4d-ops", "text.parse_math": False}]):
        canvas = (speed if report["format"] == SPEED else accuracy).draw(report)
        canvas.save(path, _METADATA[path.suffix.lower()])
