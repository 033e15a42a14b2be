import re
import sys

import numpy as np
import pytest
import torch
from inputs import FLOATS, rectangles, run_python, scrambled

import vis4d_ops
from vis4d_ops._testing.families import Rotated, Solid, draw

pytestmark = pytest.mark.usefixtures("device")


def join(first, second, **settings):
    kind = "rotated" if first.shape[-1] == 5 else "3d"
    return getattr(vis4d_ops, f"overlapping_pairs_{kind}")(first, second, **settings)


@pytest.mark.parametrize("name", ["kitti", "nuscenes", "linemod", "aria", "dota", "dota_merge"])
def test_a_whole_data_set_in_one_call(real_boxes, name):
    data = real_boxes(name)
    pairs, iou = join(
        data["boxes1"], data["boxes2"], frames1=data["frame1"], frames2=data["frame2"]
    )
    found = dict(zip(map(tuple, pairs.tolist()), iou, strict=True))
    assert list(found) == sorted(found)
    assert len(found) == len(pairs)
    listed = zip(map(tuple, data["pairs"].tolist()), data["iou"], data["tolerance"], strict=True)
    for pair, expected, tolerance in listed:
        assert abs(found.pop(pair, 0) - expected) <= tolerance
    assert not found


def scene(family, count, field, rng):
    boxes = draw(family, 200, "float32")[0][rng.integers(200, size=count)]
    place = rng.uniform(0, field, (count, 2))
    boxes[..., :2] += place if boxes.ndim == 2 else place[:, None]
    boxes[rng.random(count) < 0.02] = np.nan
    boxes[rng.random(count) < 0.02] = 0
    return boxes


@pytest.mark.parametrize("frames", [None, 1, 7, 400])
@pytest.mark.parametrize(
    ("counts", "field"), [((1, 1), 0), ((17, 5000), 20), ((3000, 1100), 200), ((600, 257), 0)]
)
@pytest.mark.parametrize("family", [Rotated.general, Solid.upright])
def test_equals_the_matrix(family, counts, field, frames, set_threads):
    rng = np.random.default_rng(0)
    first, second = (scene(family, count, field, rng) for count in counts)
    matrix = (vis4d_ops.box_iou_rotated if first.ndim == 2 else vis4d_ops.box_iou_3d)(first, second)
    ids = {}
    if frames:
        names = rng.integers(-(2**63), 2**63, frames)
        ids = {f"frames{k + 1}": rng.choice(names, count) for k, count in enumerate(counts)}
        matrix *= ids["frames1"][:, None] == ids["frames2"]
    for threads, least in ((1, 0), (3, 0), (2, 0.25)):
        set_threads(threads)
        pairs, iou = join(first, second, **ids, min_iou=least)
        assert np.array_equal(pairs, np.argwhere((matrix > 0) & (matrix >= least)))
        np.testing.assert_allclose(iou, matrix[tuple(pairs.T)], rtol=0, atol=1e-7)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("width", "least"), [(5, 0.5), (3, 0.3), (7, 0.7), (10, 1)])
def test_an_iou_that_equals_the_minimum_counts(width, least, dtype):
    outer = np.array([[40 * k, 1.7, 10, 3.1, 7.77 * k] for k in range(50)], dtype)
    inner = outer.copy()
    inner[:, 2] = width
    pairs, iou = join(outer, inner, min_iou=least)
    assert pairs.tolist() == [[k, k] for k in range(50)]
    assert (iou >= iou.dtype.type(least)).all()
    assert len(join(outer, inner, min_iou=least + 1e-6)[0]) == 0


def test_frames_of_different_dtypes_and_frames_that_one_set_lacks():
    boxes = np.ones((3, 5))
    ids = {
        "frames1": np.array([-1, 200, 5], np.int16),
        "frames2": np.array([255, 9, 200], np.uint8),
    }
    assert join(boxes, boxes, **ids, min_iou=-1)[0].tolist() == [[1, 2]]


@pytest.mark.parametrize("dtype", FLOATS)
def test_dtypes_strides_and_no_boxes(dtype):
    boxes, ids = rectangles(40).to(dtype).requires_grad_(), torch.arange(40) % 3
    pairs, iou = join(scrambled(boxes), boxes, frames1=scrambled(ids), frames2=ids)
    torch.testing.assert_close((pairs, iou), join(boxes, boxes, frames1=ids, frames2=ids))
    assert (iou.dtype, iou.requires_grad) == (torch.promote_types(dtype, torch.float32), False)
    for first, second in ((boxes[:0], boxes), (boxes, boxes[:0]), (boxes, boxes + 99)):
        assert [tuple(result.shape) for result in join(first, second)] == [(0, 2), (0,)]


LIMITED_JOIN = """
import re, resource, sys, torch, vis4d_ops
def megabytes(key):
    return int(re.search(key + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) >> 10
torch.set_num_threads(2)
boxes = torch.full((100_000, 5), -1.0)
vis4d_ops.overlapping_pairs_rotated(boxes[:500], boxes[:500])  # This starts the threads.
before = megabytes("VmHWM")
resource.setrlimit(resource.RLIMIT_AS, ((megabytes("VmSize") + 1000) << 20,) * 2)
try:
    vis4d_ops.overlapping_pairs_rotated(boxes, boxes)
except RuntimeError as error:
    print(error)
print(megabytes("VmHWM") - before)

# There is room for these pairs, though not for all whose bounds meet.
boxes = boxes[:6000].clone()
boxes[::2, 4] = 30
pairs, iou = vis4d_ops.overlapping_pairs_rotated(boxes, boxes, min_iou=0.9)
pairs = pairs.view(6000, 3000, 2)
rows = torch.arange(6000)[:, None]
print(all(
    (pairs[k : k + 500, :, 0] == rows[k : k + 500]).all()
    and (pairs[k : k + 500, :, 1] == rows[:3000, 0] * 2 + rows[k : k + 500] % 2).all()
    for k in range(0, 6000, 500)
), iou.min().item())
"""


@pytest.mark.once
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_pairs_that_cannot_fit_are_refused_before_memory_is_filled(device):
    if device != "cpu":
        pytest.skip("the join always runs on the CPU")
    run = run_python("-c", LIMITED_JOIN)
    assert run.returncode == 0, run.stderr
    message, megabytes, afterwards = run.stdout.splitlines()
    assert re.match(r"overlapping_pairs_rotated: out of memory: the \d+ MB .* pairs", message)
    assert int(megabytes) < 300
    assert afterwards == "True 1.0"
