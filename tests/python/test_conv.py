"""Deformable convolution's results, by every way in, against torchvision and conv2d in float64."""

import itertools
from functools import partial

import pytest
import torch
from conv_cases import NAMES, at_random, legacy, make, new_targets, plain, public, through_autograd
from devices import CUDA_KEYS
from inputs import FLOATS, scrambled

import vis4d_ops
from vis4d_ops._runtime import cuda

pytestmark = pytest.mark.usefixtures("device")

each_way = pytest.mark.parametrize("way", [public, legacy, plain])


def truth(conv):
    torchvision = pytest.importorskip("torchvision")
    wide = conv.changed(lambda tensor: tensor.double().contiguous())
    return through_autograd(torchvision.ops.deform_conv2d, wide)


def assert_near(results, expected, conv):
    for result, right, source in zip(results, expected, [conv.input, *conv.tensors], strict=True):
        if source is None:
            continue
        assert result.dtype == source.dtype
        # One rounding to the result's dtype, after arithmetic in float32 or float64.
        noise = 1e-13 if source.dtype == torch.float64 else 2e-6
        torch.testing.assert_close(
            result.double(),
            right.double(),
            rtol=torch.finfo(source.dtype).eps / 2,
            atol=noise * float(right.abs().max()),
        )


def assert_near_with_16_bit_factors(results, conv):
    """The weights are rounded first. Rounding the samples then adds at most one rounding error of
    each product to the two sums that contain them, the output and the weight's gradient."""
    expected = list(truth(conv.changed(lambda t: t.to(conv.input.dtype), ["weight"])))
    magnitudes = truth(conv.changed(torch.abs, ["input", "weight", "mask", "grad_output"]))
    for index in (0, 3):
        bound = torch.finfo(conv.input.dtype).eps / 2 * magnitudes[index].abs()
        expected[index] += (results[index] - expected[index]).clamp(-bound, bound)
    assert_near(results, expected, conv)


def assert_right(way, conv):
    assert_near(way(conv), truth(conv), conv)


def off_the_edge(conv):
    """Short offsets often land on exactly -1, where torchvision alone has a slope."""
    offset = conv.offset
    offset[offset == offset.round()] += 0.25
    return conv


@pytest.mark.parametrize("seed", range(60))
def test_random_geometries(seed):
    conv = at_random(seed, dtype=torch.float64 if seed % 3 else torch.float32)
    expected = truth(conv)
    for way in (public, legacy, plain):
        assert_near(way(conv), expected, conv)


@each_way
@pytest.mark.parametrize(
    "settings",
    [
        {"batch": 33},
        {"batch": 65, "mask": False},
        {"batch": 140, "size": (8, 8), "channels": 8},
        {"batch": 3, "size": (70, 66), "stride": (1, 1)},
        {"size": (2, 2), "kernel": (3, 3), "padding": (1, 1), "dilation": (1, 1)},
        {"size": (1, 1), "kernel": (1, 1), "padding": (0, 0), "channels": 1, "out_channels": 1},
        {"channels": 40, "out_channels": 40, "groups": 40},
        {"channels": 40, "out_channels": 80, "groups": 40, "offset_groups": 40},
        {"channels": 70, "kernel": (9, 8), "dilation": (1, 1)},
    ],
    ids=str,
)
def test_awkward_sizes(way, settings):
    assert_right(way, make(**settings))


@each_way
def test_with_zero_offsets_it_is_conv2d(way):
    conv = make(channels=8, groups=2, offset_groups=4, mask=False).changed(
        torch.zeros_like, ["offset"]
    )

    def ordinary(input, offset, weight, bias, stride, padding, dilation, mask):
        return torch.conv2d(input, weight, bias, stride, padding, dilation, groups=2)

    results, expected = way(conv), through_autograd(ordinary, conv)
    for index in (0, 1, 3, 4):
        torch.testing.assert_close(results[index], expected[index], rtol=0, atol=1e-12)


def test_gradcheck(gradcheck):
    conv = make(batch=1, channels=4, size=(4, 5), groups=2, offset_groups=2)
    assert gradcheck(
        lambda *t: vis4d_ops.deform_conv2d(*t[:4], *conv.geometry, t[4]),
        [tensor.requires_grad_() for tensor in conv.tensors],
    )


@pytest.mark.parametrize("way", [public, plain])
def test_each_choice_of_gradients_gives_the_same(way, device, assert_same_sums):
    if way is plain and device != "cpu":
        pytest.skip("the plain path is reached only without kernels")
    conv = make(channels=40, offset_groups=2)
    expected = way(conv)[1:]
    backward = torch.ops.vis4d.deform_conv2d_backward.default
    backward = partial(backward.redispatch, CUDA_KEYS) if way is plain else backward
    for wanted in itertools.product([False, True], repeat=5):
        results = backward(conv.grad_output, wanted, *conv.tensors, *conv.geometry)
        pairs = zip(wanted, expected, strict=True)
        assert_same_sums(results, [right if want else right.new_empty(0) for want, right in pairs])


@each_way
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_smallest_offset_decides_the_side(way, dtype):
    conv = make(1, 1, 1, (1, 3), (1, 1), (1, 1), (0, 0), dtype=dtype).changed(torch.ones_like)
    conv.input[:] = torch.tensor([0, 1, 10])
    conv.offset[0, :, 0] = torch.tensor([[0], [-1e-20]])
    assert way(conv)[2][0, 1, 0].tolist() == [0, 1, 9]


@each_way
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    "names", [NAMES, ["input"], ["offset", "mask"], ["input", "offset", "mask"]], ids=str
)
def test_dtypes_and_their_mixtures(way, dtype, names, device):
    conv = make(channels=24, size=(5, 300), dtype=torch.float32).changed(
        lambda t: t.to(dtype), names
    )
    conv = off_the_edge(conv.changed(lambda t: t.to(conv.input.dtype), ["grad_output"]))
    with torch.autocast("cpu"):
        results = way(conv)
    on_tensor_cores = device != "cpu" and way is not plain and conv.input.itemsize == 2
    if on_tensor_cores and cuda.open_gpu(0)[2 + (dtype == torch.bfloat16)]:
        assert_near_with_16_bit_factors(results, conv)
    else:
        assert_near(results, truth(conv), conv)


def channels_last(tensor):
    return tensor.contiguous(memory_format=torch.channels_last) if tensor.dim() == 4 else tensor


@each_way
@pytest.mark.parametrize("channels", [6, 48])
def test_any_strides(way, channels):
    conv = make(channels=channels, groups=2, dtype=torch.float32)
    expected = truth(conv)

    def cropped(tensor):
        return channels_last(torch.cat([tensor, tensor], -1))[..., : tensor.shape[-1]]

    for change in (channels_last, scrambled, cropped):
        for names in ([name] for name in [*NAMES, "grad_output"]):
            assert_near(way(conv.changed(change, names)), expected, conv)
        assert_near(way(conv.changed(change)), expected, conv)
    if way is not legacy:
        for axis in range(4):
            assert_right(
                way, conv.changed(lambda t, a=axis: t.narrow(a % t.dim(), 0, 1).expand_as(t))
            )


def test_channels_last_in_gives_channels_last_out():
    conv = make(channels=16)
    output, grad_input, *_ = public(conv.changed(channels_last, ["input"]))
    assert output.is_contiguous(memory_format=torch.channels_last)
    assert grad_input.is_contiguous(memory_format=torch.channels_last)
    assert public(conv.changed(channels_last, ["weight", "offset"]))[0].is_contiguous()


@pytest.mark.parametrize("mask", [False, True])
@pytest.mark.parametrize("layout", [torch.clone, channels_last, scrambled])
def test_the_drop_in_adds_to_some_results_and_overwrites_others(mask, layout):
    conv = make(channels=16, bias=mask, mask=mask)
    targets = [None if t is None else layout(t + 5) for t in new_targets(conv)]
    expected = truth(conv)
    scale = 1 if mask else -0.3
    for index, factor in [(1, 1), (3, scale), (4, 1)][: 3 if mask else 2]:
        expected[index] = 5 + factor * expected[index]
    assert_near(legacy(conv, targets, scale), expected, conv)


def one_row(x, dtype):
    """Samples the row (10, 20, 40, 80) at pixel x."""
    conv = make(1, 1, 1, (1, 4), (1, 1), (1, 4), (0, 0), bias=False, dtype=dtype).changed(
        torch.ones_like
    )
    conv.input[:] = torch.tensor([10, 20, 40, 80])
    conv.offset[0, :, 0, 0] = torch.tensor([0, x], dtype=torch.float64)
    return conv


@each_way
@pytest.mark.parametrize("dtype", FLOATS)
def test_on_a_grid_line_the_slope_is_the_right_hand_one(way, dtype):
    for x, sample, slope in [(-0.5, 5, 10), (0, 10, 10), (1, 20, 20), (3, 80, -80)]:
        output, _, grad_offset, *_ = way(one_row(x, dtype))
        assert [output.item(), *grad_offset.flatten().tolist()] == [sample, -sample, slope]


@each_way
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    "x", [-1, 4, 3e6, -5e6, 3e9, 1e30, -1e300, torch.inf, -torch.inf, torch.nan]
)
def test_samples_outside_are_zero_with_zero_gradients(way, dtype, x):
    assert not any(result.any() for result in way(one_row(x, dtype)) if result is not None)


@each_way
def test_wild_offsets_leave_their_neighbours_alone(way):
    far = make(channels=16, dtype=torch.float32)
    wild = far.changed(torch.clone)
    for start, bad in enumerate([torch.nan, torch.inf, -3e38, 2**31]):
        far.offset.view(-1)[start::11] = 100
        wild.offset.view(-1)[start::11] = bad
    assert_near(way(wild), truth(far), far)


@each_way
@pytest.mark.parametrize(
    "settings", [{"batch": 0}, {"out_channels": 0}, {"size": (0, 3), "padding": (3, 1)}], ids=str
)
def test_empty_inputs(way, settings):
    conv = make(**settings)
    output, *gradients = way(conv)
    assert torch.equal(output, conv.bias[:, None, None].expand_as(conv.grad_output))
    expected = [torch.zeros_like(tensor) for tensor in conv.tensors]
    expected[3] = conv.grad_output.sum((0, 2, 3))
    torch.testing.assert_close(gradients, expected)


def test_the_module_stands_in_for_torchvisions():
    torchvision = pytest.importorskip("torchvision")
    for bias in (True, False):
        arguments = (6, 4, (3, 2), (1, 2), (2, 1), (2, 1), 2, bias)
        theirs, ours = (
            kind(*arguments).double()
            for kind in (torchvision.ops.DeformConv2d, vis4d_ops.nn.DeformConv2d)
        )
        assert 0 < ours.weight.abs().max() <= 18**-0.5
        ours.load_state_dict(theirs.state_dict())
        conv = make(groups=2)
        for mask in (None, conv.mask):
            torch.testing.assert_close(
                ours(conv.input, conv.offset, mask), theirs(conv.input, conv.offset, mask)
            )


@pytest.mark.parametrize("wanted", [range(5), [0], [1, 4], [2], [3]], ids=str)
def test_second_derivatives(wanted, device):
    conv = make(batch=1, channels=4, size=(4, 5), groups=2, offset_groups=2)
    tensors = [tensor.requires_grad_(k in wanted) for k, tensor in enumerate(conv.tensors)]

    def convolve(*each):
        return vis4d_ops.deform_conv2d(*each[:4], *conv.geometry, each[4]).square()

    tolerance = 0 if device == "cpu" else 1e-9
    assert torch.autograd.gradgradcheck(convolve, tensors, nondet_tol=tolerance, fast_mode=True)
