"""Laws that hold for all boxes. Hypothesis favours the round and equal numbers that break them."""

import math

import numpy as np
import pytest
import torch

import vis4d_ops
from vis4d_ops._testing.families import CUBE, moved, turn

hypothesis = pytest.importorskip("hypothesis")
st = hypothesis.strategies

pytestmark = pytest.mark.once


def given(test):
    repeatable = hypothesis.settings(
        derandomize=True, deadline=None, suppress_health_check=[hypothesis.HealthCheck.too_slow]
    )
    return repeatable(hypothesis.given(data=st.data())(test))


def numbers(low, high, step):
    on_a_grid = st.integers(math.ceil(low / step), math.floor(high / step)).map(lambda n: n * step)
    return on_a_grid | st.floats(low, high)


def arrays(*each):
    return st.tuples(*each).map(lambda values: np.array(values, float))


# Within these ranges, rounding a moved box in float64 changes an IoU by under 1e-9.
PLACES, SIZES, DEGREES = numbers(-1, 1, 0.5), numbers(1 / 16, 4, 1), numbers(-720, 720, 45)
SHIFTS, SHARES = numbers(-100, 100, 1), numbers(1 / 8, 1, 1 / 4)
ROTATIONS = arrays(DEGREES, DEGREES, DEGREES).map(
    lambda angles: np.linalg.multi_dot([turn(a, axis) for axis, a in enumerate(np.radians(angles))])
)


class Rectangles:
    iou, nms = vis4d_ops.box_iou_rotated, vis4d_ops.nms_rotated
    axes, tolerance = 2, 1e-6
    boxes = arrays(PLACES, PLACES, SIZES, SIZES, DEGREES)

    @staticmethod
    def move(draw, boxes):
        degrees, shift = draw(DEGREES), draw(arrays(SHIFTS, SHIFTS))
        centres = boxes[:, :2] @ turn(-math.radians(degrees), 2)[:2, :2] + shift
        return np.column_stack([centres, boxes[:, 2:4], boxes[:, 4] + degrees])

    @staticmethod
    def scale(boxes, factor):
        return boxes * [factor, factor, factor, factor, 1]

    @staticmethod
    def part_of(draw, box):
        shares = draw(arrays(SHARES, SHARES))
        steps = draw(arrays(PLACES, PLACES)) * (1 - shares) * box[2:4] / 2
        return moved(box, *steps) * [1, 1, *shares, 1], shares.prod()


def solid(place, size, rotation, taper, order):
    corners = CUBE - 0.5
    corners[4:, :2] *= taper
    return (corners * size @ rotation + place)[list(order)]


class Solids:
    iou, nms = vis4d_ops.box_iou_3d, vis4d_ops.nms_3d
    axes, tolerance = 3, 1e-5
    boxes = st.builds(
        solid,
        arrays(PLACES, PLACES, PLACES),
        arrays(SIZES, SIZES, SIZES),
        DEGREES.map(lambda degrees: turn(math.radians(degrees), 2)) | ROTATIONS,
        st.just(1) | numbers(0, 2, 0.5),
        st.just(range(8)) | st.permutations(range(8)),
    )

    @staticmethod
    def move(draw, boxes):
        return boxes @ draw(ROTATIONS) + draw(arrays(SHIFTS, SHIFTS, SHIFTS))

    @staticmethod
    def scale(boxes, factor):
        return boxes * factor

    @staticmethod
    def part_of(draw, box):
        """Shrunk toward a corner, an edge or a point within."""
        pivot = box[draw(st.lists(st.integers(0, 7), min_size=1, max_size=4))].mean(0)
        share = draw(SHARES)
        return pivot + share * (box - pivot), share**3


each_kind = pytest.mark.parametrize("kind", [Rectangles, Solids])


def some(data, kind, most=3):
    return np.array(data.draw(st.lists(kind.boxes, min_size=2, max_size=most)))


def matrix(kind, boxes, mode="iou"):
    return kind.iou(boxes, boxes, mode=mode)


def assert_alike(kind, first, second):
    """Each may be as far from the truth as is promised."""
    np.testing.assert_allclose(first, second, rtol=0, atol=2 * kind.tolerance, equal_nan=False)


@each_kind
@given
def test_iou_is_symmetric(kind, data):
    iou = matrix(kind, some(data, kind))
    assert_alike(kind, iou, iou.T)
    assert (iou.diagonal() == 1).all()
    assert 0 <= iou.min() <= iou.max() <= 1


@each_kind
@given
def test_a_rigid_motion_changes_no_iou(kind, data):
    boxes = some(data, kind)
    assert_alike(kind, matrix(kind, kind.move(data.draw, boxes)), matrix(kind, boxes))


@each_kind
@given
def test_scaling_changes_no_iou_and_every_size_alike(kind, data):
    boxes, factor = some(data, kind), 2.0 ** data.draw(numbers(-300, 300, 1))
    scaled = kind.scale(boxes, factor)
    assert_alike(kind, matrix(kind, scaled), matrix(kind, boxes))
    shared = matrix(kind, boxes, "intersection")
    sizes = np.maximum.outer(shared.diagonal(), shared.diagonal())
    unscaled = matrix(kind, scaled, "intersection") / factor**kind.axes
    assert_alike(kind, unscaled / sizes, shared / sizes)


@each_kind
@given
def test_a_part_lies_wholly_in_its_box(kind, data):
    box = data.draw(kind.boxes)
    part, share = kind.part_of(data.draw, box)
    both = np.stack([box, part])
    for mode, expected in ("iou", [[1, share], [share, 1]]), ("iof", [[1, share], [1, 1]]):
        np.testing.assert_allclose(matrix(kind, both, mode), expected, rtol=0, atol=kind.tolerance)


@each_kind
@given
def test_nms_is_idempotent_and_drops_only_what_it_must(kind, data):
    distinct = some(data, kind, most=6)
    detection = st.tuples(st.integers(0, len(distinct) - 1), PLACES, st.integers(0, 1))
    picks, scores, labels = zip(*data.draw(st.lists(detection, min_size=1)), strict=True)
    boxes, scores, labels = (torch.tensor(x) for x in (distinct[list(picks)], scores, labels))
    scores, threshold = scores.double(), data.draw(numbers(0, 1, 0.25))

    keep = kind.nms(boxes, scores, threshold, labels=labels)
    again = kind.nms(boxes[keep], scores[keep], threshold, labels=labels[keep])
    assert again.tolist() == list(range(len(keep)))

    ranks = scores.argsort(descending=True, stable=True).argsort()
    rivals = (ranks[keep, None] < ranks) & (labels[keep, None] == labels)
    worst = kind.iou(boxes[keep], boxes).where(rivals, -1).amax(0)
    kept = torch.isin(torch.arange(len(boxes)), keep)
    assert (worst[kept] <= threshold + kind.tolerance).all()
    assert (worst[~kept] > threshold - kind.tolerance).all()
