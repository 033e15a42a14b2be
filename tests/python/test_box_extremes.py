"""Results and gradients of boxes that have collapsed or exploded, over each dtype's whole range."""

import math
from functools import cache, partial

import mpmath
import numpy as np
import pytest
import torch
from inputs import FLOATS

import vis4d_ops
from vis4d_ops._testing.families import CUBE

pytestmark = pytest.mark.usefixtures("device")

MODES = ("iou", "iof", "intersection")
WIDE_FLOATS = [torch.float32, torch.float64]


def with_gradients(function, first, second):
    both = [boxes.clone().requires_grad_() for boxes in (first, second)]
    result = function(*both)
    return result.detach(), *torch.autograd.grad(result.sum(), both)


def sizes_within(dtype, rng, count, axes):
    """Two boxes' sizes: collapsed or exploded along some axes, or both at one extreme scale."""
    limits = torch.finfo(dtype)
    low, high = math.log2(limits.tiny * limits.eps) + 2, math.log2(limits.max) - 3
    exponents = rng.uniform(low, high, (2, count, axes))
    style = rng.integers(4, size=(2, count, 1))
    ordinary = (style == 0) | ((style == 1) & (rng.random(exponents.shape) < 0.5))
    exponents = np.where(style == 2, exponents[..., :1], np.where(ordinary, 0, exponents))
    alike = rng.random((count, 1)) < 0.25
    exponents = np.where(alike, exponents[0, :, :1], exponents)
    return 2**exponents * rng.uniform(1, 2, exponents.shape)


def rectangles_of_any_size(dtype, count, seed=0):
    """The first lies at the origin, and the second where the two are likely to overlap."""
    rng = np.random.default_rng(seed)
    sizes = sizes_within(dtype, rng, count, 2)
    degrees = rng.uniform(-180, 180, (2, count)) * (rng.random((2, count)) < 0.6)
    turns = np.exp(-1j * np.radians(degrees))
    # Rounding would move a turned needle off the origin if it were shifted far along itself.
    reach = np.where(degrees[..., None] == 0, sizes, sizes.min(2, keepdims=True))
    steps = reach * rng.uniform(-0.55, 0.55, sizes.shape) * (rng.random((2, count, 1)) < 0.8)
    centers = (steps[..., 0] + 1j * steps[..., 1]) * turns
    boxes = np.concatenate(
        [np.stack([centers.real, centers.imag], 2), sizes, degrees[..., None]], 2
    )
    return torch.from_numpy(boxes).to(dtype).unbind()


def corners_of(box):
    x, y, width, height, degrees = box
    sine, cosine = mpmath.sinpi(degrees / 180), mpmath.cospi(degrees / 180)
    return [
        (
            x + (a * width * cosine + b * height * sine) / 2,
            y + (b * height * cosine - a * width * sine) / 2,
        )
        for a, b in [(-1, -1), (1, -1), (1, 1), (-1, 1)]
    ]


def sides_of(polygon):
    return zip(polygon, polygon[1:] + polygon[:1], strict=True)


def true_results(first, second):
    """Those of MODES, and the DIoU loss, by clipping one polygon with the other."""
    shared, other = corners_of(first), corners_of(second)
    diagonal = sum((max(axis) - min(axis)) ** 2 for axis in zip(*shared, *other, strict=True))
    for a, b in sides_of(other):
        depths = [(b[0] - a[0]) * (p[1] - a[1]) - (b[1] - a[1]) * (p[0] - a[0]) for p in shared]
        kept = []
        for (p, inside), (q, after) in sides_of(list(zip(shared, depths, strict=True))):
            if inside >= 0:
                kept.append(p)
            if inside * after < 0:
                t = inside / (inside - after)
                kept.append((p[0] + t * (q[0] - p[0]), p[1] + t * (q[1] - p[1])))
        shared = kept
    area = sum(p[0] * q[1] - p[1] * q[0] for p, q in sides_of(shared)) / mpmath.mpf(2)
    areas = [box[2] * box[3] for box in (first, second)]
    iou = area / (sum(areas) - area)
    distance = (first[0] - second[0]) ** 2 + (first[1] - second[1]) ** 2
    return np.array([iou, area / areas[0], area, 1 - iou + distance / diagonal])


@cache
def rotated_truth(first, second):
    """The results, their gradients by the ten numbers, and the sizes that errors count against."""
    sides = [mpmath.mpf(side) for side in (*first[2:4], *second[2:4])]
    spread = int(mpmath.log(max(sides) / min(sides), 2))
    with mpmath.workprec(4 * spread + 200):
        numbers = np.array([mpmath.mpf(number) for number in first + second]).reshape(2, 5)
        step = mpmath.ldexp(1, -spread - 50)
        steps = step * np.array(([min(sides)] * 4 + [1]) * 2)
        results = true_results(*numbers)
        # Central differences, as DIoU has a kink at 0 degrees.
        moves = np.diag(steps).reshape(10, 2, 5)
        changes = [true_results(*numbers + h) - true_results(*numbers - h) for h in moves]
        gradients = np.array(changes).T / (2 * steps)
        # A gradient that is truly 0 may show the rounding of the terms that cancel in it.
        longest = max(sides)
        units = np.array([longest, longest, *sides[:2], 90, longest, longest, *sides[2:], 90])
        scales = results[[0, 1, 2, 0], None] / units + abs(gradients)
        scales[3] += 1 / np.array(([longest] * 4 + [mpmath.mpf(90)]) * 2)
        scales[:, [0, 1, 5, 6]] += abs(gradients[:, :2]).sum(1, keepdims=True)
        return [each.astype(float) for each in (results, gradients, scales)]


def in_every_mode(kind):
    iou, loss = (getattr(vis4d_ops, f"{name}_{kind}") for name in ("box_iou", "iou_loss"))
    return [*(partial(iou, aligned=True, mode=mode) for mode in MODES), partial(loss, mode="diou")]


def assert_right(found, expected, scales):
    """Wherever the true value is within the dtype's range."""
    limits = torch.finfo(found.dtype)
    found = found.double().numpy().reshape(expected.shape)
    representable = abs(expected) < 0.99 * limits.max
    assert np.isfinite(found[representable]).all()
    with np.errstate(invalid="ignore", over="ignore"):
        # A face's gradient is a sum over corners, each of which was rounded to the dtype.
        allowed = 1e-6 * scales + limits.eps * (abs(expected) + 4 * limits.tiny)
        wrong = representable & (abs(found - expected) > allowed)
    assert not wrong.any(), (np.argwhere(wrong)[:5], found[wrong][:5], expected[wrong][:5])


@pytest.mark.parametrize("dtype", FLOATS)
def test_rectangles_of_any_size_are_right(dtype):
    first, second = rectangles_of_any_size(dtype, 24)
    truths = map(rotated_truth, map(tuple, first.tolist()), map(tuple, second.tolist()))
    results, gradients, scales = (np.stack(each, 1) for each in zip(*truths, strict=True))
    assert (results[1] > 0).mean() > 0.6
    for mode, function in enumerate(in_every_mode("rotated")):
        result, *found = with_gradients(function, first, second)
        assert_right(result, results[mode], results[mode] if mode in (1, 2) else 1)
        assert_right(torch.cat(found, 1), gradients[mode], scales[mode])


def axis_aligned_truth(bounds):
    """As `rotated_truth`, for MODES and by bounds of shape (box, lower and upper, axis)."""

    def results_of(bounds):
        overlaps = bounds[:, 1].min(0) - bounds[:, 0].max(0)
        shared = np.maximum(overlaps, mpmath.mpf(0)).prod()
        volumes = (bounds[:, 1] - bounds[:, 0]).prod(1)
        return np.array([shared / (volumes.sum() - shared), shared / volumes[0], shared])

    with mpmath.workprec(7000):
        bounds = np.vectorize(mpmath.mpf)(bounds)
        edges = bounds[:, 1] - bounds[:, 0]
        step, results = mpmath.ldexp(edges.min(), -60), results_of(bounds)
        moved = [results_of(bounds + step * move.reshape(2, 2, 3)) for move in np.eye(12)]
        gradients = (np.array(moved) - results).T / step
        # 3D results are accurate relative to the smaller box.
        volumes = edges.prod(1)
        most = volumes.min() / np.array([volumes.max(), volumes[0], 1])
        scales = np.outer(most, np.tile(1 / edges.min(0), 4))
        return [each.astype(float) for each in (results, most, gradients, scales)]


@pytest.mark.parametrize("dtype", WIDE_FLOATS)
def test_axis_aligned_cuboids_of_any_size_are_right(dtype):
    rng = np.random.default_rng(0)
    sizes = sizes_within(dtype, rng, 100, 3)
    lower = sizes * rng.uniform(-0.9, -0.1, sizes.shape)
    bounds = torch.from_numpy(np.stack([lower, lower + sizes], 2)).to(dtype)
    at_upper = torch.from_numpy(CUBE) == 1
    first, second = torch.where(at_upper, bounds[:, :, 1:], bounds[:, :, :1])
    truths = map(axis_aligned_truth, bounds.transpose(0, 1).double().numpy())
    results, most, gradients, scales = (np.stack(each, 1) for each in zip(*truths, strict=True))
    for mode, function in enumerate(in_every_mode("3d")[:3]):
        result, *found = with_gradients(function, first, second)
        assert_right(result, results[mode], most[mode])
        by_corner = torch.stack(found, 1)
        assert not by_corner.isnan().any()
        by_face = torch.stack([by_corner.where(end, 0).sum(2) for end in (~at_upper, at_upper)], 2)
        # A single corner's gradient may overflow even where that of its face doesn't.
        sure = scales[mode] < torch.finfo(dtype).max
        assert_right(by_face.flatten(1)[sure], gradients[mode][sure], scales[mode][sure])


def turned_cuboids(sizes, rng):
    """Each holds the origin."""
    turns = np.linalg.qr(rng.normal(size=(len(sizes), 3, 3)))[0]
    return (CUBE - rng.uniform(0.3, 0.7, (len(sizes), 1, 3))) * sizes[:, None] @ turns


@pytest.mark.parametrize("dtype", WIDE_FLOATS)
def test_a_collapsed_cuboid_lies_wholly_in_a_turned_one(dtype):
    rng = np.random.default_rng(0)
    sizes = np.minimum(sizes_within(dtype, rng, 300, 3)[0], 2)
    signs = torch.from_numpy(CUBE - 0.5).to(dtype)
    small = torch.from_numpy(sizes).to(dtype)[:, None] * signs
    large_sizes = rng.uniform(9, 12, (300, 3))
    large = torch.from_numpy(turned_cuboids(large_sizes, rng)).to(dtype)
    # In mpmath's numbers, which don't underflow.
    edges = 2 * np.vectorize(mpmath.mpf)(small.amax(1).double().numpy())
    volumes = edges.prod(1)
    truths = (volumes / large_sizes.prod(1), volumes / volumes, volumes)
    for mode, function, truth in zip(MODES, in_every_mode("3d"), truths, strict=False):
        result, by_small, by_large = with_gradients(function, small, large)
        assert_right(result, truth.astype(float), truth.astype(float))
        assert by_large.isfinite().all()
        scales = (truth[:, None] / edges).astype(float)
        expected = np.zeros_like(scales) if mode == "iof" else scales
        assert_right((by_small.double() * signs).sum(1).to(dtype), expected, scales)


@pytest.mark.parametrize("dtype", WIDE_FLOATS)
def test_scaling_both_cuboids_scales_their_gradients(dtype):
    """At an ordinary scale, test_box_gradients.py compares them with exact arithmetic."""
    rng, limits = np.random.default_rng(0), torch.finfo(dtype)
    exponents = torch.arange(math.log2(limits.tiny) + 8, math.log2(limits.max) - 3).int()
    count = len(exponents)
    both = [turned_cuboids(rng.uniform(1, 2, (count, 3)), rng) for _ in range(2)]
    both = [torch.from_numpy(boxes).to(dtype) for boxes in both]
    # Beyond 1e±40 a gradient is the hull's. That of the fit agrees with it on affine motions.
    motions = [torch.nn.functional.pad(boxes, (0, 1), value=1).mT.double() for boxes in both]
    scaled = [torch.from_numpy(np.ldexp(b.numpy(), exponents[:, None, None].numpy())) for b in both]
    for function, power in zip(in_every_mode("3d"), (-1, -1, 2, -1), strict=True):
        shifts = power * exponents[:, None, None].numpy()
        sure = (shifts > math.log2(limits.tiny) + 8) & (shifts < math.log2(limits.max) - 4)
        ordinary, extreme = (with_gradients(function, *boxes)[1:] for boxes in (both, scaled))
        for motion, expected, found in zip(motions, ordinary, extreme, strict=True):
            assert not found.isnan().any()
            unscaled = torch.from_numpy(np.ldexp(found.double().numpy(), -shifts))
            errors = (motion @ (unscaled - expected))[sure.ravel()]
            assert errors.abs().max() < 1e-4


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("kind", ["rotated", "3d"])
def test_no_pair_of_sizes_gives_nan_and_a_matrix_agrees(kind, dtype):
    count, rng = 3000, np.random.default_rng(1)
    if kind == "rotated":
        first, second = rectangles_of_any_size(dtype, count, seed=1)
    else:
        sizes = sizes_within(dtype, rng, count, 3) / 2
        first, second = (torch.from_numpy(turned_cuboids(each, rng)).to(dtype) for each in sizes)
    # If both are smaller than this, the true gradient of DIoU and both of its terms overflow.
    lengths = torch.cat([first[:, :4], second[:, :4]], 1).flatten(1).double()
    sure = lengths.abs().amax(1) > 1e-305
    first, second = first[sure], second[sure]
    functions = in_every_mode(kind)
    for function in functions:
        assert not any(each.isnan().any() for each in with_gradients(function, first, second))
    for mode, function in zip(MODES, functions, strict=False):
        pairwise = partial(getattr(vis4d_ops, f"box_iou_{kind}"), mode=mode)
        expected = with_gradients(function, first[:40], second[:40])
        found = with_gradients(lambda a, b, f=pairwise: f(a, b).diagonal(), first[:40], second[:40])
        torch.testing.assert_close(found, expected)


def test_a_size_decoded_by_exp_may_collapse():
    """Inside the target, only DIoU's penalty pulls."""
    raw = torch.tensor([410, 305, -70, -70, 20.0], requires_grad=True)
    predicted = torch.cat([raw[:2], raw[2:4].exp(), raw[4:]])
    target = torch.tensor([400, 300, 120, 40, 0.0])
    vis4d_ops.iou_loss_rotated(predicted, target, mode="diou").backward()
    expected = torch.tensor([2 * 10, 2 * 5, 0, 0, 0]) / (120**2 + 40**2)
    torch.testing.assert_close(raw.grad, expected, atol=1e-8, rtol=1e-5)


@pytest.mark.parametrize("scale", [1e-320, 1e-308, 1e-200, 1e-30, 1e30, 1e200])
def test_extreme_rectangles_that_coincide_or_touch(scale):
    box = torch.tensor([[0, 0, 4 * scale, 2 * scale, 0]], dtype=torch.float64)
    beside = box.clone()
    beside[0, 0] = box[0, 2]
    iou, iof, shared, diou = in_every_mode("rotated")
    for function, expected in ((iou, 1), (diou, 0)):
        result, *gradients = with_gradients(function, box, box)
        assert result == expected
        assert not torch.cat(gradients).any()
    assert iof(box, box) == 1
    for by_box in with_gradients(shared, box, box)[1:]:
        torch.testing.assert_close(by_box[0, 2:4], box[0, [3, 2]] / 2, rtol=1e-9, atol=1e-323)
    for function in (iou, iof, shared):
        assert not any(each.any() for each in with_gradients(function, box, beside))


@pytest.mark.parametrize("weight", [0.0, 1e-4])
@pytest.mark.parametrize("mode", ["iou", "iof"])
def test_a_weight_brings_an_aligned_gradient_back_into_range(mode, weight, device):
    """The first pair's own gradient is too large for float32. Weighted or masked, it is not."""
    boxes1 = torch.tensor([[5e-41, 0, 1e-40, 1e-40, 20], [0.3, 0.1, 3, 1.5, 10]])
    boxes2 = torch.tensor([[0, 0, 1.5e-40, 2e-40, 0], [0, 0, 4, 2, 0]])

    def gradients(measure):
        leaves = [boxes.clone().requires_grad_() for boxes in (boxes1, boxes2)]
        return torch.autograd.grad(measure(*leaves), leaves, torch.tensor([weight, 1]))

    aligned = gradients(lambda a, b: vis4d_ops.box_iou_rotated(a, b, aligned=True, mode=mode))
    assert all(gradient.isfinite().all() for gradient in aligned)
    assert aligned[0][0].abs().max() >= weight * 1e39
    pairwise = gradients(lambda a, b: vis4d_ops.box_iou_rotated(a, b, mode=mode).diagonal())
    scales = pairwise[0].abs().amax(1, keepdim=True).clamp(min=1)
    torch.testing.assert_close([g / scales for g in aligned], [g / scales for g in pairwise])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_masked_pair_has_no_gradient_even_if_its_own_overflows(dtype, device):
    edge = torch.finfo(dtype).max ** 0.6
    cubes = (torch.tensor(CUBE, dtype=torch.float64)[None] * edge).to(dtype).requires_grad_()
    volume = vis4d_ops.box_iou_3d(
        cubes, cubes.detach() + edge / 3, aligned=True, mode="intersection"
    )
    (gradient,) = torch.autograd.grad(volume, cubes, torch.zeros(1, dtype=dtype))
    assert not gradient.any()
