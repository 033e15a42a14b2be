"""Seeded convolutions, and the ways to run one. Each way gives the output and five gradients."""

from dataclasses import dataclass, replace

import numpy as np
import torch

import vis4d_cuda_ops
import vis4d_ops
from vis4d_ops._ops.plain import conv as reference

NAMES = ["input", "offset", "weight", "bias", "mask"]


@dataclass
class Conv:
    input: torch.Tensor
    offset: torch.Tensor
    weight: torch.Tensor
    bias: torch.Tensor | None
    mask: torch.Tensor | None
    grad_output: torch.Tensor
    stride: tuple
    padding: tuple
    dilation: tuple

    @property
    def tensors(self):
        return [getattr(self, name) for name in NAMES]

    @property
    def geometry(self):
        return self.stride, self.padding, self.dilation

    def changed(self, change, names=(*NAMES, "grad_output")):
        given = {name: getattr(self, name) for name in names}
        return replace(self, **{name: change(t) for name, t in given.items() if t is not None})

    def legacy_sizes(self, width_first=False):
        kernel = tuple(self.weight.shape[2:])
        pairs = [pair[::-1] if width_first else pair for pair in (kernel, *self.geometry)]
        groups = self.input.shape[1] // self.weight.shape[1]
        return *sum(pairs, ()), groups, self.offset.shape[1] // (2 * kernel[0] * kernel[1])


def make(
    batch=2,
    channels=6,
    out_channels=4,
    size=(7, 9),
    kernel=(3, 2),
    stride=(1, 2),
    padding=(2, 1),
    dilation=(2, 1),
    groups=1,
    offset_groups=1,
    bias=True,
    mask=True,
    dtype=torch.float64,
):
    generator = torch.Generator().manual_seed(0)

    def normal(*shape):
        return torch.randn(shape, generator=generator, dtype=torch.float64).to(dtype)

    axes = zip(size, kernel, stride, padding, dilation, strict=True)
    out = [(n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, s, p, d in axes]
    points = offset_groups * kernel[0] * kernel[1]
    return Conv(
        normal(batch, channels, *size),
        2 * normal(batch, 2 * points, *out),
        normal(out_channels, channels // groups, *kernel),
        normal(out_channels) if bias else None,
        normal(batch, points, *out) if mask else None,
        normal(batch, out_channels, *out),
        stride,
        padding,
        dilation,
    )


def at_random(seed, **fixed):
    rng = np.random.default_rng(seed)

    def pair(low, high):
        return tuple(rng.integers(low, high + 1, 2).tolist())

    groups, offset_groups = rng.choice([1, 1, 2, 3, 8, 24], 2).tolist()
    kernel, dilation, extra = pair(1, 4), pair(1, 3), pair(0, 16)
    settings = {
        "batch": int(rng.integers(1, 4)),
        "channels": int(
            np.lcm(groups, offset_groups) * rng.choice([1, 2, 5, 16, 40])
            if max(groups, offset_groups) < 8
            else np.lcm(groups, offset_groups) * rng.integers(1, 4)
        ),
        "out_channels": groups * int(rng.choice([1, 2, 7, 8, 17])),
        "size": [d * (k - 1) + 1 + e for k, d, e in zip(kernel, dilation, extra, strict=True)],
        "bias": bool(rng.integers(2)),
        "mask": bool(rng.integers(2)),
    }
    geometry = {"kernel": kernel, "stride": pair(1, 3), "padding": pair(0, 3), "dilation": dilation}
    return make(groups=groups, offset_groups=offset_groups, **geometry, **(settings | fixed))


def through_autograd(function, conv):
    leaves = [None if t is None else t.detach().requires_grad_() for t in conv.tensors]
    output = function(*leaves[:4], *conv.geometry, leaves[4])
    output.backward(conv.grad_output.to(output.dtype))
    return [output.detach(), *(None if leaf is None else leaf.grad for leaf in leaves)]


def public(conv):
    return through_autograd(vis4d_ops.deform_conv2d, conv)


def plain(conv):
    arguments = (*conv.tensors, reference.Geometry(*conv.geometry))
    gradients = reference.backward(*arguments, conv.grad_output)
    named = zip(NAMES, conv.tensors, strict=True)
    return [
        reference.forward(*arguments),
        *(None if t is None else gradients[name].to(t.dtype) for name, t in named),
    ]


def new_targets(conv):
    """What is overwritten starts as NaN, and what is added to as zero."""
    starts = zip(conv.tensors, [0, torch.nan, 0, 0, torch.nan], strict=True)
    output = torch.full_like(conv.grad_output, torch.nan, dtype=conv.input.dtype)
    return [output, *(None if t is None else torch.full_like(t, start) for t, start in starts)]


def legacy_calls(conv, targets, scale=1.0):
    """The drop-in's calls that fill the targets: the modulated ones if there is a mask."""
    x, offset, weight, bias, mask = conv.tensors
    output, grad_x, grad_offset, grad_weight, grad_bias, grad_mask = targets
    ops, unused, grad = vis4d_cuda_ops, x.new_empty(0), conv.grad_output
    if mask is None:
        sizes = conv.legacy_sizes(width_first=True)
        return [
            (ops.deform_conv_forward, [x, weight, offset, output, unused, unused, *sizes, 32]),
            (
                ops.deform_conv_backward_input,
                [x, offset, grad, grad_x, grad_offset, weight, unused, *sizes, 32],
            ),
            (
                ops.deform_conv_backward_filter,
                [x, offset, grad, grad_weight, unused, unused, *sizes, scale, 32],
            ),
        ]
    rest = [*conv.legacy_sizes(), bias is not None]
    if bias is None:
        bias = grad_bias = x.new_empty(1, 3)
    inputs = [x, weight, bias, unused, offset, mask]
    gradients = [grad_x, grad_weight, grad_bias, grad_offset, grad_mask]
    return [
        (ops.modulated_deform_conv_forward, [*inputs, output, unused, *rest]),
        (ops.modulated_deform_conv_backward, [*inputs, unused, *gradients, grad, *rest]),
    ]


def legacy(conv, targets=None, scale=1.0):
    targets = targets or new_targets(conv)
    for function, arguments in legacy_calls(conv, targets, scale):
        assert function(*arguments) == (1 if conv.mask is None else None)
    if conv.mask is None and conv.bias is not None:  # there the caller sees to the bias
        targets[0] += conv.bias[:, None, None]
        targets[4] += conv.grad_output.sum((0, 2, 3))
    return targets
