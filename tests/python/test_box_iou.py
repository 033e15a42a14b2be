"""What the IoU functions do with the tensors that callers have."""

import numpy as np
import pytest
import torch
from inputs import FLOATS, cuboids, rectangles, scrambled

import vis4d_cuda_ops
import vis4d_ops
from vis4d_ops._testing.families import CUBE, Solid, draw, members, rotation

pytestmark = pytest.mark.usefixtures("device")

each_kind = pytest.mark.parametrize(
    ("function", "make"),
    [
        (vis4d_ops.box_iou_rotated, rectangles),
        (vis4d_ops.box_iou_3d, cuboids),
        (vis4d_cuda_ops.box_iou_rotated, rectangles),
        (lambda a, b: vis4d_cuda_ops.iou_box3d(a, b)[0], cuboids),
    ],
)


def test_the_width_runs_along_cos_and_minus_sin():
    bar = torch.tensor([[0, 0, 10, 1, 45.0]])
    spots = torch.tensor([[2, -2, 0.5, 0.5, 0], [2, 2, 0.5, 0.5, 0]])
    assert vis4d_ops.box_iou_rotated(bar, spots)[0].tolist() == [pytest.approx(0.025), 0]


@each_kind
@pytest.mark.parametrize("dtype", FLOATS)
def test_dtypes(function, make, dtype):
    first, second = make(9).to(dtype), make(5, seed=1).to(dtype)
    with torch.autocast("cpu"):
        result = function(first, second)
    assert result.dtype == (torch.float64 if dtype == torch.float64 else torch.float32)
    mixed = function(first, second.double())
    torch.testing.assert_close(result.double(), mixed, rtol=1e-5, atol=1e-6)


@each_kind
def test_any_strides(function, make):
    first, second = make(9), make(70, seed=1)
    expected = function(first, second)
    assert torch.equal(function(scrambled(first), scrambled(second)), expected)
    assert torch.equal(function(first[:1].expand_as(first), second), expected[:1].expand(9, -1))


@each_kind
def test_no_boxes(function, make):
    boxes = make(3)
    assert function(boxes[:0], boxes).shape == (0, 3)
    assert function(boxes, boxes[:0]).shape == (3, 0)


@pytest.mark.parametrize(("function", "make"), each_kind.args[1][2:])
def test_the_drop_ins_results_have_no_gradient_and_can_be_written(function, make):
    boxes = make(3).requires_grad_()
    result = function(boxes, boxes)
    result[0] = 0
    assert result.numpy()[:2].any(1).tolist() == [False, True]


@each_kind
def test_non_finite_boxes_overlap_nothing(function, make):
    boxes = make(4)
    expected = function(boxes, boxes)
    expected[1] = expected[:, 1] = 0
    for place in range(boxes[1].numel()):
        for bad in (torch.nan, torch.inf, -torch.inf):
            spoilt = boxes.clone()
            spoilt[1].view(-1)[place] = bad
            assert torch.equal(function(spoilt, spoilt), expected)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_flat_boxes_overlap_nothing_at_any_tilt(dtype):
    rng = np.random.default_rng(0)
    sizes = [[1, 2, 0], [0, 2, 1], [3, 0, 0], [0, 0, 0]] * 20
    flat = np.array([rng.permutation(CUBE * size @ rotation(rng) + 1) for size in sizes], dtype)
    boxes = torch.from_numpy(flat)
    assert not vis4d_ops.box_iou_3d(boxes, torch.cat([boxes, 5 * cuboids(3)])).any()


def test_a_pair_gets_the_same_bits_in_any_company():
    solids = np.concatenate([draw(family, 2, "float64")[1] for family in members(Solid)])
    thin = rectangles(80).double()
    thin[::7, 3] = 1e-9
    for function, boxes in [
        (vis4d_ops.box_iou_3d, torch.from_numpy(solids)),
        (vis4d_ops.box_iou_rotated, thin),
    ]:
        alone = [[function(a[None], b[None]).item() for b in boxes] for a in boxes]
        assert function(boxes, boxes).tolist() == alone


def test_the_drop_in_takes_extra_columns_and_a_bare_empty_tensor():
    for function, boxes in [
        (vis4d_cuda_ops.box_iou_rotated, rectangles(4)),
        (lambda a, b: vis4d_cuda_ops.iou_box3d(a, b)[1], cuboids(4)),
    ]:
        wider = torch.nn.functional.pad(boxes, (0, 1), value=torch.nan)
        assert torch.equal(function(wider, wider), function(boxes, boxes))
        assert function(torch.empty(0), boxes).shape == (0, 4)
        assert function(boxes, torch.empty(0)).shape == (4, 0)
