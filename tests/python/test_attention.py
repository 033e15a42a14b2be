"""Both attention paths against float64 grid_sample."""

import numpy as np
import pytest
import torch
from inputs import FLOATS, attention_inputs, scrambled
from torch.utils._python_dispatch import TorchDispatchMode

import vis4d_cuda_ops
import vis4d_ops
from vis4d_ops._ops.plain import attention as reference

pytestmark = pytest.mark.usefixtures("device")


def kernel(*inputs):
    return [
        vis4d_cuda_ops.ms_deform_attn_forward(*inputs[:5], 64),
        *vis4d_cuda_ops.ms_deform_attn_backward(*inputs, 64),
    ]


def plain(value, shapes, starts, locations, weights, grad_output):
    inputs = (value, reference.list_levels(shapes, starts), locations, weights)
    return [reference.forward(*inputs), *reference.backward(*inputs, grad_output)]


class LikeAnOlderMacOrXpu(TorchDispatchMode):
    """It has no backward pass for grid_sample, and no float64 unless that is allowed."""

    def __init__(self, has_float64):
        super().__init__()
        self.has_float64 = has_float64

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        if "grid_sampler_2d_backward" in operator.name():
            raise NotImplementedError(operator.name())
        result = operator(*arguments, **(keywords or {}))
        assert self.has_float64 or getattr(result, "dtype", None) != torch.float64
        return result


def plain_with_little(*inputs):
    with LikeAnOlderMacOrXpu(any(tensor.dtype == torch.float64 for tensor in inputs)):
        return plain(*inputs)


def truth(value, shapes, starts, locations, weights, grad_output):
    leaves = [tensor.detach().double().requires_grad_() for tensor in (value, locations, weights)]
    value, locations, weights = leaves
    batch, _, heads, channels = value.shape
    output = 0
    for level, ((h, w), start) in enumerate(zip(shapes.tolist(), starts.tolist(), strict=True)):
        maps = value[:, start : start + h * w].permute(0, 2, 3, 1).reshape(-1, channels, h, w)
        grid = 2 * locations[:, :, :, level].transpose(1, 2).flatten(0, 1) - 1
        samples = torch.nn.functional.grid_sample(maps, grid, align_corners=False)
        samples = samples.unflatten(0, (batch, heads))
        output = output + torch.einsum("bhcqp,bqhp->bqhc", samples, weights[:, :, :, level])
    output = output.flatten(2)
    return [output.detach(), *torch.autograd.grad(output, leaves, grad_output.double())]


def assert_right(path, inputs):
    sources = [inputs[0], inputs[0], inputs[3], inputs[4]]
    for result, expected, source in zip(path(*inputs), truth(*inputs), sources, strict=True):
        assert result.dtype == source.dtype
        assert result.is_contiguous()
        # One rounding to the result's dtype, after arithmetic in float32 or float64.
        noise = 1e-13 if source.dtype == torch.float64 else 1e-5
        torch.testing.assert_close(
            result.double(),
            expected,
            rtol=torch.finfo(source.dtype).eps,
            atol=noise * float(expected.abs().max()),
        )


each_path = pytest.mark.parametrize("path", [kernel, plain, plain_with_little])


@each_path
@pytest.mark.parametrize("seed", range(40))
def test_random_sizes(path, seed):
    rng = np.random.default_rng(seed)
    inputs = attention_inputs(
        shapes=rng.integers(1, 14, (rng.integers(1, 7), 2)).tolist(),
        batch=rng.integers(1, 4),
        queries=rng.choice([1, 7, 150]),
        heads=rng.integers(1, 9),
        channels=rng.choice([1, 3, 8, 16, 30, 32, 64, 71, 257]),
        points=rng.choice([1, 2, 3, 4, 8, 19]),
        dtype=FLOATS[seed % 2],
    )
    assert_right(path, inputs)


@each_path
@pytest.mark.parametrize("value_dtype", FLOATS)
@pytest.mark.parametrize("sample_dtype", FLOATS)
@pytest.mark.parametrize("queries", [2, 300])
def test_dtypes_and_their_mixtures(path, value_dtype, sample_dtype, queries):
    inputs = attention_inputs([(4, 32), (8, 8)], queries=queries, channels=19, points=4)
    for index, dtype in [(0, value_dtype), (3, sample_dtype), (4, sample_dtype), (5, value_dtype)]:
        inputs[index] = inputs[index].to(dtype)
    # Short locations can be exactly one pixel outside, where grid_sample has a slope.
    inputs[3][inputs[3] * inputs[1].flip(1)[:, None] == -0.5] = 0
    with torch.autocast("cpu"):
        assert_right(path, inputs)


def test_float32_loses_no_digits_on_a_wide_map():
    assert_right(kernel, attention_inputs([(2, 300_000)], batch=1, queries=500, heads=1))
    assert_right(kernel, attention_inputs([(1, 2**22 + 9)], batch=1, heads=1, channels=1))


@each_path
@pytest.mark.parametrize("queries", [2, 200])
def test_any_strides(path, queries):
    inputs = attention_inputs(queries=queries, channels=16)
    for index in range(len(inputs)):
        assert_right(path, [scrambled(t) if i == index else t for i, t in enumerate(inputs)])
    for index in (0, 3, 4, 5):
        for axis in range(inputs[index].dim()):
            expanded = inputs[index].narrow(axis, 0, 1).expand_as(inputs[index])
            assert_right(path, [expanded if i == index else t for i, t in enumerate(inputs)])


@each_path
def test_level_start_index_is_honoured(path):
    inputs = attention_inputs([(5, 7), (3, 2), (2, 2)])
    inputs[2] = torch.tensor([9, 1, 5], dtype=torch.int32)
    assert_right(path, inputs)


def one_row(x, dtype, weight=1.0):
    """Samples the row (10, 20, 40, 80) at pixel x."""
    value = torch.tensor([10.0, 20, 40, 80], dtype=dtype).view(1, 4, 1, 1)
    location = torch.tensor([(x + 0.5) / 4, 0.5], dtype=dtype).view(1, 1, 1, 1, 1, 2)
    weights = torch.full((1, 1, 1, 1, 1), weight, dtype=dtype)
    return value, torch.tensor([[1, 4]]), torch.tensor([0]), location, weights, weights[0, 0] ** 0


@each_path
@pytest.mark.parametrize("dtype", FLOATS)
def test_on_a_grid_line_the_slope_is_the_right_hand_one(path, dtype):
    for x, sample, slope in [(-0.5, 5, 10), (0, 10, 10), (1, 20, 20), (3, 80, -80)]:
        output, _, grad_location, _ = path(*one_row(x, dtype))
        assert (output.item(), grad_location.flatten()[0].item()) == (sample, 4 * slope)


@each_path
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("width", [32, 37, 167, 5003])
def test_at_pixel_centres_float64_decides_the_side(path, dtype, width):
    x = ((torch.arange(1, width - 1, dtype=torch.float64) + 0.5) / width).to(dtype)
    locations = torch.stack([x, torch.full_like(x, 0.5)], 1).view(1, -1, 1, 1, 1, 2)
    ones = torch.ones_like(locations[..., 0])
    zigzag = (torch.arange(width) % 2).to(dtype).view(1, -1, 1, 1)
    levels = torch.tensor([[1, width]]), torch.tensor([0])
    slopes = path(zigzag, *levels, locations, ones, ones[..., 0, 0])[2][..., 0].flatten() / width
    cells = (x.double() * width - 0.5).floor()
    torch.testing.assert_close(slopes.double(), 1 - 2 * (cells % 2), rtol=1e-4, atol=0)


@each_path
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("x", [-1, 4, -9.7, 1e30, -1e300, torch.inf, -torch.inf, torch.nan])
def test_samples_outside_are_zero_with_zero_gradients(path, dtype, x):
    for weight in (1.0, torch.nan):
        assert not any(result.any() for result in path(*one_row(x, dtype, weight)))


@each_path
@pytest.mark.parametrize("queries", [2, 200])
def test_pixels_that_no_sample_touches_may_hold_nan(path, queries, assert_same_sums):
    inputs = attention_inputs([(8, 8), (8, 8)], queries=queries)
    inputs[3][..., 0] = 0.6 + inputs[3][..., 0].abs()
    expected = path(*inputs)
    inputs[0].unflatten(1, (16, 8))[:, :, :4] = torch.nan
    assert_same_sums(path(*inputs), expected)


@each_path
@pytest.mark.parametrize(
    "empty",
    [{name: 0} for name in ("batch", "queries", "heads", "channels", "points")]
    + [{"shapes": []}, {"shapes": [(0, 3), (4, 0)]}],
)
def test_empty_inputs(path, empty):
    inputs = attention_inputs(**empty)
    for result, like in zip(path(*inputs), [inputs[i] for i in (5, 0, 3, 4)], strict=True):
        assert torch.equal(result, torch.zeros_like(like))


def test_an_empty_level_among_others_adds_nothing():
    inputs = attention_inputs([(0, 5), (3, 4), (2, 0)])
    value, shapes, starts, locations, weights, grad = inputs
    alone = value, shapes[1:2], starts[1:2], locations[:, :, :, 1:2], weights[:, :, :, 1:2], grad
    torch.testing.assert_close(kernel(*inputs)[:2], kernel(*alone)[:2])


def test_autograd_through_both_names(gradcheck):
    value, shapes, starts, locations, weights, _ = attention_inputs(
        batch=1, queries=2, heads=2, channels=3, dtype=torch.float64
    )
    leaves = [tensor.requires_grad_() for tensor in (value, locations, weights)]
    assert gradcheck(lambda v, xy, w: vis4d_ops.ms_deform_attn(v, [(5, 7), (3, 2)], xy, w), leaves)
    assert gradcheck(
        lambda v, xy, w: vis4d_cuda_ops.ms_deform_attn_forward(v, shapes, starts, xy, w, 1), leaves
    )


def test_second_derivatives(device):
    value, shapes, starts, locations, weights, _ = attention_inputs(
        batch=1, queries=2, heads=2, channels=2, points=1, dtype=torch.float64
    )
    leaves = [tensor.requires_grad_() for tensor in (value, locations, weights)]

    def attend(value, locations, weights):
        # The weights depend on the locations, which must count once.
        weights = weights * locations[..., 0]
        return vis4d_cuda_ops.ms_deform_attn_forward(value, shapes, starts, locations, weights, 1)

    tolerance = 0 if device == "cpu" else 1e-12
    assert torch.autograd.gradgradcheck(attend, leaves, nondet_tol=tolerance, fast_mode=True)


@pytest.mark.parametrize("dtype", FLOATS)
def test_second_derivatives_outside_the_map_are_zero(dtype):
    value, shapes, _, locations, weights, _ = attention_inputs(dtype=dtype)
    locations[0] = torch.tensor([torch.nan, torch.inf])
    leaves = [tensor.requires_grad_() for tensor in (value, locations, weights)]
    output = vis4d_ops.ms_deform_attn(leaves[0], shapes, *leaves[1:])
    first = torch.autograd.grad(output.sum(), leaves, create_graph=True)
    for second in torch.autograd.grad(sum(each.square().sum() for each in first), leaves):
        assert not second[0].any()
        assert second[1].any()


def test_forward_mode_is_refused():
    value, shapes, _, locations, weights, _ = attention_inputs()
    with pytest.raises(RuntimeError, match="forward-mode"):
        torch.func.jvp(
            lambda v: vis4d_ops.ms_deform_attn(v, shapes, locations, weights), (value,), (value,)
        )
