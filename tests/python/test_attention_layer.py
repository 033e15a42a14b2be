import pickle
import re

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

from vis4d_ops._ops.attention import shapes_tensor
from vis4d_ops._testing.cases import outcome
from vis4d_ops.nn import MultiScaleDeformableAttention
from vis4d_ops.nn._attention import _moved

SHAPES = [(6, 8), (3, 4), (2, 2)]


def randomised(layer):
    torch.manual_seed(0)
    for parameter in layer.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    return layer


def arguments(numbers=2, dtype=torch.float32, queries=5):
    torch.manual_seed(1)
    shapes = torch.tensor(SHAPES)
    return [
        torch.randn(2, queries, 32, dtype=dtype, requires_grad=True),
        torch.rand(2, queries, 3, numbers, dtype=dtype, requires_grad=True),
        torch.randn(2, 64, 32, dtype=dtype, requires_grad=True),
        shapes,
        torch.tensor([0, 48, 60]),
        torch.rand(2, 64) < 0.2,
    ]


@pytest.mark.parametrize("numbers", [2, 4])
@pytest.mark.usefixtures("device")
def test_it_loads_and_matches_deformable_detr(numbers):
    original = pytest.importorskip("vis4d.op.layer.ms_deform_attn").MSDeformAttention(32, 3, 4, 2)
    layer = MultiScaleDeformableAttention(32, 3, 4, 2)
    torch.testing.assert_close(layer.sampling_offsets.bias, original.sampling_offsets.bias)
    layer.double().load_state_dict(randomised(original.double()).state_dict())
    results = [outcome(each, arguments(numbers, torch.float64)) for each in (layer, original)]
    torch.testing.assert_close(*results, rtol=0, atol=1e-11)


@pytest.mark.usefixtures("device")
def test_lists_and_shared_reference_points():
    layer = randomised(MultiScaleDeformableAttention(32, 3, 4, 2))
    query, references, pixels, shapes, starts, _ = arguments()
    shared = references[:1, :, :1]
    expected = layer(query, shared.expand_as(references), pixels, shapes, starts)
    assert torch.equal(layer(query, shared, pixels, SHAPES), expected)
    assert torch.equal(layer(query, shared, pixels, shapes.numpy()), expected)
    assert layer(query[:, :0], references[:, :0], pixels, SHAPES).shape == (2, 0, 32)


@pytest.mark.usefixtures("device")
def test_positions_stay_exact_in_bfloat16():
    layer = MultiScaleDeformableAttention(8, 1, 1, 1)
    pixels, query = torch.randn(1, 1000, 8), torch.zeros(1, 1, 8)
    inputs = (query, torch.tensor([[[[0.75, 0.5]]]]), pixels, [(1, 1000)])
    expected = layer(*inputs)
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(layer(*inputs), expected.bfloat16(), rtol=0, atol=0.05)
    result = layer.bfloat16()(*(tensor.bfloat16() for tensor in inputs[:3]), inputs[3])
    torch.testing.assert_close(result, expected.bfloat16(), rtol=0, atol=0.05)


def assert_alike(copy, layer):
    torch.testing.assert_close(*(outcome(each, arguments(queries=7)) for each in (copy, layer)))


def test_it_compiles_and_pickles(fresh_compiler):
    layer = randomised(MultiScaleDeformableAttention(32, 3, 4, 2))
    assert_alike(torch.compile(layer, backend="aot_eager", fullgraph=True, dynamic=True), layer)
    stored = pickle.dumps(layer)
    assert b"nn._attention" not in stored
    assert_alike(pickle.loads(stored), layer)


def test_it_traces(jit_trace):
    layer = randomised(MultiScaleDeformableAttention(32, 3, 4, 2))
    assert_alike(jit_trace(layer, tuple(arguments())), layer)


@pytest.mark.parametrize(
    ("index", "shape", "message"),
    [
        (0, (2, 5, 31), "query must have shape (B, Q, 32), got (2, 5, 31)"),
        (1, (2, 5, 3, 3), "reference_points must have shape (2, 5, 3, 2 or 4), got (2, 5, 3, 3)"),
        (1, (2, 5, 2), "reference_points must have shape"),
        (2, (64, 2, 32), "input_flatten must have shape (2, S, 32), got (64, 2, 32)"),
        (3, (1, 2), "input_spatial_shapes must have shape (3, 2), got (1, 2)"),
        (5, (2, 1), "input_padding_mask must have shape (2, 64), got (2, 1)"),
    ],
)
def test_wrong_shapes(index, shape, message):
    inputs = arguments()
    inputs[index] = inputs[index].new_ones(shape)
    with pytest.raises(RuntimeError, match=re.escape(message)):
        MultiScaleDeformableAttention(32, 3, 4, 2)(*inputs)


def test_heads_must_divide_the_width():
    with pytest.raises(ValueError, match="n_heads must divide d_model, got d_model=30"):
        MultiScaleDeformableAttention(30)


@pytest.mark.parametrize("on_gpu", [False, True])
def test_the_levels_are_never_copied_to_or_from_a_gpu(on_gpu):
    """Such a copy waits for the GPU."""

    class NoCopies(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, arguments=(), options=None):
            result = operator(*arguments, **(options or {}))
            assert "copy" not in operator.name() or result.device == arguments[0].device
            return result

    with FakeTensorMode(), torch.no_grad():
        side = torch.empty((), dtype=torch.int64, device="cuda")
        with NoCopies():
            shapes = shapes_tensor([(side if on_gpu else 5, 7), (3, 2)])
            moved = _moved(shapes, side.device)
    assert (shapes.is_cuda, moved.is_cuda, moved.shape) == (on_gpu, True, (2, 2))
