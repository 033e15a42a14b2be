"""InternImage's DCNv3, as attention with one level, and a query for each output pixel."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from vis4d_ops._ops.plain.precision import working_dtype

from .attention import ms_deform_attn_backward, ms_deform_attn_forward
from .outputs import check_shape

__all__ = ["dcnv3_backward", "dcnv3_forward"]

#: The release of the original whose arguments these functions take.
VERSION = "1.1"


class _Geometry(NamedTuple):
    kernel_h: int
    kernel_w: int
    stride_h: int
    stride_w: int
    pad_h: int
    pad_w: int
    dilation_h: int
    dilation_w: int
    group: int
    group_channels: int
    offset_scale: float

    def taps(self, axis: int, size: int) -> Tensor:
        """The pixel coordinate (outputs, kernel) of each tap, along y for axis 0 and x for 1."""
        kernel, stride, pad, dilation = self[axis:8:2]
        span = dilation * (kernel - 1)
        outputs = max((size + 2 * pad - span - 1) // stride + 1, 0)
        centers = (
            torch.arange(outputs, dtype=torch.float64, device="cpu") * stride - pad + span // 2
        )
        taps = torch.arange(kernel, dtype=torch.float64, device="cpu") * dilation - span // 2
        return centers[:, None] + taps * self.offset_scale


def _padded_size(input: Tensor) -> list[int]:
    """Attention divides positions by the map's size, which is exact only for a power of two.

    Otherwise a sample on a grid line, as all are while a new layer's offsets are 0, would land on
    either side of it, and get that side's gradient.
    """
    return [1 << max(size - 1, 0).bit_length() for size in input.shape[1:3]]


def _as_attention(
    function: str, input: Tensor, offset: Tensor, mask: Tensor, g: _Geometry, remove_center: int
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    for name, count in zip(g._fields[:10], g, strict=False):
        if count < (least := 0 if name.startswith("pad") else 1):
            raise RuntimeError(f"{function}: {name} must be at least {least}, got {count}")
    check_shape(function, "input", input, *"BHW", g.group * g.group_channels)
    batch, height, width, _ = input.shape
    ys, xs = g.taps(0, height), g.taps(1, width)
    # The kernel's columns are the outer loop over its taps.
    taps = [(x, y) for x in range(g.kernel_w) for y in range(g.kernel_h)]
    if remove_center:
        taps.remove((g.kernel_w // 2, g.kernel_h // 2))
    check_shape(function, "offset", offset, batch, len(ys), len(xs), g.group * len(taps) * 2)
    check_shape(function, "mask", mask, batch, len(ys), len(xs), g.group * len(taps))

    rows, columns = _padded_size(input)
    dtype = working_dtype(input, offset)
    xs = ((xs[:, [x for x, _ in taps]] + 0.5) / columns).to(dtype).to(offset.device)
    ys = ((ys[:, [y for _, y in taps]] + 0.5) / rows).to(dtype).to(offset.device)
    grid = torch.stack(torch.broadcast_tensors(xs[None], ys[:, None]), 3).flatten(0, 1)
    samples = (batch, len(grid), g.group, 1, len(taps))
    scales = grid.new_tensor([g.offset_scale / columns, g.offset_scale / rows])
    padded = torch.nn.functional.pad(input, (0, 0, 0, columns - width, 0, rows - height))
    return (
        padded.reshape(batch, rows * columns, g.group, g.group_channels),
        torch.tensor([[rows, columns]], device="cpu"),
        torch.tensor([0], device="cpu"),
        torch.addcmul(grid[:, None, None], offset.reshape(*samples, 2).to(dtype), scales),
        mask.reshape(samples),
    )


@torch.no_grad()
def dcnv3_forward(input: Tensor, offset: Tensor, mask: Tensor, *settings: Any) -> Tensor:
    """`settings` are the fields of `_Geometry`, `im2col_step`, and optionally `remove_center`."""
    geometry, remove_center = _Geometry(*settings[:11]), any(settings[12:])
    inputs = _as_attention("dcnv3_forward", input, offset, mask, geometry, remove_center)
    return ms_deform_attn_forward(*inputs, 1).view(*offset.shape[:3], input.shape[3])


@torch.no_grad()
def dcnv3_backward(input: Tensor, offset: Tensor, mask: Tensor, *settings: Any) -> list[Tensor]:
    """As `dcnv3_forward`, with the output's gradient before `im2col_step`."""
    geometry, grad_output = _Geometry(*settings[:11]), settings[11]
    inputs = _as_attention("dcnv3_backward", input, offset, mask, geometry, any(settings[13:]))
    check_shape("dcnv3_backward", "grad_output", grad_output, *offset.shape[:3], input.shape[3])
    by_value, by_location, by_weight = ms_deform_attn_backward(
        *inputs, grad_output.flatten(1, 2), 1
    )
    (rows, columns), (batch, height, width, channels) = _padded_size(input), input.shape
    scales = by_location.new_tensor([geometry.offset_scale / columns, geometry.offset_scale / rows])
    return [
        by_value.view(batch, rows, columns, channels)[:, :height, :width].contiguous(),
        (by_location * scales).view(offset.shape).to(offset.dtype),
        by_weight.view(mask.shape),
    ]
