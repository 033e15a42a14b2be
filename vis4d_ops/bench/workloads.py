"""The named workloads. All are seeded, so every run and every contender gets the same inputs."""

import itertools
import math
from functools import partial
from importlib.util import find_spec

import numpy as np
import torch

from .box_workloads import BOX_WORKLOADS
from .cases import Case, Workload, attention_case, both_ways, conv_case, to_tensor
from .remote import onnx_contenders

_ENCODER_LEVELS = [(100, 167), (50, 84), (25, 42), (13, 21)]
_DECODER_LEVELS = [(28, 37)] * 4
_HEADS, _CHANNELS, _POINTS, _SCATTER_PIXELS = 8, 32, 4, 2


def _attention(
    levels: list[tuple[int, int]],
    batch: int,
    queries: int | None,
    backward: bool,
    dtype: torch.dtype,
) -> Case:
    """Queries lie anywhere, or with None, one on each pixel."""
    rng = np.random.default_rng(0)
    pixel_centres = [
        ((x + 0.5) / w, (y + 0.5) / h)
        for h, w in levels
        for y, x in itertools.product(range(h), range(w))
    ]
    centres = (
        np.array([pixel_centres] * batch) if queries is None else rng.random((batch, queries, 2))
    )
    samples = (*centres.shape[:2], _HEADS, len(levels), _POINTS)
    offsets = _SCATTER_PIXELS * rng.normal(size=(*samples, 2)) / np.array(levels)[:, None, ::-1]
    weights = np.exp(rng.normal(size=samples))
    grad_output = [rng.normal(size=(*samples[:2], _HEADS * _CHANNELS))] if backward else []
    return attention_case(
        to_tensor(rng.normal(size=(batch, len(pixel_centres), _HEADS, _CHANNELS)), dtype),
        torch.tensor(levels),
        to_tensor(centres[:, :, None, None, None] + offsets, dtype),
        to_tensor(weights / weights.sum((3, 4), keepdims=True), dtype),
        *(to_tensor(grad, dtype) for grad in grad_output),
    )


def _convolution(
    shape: tuple[int, int, int, int], groups: int, backward: bool, dtype: torch.dtype
) -> Case:
    """3x3 and modulated, with as many channels out as in."""
    rng = np.random.default_rng(0)
    batch, channels, height, width = shape
    arrays = [
        rng.normal(size=shape),
        _SCATTER_PIXELS * rng.normal(size=(batch, 18, height, width)),
        rng.normal(size=(channels, channels // groups, 3, 3)) / math.sqrt(9 * channels / groups),
        rng.normal(size=channels),
        rng.random((batch, 9, height, width)),
        *([rng.normal(size=shape)] if backward else []),
    ]
    return conv_case(*(to_tensor(array, dtype) for array in arrays))


WORKLOADS = [
    *BOX_WORKLOADS,
    *both_ways(
        "attention-encoder",
        "ms_deform_attn",
        "four levels from 100x167, a query per pixel",
        partial(_attention, _ENCODER_LEVELS, 1, None),
        quick=False,
    ),
    *both_ways(
        "attention-decoder",
        "ms_deform_attn",
        "batch 5, four 28x37 levels, 900 queries",
        partial(_attention, _DECODER_LEVELS, 5, 900),
        quick=True,
    ),
    Workload(
        "onnx-attention-encoder",
        onnx_contenders.ENTRY,
        "the encoder's attention as an exported model, in ONNX Runtime",
        partial(_attention, _ENCODER_LEVELS, 1, None, False),
        by_default=all(map(find_spec, ["onnxscript", "onnxruntime"]))
        and torch.__version__ >= "2.8",
    ),
    *(
        workload
        for name, shape, groups in [
            ("256", (1, 256, 50, 84), 1),
            ("64", (1, 64, 128, 128), 1),
            ("512", (1, 512, 25, 42), 1),
            ("batch", (8, 128, 32, 32), 1),
            ("grouped", (1, 256, 50, 84), 32),
        ]
        for workload in both_ways(
            f"conv-{name}",
            "deform_conv2d",
            "batch {}, {} channels, {}x{}".format(*shape)
            + (f", {groups} groups" if groups > 1 else ""),
            partial(_convolution, shape, groups),
            quick=name == "256",
        )
    ),
]
