"""What every format has in common: its rules, its errors, and the operators agreeing on it."""

import math
import re
import sys
from functools import partial

import numpy as np
import pytest
import torch
from formatted import FEW, KINDS, QUATERNION, UPRIGHT, Kind, scene, with_gradients
from refusals import refusal

import vis4d_ops

pytestmark = pytest.mark.usefixtures("device")

LIDAR, CORNERS = Kind("3d", "lidar"), Kind("3d", "corners")
SIZE_COLUMNS = {"kitti": [0, 1, 2]} | dict.fromkeys(
    ["lidar", "lidar_floor", "camera", "quaternion"], (3, 4, 5)
)
SOLID = [kind for kind in KINDS if kind.ending != "rotated"]


@pytest.mark.parametrize("kind", [*FEW, CORNERS], ids=str)
@pytest.mark.parametrize("sizes", [(70, 67), (130, 3), (1, 9)])
def test_the_matrix_holds_the_aligned_results_and_gradients(kind, sizes):
    first, second = (scene(kind, count, seed=count, extent=9) for count in sizes)
    weights = torch.arange(math.prod(sizes), dtype=torch.float64).cos().view(sizes).relu()
    for mode in kind.modes:
        function = partial(kind.function("box_iou"), mode=mode)
        expected = with_gradients(
            lambda a, b, f=function: f(a[:, None], b, aligned=True), first, second, weights
        )
        found = with_gradients(function, first, second, weights)
        torch.testing.assert_close(found, expected, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("kind", FEW, ids=str)
def test_a_loss_is_1_minus_its_mode(kind):
    first, second = scene(kind, 70, seed=1, extent=6), scene(kind, 70, seed=2, extent=6)
    for mode in set(kind.modes) - {"iof", "intersection"}:
        value, *gradients = with_gradients(
            partial(kind.function("box_iou"), aligned=True, mode=mode), first, second
        )
        found = with_gradients(partial(kind.function("iou_loss"), mode=mode), first, second)
        torch.testing.assert_close(
            found, (1 - value, -gradients[0], -gradients[1]), rtol=0, atol=1e-14
        )


@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_nms_and_the_join_agree_with_the_matrix(kind):
    boxes, scores = scene(kind, 150, extent=14), torch.arange(150.0).cos()
    iou = kind.function("box_iou")(boxes, boxes)
    pairs, values = kind.function("overlapping_pairs")(boxes, boxes)
    assert torch.equal(pairs, iou.nonzero())
    torch.testing.assert_close(values, iou[iou > 0], rtol=0, atol=1e-12)
    keep = []
    for box in scores.argsort(descending=True).tolist():
        keep += [box] * bool((iou[keep, box] <= 0.1).all())
    assert 10 < len(keep) < 140
    assert kind.function("nms")(boxes, scores, 0.1).tolist() == keep


@pytest.mark.parametrize("kind", [FEW[0], LIDAR, CORNERS], ids=str)
@pytest.mark.parametrize(
    ("count", "threshold"), [(0, 0.1), (300, 0.05), (300, -1), (300, 1), (4500, 0.1)]
)
def test_a_suppressor_is_the_first_kept_box_that_overlaps_enough(
    kind, count, threshold, set_threads
):
    set_threads(2)
    boxes, scores = scene(kind, count, extent=count**0.5).float(), torch.arange(count).float().cos()
    labels, nms = torch.arange(count) % 2, kind.function("nms")
    keep, suppressors = nms(boxes, scores, threshold, labels=labels, return_suppressors=True)
    assert suppressors.shape == (count,)
    assert torch.equal(keep, nms(boxes, scores, threshold, labels=labels))
    if count:
        exceeds = kind.function("box_iou")(boxes[keep], boxes) > threshold
        expected = keep[(exceeds & (labels[keep, None] == labels)).byte().argmax(0)]
        assert torch.equal(suppressors, expected.index_put([keep], keep))


@pytest.mark.parametrize("kind", SOLID, ids=str)
def test_further_columns_are_ignored(kind):
    first, second = scene(kind, 9, seed=1), scene(kind, 9, seed=2)
    wider = torch.nn.functional.pad(first, (0, 2), value=math.nan)
    for function in (kind.function("box_iou"), kind.function("iou_loss")):
        value, gradient, _ = with_gradients(function, first, second)
        found = with_gradients(function, wider, second)
        torch.testing.assert_close(found[:2], (value, torch.nn.functional.pad(gradient, (0, 2))))
    assert torch.equal(*(kind.function("nms")(b, b[:, 0], 0.1) for b in (first, wider)))
    joins = (kind.function("overlapping_pairs")(b, second)[0] for b in (first, wider))
    assert torch.equal(*joins)
    flipped = kind.function("box_iou")(wider.numpy()[::-1], second.numpy())
    np.testing.assert_allclose(flipped[::-1], kind.function("box_iou")(first, second), atol=1e-12)


@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_a_box_that_is_not_finite_gives_0_in_every_mode(kind):
    box = scene(kind, 1)
    spoilt = torch.cat(
        [
            box + torch.eye(box.shape[1]).where(torch.eye(box.shape[1]) == 0, bad)
            for bad in (math.nan, math.inf)
        ]
    )
    for mode in kind.modes:
        for aligned in (False, True):
            function = partial(kind.function("box_iou"), mode=mode, aligned=aligned)
            for pair in ((spoilt, box), (box, spoilt)):
                assert not any(each.any() for each in with_gradients(function, *pair)), mode


@pytest.mark.parametrize("kind", SOLID, ids=str)
@pytest.mark.parametrize(
    "signs",
    [
        (-1, 1, 1),
        (1, -1, 1),
        (1, 1, -1),
        (-1, -1, 1),
        (-1, 1, -1),
        (1, -1, -1),
        (-1, -1, -1),
        (0, 0, 0),
    ],
)
def test_a_negative_size_makes_a_3d_box_empty(kind, signs):
    box = scene(kind, 1)
    empty = box.clone()
    empty[:, SIZE_COLUMNS[kind.fmt]] *= torch.tensor(signs)
    for mode in kind.modes:
        results = with_gradients(
            partial(kind.function("box_iou"), mode=mode), empty, torch.cat([box, empty])
        )
        assert all(each.isfinite().all() for each in results)
        assert (results[0] <= 0).all() if mode in ("giou", "diou") else not results[0].any()


def test_a_footprint_needs_no_height():
    flat = torch.tensor([[0, 0, 5, 4, 2, 0, 0.3]])
    assert vis4d_ops.box_iou_bev(flat, flat, fmt="lidar").item() == 1
    assert vis4d_ops.box_iou_3d(flat, flat, fmt="lidar").item() == 0


def test_an_empty_box_still_has_a_place_for_giou():
    """So a loss gains nothing by collapsing a box. The hull here is a square and a triangle."""
    point, square = torch.tensor([[3.0, 0, 0, 0, 0]]), torch.tensor([[0.0, 0, 2, 2, 0]])
    assert vis4d_ops.box_iou_rotated(point, square, mode="giou").item() == pytest.approx(4 / 6 - 1)


@pytest.mark.parametrize("name", ["box_iou", "iou_loss", "nms", "overlapping_pairs"])
@pytest.mark.parametrize("ending", ["3d", "rotated", "bev"])
@pytest.mark.parametrize("columns", [7, 9])
def test_seven_columns_are_never_guessed(name, ending, columns):
    boxes = torch.ones(8, columns)
    others = (torch.ones(8), 0.5) if name == "nms" else (boxes,)
    with pytest.raises(RuntimeError, match=f"^{name}_{ending}: ") as error:
        getattr(vis4d_ops, f"{name}_{ending}")(boxes, *others)
    for words in (*(f'"{fmt}"' for fmt in UPRIGHT), "OpenPCDet", "mmdet3d", "KITTI's label files"):
        assert words in str(error.value)


def test_other_mistakes():
    boxes = scene(LIDAR, 3)
    with refusal(
        "fmt must be one of ['detectron2', 'mmcv', 'opencv'], got 'lidar'. "
        "That is for the _3d and _bev"
    ):
        vis4d_ops.box_iou_rotated(boxes, boxes, fmt="lidar")
    with refusal("box_iou_bev: fmt must be one of these, got 'quaternion'"):
        vis4d_ops.box_iou_bev(boxes, boxes, fmt="quaternion")
    with refusal(
        "nms_bev: boxes must have shape (N, 7) as (height, width, length, x, y, z, radians), "
        "got (3, 6)"
    ):
        vis4d_ops.nms_bev(boxes[:, :6], boxes[:, 0], 0.5, fmt="kitti")
    with refusal("box_iou_3d: boxes1 must have shape (N, 10)"):
        vis4d_ops.box_iou_3d(boxes, boxes, fmt="quaternion")
    for kind in (CORNERS, QUATERNION):
        for name in ("box_iou", "iou_loss"):
            with refusal(f"{name}_3d: GIoU needs rotated or upright boxes, got fmt '{kind.fmt}'"):
                kind.function(name)(scene(kind, 2), scene(kind, 2), mode="giou")


def test_opencvs_own_rectangles():
    cv2 = pytest.importorskip("cv2")
    rng = np.random.default_rng(0)
    rectangles = [cv2.minAreaRect(points) for points in rng.uniform(0, 9, (12, 4, 2)).astype("f")]
    boxes = np.array([(*centre, *size, angle) for centre, size, angle in rectangles])
    polygons = [*map(cv2.boxPoints, rectangles)]
    expected = [[cv2.intersectConvexConvex(a, b)[0] for b in polygons[6:]] for a in polygons[:6]]
    found = vis4d_ops.box_iou_rotated(boxes[:6], boxes[6:], mode="intersection", fmt="opencv")
    np.testing.assert_allclose(found, expected, atol=1e-3)


def test_mmcvs_own_corners(mmcv_ops):
    boxes = scene(Kind("rotated", "mmcv"), 30)
    footprints = sys.modules[f"{mmcv_ops.__name__}.diff_iou_rotated"].box2corners(boxes[None])[0]
    solids = torch.cat([torch.nn.functional.pad(footprints, (0, 1), value=z) for z in (0, 1)], 1)
    found = vis4d_ops.box_iou_rotated(boxes, boxes, fmt="mmcv")
    torch.testing.assert_close(found, vis4d_ops.box_iou_3d(solids, solids))


def test_kittis_objects_agree_in_the_cameras_and_the_lidars_frame(data_file):
    lines = data_file("clouds/kitti_000134_label.txt").read_text().splitlines()
    rows = torch.tensor([[*map(float, line.split()[8:15])] for line in lines], dtype=torch.float64)
    assert not vis4d_ops.box_iou_3d(rows[-2:], rows, fmt="kitti").any()  # DontCare
    calibration = dict(
        re.findall(r"(\w+): (.+)", data_file("clouds/kitti_000134_calib.txt").read_text())
    )
    rectify, to_camera = (
        torch.tensor([*map(float, calibration[name].split())], dtype=torch.float64).view(3, -1)
        for name in ("R0_rect", "Tr_velo_to_cam")
    )
    turn, shift = rectify @ to_camera[:, :3], rectify @ to_camera[:, 3]

    def in_every_format(kitti):
        h, w, length, *place, r = kitti.unbind(1)
        x, y, z = torch.linalg.solve(turn, (kitti[:, 3:6] - shift).T)
        forward = torch.linalg.solve(turn, torch.stack([r.cos(), 0 * r, -r.sin()]))
        yaw = forward[1].atan2(forward[0])
        columns = {
            "kitti": [h, w, length, *place, r],
            "camera": [*place, length, h, w, r],
            "lidar_floor": [x, y, z, length, w, h, yaw],
            "lidar": [x, y, z + h / 2, length, w, h, yaw],
        }
        return {fmt: torch.stack(each, 1) for fmt, each in columns.items()}

    labels = rows[:-2]
    noise = torch.randn(labels.shape, generator=torch.Generator().manual_seed(0))
    sets = in_every_format(labels), in_every_format(labels + 0.15 * noise)
    # The LiDAR's vertical is tilted against the camera's. That moves one box against the other by
    # the tilt times their distance, along each axis, and a move changes the IoU by twice its share.
    tilt = math.acos(-turn[1, 2])
    sizes, distances = labels[:, :3], (0.15 * noise[:, 3:6]).norm(dim=1)
    allowed = 2 * tilt * distances * sizes.reciprocal().sum(1)
    assert allowed.max() < 0.1  # or the comparison would show little
    for function in (vis4d_ops.box_iou_3d, vis4d_ops.box_iou_bev):
        iou = {fmt: function(sets[0][fmt], sets[1][fmt], aligned=True, fmt=fmt) for fmt in UPRIGHT}
        assert iou["kitti"].min() > 0.1
        assert torch.equal(iou["kitti"], iou["camera"])
        torch.testing.assert_close(iou["lidar"], iou["lidar_floor"], rtol=0, atol=1e-12)
        assert ((iou["lidar"] - iou["kitti"]).abs() < allowed).all()
    # The scan's own points show that the labels are where the formats say.
    points = torch.from_numpy(np.fromfile(data_file("clouds/kitti_000134.bin"), "f").reshape(-1, 4))
    specks = torch.cat([points[:, :3], torch.full((len(points), 4), 1e-3)], 1)
    pairs, _ = vis4d_ops.overlapping_pairs_3d(sets[0]["lidar"], specks, fmt="lidar")
    assert pairs[:, 0].bincount().median() > 30
