"""IoUs against exact arithmetic."""

import json
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
import torch

import vis4d_cuda_ops
import vis4d_ops
from vis4d_ops._testing import exact
from vis4d_ops._testing.families import (
    CUBE,
    ZIGZAG,
    Rotated,
    Solid,
    draw,
    members,
    moved,
    rotation,
    tolerance_3d,
)

pytestmark = pytest.mark.usefixtures("device")

HARD_PAIRS = json.loads((Path(__file__).parents[1] / "data" / "hard_pairs.json").read_text())
DTYPES = ["float32", "float64"]


def box_iou(first, second):
    function = vis4d_ops.box_iou_rotated if first.ndim == 2 else vis4d_ops.box_iou_3d
    return function(torch.as_tensor(first), torch.as_tensor(second)).numpy()


def assert_pairs(first, second, expected, tolerance):
    """Pair i with i, in either argument order."""
    expected = np.asarray(expected)
    for matrix in (box_iou(first, second), box_iou(second, first)):
        assert ((matrix >= 0) & (matrix <= 1)).all()
        np.testing.assert_array_less(np.abs(matrix.diagonal() - expected), tolerance)
        assert (matrix.diagonal()[expected == 0] == 0).all()


def test_the_oracles_reproduce_known_values():
    for pair in HARD_PAIRS["rotated_iou"]:
        assert exact.iou_rotated(pair["box1"], pair["box2"]) == pytest.approx(
            pair["iou"], abs=1e-12
        )
    for pair in HARD_PAIRS["box3d_iou"]:
        assert exact.overlap_3d(pair["box1"], pair["box2"])[1] == pytest.approx(
            pair["iou"], abs=1e-12
        )


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kind", HARD_PAIRS)
def test_hard_pairs(kind, dtype):
    first, second, iou, tolerance = (
        np.array([pair[field] for pair in HARD_PAIRS[kind]])
        for field in ("box1", "box2", "iou", "tolerance")
    )
    assert_pairs(first.astype(dtype), second.astype(dtype), iou, tolerance)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("family", members(Rotated))
def test_rotated_families(family, dtype):
    first, second = draw(family, 60, dtype)
    expected = list(map(exact.iou_rotated, first.tolist(), second.tolist()))
    assert_pairs(first, second, expected, 1e-6)
    has_area = np.sign(first[:, 2]) * np.sign(first[:, 3]) > 0
    assert (box_iou(first, first).diagonal() == has_area).all()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("family", members(Solid))
def test_3d_families(family, dtype):
    first, second = draw(family, 16, dtype)
    expected = [
        exact.overlap_3d(*pair)[1] for pair in zip(first.tolist(), second.tolist(), strict=True)
    ]
    assert_pairs(first, second, expected, list(map(tolerance_3d, first, second)))
    has_volume = np.linalg.matrix_rank(first.astype("float64") - first[:, :1]) == 3
    assert (box_iou(first, first[:, ZIGZAG]).diagonal() == has_volume).all()


@pytest.mark.parametrize("family", [Solid.general, Solid.small_in_large, Solid.frustums])
def test_volumes_are_accurate_relative_to_the_smaller_box(family):
    for a, b in zip(*draw(family, 8, "float64"), strict=True):
        expected, *sizes = (
            exact.overlap_3d(x.tolist(), y.tolist())[0] for x, y in [(a, b), (a, a), (b, b)]
        )
        volume = vis4d_cuda_ops.iou_box3d(torch.from_numpy(b[None]), torch.from_numpy(a[None]))[0]
        assert abs(Fraction(volume.item()) - expected) < 1e-8 * min(sizes)


@pytest.mark.parametrize(("floor", "thickness"), [(0, 1e-30), (0, 1e-9), (1024, 2**-13)])
def test_the_thinnest_plates_have_a_volume_in_any_order(floor, thickness):
    rng = np.random.default_rng(0)
    plate = (CUBE * [3, 2, thickness] + [0, 0, floor]).astype("float32")
    first, second = np.array([[rng.permutation(plate) for _ in range(300)]] * 2)
    second[..., 0] += 1
    assert (box_iou(first, first) == 1).all()
    assert_pairs(first, second, [0.5] * 300, 1e-5)


@pytest.mark.parametrize("thickness", [1e-9, 1e-13, 1e-14])
def test_tilted_plates_are_identical_to_themselves(thickness):
    rng = np.random.default_rng(0)
    plates = np.array([(CUBE - 0.5) * [2, 3, thickness] @ rotation(rng) for _ in range(300)])
    assert (box_iou(plates, plates[:, ZIGZAG]).diagonal() == 1).all()


@pytest.mark.parametrize("taper", [0, 1])
def test_thin_boxes_that_touch_share_exactly_nothing(taper):
    rng = np.random.default_rng(0)
    lengths = 4 * rng.integers(1, 10 ** rng.integers(1, 6, (300, 1, 1)), (300, 3, 1))
    lengths[:, 2] = 1
    edges = lengths * np.array([[2, 3, 6], [3, -6, 2], [6, 2, -3]])
    shape = CUBE * np.where(CUBE[:, 2:] * taper, [0.5, 0.5, 1], 1)
    assert_pairs(shape @ edges, (shape + np.array([0.25, 0.25, 1])) @ edges, [0] * 300, 1e-5)


def test_thin_rectangles_side_by_side_share_exactly_nothing():
    boxes = draw(Rotated.general, 200, "float64")[0]
    boxes[:, 3] = 10 ** np.linspace(-6, -2, 200)
    beside = np.array([moved(box, 0.3, box[3]) for box in boxes])
    assert_pairs(boxes, beside, list(map(exact.iou_rotated, boxes.tolist(), beside.tolist())), 1e-6)


def test_exact_boxes_far_away_get_no_allowance_for_rounding():
    steps = np.array([[3, 4, 0], [-4, 3, 0], [1, 0, 5]])
    for dtype, distance in [("float32", 2**24 - 64), ("float64", 2**53 - 64)]:
        box = (CUBE @ steps + distance).astype(dtype)[None]
        assert_pairs(box, box + 1, [exact.overlap_3d(*box.tolist(), *(box + 1).tolist())[1]], 1e-5)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", ["kitti", "nuscenes", "linemod", "aria", "dota", "dota_merge"])
def test_real_detections(real_boxes, name, dtype):
    data = real_boxes(name)
    first, second = data["boxes1"].astype(dtype), data["boxes2"].astype(dtype)
    rows, columns = data["pairs"].T
    same_frame = data["frame1"][:, None] == data["frame2"]
    for swapped in (False, True):
        iou = box_iou(second, first).T if swapped else box_iou(first, second)
        np.testing.assert_array_less(np.abs(iou[rows, columns] - data["iou"]), data["tolerance"])
        iou[rows, columns] = 0
        assert not iou[same_frame].any()


def test_objectron(real_boxes):
    data = {name: torch.from_numpy(array) for name, array in real_boxes("objectron").items()}
    volume, iou = vis4d_cuda_ops.iou_box3d(data["boxes1"], data["boxes2"])
    torch.testing.assert_close(volume, data["volume"], rtol=1e-5, atol=1e-5)
    torch.testing.assert_close(iou, data["iou"], rtol=0, atol=1e-5)
