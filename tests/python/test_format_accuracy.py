"""Each format and mode against exact arithmetic, and their gradients against exact differences."""

import math
from fractions import Fraction
from functools import partial

import numpy as np
import pytest
import torch
from exact_formats import all_modes, distance_terms, sizes_of
from formatted import FEW, KINDS, PRISMS, QUATERNION, Kind, scene, with_gradients, written_as
from test_box_extremes import rectangles_of_any_size, sizes_within

from vis4d_ops._testing import families

pytestmark = pytest.mark.usefixtures("device")

FAMILIES = [each for name, each in vars(families.Rotated).items() if not name.startswith("_")]
LIDAR, MMCV = Kind("3d", "lidar"), Kind("rotated", "mmcv")


def has_volume(kind, boxes):
    return boxes.isfinite().all(1) & (kind.function("box_iou")(boxes, boxes, aligned=True) == 1)


def assert_exact(kind, first, second):
    limit = 1e-5 if kind == QUATERNION else 1e-6
    function = partial(kind.function("box_iou"), aligned=True)
    results = {mode: function(first, second, mode=mode).tolist() for mode in kind.modes}
    largest = torch.finfo(torch.promote_types(first.dtype, torch.float32))
    for index, rows in enumerate(zip(first.tolist(), second.tolist(), strict=True)):
        truth = all_modes(*rows, kind.fmt, kind.ending == "bev")
        for mode, values in results.items():
            value, right = values[index], truth[mode]
            if mode == "intersection" and right > largest.max:
                assert value == math.inf
                continue
            unit = truth["smaller"] + Fraction(largest.tiny) if mode == "intersection" else 1
            assert abs(Fraction(value) - right) <= Fraction(limit) * unit, (mode, rows, value)
            assert right != 0 or value == 0 or mode in ("giou", "diou"), (mode, rows)


def stacked(fmt, rng, pair):
    """The two sets of rectangles with heights that are equal, nested, touching or unrelated."""
    count = len(pair[0])
    scale = np.minimum(np.abs(pair[0][:, 2]), 1e30)
    floors, heights = rng.integers(-2, 3, (2, count)) / 2, rng.integers(1, 5, (2, count)) / 2
    noise = rng.random((2, 2, count)) * (rng.random(count) < 0.5)
    levels = zip(scale * (floors / 2 + noise[0]), scale * (heights + noise[1]), strict=True)
    return [written_as(fmt, boxes, *each) for boxes, each in zip(pair, levels, strict=True)]


@pytest.mark.parametrize("kind", PRISMS, ids=str)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_hard_families(kind, dtype):
    seed = PRISMS.index(kind)
    drawn = [families.draw(family.__func__, 3, float, seed) for family in FAMILIES]
    pair = [np.concatenate(sets) for sets in zip(*drawn, strict=True)]
    first, second = (b.to(dtype) for b in stacked(kind.fmt, np.random.default_rng(seed), pair))
    usable = has_volume(kind, first) & has_volume(kind, second)
    assert usable.sum() > 0.7 * len(usable)
    assert_exact(kind, first[usable], second[usable])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("kind", FEW, ids=str)
def test_16_bit_rows_are_taken_as_they_are(kind, dtype):
    assert_exact(kind, *(scene(kind, 4, seed=seed).to(dtype) for seed in (1, 2)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("turns", [1, 1e3, 1e5, 1e7, 1e14, 1e37])
def test_radians_of_any_size(turns, dtype):
    first, second = (
        scene(MMCV, 8, seed=seed) * torch.tensor([1, 1, 1, 1, turns]) for seed in (1, 2)
    )
    assert_exact(MMCV, first.to(dtype), second.to(dtype))


@pytest.mark.parametrize("kind", [MMCV, LIDAR, Kind("bev", "kitti")], ids=str)
@pytest.mark.parametrize("thinness", [1e-9, 1e-13, 1e-16])
def test_needles_in_radians_keep_every_digit(kind, thinness):
    """In degrees, the second needle's angle would be off by more than its thickness."""
    rng = np.random.default_rng(0)
    column = 4 if kind == MMCV else 6
    needles = written_as(kind.fmt, np.tile([0, 0, 1, thinness, 0], (24, 1)), 0, 1)
    first, second = needles.clone(), needles.clone()
    first[:, column] = torch.from_numpy(rng.choice([0.3, math.pi / 4, math.pi / 2, 3, 1e7], 24))
    turns = rng.choice([0, math.pi, -2 * math.pi], 24) + thinness * rng.normal(size=24)
    second[:, column] = first[:, column] + torch.from_numpy(turns)
    assert (kind.function("box_iou")(first, second, aligned=True) > 0.1).sum() > 5
    assert_exact(kind, first, second)


def solids_of_any_size(kind, dtype, count, seed):
    rng = np.random.default_rng(seed)
    heights = sizes_within(dtype, rng, count, 1)[..., 0]
    middles = heights * rng.uniform(-0.55, 0.55, heights.shape)
    pair = zip(
        rectangles_of_any_size(dtype, count, seed), middles - heights / 2, heights, strict=True
    )
    return [written_as(kind.fmt, *each).to(dtype) for each in pair]


@pytest.mark.parametrize("kind", [MMCV, LIDAR, Kind("3d", "kitti")], ids=str)
def test_every_size_in_float32(kind):
    first, second = solids_of_any_size(kind, torch.float32, 60, 1)
    # The oracle's sines serve up to this aspect ratio.
    sides = torch.cat([written_as_sides(kind, boxes) for boxes in (first, second)], 1).double()
    usable = sides.amax(1) < 1e45 * sides.amin(1)
    assert_exact(kind, first[usable], second[usable])


def written_as_sides(kind, boxes):
    return boxes[:, {"mmcv": [2, 3], "lidar": [3, 4], "kitti": [1, 2]}[kind.fmt]]


@pytest.mark.parametrize("kind", [MMCV, LIDAR, QUATERNION], ids=str)
@pytest.mark.parametrize("scale", [1e-300, 1e-100, 1e-42, 1e42, 1e100, 1e300])
def test_results_and_gradients_follow_the_scale(kind, scale):
    first, second = scene(kind, 12, seed=1), scene(kind, 12, seed=2)
    factors = torch.ones(first.shape[1], dtype=torch.float64)
    factors[: 4 if kind == MMCV else 6] = scale
    for mode in set(kind.modes) - {"intersection"}:
        function = partial(kind.function("box_iou"), aligned=True, mode=mode)
        value, *gradients = with_gradients(function, first * factors, second * factors)
        found = [value, *(each * factors for each in gradients)]
        torch.testing.assert_close(
            found, list(with_gradients(function, first, second)), rtol=0, atol=1e-8
        )


@pytest.mark.parametrize("kind", [MMCV, LIDAR, QUATERNION], ids=str)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_no_size_gives_nan(kind, dtype):
    first, second = solids_of_any_size(kind, dtype, 300, 2)
    for mode in kind.modes:
        function = partial(kind.function("box_iou"), aligned=True, mode=mode)
        value, *gradients = with_gradients(function, first, second)
        assert mode == "intersection" or (value.abs() <= 1).all(), mode
        for gradient, boxes in zip(gradients, (first, second), strict=True):
            assert not gradient.isnan().any(), (mode, boxes[gradient.isnan().any(1)][0].tolist())


def test_quaternions():
    first, second = scene(QUATERNION, 18, seed=1), scene(QUATERNION, 18, seed=2)
    second[:3, 6:] = first[:3, 6:] * -3  # parallel
    second[3:5, 6:] = 0
    for boxes in (first, second):
        boxes[5:9, :3] += torch.tensor([5e11, -3e10, 7e12])  # Corners here would be off by 1e-3.
        boxes[9:12, 5] *= 1e-6
    second[9:11] = first[9:11] + 1e-7
    second[12:15, 3:6] *= 1e-5
    second[15:, 3:5] *= 1e-8
    assert_exact(QUATERNION, first, second)


def exact_gradient(kind, rows, box, value_of):
    gradient = []
    for column in range(len(rows[box])):
        step, values = Fraction(1, 1 << 90), []
        for sign in (1, -1):
            moved = [[*map(Fraction, row)] for row in rows]
            moved[box][column] += sign * step
            values.append(value_of(moved))
        gradient.append(
            {mode: (values[0][mode] - values[1][mode]) / (2 * step) for mode in values[0]}
        )
    return gradient


def assert_exact_gradients(kind, first, second, tolerance=1e-9):
    function = partial(kind.function("box_iou"), aligned=True)
    found = {
        mode: with_gradients(partial(function, mode=mode), first, second)[1:] for mode in kind.modes
    }
    for index, rows in enumerate(zip(first.tolist(), second.tolist(), strict=True)):
        for box in (0, 1):
            truth = exact_gradient(
                kind, rows, box, lambda r: all_modes(*r, kind.fmt, kind.ending == "bev")
            )
            for mode, gradients in found.items():
                right = torch.tensor([float(each[mode]) for each in truth], dtype=torch.float64)
                scale = tolerance * max(float(right.abs().max()), 1)
                torch.testing.assert_close(
                    gradients[box][index],
                    right,
                    rtol=0,
                    atol=scale,
                    msg=lambda m, mode=mode: f"{mode} {m}",
                )


@pytest.mark.parametrize("kind", PRISMS, ids=str)
def test_gradients_in_each_formats_own_columns(kind):
    """The last pairs are apart, and only their penalties have gradients."""
    seed = PRISMS.index(kind)
    second = torch.cat([scene(kind, 2, seed=seed + 50), scene(kind, 1, seed=seed, extent=40)])
    assert_exact_gradients(kind, scene(kind, 3, seed=seed + 20), second)


@pytest.mark.parametrize("kind", [MMCV, LIDAR], ids=str)
def test_gradients_of_needles_and_specks(kind):
    rectangles = [
        [[0, 0, 1, 1e-9, 30], [0, 3e-10, 1.5, 2e-9, 30 + 3e-8]],
        [[0, 0, 1, 1e-9, 30], [0.1, 0, 1, 2, -10]],
        [[0.5, 0.1, 1e-6, 2e-6, 40], [0, 0, 1, 2, 0]],
    ]
    sets = np.array(rectangles).swapaxes(0, 1)
    first, second = written_as(kind.fmt, sets[0], 0, 1), written_as(kind.fmt, sets[1], 0.3, 1.2)
    assert_exact_gradients(kind, first, second, 1e-6)


@pytest.mark.parametrize("mode", QUATERNION.modes)
def test_gradients_of_quaternions(mode, gradcheck):
    leaves = [scene(QUATERNION, count, seed=count).requires_grad_() for count in (2, 3)]
    assert gradcheck(partial(QUATERNION.function("box_iou"), mode=mode), leaves)


@pytest.mark.parametrize("kind", [MMCV, LIDAR], ids=str)
def test_detached_diou_holds_the_diagonal_still(kind):
    first, second = scene(kind, 3, seed=1), scene(kind, 3, seed=2, extent=9)
    loss = kind.function("iou_loss")
    value, gradient, _ = with_gradients(partial(loss, mode="diou_detached"), first, second)
    assert torch.equal(value, loss(first, second, mode="diou"))
    for index, rows in enumerate(zip(first.tolist(), second.tolist(), strict=True)):
        _, diagonal = distance_terms(sizes_of(rows, kind.fmt, kind == MMCV).corners)

        def loss_of(moved, diagonal=diagonal):
            distance, _ = distance_terms(sizes_of(moved, kind.fmt, kind == MMCV).corners)
            return {"loss": distance / diagonal - all_modes(*moved, kind.fmt)["iou"]}

        right = [float(each["loss"]) for each in exact_gradient(kind, rows, 0, loss_of)]
        assert gradient[index].tolist() == pytest.approx(right, abs=1e-10)


@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_identical_boxes_give_1_and_no_gradient(kind):
    boxes = scene(kind, 40)
    for mode in set(kind.modes) - {"intersection", "iof"}:
        function = partial(kind.function("box_iou"), mode=mode)
        value, *gradients = with_gradients(partial(function, aligned=True), boxes, boxes)
        assert value.tolist() == function(boxes, boxes).diagonal().tolist() == [1] * 40
        assert not any(each.any() for each in gradients)


@pytest.mark.parametrize("mode", ["iou", "giou", "diou"])
def test_at_a_kink_the_gradient_lies_between_the_one_sided_ones(mode):
    """These have level roofs and floors, and sides that lie in one line."""
    first = torch.tensor([[0, 0, 0, 4, 2, 2, 0.0]] * 3, dtype=torch.float64)
    second = torch.tensor(
        [[1, 0, 0, 4, 2, 2, 0], [7, 0.5, 0.5, 2, 1, 1, 0], [1, 1, 0, 4, 2, 2, 0.5]]
    ).double()
    function = partial(LIDAR.function("box_iou"), aligned=True, mode=mode)
    value, _, gradient = with_gradients(function, first, second)
    for column, step in enumerate(1e-7 * torch.eye(7, dtype=torch.float64)):
        sides = [(function(first, second + sign * step) - value) * sign / 1e-7 for sign in (1, -1)]
        assert (gradient[:, column] >= torch.minimum(*sides) - 1e-5).all(), column
        assert (gradient[:, column] <= torch.maximum(*sides) + 1e-5).all(), column
