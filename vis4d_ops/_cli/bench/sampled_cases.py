"""Workloads that are too large to check in full. Plain PyTorch checks a sample of each result."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from vis4d_ops._testing import plain_boxes, plain_formats
from vis4d_ops._testing.families import Array

from .cases import Case, Verdict, attention_case, compare, iou_tolerance

_SAMPLE = 2000
_STEP = 1e-4


def _affine_motion(boxes: Tensor, generator: torch.Generator) -> Tensor:
    def normal(*shape: int) -> Tensor:
        return torch.randn(len(boxes), *shape, generator=generator, dtype=torch.float64)

    if boxes.dim() == 2:
        return normal(5) * boxes[:, 2:3]
    return (boxes - boxes.mean(1, keepdim=True)) @ normal(3, 3) + normal(1, 3)


def aligned_case(boxes1: Tensor, boxes2: Tensor, *grad_result: Tensor) -> Case:
    """Gradients are judged by finite differences along a random motion of both boxes."""
    picked = torch.arange(0, len(boxes1), max(len(boxes1) // _SAMPLE, 1))
    sample = boxes1[picked].double(), boxes2[picked].double()
    expected = plain_boxes.aligned_iou(*sample).numpy()
    tolerance = np.maximum(iou_tolerance(boxes1[picked]), iou_tolerance(boxes2[picked]))
    if not grad_result:
        return Case([(boxes1, boxes2)], lambda r: compare(r[0][picked], expected, tolerance))

    generator = torch.Generator().manual_seed(0)
    moves = [_affine_motion(boxes, generator) for boxes in sample]
    moved = {h: (sample[0] + h * moves[0], sample[1] + h * moves[1]) for h in (_STEP, -_STEP)}
    sides = [(plain_boxes.aligned_iou(*both).numpy() - expected) / h for h, both in moved.items()]
    slack = np.full(len(picked), 1e-3 + 30 * torch.finfo(boxes1.dtype).eps)

    def judge(results: Sequence[Array]) -> Verdict:
        changes = (
            (gradient.reshape(len(boxes1), -1)[picked] * move.flatten(1).numpy()).sum(1)
            for gradient, move in zip(results[1:], moves, strict=True)
        )
        derivative = sum(changes) / grad_result[0][picked].double().numpy()
        # At a kink the one-sided derivatives differ, and anything between them is right.
        nearest = np.fmin(np.fmax(derivative, np.minimum(*sides)), np.maximum(*sides))
        return compare(
            np.concatenate([results[0][picked], derivative]),
            np.concatenate([expected, nearest]),
            np.concatenate([tolerance, slack]),
        )

    return Case([(boxes1, boxes2, *grad_result)], judge)


def matrix_case(boxes1: Tensor, boxes2: Tensor) -> Case:
    """Checks one random pair in each row, which also covers most columns."""
    columns = torch.randint(len(boxes2), (len(boxes1),), generator=torch.Generator().manual_seed(0))
    judge = aligned_case(boxes1, boxes2[columns]).judge
    picked = (torch.arange(len(boxes1)) * len(boxes2) + columns).numpy()
    return Case([(boxes1, boxes2)], lambda results: judge([results[0][picked]]))


def one_against_many_case(boxes1: Tensor, boxes2: Tensor) -> Case:
    return Case([(boxes1, boxes2)], aligned_case(*torch.broadcast_tensors(boxes1, boxes2)).judge)


def formatted_case(
    calls: list[tuple[Tensor, Tensor]], fmt: str, mode: str, aligned: bool = False
) -> Case:
    """Rows of any format, perhaps with leading dimensions. Checks pairs all over each result."""
    generator = torch.Generator().manual_seed(0)
    places, expected, start = [], [], 0
    for first, second in calls:
        sets = (first, second) if aligned else (first[..., None, :], second[..., None, :, :])
        pairs = torch.broadcast_tensors(*sets)
        shape = pairs[0].shape[:-1]
        picked = torch.randint(shape.numel(), (_SAMPLE // len(calls),), generator=generator)
        rows = [boxes[np.unravel_index(picked.numpy(), shape)] for boxes in pairs]
        expected.append(plain_formats.aligned_iou(rows[0], rows[1], mode, fmt))
        places.append(start + picked)
        start += shape.numel()
    where, right = torch.cat(places).numpy(), torch.cat(expected).numpy()
    return Case(list(calls), lambda r: compare(r[0][where], right, 1e-6), options=(fmt, mode))


def _neighbourhood(boxes: Tensor, others: Tensor) -> tuple[Tensor, Tensor]:
    """The indices of some 3D boxes that are close together, and of `others` that may overlap."""
    middles = boxes[:, 0].double()
    picked = (middles - middles[0]).abs().amax(1).argsort()[: _SAMPLE // 4]
    lower, upper = boxes[picked].amin((0, 1)), boxes[picked].amax((0, 1))
    return picked, ((others.amax(1) >= lower) & (others.amin(1) <= upper)).all(1).nonzero()[:, 0]


def join_case(boxes1: Tensor, boxes2: Tensor) -> Case:
    rows, columns = _neighbourhood(boxes1, boxes2)
    expected = plain_boxes.box_iou(boxes1[rows], boxes2[columns]).numpy()
    tolerance = np.maximum.outer(iou_tolerance(boxes1[rows]), iou_tolerance(boxes2[columns]))

    def judge(results: Sequence[Array]) -> Verdict:
        row_of, column_of = np.full(len(boxes1), -1), np.full(len(boxes2), -1)
        row_of[rows], column_of[columns] = range(len(rows)), range(len(columns))
        pairs = results[0].reshape(-1, 2)
        ours = row_of[pairs[:, 0]] >= 0
        # The last column collects pairs that can't overlap, so it must stay zero.
        matrix = np.zeros((len(rows), len(columns) + 1))
        np.add.at(matrix, (row_of[pairs[ours, 0]], column_of[pairs[ours, 1]]), results[1][ours])
        return compare(matrix, *(np.pad(each, [(0, 0), (0, 1)]) for each in (expected, tolerance)))

    return Case([(boxes1, boxes2, None, None)], judge)


def nms_3d_case(boxes: Tensor, scores: Tensor, threshold: float) -> Case:
    """Greedy NMS drops a box exactly if a kept one that ranks before it overlaps it enough."""
    picked, near = _neighbourhood(boxes, boxes)
    ranks = scores.sort(descending=True, stable=True).indices.argsort()

    def judge(results: Sequence[Array]) -> Verdict:
        keep = torch.from_numpy(results[0])
        kept = near[torch.isin(near, keep)]
        iou = plain_boxes.box_iou(boxes[picked], boxes[kept]) * (ranks[kept] < ranks[picked, None])
        excess = (iou - threshold).numpy()
        tolerance = np.maximum.outer(iou_tolerance(boxes[picked]), iou_tolerance(boxes[kept]))
        wrong = np.where(
            np.isin(picked, keep), (excess > tolerance).any(1), (excess < -tolerance).all(1)
        )
        return Verdict(len(picked), int(wrong.sum()) + int((ranks[keep].diff() <= 0).sum()), None)

    return Case([(boxes, scores, threshold)], judge)


def large_attention_case(
    value: Tensor, shapes: Tensor, locations: Tensor, weights: Tensor, *grad_output: Tensor
) -> Case:
    """Checks each head in one of the images, by treating those as a batch with a single head."""
    batch, _, heads, _ = value.shape
    picked = np.arange(heads) % batch, slice(None), np.arange(heads)
    output_shape = (*weights.shape[:3], -1)
    result_shapes = output_shape, value.shape, locations.shape, weights.shape
    part = attention_case(
        value[picked][:, :, None],
        shapes,
        locations[picked][:, :, None],
        weights[picked][:, :, None],
        *(grad.view(output_shape)[picked] for grad in grad_output),
    )

    def judge(results: Sequence[Array]) -> Verdict:
        shaped = map(np.reshape, results, result_shapes)
        return part.judge([result[picked] for result in shaped])

    return Case([(value, shapes, locations, weights, *grad_output)], judge)
