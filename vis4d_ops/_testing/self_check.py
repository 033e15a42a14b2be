"""`vis4d-ops info --check`: each CUDA kernel beside the CPU's, on small inputs of awkward sizes."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from vis4d_ops._ops.attention import ms_deform_attn
from vis4d_ops._ops.conv import backward_into, deform_conv2d
from vis4d_ops._ops.corners import box_corners
from vis4d_ops._ops.nms import nms_3d, nms_rotated
from vis4d_ops._ops.overlap import (
    box_iou_3d,
    box_iou_rotated,
    box_iou_rotated_detached,
    box_volume_iou_3d,
    iou_loss_3d,
    iou_loss_rotated,
)

# Over each result's largest entry. For 16 bits, the two devices may round a sum either way.
_TOLERANCES = {torch.float64: 1e-9, torch.float32: 2e-5, torch.float16: 2e-3, torch.bfloat16: 2e-2}
_LEVELS = [(5, 7), (3, 2)]


class Case(NamedTuple):
    name: str
    function: Callable[..., Tensor]
    tensors: Sequence[Tensor]


class _Draw:
    def __init__(self) -> None:
        self.generator = torch.Generator().manual_seed(0)

    def between(self, low: float, high: float, *shape: int) -> Tensor:
        return torch.empty(shape, dtype=torch.float64).uniform_(low, high, generator=self.generator)

    def rectangles(self, count: int, field: float) -> Tensor:
        parts = [(0, field, 2), (1, 3, 2), (-180, 180, 1)]
        return torch.cat([self.between(low, high, count, width) for low, high, width in parts], 1)

    def needles(self, count: int) -> Tensor:
        """So thin that a pair's pose takes twice double's precision."""
        usual = torch.tensor([0, 0, 1, 1e-8, 30], dtype=torch.float64)
        spread = torch.tensor([1e-8, 1e-8, 0.5, 5e-9, 1e-6])
        return usual + spread * self.between(-1, 1, count, 5)

    def parameters(self, count: int, field: float) -> list[Tensor]:
        return [
            self.between(0, field, count, 3),
            self.between(1, 3, count, 3),
            self.between(-1, 1, count, 4),
        ]

    def solids(self, count: int, field: float) -> Tensor:
        """Every tenth is bent, so that it has to be read as a hull."""
        corners = _corners(*self.parameters(count, field))
        corners[::10] += self.between(-0.2, 0.2, *corners[::10].shape)
        return corners


def _corners(centers: Tensor, sizes: Tensor, quaternion: Tensor) -> Tensor:
    return box_corners(centers, sizes, quaternion=quaternion)


def _suppress(nms: Any, boxes: Tensor, scores: Tensor, labels: Tensor) -> Any:
    return nms(boxes, scores, 0.1, labels=labels)


def _volumes(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    volumes: Tensor = box_volume_iou_3d(boxes1, boxes2)[0]
    return volumes


def _name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _box_cases(draw: _Draw) -> Iterator[Case]:
    yield Case("box_corners", _corners, draw.parameters(131, 2))
    kinds: list[tuple[Any, ...]] = [
        (draw.rectangles, box_iou_rotated, iou_loss_rotated, nms_rotated, 150),
        (draw.solids, box_iou_3d, iou_loss_3d, nms_3d, 40),
    ]
    for boxes, iou, loss, nms, field in kinds:
        diou = partial(loss, mode="diou")
        for dtype in (torch.float64, torch.float32):
            for name, function, first in [(iou.__name__, iou, 33), (loss.__name__, diou, 131)]:
                pair = [boxes(count, 3).to(dtype) for count in (first, 131)]
                yield Case(f"{name}, {_name(dtype)}", function, pair)
        yield Case(
            nms.__name__,
            partial(_suppress, nms),
            [boxes(4200, field), draw.between(0, 1, 4200), torch.arange(4200) % 2],
        )
    yield Case("volumes", _volumes, [draw.solids(count, 3).float() for count in (33, 131)])
    yield Case("needles", box_iou_rotated_detached, [draw.needles(33), draw.needles(35)])


def _convolve(input: Tensor, offset: Tensor, weight: Tensor, bias: Tensor, mask: Tensor) -> Tensor:
    return deform_conv2d(input, offset, weight, bias, padding=1, mask=mask)


def _attend(value: Tensor, locations: Tensor, weights: Tensor) -> Tensor:
    return ms_deform_attn(value, _LEVELS, locations, weights)


def _add_to_filter(input: Tensor, offset: Tensor, slopes: Tensor, earlier: Tensor) -> Tensor:
    total = earlier.detach().clone()
    gradients = (None, None, total, None, None, 0.5, slopes)
    geometry = ((1, 1), (1, 1), (1, 1), (3, 3), 1, 1)
    backward_into(*gradients, input, offset, total, None, None, *geometry)
    return total


def _sampling_cases(draw: _Draw) -> Iterator[Case]:
    for dtype in _TOLERANCES:
        # One count that is whole loads of 16 bytes, and one that is not.
        for channels in (32, 3):
            name = f"{_name(dtype)}, {channels} channels"
            value, locations, weights = (
                draw.between(-0.2, 1.2, *shape).to(dtype)
                for shape in [(2, 41, 3, channels), (2, 37, 3, 2, 3, 2), (2, 37, 3, 2, 3)]
            )
            shapes = torch.tensor(_LEVELS)
            yield Case(
                f"ms_deform_attn, {name}", ms_deform_attn, [value, shapes, locations, weights]
            )
            sizes = [
                (2, 2 * channels, 5, 7),
                (2, 36, 5, 7),
                (4, channels, 3, 3),
                (4,),
                (2, 18, 5, 7),
            ]
            tensors = [draw.between(-2, 2, *size).to(dtype) for size in sizes]
            yield Case(f"deform_conv2d, {name}", _convolve, tensors)
    yield Case("ms_deform_attn, levels on the CPU", _attend, [value, locations, weights])
    sizes = [(2, 3, 5, 7), (2, 18, 5, 7), (2, 4, 5, 7), (4, 3, 3, 3)]
    tensors = [draw.between(-2, 2, *size).float() for size in sizes]
    yield Case("adding to a gradient", _add_to_filter, tensors)


def _outcome(case: Case, device: str) -> list[Tensor]:
    """The result, and the gradients that there are."""
    tensors = [t.detach().to(device).requires_grad_(t.is_floating_point()) for t in case.tensors]
    result = case.function(*tensors)
    results = [result]
    if result.requires_grad:
        slopes = torch.arange(result.numel()).cos().view(result.shape).to(result)
        results += torch.autograd.grad(result, [t for t in tensors if t.requires_grad], slopes)
    return [each.detach().cpu() for each in results]


def _agrees(result: Tensor, expected: Tensor) -> bool:
    if result.shape != expected.shape or not expected.is_floating_point():
        return torch.equal(result, expected)
    error = (result.double() - expected.double()).abs().max()
    return bool(error <= _TOLERANCES[expected.dtype] * expected.double().abs().max())


def _judge(case: Case) -> str:
    try:
        pairs = list(zip(_outcome(case, "cuda"), _outcome(case, "cpu"), strict=True))
    except RuntimeError as error:
        return f"FAILED: {error}"
    if not _agrees(*pairs[0]):
        return "WRONG result"
    return "ok" if all(_agrees(*pair) for pair in pairs[1:]) else "WRONG gradient"


def main() -> int:
    """Prints a line for each case. The exit status is 1 unless all agree."""
    draw, verdicts = _Draw(), []
    for case in (*_box_cases(draw), *_sampling_cases(draw)):
        verdicts.append(_judge(case))
        print(f"{case.name:40}{verdicts[-1]}", flush=True)
    print(f"{verdicts.count('ok')} of {len(verdicts)} agree with the CPU")
    return int(set(verdicts) != {"ok"})
