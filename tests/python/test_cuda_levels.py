"""Attention's level tables on a GPU: wrong ones are refused, and right ones seldom waited for."""

from contextlib import contextmanager
from unittest.mock import patch

import pytest
import torch
from devices import CUDA_KEYS, needs_emulation, operators_on
from inputs import attention_inputs

from vis4d_ops._ops import level_tables
from vis4d_ops._ops.attention import shapes_tensor
from vis4d_ops._runtime import cuda

pytestmark = needs_emulation

OUTSIDE = "must keep each level within the .* pixels of value"


class Attention:
    """Calls the CUDA kernels with the very same tensors, as a model does, and counts the waits."""

    def __init__(self):
        self.value, self.shapes, self.starts, *self.samples, self.grad = attention_inputs()
        self.waits = 0

    def forward(self):
        inputs = self.value, self.shapes, self.starts, *self.samples
        return torch.ops.vis4d.ms_deform_attn.default.redispatch(CUDA_KEYS, *inputs)

    def backward(self):
        inputs = self.value, self.shapes, self.starts, *self.samples, self.grad
        return torch.ops.vis4d.ms_deform_attn_backward.default.redispatch(CUDA_KEYS, *inputs)


@contextmanager
def on_gpu():
    attention, real = Attention(), level_tables.check

    def check(*arguments):
        attention.waits += 1
        real(*arguments)

    with operators_on("emulated"):
        first = Attention()  # The kernels' first use has tables of its own.
        first.forward(), first.backward()
        with patch.object(level_tables, "check", check):
            yield attention


def test_one_wait_serves_every_layer_and_both_passes():
    with on_gpu() as attention:
        for _ in range(3):
            attention.forward(), attention.backward()
            attention.shapes = attention.shapes.detach()  # As reentrant checkpointing does.
    assert attention.waits == 1


def test_a_new_table_is_never_taken_for_a_freed_one():
    with on_gpu() as attention:
        right = attention.shapes
        for _ in range(level_tables._MOST_REMEMBERED + 9):
            attention.shapes = right.clone()
            attention.forward()
            del attention.shapes
            attention.shapes = right + 1
            with pytest.raises(RuntimeError, match=OUTSIDE):
                attention.forward()
    assert len(level_tables._passed) <= level_tables._MOST_REMEMBERED


@pytest.mark.parametrize("direction", ["forward", "backward"])
@pytest.mark.parametrize(
    "change",
    [
        lambda a: setattr(a, "shapes", a.shapes + 1),
        lambda a: setattr(a, "starts", a.starts + 1),
        lambda a: setattr(a, "value", a.value[:, :-1]),
        lambda a: a.shapes.add_(1),
        lambda a: a.starts[1:].add_(1),
    ],
)
def test_a_table_that_becomes_wrong_is_refused_at_once(change, direction):
    with on_gpu() as attention:
        attention.forward()
        change(attention)
        for _ in range(2):
            with pytest.raises(RuntimeError, match=OUTSIDE + r".* for level \d$"):
                getattr(attention, direction)()


@pytest.mark.parametrize("how", ["captured", "changed unseen", "stacked from scalars"])
def test_what_cannot_be_waited_for_fails_the_next_call(how):
    with on_gpu() as attention:
        right = attention.shapes.clone()
        expected = attention.forward()
        if how == "captured":
            attention.shapes = right + 9
        elif how == "changed unseen":
            attention.shapes.data.add_(9)
        else:
            attention.shapes, attention.starts = shapes_tensor([*map(tuple, right + 9)]), None
        with patch.object(cuda, "is_capturing", return_value=how == "captured"):
            assert attention.forward().isnan().all()
        assert attention.waits == 1
        attention.shapes = right
        with pytest.raises(RuntimeError, match=OUTSIDE + ".* for level 0 in an earlier call"):
            attention.forward()
        assert torch.equal(attention.forward(), expected)
