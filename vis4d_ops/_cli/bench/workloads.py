"""The named workloads. All are seeded, so every run and every contender gets the same inputs."""

import itertools
import math
from dataclasses import replace
from functools import partial
from importlib.util import find_spec

import numpy as np
import torch

from vis4d_ops._testing.cases import CASES

from .box_workloads import BOX_WORKLOADS
from .cases import (
    Case,
    Workload,
    attention_case,
    both_ways,
    conv_case,
    listed_case,
    roi_case,
    to_tensor,
)
from .cliff_workloads import CLIFF_WORKLOADS
from .point_workloads import point_workloads
from .remote import onnx_contenders
from .remote.contenders import CONV2D, TEST_CASE, TORCH_MS_DEFORM_ATTN, TORCHVISION
from .sampled_cases import large_attention_case
from .scans import Scans
from .sparse_workloads import sparse_workloads

_ENCODER_LEVELS = [(100, 167), (50, 84), (25, 42), (13, 21)]
_DECODER_LEVELS = [(28, 37)] * 4
_BEVFORMER_LEVELS = [(116, 200), (58, 100), (29, 50), (15, 25)]
_HEADS, _CHANNELS, _POINTS, _SCATTER_PIXELS = 8, 32, 4, 2


def _attention(
    levels: list[tuple[int, int]],
    batch: int,
    queries: int | None,
    backward: bool,
    dtype: torch.dtype,
    channels: int = _CHANNELS,
) -> Case:
    """The queries are at random positions. If their number is None, each pixel has one."""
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
    grad_output = [rng.normal(size=(*samples[:2], _HEADS * channels))] if backward else []
    return attention_case(
        to_tensor(rng.normal(size=(batch, len(pixel_centres), _HEADS, channels)), dtype),
        torch.tensor(levels),
        to_tensor(centres[:, :, None, None, None] + offsets, dtype),
        to_tensor(weights / weights.sum((3, 4), keepdims=True), dtype),
        *(to_tensor(grad, dtype) for grad in grad_output),
    )


def _bevformer(backward: bool, dtype: torch.dtype) -> Case:
    """Six cameras see pillars, each sampled twice at four heights. Near ones exceed the image."""
    generator = torch.Generator().manual_seed(0)
    normal, uniform = (partial(draw, generator=generator) for draw in (torch.randn, torch.rand))
    levels = torch.tensor(_BEVFORMER_LEVELS)
    batch, queries, _, _, _ = samples = (6, 9600, _HEADS, len(levels), 8)
    bearings, distances = uniform(batch, queries, 1, 1, 1), 36 ** uniform(batch, queries, 1, 1, 1)
    locations = normal(*samples, 2) * (_SCATTER_PIXELS / levels.flip(1)[:, None])
    locations[..., 0] += bearings
    locations[..., 1] += 0.5 + torch.linspace(4.3, -2.8, 4).repeat(2) / distances
    return large_attention_case(
        normal(batch, int(levels.prod(1).sum()), _HEADS, _CHANNELS).to(dtype),
        levels,
        locations.to(dtype),
        normal(samples).flatten(3).softmax(3).view(samples).to(dtype),
        *([normal(batch, queries, _HEADS * _CHANNELS).to(dtype)] if backward else []),
    )


def _convolution(
    shape: tuple[int, int, int, int],
    groups: int,
    backward: bool,
    dtype: torch.dtype,
    layout: torch.memory_format = torch.contiguous_format,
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
    tensors = (to_tensor(array, dtype) for array in arrays)
    return conv_case(*(t.contiguous(memory_format=layout) if t.dim() == 4 else t for t in tensors))


def _rotated_rois(backward: bool, dtype: torch.dtype) -> Case:
    """The stride-8 map of an image of 1,024 x 1,024, and boxes with sides of 30 to 300 pixels."""
    rng, count, channels = np.random.default_rng(0), 1000, 256
    centres, sides = rng.uniform(0, 1024, (count, 2)), 30 * 10 ** rng.random((count, 2))
    arrays = [
        rng.normal(size=(1, channels, 128, 128)),
        np.hstack([np.zeros((count, 1)), centres, sides, rng.uniform(-1.57, 1.57, (count, 1))]),
        *([rng.normal(size=(count, channels, 7, 7))] if backward else []),
    ]
    return roi_case(*(to_tensor(array, dtype) for array in arrays))


WORKLOADS = [
    *BOX_WORKLOADS,
    *CLIFF_WORKLOADS,
    *both_ways(
        "attention-encoder",
        "ms_deform_attn",
        "four levels from 100x167, a query per pixel",
        partial(_attention, _ENCODER_LEVELS, 1, None),
    ),
    *both_ways(
        "attention-decoder",
        "ms_deform_attn",
        "batch 5, four 28x37 levels, 900 queries",
        partial(_attention, _DECODER_LEVELS, 5, 900),
        quick=True,
    ),
    *both_ways(
        "attention-bevformer",
        "ms_deform_attn",
        "batch 6, four levels from 116x200, 9,600 queries, 8 points, a third off the map",
        _bevformer,
        peers=(TORCH_MS_DEFORM_ATTN,),
    ),
    *(
        workload
        for channels in (16, 64)
        for workload in both_ways(
            f"attention-{channels}",
            "ms_deform_attn",
            f"the encoder with {channels} channels a head",
            partial(_attention, _ENCODER_LEVELS, 1, None, channels=channels),
            peers=(TORCH_MS_DEFORM_ATTN,),
        )
    ),
    *both_ways(
        "attention-bfloat16",
        "ms_deform_attn",
        "the encoder",
        partial(_attention, _ENCODER_LEVELS, 1, None),
        peers=(),
        dtype=torch.bfloat16,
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
        # With backward, each peer takes seconds a call.
        replace(workload, peers=(CONV2D,)) if workload.backward and name != "256" else workload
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
    *both_ways(
        "conv-bfloat16",
        "deform_conv2d",
        "batch 1, 256 channels, 50x84",
        partial(_convolution, (1, 256, 50, 84), 1),
        peers=(CONV2D,),
        dtype=torch.bfloat16,
    ),
    *both_ways(
        "conv-float16",
        "deform_conv2d",
        "batch 1, 256 channels, 50x84",
        partial(_convolution, (1, 256, 50, 84), 1),
        peers=(CONV2D, TORCHVISION),
        by_default=False,  # It is for GPUs. On a CPU, the peers take very long in float16.
        dtype=torch.float16,
    ),
    *both_ways(
        "conv-channels-last",
        "deform_conv2d",
        "batch 1, 256 channels, 50x84, all tensors channels-last",
        partial(_convolution, (1, 256, 50, 84), 1, layout=torch.channels_last),
        peers=(CONV2D,),
    ),
    *both_ways(
        "roi-align",
        "roi_align_rotated",
        "1,000 rotated RoIs, 7x7 bins of 2x2 samples, 256 channels, 128x128",
        _rotated_rois,
    ),
    *point_workloads(Scans()),
    *sparse_workloads(Scans()),
]
WORKLOADS += [
    Workload(
        name,
        TEST_CASE,
        "the tests' inputs; forward",
        partial(listed_case, name),
        by_default=False,
        dtype=case.dtypes[0],
    )
    for name, case in CASES.items()
    if name not in {workload.operator for workload in WORKLOADS}
]
