"""What each of torch.ops.vis4d becomes in a graph. The parameters are the operators' own."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from onnxscript import ir
from onnxscript import opset18 as op

from vis4d_ops._ops.box_kinds import ROTATED, SOLID, BoxKind

from . import _domain, _standard
from ._standard import Value, cast, constant, working_type

Table = dict[Any, Callable[..., Any]]


def _widened(first: Value, *others: Value) -> tuple[Value, ...]:
    """In our domain, a result has the type of the first input."""
    return cast(first, working_type(first, *others)), *others


def _box_operators(kind: BoxKind) -> Table:
    def overlap(boxes1: Value, boxes2: Value, aligned: bool = False, mode: int = 0) -> Value:
        boxes = _widened(boxes1, boxes2)
        return _domain.box_iou[kind.code](*boxes, aligned=int(aligned), mode=_domain.MODES[mode])

    def with_slopes(boxes1: Value, boxes2: Value, mode: int, want1: bool, want2: bool) -> Value:
        # Only a backward pass reads the slopes, so what stands in their place is pruned.
        return overlap(boxes1, boxes2, True, mode), op.Identity(boxes1), op.Identity(boxes2)

    def nms(boxes: Value, scores: Value, iou_threshold: float, labels: Value = None) -> Value:
        threshold = constant(iou_threshold, ir.DataType.DOUBLE)
        return _domain.nms[kind.code](*_widened(boxes), scores, threshold, labels)

    def join(boxes1: Value, boxes2: Value, frames1: Value, frames2: Value, min_iou: float) -> Value:
        least = constant(min_iou, ir.DataType.DOUBLE)
        boxes = _widened(boxes1, boxes2)
        return _domain.overlapping_pairs[kind.code](*boxes, least, frames1, frames2)

    table: Table = {
        f"box_iou_{kind.suffix}": overlap,
        f"box_iou_{kind.suffix}_with_slopes": with_slopes,
        f"nms_{kind.suffix}": nms,
        f"overlapping_pairs_{kind.suffix}": join,
    }
    return table | ({"box_iou_rotated_detached": overlap} if kind is ROTATED else {})


def _volume_and_iou(boxes1: Value, boxes2: Value) -> Value:
    return _domain.box_volume_iou_3d(*_widened(boxes1, boxes2))


def _corners(centers: Value, sizes: Value, rotation: Value, form: int) -> Value:
    return _domain.box_corners(*_widened(centers, sizes, rotation), form=_domain.FORMS[form])


def _attention(
    value: Value, shapes: Value, starts: Value, locations: Value, weights: Value
) -> Value:
    return _domain.attention(value, shapes, locations, weights, starts)


def _conv(
    input: Value,
    offset: Value,
    weight: Value,
    bias: Value,
    mask: Value,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
) -> Value:
    geometry = {"strides": list(stride), "pads": [*padding, *padding], "dilations": list(dilation)}
    return _domain.conv(input, weight, offset, bias, mask, **geometry)


def table(custom_ops: bool) -> Table:
    by_name: Table = {
        **_box_operators(ROTATED),
        **_box_operators(SOLID),
        "box_volume_iou_3d": _volume_and_iou,
        "box_corners": _corners,
        "ms_deform_attn": _attention if custom_ops else _standard.attention,
        "deform_conv2d": _conv if custom_ops else _standard.conv,
    }
    return {getattr(torch.ops.vis4d, name).default: each for name, each in by_name.items()}
