import functools

import numpy as np
import pytest
import torch
from inputs import FLOATS, rectangles, scrambled

import vis4d_cuda_ops
import vis4d_ops
from vis4d_ops._testing import exact, plain_boxes
from vis4d_ops._testing.families import Rotated, Solid, draw

pytestmark = pytest.mark.usefixtures("device")


def greedy(scores, iou, threshold):
    keep = []
    for box in sorted(range(len(scores)), key=lambda box: -scores[box]):
        if not any(iou(kept, box) > threshold for kept in keep):
            keep.append(box)
    return keep


def nms(boxes, scores, threshold):
    return vis4d_ops.nms_rotated(
        torch.as_tensor(boxes), torch.as_tensor(scores), threshold
    ).tolist()


@pytest.mark.parametrize(
    "family",
    [
        Rotated.general,
        Rotated.near_identical,
        Rotated.on_a_grid,
        Rotated.negative_sizes,
        Rotated.thin,
    ],
)
def test_equals_a_greedy_loop_over_exact_ious(family):
    boxes = np.concatenate(draw(family, 18, "float32"))
    scores = np.random.default_rng(0).integers(10, size=len(boxes)).astype("float32")
    iou = [[exact.iou_rotated(a, b) for a in boxes.tolist()] for b in boxes.tolist()]
    for threshold in (-0.1, 1e-9, 0.1, 0.25, 1 / 3, 0.5, 0.9, 1, 2):
        assert nms(boxes, scores, threshold) == greedy(scores, lambda a, b: iou[a][b], threshold)


@pytest.mark.parametrize("threshold", [0, 0.1, 0.5])
def test_real_duplicates(real_boxes, threshold):
    data = real_boxes("dota_merge")
    iou = dict(zip(map(tuple, data["pairs"].tolist()), data["iou"], strict=True))
    for frame in np.unique(data["frame1"]):
        boxes = np.flatnonzero(data["frame1"] == frame)
        scores = data["score1"][boxes]
        expected = greedy(scores, lambda a, b, ids=boxes: iou.get((ids[a], ids[b]), 0), threshold)
        assert nms(data["boxes1"][boxes], scores, threshold) == expected


def test_many_boxes_of_very_different_sizes():
    rng = np.random.default_rng(0)
    count = 20_000
    sizes = 10 ** rng.uniform(-1, 1, (count, 1)) * rng.uniform(1, 3, (count, 2))
    boxes = np.hstack([rng.uniform(0, 1500, (count, 2)), sizes, rng.uniform(0, 360, (count, 1))])
    boxes[:3] = [[700, 700, 3000, 3000, 0], [1e30, 0, 1, 1, 0], [np.nan, 0, 1, 1, 0]]
    boxes, scores = torch.from_numpy(boxes), torch.from_numpy(rng.normal(size=count))
    assert nms(boxes, scores, 0.1) == plain_boxes.nms(boxes, scores, 0.1).tolist()


@pytest.mark.parametrize("angle", [0, 30, 45, 77.7, 200])
@pytest.mark.parametrize(("width", "threshold"), [(5, 0.5), (3, 0.3), (7, 0.7), (10, 1)])
def test_an_iou_that_equals_the_threshold_is_kept(angle, width, threshold):
    boxes = [[3.3, 1.7, 10, 3.1, angle], [3.3, 1.7, width, 3.1, angle]]
    assert nms(boxes, [2.0, 1], threshold) == [0, 1]
    assert nms(boxes, [2.0, 1], threshold - 1e-10) == [0]


def test_boxes_that_only_touch_survive_a_threshold_of_zero():
    boxes = [[x, y, 1.0, 1, 90 * x] for x in range(6) for y in range(6)]
    assert nms(boxes, [1.0] * 36, 0) == list(range(36))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("copies", [1, 20, 400])
def test_order_of_special_scores(dtype, copies):
    scores = torch.tensor(
        [-0.0, 1, -torch.nan, -torch.inf, 0, torch.inf, torch.nan, -2, 1] * copies
    )
    rank = [3, 2, 0, 5, 3, 1, 0, 4, 2] * copies
    empty_boxes = torch.zeros(len(scores), 5)
    assert nms(empty_boxes, scores.to(dtype), 0.5) == np.argsort(rank, kind="stable").tolist()


def test_float64_scores_keep_all_their_digits():
    scores = 1 + torch.arange(100, dtype=torch.float64) * 2**-52
    assert nms(torch.zeros(100, 5), scores, 0.5) == list(range(99, -1, -1))


def test_the_forms_that_callers_pass():
    boxes, scores = rectangles(200), torch.linspace(0, 1, 200).sin()
    expected = vis4d_ops.nms_rotated(boxes, scores, 0.4)
    assert expected.dtype == torch.int64
    for dets, ranks in [
        (scrambled(boxes), scrambled(scores)),
        (torch.cat([boxes, scores[:, None]], 1), scores[:, None]),
        (boxes.double().requires_grad_(), scores.clone().requires_grad_()),
    ]:
        assert torch.equal(vis4d_cuda_ops.nms_rotated(dets, ranks, 0.4), expected)
    nothing = vis4d_cuda_ops.nms_rotated(torch.empty(0), torch.empty(0), 0.4)
    assert (nothing.shape, nothing.dtype) == ((0,), torch.int64)


@pytest.mark.parametrize(
    "family", [Solid.general, Solid.on_a_grid, Solid.shuffled_corners, Solid.frustums]
)
def test_3d_equals_a_greedy_loop_over_exact_ious(family):
    boxes = np.concatenate(draw(family, 6, "float32"))
    scores = np.random.default_rng(0).integers(5, size=len(boxes)).astype("float32")
    iou = functools.cache(lambda a, b: exact.overlap_3d(boxes[a].tolist(), boxes[b].tolist())[1])
    for threshold in (-0.1, 0, 0.1, 0.25, 1 / 3, 0.5, 1):
        assert vis4d_ops.nms_3d(boxes, scores, threshold).tolist() == greedy(scores, iou, threshold)


def test_3d_on_real_detections(real_boxes):
    data = real_boxes("nuscenes")
    boxes, scores = data["boxes1"], data["score1"]
    iou = vis4d_ops.box_iou_3d(boxes, boxes)
    dropped, expected = np.zeros(len(boxes), bool), []
    for box in np.argsort(-scores, kind="stable"):
        if not dropped[box]:
            expected.append(box)
            dropped |= iou[box] > 0.2
    assert vis4d_ops.nms_3d(boxes, scores, 0.2).tolist() == expected


@pytest.mark.parametrize("classes", [1, 3, 40, 5000])
@pytest.mark.parametrize("threshold", [-1, 0.2])
@pytest.mark.parametrize(
    ("function", "family"),
    [(vis4d_ops.nms_rotated, Rotated.general), (vis4d_ops.nms_3d, Solid.upright)],
)
def test_labels_give_each_class_an_nms_of_its_own(function, family, threshold, classes):
    rng = np.random.default_rng(classes)
    boxes = draw(family, 1500, "float32")[0]
    scores = rng.integers(300, size=len(boxes)).astype("float32")
    labels = rng.integers(-(2**63), 2**63, classes)[rng.integers(classes, size=len(boxes))]
    groups = (np.flatnonzero(labels == label) for label in np.unique(labels))
    kept = np.concatenate([ids[function(boxes[ids], scores[ids], threshold)] for ids in groups])
    expected = sorted(kept, key=lambda box: (-scores[box], box))
    assert function(boxes, scores, threshold, labels=labels).tolist() == expected


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16", "int32", "uint32", "uint64"])
def test_labels_of_any_integer_dtype(dtype):
    labels = np.array([1, 0, 1, 0, -1]).astype(dtype)[::-1]
    assert vis4d_ops.nms_rotated(np.ones((5, 5)), np.ones(5), 0.5, labels=labels).tolist() == [
        0,
        1,
        2,
    ]
