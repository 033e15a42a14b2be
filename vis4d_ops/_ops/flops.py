"""Formulas for torch's FlopCounterMode. As for torch's own operators, a multiply-add counts as 2.

The box operators have none, because their work depends on where the boxes are.
"""

import math
import sys
from collections.abc import Sequence
from typing import Any

import torch

from vis4d_ops._runtime.import_watcher import ImportWatcher

from . import attention, conv  # noqa: F401 - They define the operators.

Shape = Sequence[int]

_COUNTER = "torch.utils.flop_counter"
#: A bilinear sample of one channel takes four multiply-adds.
_SAMPLE = 2 * 4


def _attention_flops(
    value: Shape, _shapes: Any, _starts: Any, _locations: Any, weights: Shape
) -> int:
    return _SAMPLE * math.prod(weights) * value[3]


def _conv_steps(input: Shape, offset: Shape, weight: Shape) -> tuple[int, int]:
    """The FLOPs of the sampling, and of the matrix product."""
    pixels = offset[0] * offset[2] * offset[3]
    return _SAMPLE * pixels * input[1] * weight[2] * weight[3], 2 * pixels * math.prod(weight)


def _conv_backward(wanted: Sequence[bool], input: Shape, offset: Shape, weight: Shape) -> int:
    sampling, product = _conv_steps(input, offset, weight)
    by_input, by_places, by_weight = wanted[0], wanted[1] or wanted[4], wanted[2]
    products = (by_input or by_places) + by_weight
    return products * product + (by_input + by_places + by_weight) * sampling


def _register(_name: str, counter: Any) -> None:
    formulas = {
        "ms_deform_attn": lambda *a, **_: _attention_flops(*a),
        # Each sample is taken again, and its gradient is spread over its pixels.
        "ms_deform_attn_backward": lambda *a, **_: 2 * _attention_flops(*a[:5]),
        "deform_conv2d": lambda *a, **_: sum(_conv_steps(*a[:3])),
        "deform_conv2d_into": lambda *a, **_: sum(_conv_steps(*a[1:4])),
        "deform_conv2d_backward": lambda *a, **_: _conv_backward(*a[1:5]),
        "deform_conv2d_backward_into": lambda *a, **_: _conv_backward(
            [target is not None for target in a[:5]], *a[7:10]
        ),
    }
    for name, formula in formulas.items():
        # torch 2.4's register_flop_formula uses a key that the counter never looks up.
        counter.flop_registry[getattr(torch.ops.vis4d, name)] = counter.shape_wrapper(formula)


def register() -> None:
    """Registers the formulas once something imports the counter, which takes most of a second."""
    if _COUNTER in sys.modules:
        _register(_COUNTER, sys.modules[_COUNTER])
    else:
        sys.meta_path.insert(0, ImportWatcher(lambda name: name == _COUNTER, _register))
