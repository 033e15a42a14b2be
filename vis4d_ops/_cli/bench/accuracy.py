"""Tries each contender on pairs of boxes whose IoU is known exactly."""

import math
import tempfile
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from vis4d_ops._testing import exact
from vis4d_ops._testing.hard_cases import GROSS_ERROR, HardCase, Pairs

from . import accuracy_table
from .entrants import Entrant, Settings, Workers
from .errors import WorkerError
from .progress import Progress
from .remote.contenders import CHECKED_3D, IN_RADIANS, clockwise_radians


def _entry(entrant: Entrant, case: HardCase) -> str | None:
    preferred = CHECKED_3D if case.operator == "box_iou_3d" else IN_RADIANS
    entries = [preferred, case.operator, *["aligned_iou_3d"] * case.upright]
    return next((entry for entry in entries if entry in entrant.operators), None)


def _in_radians(pairs: Pairs) -> Pairs:
    """Converting rounds the angle. That is no fault of the peer's, so its truth moves with it."""
    first, second = clockwise_radians(pairs.first), clockwise_radians(pairs.second)
    in_degrees = (
        [
            (*box[:4], -exact.degrees_of(box[4]) if math.isfinite(box[4]) else box[4])
            for box in boxes
        ]
        for boxes in (first.tolist(), second.tolist())
    )
    iou = np.array(list(map(exact.iou_rotated, *in_degrees)))
    return replace(pairs, first=first, second=second, iou=iou)


def judge(answers: list[float | str], pairs: Pairs) -> dict[str, Any]:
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


def _measure(
    entrant: Entrant, entry: str, pairs: Pairs, inputs: Path, settings: Settings
) -> dict[str, Any]:
    row = {**entrant.identity(), "check": None, "error": None}
    if entry == IN_RADIANS:
        pairs = _in_radians(pairs)
    torch.save([pairs.first, pairs.second], inputs)
    try:
        reply = entrant.request("pair_by_pair", settings, entry=entry, inputs=str(inputs))
    except WorkerError as error:
        return row | {"error": str(error)}
    return row | {"check": judge(reply["answers"], pairs)}


def run(cases: list[HardCase], settings: Settings, results: list[dict[str, Any]]) -> None:
    """Adds each row to `results` as it finishes, so that the caller has it whatever happens."""
    with ExitStack() as stack:
        inputs = Path(stack.enter_context(tempfile.TemporaryDirectory()), "inputs.pt")
        entrants = Workers(settings, stack, ours_alone=False, backward=False).for_accuracy()
        progress = stack.enter_context(closing(Progress(len(cases))))
        for case in cases:
            progress.begin(case.name)
            dtype = settings.dtype or case.dtype
            pairs = case.make(dtype, settings.quick)
            rows: list[dict[str, Any]] = []
            result = {
                "family": case.name,
                "operator": case.operator,
                "description": case.description,
                "group": case.group,
                "dtype": str(dtype).removeprefix("torch."),
                "pairs": len(pairs.iou),
                "contenders": rows,
            }
            results.append(result)
            progress.show(accuracy_table.title(result))
            for entrant in entrants:
                if entry := _entry(entrant, case):
                    rows.append(_measure(entrant, entry, pairs, inputs, settings))
                    progress.show(accuracy_table.live_row(rows[-1], result))
