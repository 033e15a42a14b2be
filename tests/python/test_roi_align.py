"""Rotated RoIAlign: the kernels and the plain path, against its definition written as loops."""

import itertools
import math

import numpy as np
import pytest
import torch

import vis4d_ops
from vis4d_ops._ops.plain import roi_align as plain

pytestmark = pytest.mark.kernels


def taps(position, size):
    if not -1 <= position <= size:
        return []
    position = min(max(position, 0), size - 1)
    low = math.floor(position)
    return [(low, 1 - (position - low)), (min(low + 1, size - 1), position - low)]


def weights_of(roi, shape, size, scale, ratio, aligned):
    """How much of each pixel goes into each bin, for a box in Detectron2's degrees."""
    x, y, width, height = (number * scale for number in roi[1:5])
    x, y = (x - 0.5, y - 0.5) if aligned else (x, y)
    width, height = (width, height) if aligned else (max(width, 1), max(height, 1))
    sides = height / size[0], width / size[1]
    rows, columns = (ratio if ratio > 0 else max(math.ceil(side), 0) for side in sides)
    cosine, sine = math.cos(math.radians(roi[5])), math.sin(math.radians(roi[5]))
    weights = np.zeros((*size, *shape))
    for i, j in itertools.product(range(size[0] * rows), range(size[1] * columns)):
        down = (i + 0.5) * sides[0] / rows - height / 2
        across = (j + 0.5) * sides[1] / columns - width / 2
        for row, row_weight in taps(y + down * cosine - across * sine, shape[0]):
            for column, weight in taps(x + down * sine + across * cosine, shape[1]):
                weights[i // rows, j // columns, row, column] += (
                    row_weight * weight / rows / columns
                )
    return torch.from_numpy(weights)


def definition(input, rois, size, scale=1.0, ratio=-1, aligned=True):
    pooled = []
    for roi in rois.tolist():
        weights = weights_of(roi, input.shape[2:], size, scale, ratio, aligned)
        pooled.append(torch.einsum("pqhw,chw->cpq", weights, input[int(roi[0])].double()))
    return torch.stack(pooled)


def in_plain_torch(input, rois, *settings, fmt="detectron2"):
    return plain.forward(input, rois, plain.Settings(*settings, fmt=fmt))


@pytest.fixture(params=[vis4d_ops.roi_align_rotated, in_plain_torch], ids=["kernel", "plain"])
def pool(request):
    return request.param


def scene(channels=3, count=6, shape=(11, 14), dtype=torch.float64, seed=0):
    rng = np.random.default_rng(seed)
    boxes = rng.uniform(
        [-3, -3, 0.2, 0.2, -400], [shape[1] + 3, shape[0] + 3, 16, 16, 400], (count, 5)
    )
    rois = np.hstack([rng.integers(0, 3, (count, 1)), boxes])
    input = torch.tensor(rng.uniform(-1, 1, (3, channels, *shape))).to(dtype)
    return input.requires_grad_(), torch.tensor(rois)


def with_gradient(function, input, *arguments):
    output = function(input, *arguments)
    grad = torch.arange(output.numel()).cos().bfloat16().view(output.shape)
    return output.double(), torch.autograd.grad(output, input, grad.to(output.dtype))[0].double()


def assert_right(pool, input, *arguments, tolerance=1e-12):
    results = with_gradient(pool, input, *arguments)
    for result, right in zip(results, with_gradient(definition, input, *arguments), strict=True):
        torch.testing.assert_close(result, right, rtol=0, atol=tolerance * right.abs().max().item())


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("ratio", [-1, 0, 1, 3, 9])
def test_every_way_to_sample(pool, ratio, aligned):
    assert_right(pool, *scene(seed=ratio + 1), (2, 3), 0.75, ratio, aligned)


@pytest.mark.parametrize("channels", [1, 7, 16, 33, 64, 65, 150])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_every_dtype_and_tail_of_channels(channels, dtype):
    input, rois = scene(channels, 3, dtype=dtype)
    tolerance = max(torch.finfo(dtype).eps, 5e-7 if dtype == torch.float32 else 1e-12)
    assert_right(vis4d_ops.roi_align_rotated, input, rois, (7, 7), 1.0, 1, tolerance=tolerance)


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (9, 1), (70, 90)])
def test_many_bins_on_maps_of_any_shape(pool, shape):
    assert_right(pool, *scene(count=4, shape=shape), (9, 15))


def test_boxes_far_larger_than_the_map(pool):
    input, rois = scene(count=4, shape=(6, 7))
    rois[:, 3:5] = torch.tensor([[90, 70], [300, 2], [0.5, 400], [40, 40]])
    assert_right(pool, input, rois, (2, 3))


def test_a_box_that_has_diverged_costs_no_more_than_the_map(pool):
    sizes = [[1e9, 1e9], [1e9, 1], [1e30, 1e30], [1e300, 3]]
    rois = torch.tensor([[0, 5, 5, *size, 0] for size in sizes], dtype=torch.float64)
    pooled = pool(torch.ones(1, 1, 10, 10, dtype=torch.float64), rois, (1, 1)).flatten()
    # The samples are a pixel apart, and twelve of them lie from -1 to 10.
    expected = pooled.new_tensor([144e-18, 12e-9, 0, 0])
    torch.testing.assert_close(pooled, expected, rtol=1e-9, atol=0)


def test_the_edge_is_repeated_for_one_pixel_and_then_it_is_zero(pool):
    input = torch.tensor([[[[2.0, 4.0, 8.0]]]])
    places = [-1.001, -1, -0.5, 0, 0.5, 2, 3, 3.001]
    for angle in (0, 90, -180, 3600 + 270):
        rois = torch.tensor([[0, x + 0.5, 0.5, 1, 1, angle] for x in places])
        assert pool(input, rois, (1, 1)).flatten().tolist() == [0, 2, 2, 2, 3, 8, 8, 0]


def test_a_side_of_whole_pixels_gets_as_many_samples_as_in_float32(pool):
    input, _ = scene(dtype=torch.float32)
    rois = torch.tensor([[0, 60, 50, 70, 70, 20.0]])
    assert torch.equal(pool(input, rois, (7, 7), 0.1, 0), pool(input, rois, (7, 7), 0.1, 1))


@pytest.mark.parametrize("ratio", [0, 2])
def test_sizes_of_zero_and_less(pool, ratio):
    input, rois = scene(count=4)
    rois[:3, 3:5] = torch.tensor([[0, 4], [-3, 4], [-3, -4]])
    for aligned in (False, True):
        assert_right(pool, input, rois, (2, 2), 1.0, ratio, aligned)


def test_a_box_that_is_not_finite_or_is_off_the_map_reads_nothing(pool):
    rois = torch.tensor([0, 3, 3, 2, 2, 10.0]).repeat(11, 1)
    for row, (column, bad) in enumerate(itertools.product(range(1, 6), [math.nan, math.inf])):
        rois[row, column] = bad
    rois[10, 1] = 1e30
    input = torch.full((1, 3, 6, 6), math.nan, requires_grad=True)
    for ratio in (0, 2):
        pooled = pool(input, rois, (2, 2), 1.0, ratio)
        assert not pooled.any()
        assert not torch.autograd.grad(pooled, input, torch.full_like(pooled, math.nan))[0].any()


def test_the_formats_agree(pool):
    input, rois = scene()
    expected = definition(input, rois, (2, 3))
    for fmt, angles in {"opencv": -rois[:, 5:], "mmcv": -rois[:, 5:].deg2rad()}.items():
        turned = torch.cat([rois[:, :5], angles], 1)
        torch.testing.assert_close(pool(input, turned, (2, 3), fmt=fmt), expected)


def test_upright_boxes_give_torchvisions_result():
    torchvision = pytest.importorskip("torchvision")
    input, rois = scene(count=30)
    rois[:, 5] = 0
    corners = torch.cat(
        [rois[:, :1], torchvision.ops.box_convert(rois[:, 1:5], "cxcywh", "xyxy")], 1
    )
    expected = torchvision.ops.roi_align(input, corners, 3, 0.5, aligned=True)
    torch.testing.assert_close(vis4d_ops.roi_align_rotated(input, rois, 3, 0.5), expected)


def test_the_plain_backward_pass_equals_the_kernels():
    input, rois = scene()
    output = vis4d_ops.roi_align_rotated(input, rois, (2, 3))
    expected = torch.autograd.grad(output, input, output)[0]
    torch.testing.assert_close(
        plain.backward(output, input, rois, plain.Settings((2, 3))), expected
    )


def test_no_layout_and_no_number_of_threads_changes_a_bit(set_threads):
    input, rois = scene(80, 300, (20, 24), torch.float32)
    rois[:, 0] = 1
    set_threads(1)
    expected = with_gradient(vis4d_ops.roi_align_rotated, input, rois, 7)
    padded = torch.nn.functional.pad(input, (1, 2, 3, 4))
    for threads, layout in enumerate(
        [input.contiguous(memory_format=torch.channels_last), padded[..., 3:-4, 1:-2], input], 3
    ):
        set_threads(threads)
        results = with_gradient(vis4d_ops.roi_align_rotated, layout, rois, 7)
        torch.testing.assert_close(results, expected, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
def test_a_few_rois_get_the_same_bits_as_among_many(dtype):
    """With few, the kernel reads the map where it is. With many, it copies the map first."""
    input, rois = scene(70, 200, (40, 50), dtype)
    among_many = vis4d_ops.roi_align_rotated(input, rois, 5, sampling_ratio=2)
    assert torch.equal(
        vis4d_ops.roi_align_rotated(input, rois[:3], 5, sampling_ratio=2), among_many[:3]
    )


def test_a_list_has_the_boxes_of_each_image():
    input, rois = scene()
    rois[:, 0] = torch.tensor([0, 0, 2, 2, 2, 2])
    boxes = [rois[:2, 1:], rois[:0, 1:], rois[2:, 1:]]
    expected = vis4d_ops.roi_align_rotated(input, rois, 2)
    assert torch.equal(vis4d_ops.roi_align_rotated(input, boxes, 2), expected)


@pytest.mark.parametrize(
    ("shape", "count"), [((2, 3, 4, 5), 0), ((0, 3, 4, 5), 0), ((2, 0, 4, 5), 2), ((2, 3, 0, 5), 2)]
)
def test_empty_inputs(pool, shape, count):
    input = torch.ones(shape, requires_grad=True)
    pooled = pool(input, torch.tensor([1, 0, 0, 2, 2, 0.0]).repeat(count, 1), (2, 3))
    assert torch.equal(pooled, torch.zeros(count, shape[1], 2, 3))
    if pool is vis4d_ops.roi_align_rotated:
        assert torch.equal(torch.autograd.grad(pooled.sum(), input)[0], torch.zeros(shape))


@pytest.mark.parametrize("index", [-1, 3, 0.5, math.nan, math.inf])
def test_an_index_that_names_no_image_is_refused(pool, index):
    input, rois = scene()
    rois[4, 0] = index
    with pytest.raises(RuntimeError, match=f"one of the 3 images in input, got {index} in row 4"):
        pool(input, rois, (2, 2))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rois": torch.ones(2, 5)}, r"rois must have shape \(R, 6\) as \(image index"),
        ({"rois": [torch.ones(2, 6)]}, r"must hold arrays of shape \(L, 5\), got \[\(2, 6\)\]"),
        ({"output_size": (2, 0)}, "output_size must be at least 1, got 0"),
        ({"output_size": 2.5}, "output_size must be an integer or two of them"),
        ({"output_size": 2**40}, "out of memory"),
        ({"spatial_scale": math.inf}, "spatial_scale must be finite"),
        ({"sampling_ratio": 1025}, "sampling_ratio must be at most 1024"),
        ({"fmt": "lidar"}, "fmt must be one of"),
    ],
)
def test_bad_arguments(changes, message):
    input, rois = scene()
    with pytest.raises(RuntimeError, match=f"roi_align_rotated: .*{message}"):
        vis4d_ops.roi_align_rotated(**{"input": input, "rois": rois, "output_size": 2} | changes)
