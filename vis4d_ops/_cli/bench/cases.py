"""A workload's inputs, and how its results are judged."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vis4d_ops._ops.plain import attention, conv, roi_align
from vis4d_ops._testing import plain_boxes
from vis4d_ops._testing.cases import CASES
from vis4d_ops._testing.families import Array as Array

from .remote import model_contenders, roi_contenders


@dataclass(frozen=True)
class Verdict:
    checked: int
    wrong: int
    max_error: float | None


class PlainAnswer:
    """An expected result that the contender "plain PyTorch" also computes, with the same code."""

    def __init__(self, function: Callable[..., Tensor], calls: Sequence[tuple[Any, ...]]) -> None:
        self._function, self._calls = function, calls
        #: Set this to that contender's result, to save computing it again.
        self.known: Array | None = None

    def get(self) -> Array:
        if self.known is None:
            parts = [self._function(*call).numpy().ravel() for call in self._calls]
            self.known = np.concatenate(parts)
        return self.known


@dataclass(frozen=True)
class Case:
    calls: list[tuple[Any, ...]]
    #: Takes each of the operator's results, flattened and joined over the calls.
    judge: Callable[[Sequence[Array]], Verdict]
    #: Text to append to the workload's description.
    remark: str = ""
    #: The expected result that `judge` uses, if plain PyTorch computes it.
    plain_answer: PlainAnswer | None = None
    #: The boxes' format and the mode, if either is not the default. Only vis4d-ops takes them.
    options: tuple[str, str] | None = None
    #: With `options`, what the other contenders get: the same boxes in the default format.
    for_peers: "Case | None" = None


@dataclass(frozen=True)
class Workload:
    name: str
    operator: str
    description: str
    make: Callable[[torch.dtype], Case]
    backward: bool = False
    #: If given, the only other contenders to run. The rest would be slow and show nothing new.
    peers: tuple[str, ...] | None = None
    quick: bool = False
    #: If False, it runs only when it or its operator is named on the command line.
    by_default: bool = True
    dtype: torch.dtype = torch.float32
    #: No two of its 3D boxes share an axis, so every pair needs the general, slower formula.
    any_rotation: bool = False

    @property
    def entry(self) -> str:
        return self.operator + ("+backward" if self.backward else "")


def both_ways(
    name: str,
    operator: str,
    description: str,
    make: Callable[[bool, torch.dtype], Case],
    **options: Any,
) -> list[Workload]:
    return [
        Workload(
            name + suffix,
            operator,
            f"{description}; {passes}",
            partial(make, backward),
            backward=backward,
            **options,
        )
        for backward, suffix, passes in [
            (False, "", "forward"),
            (True, "-backward", "forward and backward"),
        ]
    ]


def to_tensor(array: Array, dtype: torch.dtype) -> Tensor:
    return torch.from_numpy(array).to(dtype)


def compare(result: Array, expected: Array, tolerance: Array | float) -> Verdict:
    if result.shape != expected.shape:
        return Verdict(expected.size, expected.size, None)
    error = result - expected
    np.abs(error, out=error)
    largest = float(error.max(initial=0))
    wrong = expected.size - int(np.count_nonzero(error <= tolerance))
    return Verdict(expected.size, wrong, largest if np.isfinite(largest) else None)


def iou_tolerance(boxes: Tensor) -> Array:
    """Each box's documented accuracy, or for a very thin one the float64 reference's own error."""
    if boxes.dim() == 2:
        sides = boxes[:, 2:4].double().abs()
        aspect = (sides.amax(1) / sides.amin(1)).nan_to_num(nan=1, posinf=1)
        return (2e-15 * aspect).clamp(min=1e-6).numpy()
    corners = boxes.numpy() if boxes.dtype == torch.float64 else boxes.float().numpy()
    with np.errstate(all="ignore"):
        ulp = np.spacing(np.abs(corners).max((1, 2)))
        wide = corners.astype(np.float64)
        distances = np.linalg.norm(wide[:, :, None] - wide[:, None], axis=3)
        shortest = np.where(distances > 0, distances, np.inf).min((1, 2))
        return np.asarray(np.fmax(1e-5, 4 * ulp / shortest))


def iou_case(calls: list[tuple[Tensor, Tensor]], exact: tuple[Array, Array] | None = None) -> Case:
    """`exact` is each pair's IoU and tolerance. Without it, plain PyTorch supplies the truth."""
    if exact:
        remark = ", with the file's exact answers"
        return Case(list(calls), lambda results: compare(results[0], *exact), remark)
    answer = PlainAnswer(plain_boxes.box_iou, calls)
    tolerance = np.concatenate([np.maximum.outer(*map(iou_tolerance, c)).ravel() for c in calls])
    return Case(
        list(calls),
        lambda results: compare(results[0], answer.get(), tolerance),
        plain_answer=answer,
    )


def nms_case(calls: list[tuple[Tensor, Tensor, float]], known: Array | None = None) -> Case:
    """`known` is the indices to keep. Without it, plain PyTorch supplies the truth."""
    answer = PlainAnswer(plain_boxes.nms, calls)
    answer.known = known

    def judge(results: Sequence[Array]) -> Verdict:
        """Every index from the first mismatch onward counts as wrong."""
        keep, expected = results[0], answer.get()
        common = min(len(keep), len(expected))
        agreed = int(np.logical_and.accumulate(keep[:common] == expected[:common]).sum())
        checked = max(len(keep), len(expected))
        return Verdict(checked, checked - agreed, None)

    return Case(list(calls), judge, plain_answer=answer)


def relative_case(
    call: tuple[Any, ...],
    truth: list[Tensor],
    pixels: Tensor | None,
    in_float64: float = 1e-10,
    roundings: int = 1,
) -> Case:
    """Errors are relative to each result's largest entry. Indices must be exact.

    A third result holds the gradients of `pixels`, the samples' positions. Those near a grid line
    don't count, because the gradient jumps there and rounding decides the side. `roundings` is the
    number of layers that each round their result to the dtype.
    """
    dtype = next(argument.dtype for argument in call if isinstance(argument, Tensor))
    # Rounding positions to float32 causes errors of 1e-4 on a map of 200 pixels.
    rounding = roundings**0.5 * torch.finfo(dtype).eps
    tolerance = in_float64 if dtype == torch.float64 else max(1e-4, rounding)
    scales = [float(t.abs().max()) if t.is_floating_point() else 0 for t in truth]
    expected = [tensor.numpy().ravel() for tensor in truth]
    counted: list[Array | slice] = [slice(None)] * len(truth)
    if pixels is not None and len(truth) > 2:
        counted[2] = ~((pixels - pixels.round()).abs() < 1e-4).numpy().ravel()

    def judge_one(result: Array, right: Array, scale: float, kept: Array | slice) -> Verdict:
        if result.size != right.size:
            return Verdict(right.size, right.size, None)
        verdict = compare(result.ravel()[kept], right[kept], tolerance * scale)
        return replace(verdict, max_error=verdict.max_error and verdict.max_error / (scale or 1))

    def judge(results: Sequence[Array]) -> Verdict:
        parts = [judge_one(*part) for part in zip(results, expected, scales, counted, strict=True)]
        errors = [part.max_error for part in parts if part.max_error is not None]
        return Verdict(
            sum(part.checked for part in parts),
            sum(part.wrong for part in parts),
            max(errors) if len(errors) == len(parts) else None,
        )

    return Case([call], judge)


def listed_case(name: str, dtype: torch.dtype) -> Case:
    """An entry of the tests' list of cases. The plain box operators are accurate to 1e-6."""
    tensors = CASES[name].make(CASES[name].large, dtype)
    return relative_case((name, *tensors), CASES[name].expected(tensors), None, in_float64=1e-6)


def _attention_truth(value: Tensor, shapes: Tensor, *others: Tensor) -> list[Tensor]:
    locations, weights, *grad_output = others
    inputs = (value.double(), attention.list_levels(shapes), locations.double(), weights.double())
    gradients = attention.backward(*inputs, *grad_output) if grad_output else ()
    return [attention.forward(*inputs), *gradients]


def attention_case(
    value: Tensor, shapes: Tensor, locations: Tensor, weights: Tensor, *grad_output: Tensor
) -> Case:
    """Judged against float64 grid_sample."""
    others = locations, weights, *grad_output
    # One image at a time is quicker, because the allocator can then reuse the temporaries' memory.
    images = zip(*(tensor.split(1) for tensor in (value, *others)), strict=True)
    parts = [_attention_truth(image[0], shapes, *image[1:]) for image in images]
    truth = [torch.cat(part) for part in zip(*parts, strict=True)]
    pixels = locations.double() * shapes.flip(1)[:, None] - 0.5
    return relative_case((value, shapes, *others), truth, pixels)


def conv_case(
    input: Tensor, offset: Tensor, weight: Tensor, bias: Tensor, mask: Tensor, *grad_output: Tensor
) -> Case:
    """With stride 1 and padding 1. Judged against the plain path in float64."""
    inputs = (input.double(), offset, weight, bias, mask, conv.Geometry(*[(1, 1)] * 3))
    truth = [conv.forward(*inputs)]
    if grad_output:
        gradients = conv.backward(*inputs, grad_output[0])
        truth += [gradients[name] for name in ("input", "offset", "weight", "bias", "mask")]
    call = (input, offset, weight, bias, mask, *grad_output)
    return relative_case(call, truth, offset.double())


def roi_case(input: Tensor, rois: Tensor, *grad_output: Tensor) -> Case:
    """Judged against the plain path in float64."""
    inputs = (input.double(), rois, roi_align.Settings(*roi_contenders.SETTINGS, "mmcv"))
    gradients = [roi_align.backward(grad, *inputs) for grad in grad_output]
    truth = [roi_align.forward(*inputs), *gradients]
    return relative_case((input, rois, *grad_output), truth, None)


def model_case(model: Any, images: Tensor, remark: str) -> Case:
    """Judged against the unchanged model in the same dtype, as float64 would pick other queries."""
    call = (type(model).__name__, model.config.to_json_string(), model.state_dict(), images)
    truth = [result.double() for result in model_contenders.detect(model.to(images.dtype), images)]
    return replace(relative_case(call, truth, None), remark=remark)
