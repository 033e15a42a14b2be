"""SECOND's backbone, built from any module that has the names of `spconv.pytorch`."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .entries import Call, Entries, Untimed

ENTRY = "sparse_conv"


class Layer(NamedTuple):
    channels: int
    #: Submanifold layers have one, and share their neighbours by it.
    key: str | None
    kernel_size: tuple[int, ...] = (3, 3, 3)
    stride: tuple[int, ...] = (2, 2, 2)
    padding: tuple[int, ...] = (1, 1, 1)


LAYERS = [
    *[Layer(16, "first")] * 2,
    Layer(32, None),
    *[Layer(32, "second")] * 2,
    Layer(64, None),
    *[Layer(64, "third")] * 2,
    Layer(64, None, padding=(0, 1, 1)),
    *[Layer(64, "fourth")] * 2,
    Layer(128, None, (3, 1, 1), (2, 1, 1), (0, 0, 0)),
]


def _backbone(module: Any, weights: list[Tensor], has_relu: bool) -> Any:
    layers = []
    for index, layer in enumerate(LAYERS):
        sizes = weights[index].shape[-1], layer.channels, layer.kernel_size
        if layer.key:
            conv = module.SubMConv3d(*sizes, bias=False, indice_key=layer.key)
        else:
            conv = module.SparseConv3d(*sizes, layer.stride, layer.padding, bias=False)
        conv.weight = torch.nn.Parameter(weights[index])
        norm = torch.nn.BatchNorm1d(layer.channels, eps=1e-30, affine=False).to(weights[index])
        layers += [conv, norm, *[torch.nn.ReLU()] * has_relu]
    return module.SparseSequential(*layers).eval()


def _in_ascending_order(output: Any) -> tuple[Tensor, Tensor]:
    order = torch.from_numpy(np.lexsort(output.indices.cpu().numpy().T[::-1]))
    return output.features[order], output.indices[order]


def entries(module: Any, trains: bool) -> Entries:
    def forward(features: Tensor, indices: Tensor, shape: list[int], *weights: Tensor) -> Call:
        model = _backbone(module, list(weights), True)

        @torch.no_grad()
        def call() -> Untimed:
            output = model(module.SparseConvTensor(features, indices, shape, 1))
            return Untimed(_in_ascending_order, output)

        return call

    def with_backward(features: Tensor, indices: Tensor, shape: list[int], *rest: Tensor) -> Call:
        model = _backbone(module, list(rest[:-1]), False)

        def call() -> tuple[Tensor, ...]:
            output = model(module.SparseConvTensor(features, indices, shape, 1)).features
            return (output, *torch.autograd.grad(output, list(model.parameters()), rest[-1]))

        return call

    return {ENTRY: forward, f"{ENTRY}+backward": with_backward} if trains else {ENTRY: forward}
