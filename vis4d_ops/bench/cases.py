"""A workload's inputs, and how its results are judged."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..reference import attention, conv
from .remote import model_contenders, plain_boxes

Array = NDArray[Any]


@dataclass(frozen=True)
class Verdict:
    checked: int
    wrong: int
    max_error: float | None


@dataclass(frozen=True)
class Case:
    calls: list[tuple[Any, ...]]
    #: Takes each of the operator's results, flattened and joined over the calls.
    judge: Callable[[Sequence[Array]], Verdict]
    #: Follows the workload's description.
    remark: str = ""


@dataclass(frozen=True)
class Workload:
    name: str
    operator: str
    description: str
    make: Callable[[torch.dtype], Case]
    backward: bool = False
    #: The only other contenders to run, where the rest would take long and tell nothing new.
    peers: tuple[str, ...] | None = None
    quick: bool = False
    #: False for one that runs only if it or its operator is named.
    by_default: bool = True
    dtype: torch.dtype = torch.float32
    #: Of 3D boxes: no two have a common vertical, so every pair takes the long formula.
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
    error = np.abs(result - expected)
    largest = float(error.max(initial=0))
    wrong = expected.size - int(np.count_nonzero(error <= tolerance))
    return Verdict(expected.size, wrong, largest if np.isfinite(largest) else None)


def iou_tolerance(boxes: Tensor) -> Array:
    """The accuracy that is promised for each box, or for a needle what float64 can vouch for."""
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
    expected, tolerance = exact or (
        np.concatenate([plain_boxes.box_iou(a, b).numpy().ravel() for a, b in calls]),
        np.concatenate([np.maximum.outer(*map(iou_tolerance, call)).ravel() for call in calls]),
    )
    remark = ", with the file's exact answers" if exact else ""
    return Case(list(calls), lambda results: compare(results[0], expected, tolerance), remark)


def nms_case(calls: list[tuple[Tensor, Tensor, float]], known: Array | None = None) -> Case:
    """`known` is the indices to keep. Without it, plain PyTorch supplies the truth."""
    expected = (
        np.concatenate([plain_boxes.nms_rotated(*call).numpy() for call in calls])
        if known is None
        else known
    )

    def judge(results: Sequence[Array]) -> Verdict:
        """Right up to the first index that is out of place."""
        keep = results[0]
        common = min(len(keep), len(expected))
        agreed = int(np.logical_and.accumulate(keep[:common] == expected[:common]).sum())
        checked = max(len(keep), len(expected))
        return Verdict(checked, checked - agreed, None)

    return Case(list(calls), judge)


def _relative_case(call: tuple[Any, ...], truth: list[Tensor], undecided: Array) -> Case:
    """Errors count relative to each result's largest entry. Undecided entries don't count."""
    dtype = next(argument.dtype for argument in call if isinstance(argument, Tensor))
    # Positions that have been rounded to float32 are no better than this on a map of 200 pixels.
    tolerance = 1e-10 if dtype == torch.float64 else max(1e-4, torch.finfo(dtype).eps)
    scales = [float(tensor.abs().max()) for tensor in truth]

    def joined(arrays: Sequence[Array]) -> Array:
        parts = [a.ravel().astype(np.float64) / s for a, s in zip(arrays, scales, strict=True)]
        return np.delete(np.concatenate(parts), undecided)

    expected = joined([tensor.numpy() for tensor in truth])
    return Case([call], lambda results: compare(joined(results), expected, tolerance))


def _near_grid_lines(pixels: Tensor, truth: list[Tensor]) -> Array:
    """There the slope jumps, and rounding decides the side. The third result holds the slopes."""
    if len(truth) == 1:
        return np.zeros(0, np.int64)
    near = np.flatnonzero(((pixels - pixels.round()).abs() < 1e-4).numpy())
    return truth[0].numel() + truth[1].numel() + near


def attention_case(
    value: Tensor, shapes: Tensor, locations: Tensor, weights: Tensor, *grad_output: Tensor
) -> Case:
    """Judged against float64 grid_sample."""
    inputs = (value.double(), attention.list_levels(shapes), locations.double(), weights.double())
    truth = [attention.forward(*inputs)]
    if grad_output:
        truth += attention.backward(*inputs, *grad_output)
    undecided = _near_grid_lines(locations.double() * shapes.flip(1)[:, None] - 0.5, truth)
    return _relative_case((value, shapes, locations, weights, *grad_output), truth, undecided)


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
    return _relative_case(call, truth, _near_grid_lines(offset.double(), truth))


def model_case(model: Any, images: Tensor, remark: str) -> Case:
    """Judged against the model as it comes, in the same dtype: float64 would rank other queries."""
    call = (type(model).__name__, model.config.to_json_string(), model.state_dict(), images)
    truth = [result.double() for result in model_contenders.detect(model.to(images.dtype), images)]
    return replace(_relative_case(call, truth, np.zeros(0, np.int64)), remark=remark)
