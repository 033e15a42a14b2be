"""Tests each contender on pairs of boxes whose IoU is known exactly."""

import math
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from vis4d_ops._testing import exact
from vis4d_ops._testing.hard_cases import GROSS_ERROR, HardCase, Pairs

from ..errors import WorkerError
from . import accuracy_table
from .console import Progress
from .remote.contenders import CHECKED_3D, IN_RADIANS, OURS, clockwise_radians, with_options
from .wording import Report, Row
from .workers import RemoteContender, Settings, Workers


def _entry(contender: RemoteContender, case: HardCase) -> str | None:
    preferred = CHECKED_3D if case.operator == "box_iou_3d" else IN_RADIANS
    entries = [preferred, case.operator, *["aligned_iou_3d"] * case.upright]
    return next((entry for entry in entries if entry in contender.operators), None)


def _exact_degrees(boxes: torch.Tensor) -> list[Any]:
    return [(*box, -exact.degrees_of(a) if math.isfinite(a) else a) for *box, a in boxes.tolist()]


def _in_radians(pairs: Pairs) -> Pairs:
    """Converting to radians rounds the angles, so the exact IoUs are computed again from them."""
    first, second = clockwise_radians(pairs.first), clockwise_radians(pairs.second)
    iou = map(exact.iou_rotated, _exact_degrees(first), _exact_degrees(second))
    return replace(pairs, first=first, second=second, iou=np.array(list(iou)))


def count_errors(answers: list[float | str], pairs: Pairs) -> dict[str, Any]:
    """An answer is an IoU, or the message with which the pair was refused."""
    refusals = [answer for answer in answers if isinstance(answer, str)]
    iou = np.array([math.nan if isinstance(answer, str) else answer for answer in answers])
    finite = np.isfinite(iou)
    error = np.abs(iou - pairs.iou)[finite]
    return {
        "max_error": float(error.max()) if finite.any() else None,
        "off": int((error > GROSS_ERROR).sum()),
        "beyond_tolerance": int((error > pairs.tolerance[finite]).sum()),
        "not_finite": int((~finite).sum()) - len(refusals),
        "refused": len(refusals),
        "refusal": refusals[0] if refusals else None,
    }


def _measure(contender: RemoteContender, entry: str, pairs: Pairs) -> Row:
    row = contender.new_row("check", "error")
    if entry == IN_RADIANS:
        pairs = _in_radians(pairs)
    if pairs.as_given and contender.name == OURS:
        fmt, first, second = pairs.as_given
        entry, pairs = with_options(entry, fmt), replace(pairs, first=first, second=second)
    torch.save([pairs.first, pairs.second], contender.inputs)
    try:
        row["check"] = count_errors(contender.request("pair_by_pair", entry)["answers"], pairs)
    except WorkerError as error:
        row["error"] = str(error)
    return row


def run(cases: list[HardCase], settings: Settings, report: Report) -> None:
    """Adds each row to `report` as it finishes, so that an interrupted run keeps its rows."""
    with ExitStack() as stack:
        contenders = Workers(settings, stack).for_accuracy()
        progress = stack.enter_context(closing(Progress(len(cases))))
        for case in cases:
            progress.begin(case.name)
            dtype = settings.dtype or case.dtype
            pairs = case.make(dtype, settings.quick)
            rows: list[Row] = []
            result = {
                "family": case.name,
                "operator": case.operator,
                "description": case.description,
                "group": case.group,
                "dtype": str(dtype).removeprefix("torch."),
                "pairs": len(pairs.iou),
                "contenders": rows,
            }
            report["results"].append(result)
            progress.show(accuracy_table.title(result))
            for contender in contenders:
                if entry := _entry(contender, case):
                    rows.append(_measure(contender, entry, pairs))
                    progress.show(accuracy_table.live_row(rows[-1], result))
