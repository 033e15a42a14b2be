"""Versions of our functions in the subset of Python that TorchScript can compile."""

import torch
from torch import Tensor
from torch.jit.annotations import BroadcastingList2


def deform_conv2d(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: BroadcastingList2[int] = 1,
    padding: BroadcastingList2[int] = 0,
    dilation: BroadcastingList2[int] = 1,
    mask: Tensor | None = None,
) -> Tensor:
    output: Tensor = torch.ops.vis4d.deform_conv2d(
        input, offset, weight, bias, mask, stride, padding, dilation
    )
    return output
