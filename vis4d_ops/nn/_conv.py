"""Deformable convolution as a layer."""

import math
from typing import Optional

import torch
import torch.fx
from torch import Tensor
from torch.jit import is_scripting  # type: ignore[attr-defined, unused-ignore]

from vis4d_ops._ops.conv import Pair, deform_conv2d, pair


class DeformConv2d(torch.nn.Module):
    """`deform_conv2d` with its own weight and bias.

    It takes the arguments of torchvision's module and loads its state dicts.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Pair,
        stride: Pair = 1,
        padding: Pair = 0,
        dilation: Pair = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        super().__init__()
        if groups < 1 or in_channels % groups or out_channels % groups:
            # A ValueError, as torchvision's and torch's modules raise.
            raise ValueError(
                f"groups must divide in_channels, {in_channels}, "
                f"and out_channels, {out_channels}, got {groups}"
            )
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size = pair("kernel_size", kernel_size)
        self.stride = pair("stride", stride)
        self.padding = pair("padding", padding)
        self.dilation = pair("dilation", dilation)
        self.weight = torch.nn.Parameter(
            torch.empty(out_channels, in_channels // groups, *self.kernel_size)
        )
        self.bias: torch.nn.Parameter | None
        self.register_parameter(
            "bias", torch.nn.Parameter(torch.empty(out_channels)) if bias else None
        )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Uniform within 1 / sqrt(fan-in), as for `torch.nn.Conv2d`."""
        bound = 1 / math.sqrt(max(math.prod(self.weight.shape[1:]), 1))
        for parameter in (self.weight, self.bias):
            if parameter is not None:
                torch.nn.init.uniform_(parameter, -bound, bound)

    # The FX of torch 2.4 fails on an annotation that is written with `|`.
    def forward(self, input: Tensor, offset: Tensor, mask: Optional[Tensor] = None) -> Tensor:  # noqa: UP045
        # deform_conv2d would accept a multiple of in_channels, and infer more groups from it.
        if is_scripting():
            assert input.shape[1] == self.in_channels, "DeformConv2d: wrong channels in input"
        else:
            input = _with_channels(input, self.in_channels)
        return deform_conv2d(
            input, offset, self.weight, self.bias, self.stride, self.padding, self.dilation, mask
        )

    def extra_repr(self) -> str:
        settings = ("kernel_size", "stride", "padding", "dilation", "groups")
        named = ", ".join(f"{name}={getattr(self, name)}" for name in settings)
        return f"{self.in_channels}, {self.out_channels}, {named}, bias={self.bias is not None}"


@torch.fx.wrap
def _with_channels(input: Tensor, channels: int) -> Tensor:
    if input.dim() == 4 and input.shape[1] != channels:
        raise RuntimeError(
            f"DeformConv2d: input must have {channels} channels, got shape {list(input.shape)}"
        )
    return input
