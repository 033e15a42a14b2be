import numpy as np
import pytest
import torch
from inputs import FLOATS, scrambled
from torch.autograd import gradcheck

from vis4d_ops import box_corners, box_iou_3d, iou_loss_3d
from vis4d_ops._testing.families import CUBE, turn

pytestmark = pytest.mark.usefixtures("device")

FORMS = {
    **{f"yaw about {axis}": ("yaw", (), {"axis": axis}) for axis in "xyz"},
    "quaternion": ("quaternion", (4,), {}),
    "matrix": ("matrix", (3, 3), {}),
}


def corners_by(form):
    name, _, settings = FORMS[form]
    return lambda centers, sizes, rotation: box_corners(
        centers, sizes, **{name: rotation}, **settings
    )


def parameters(form, count):
    rng = np.random.default_rng(count)
    return [5 * rng.normal(size=(count, *item)) for item in ((3,), (3,), FORMS[form][1])]


def matrix_of(form, rotation):
    if form == "matrix":
        return rotation
    if form != "quaternion":
        return turn(rotation, "xyz".index(form[-1])).T
    # Rodrigues' formula.
    length = np.linalg.norm(rotation[1:])
    angle, cross = 2 * np.arctan2(length, rotation[0]), np.cross(np.eye(3), rotation[1:] / length)
    return np.eye(3) + np.sin(angle) * cross + (1 - np.cos(angle)) * cross @ cross


@pytest.mark.parametrize("count", [0, 1, 7, 2100])
@pytest.mark.parametrize("form", FORMS)
def test_values(form, count):
    inputs = parameters(form, count)
    rows = zip(*inputs, strict=True)
    expected = [c + (CUBE - 0.5) * s @ matrix_of(form, r).T for c, s, r in rows]
    np.testing.assert_allclose(
        corners_by(form)(*inputs), np.reshape(expected, (-1, 8, 3)), atol=1e-13
    )


@pytest.mark.parametrize("form", FORMS)
def test_gradcheck_with_broadcasting(form):
    centers, sizes, rotation = (torch.tensor(a, requires_grad=True) for a in parameters(form, 5))
    assert gradcheck(corners_by(form), (centers, sizes, rotation))
    assert gradcheck(corners_by(form), (centers[:2, None], sizes[0], rotation))


@pytest.mark.parametrize(("axis", "start", "end"), [("z", 0, 1), ("y", 2, 0), ("x", 1, 2)])
def test_a_quarter_turn_is_exact_and_right_handed(axis, start, end):
    corners = box_corners(np.zeros(3), 2 * np.eye(3)[start], yaw=np.array(np.pi / 2), axis=axis)
    assert corners[6].tolist() == np.eye(3)[end].tolist()


def test_many_turns_and_quaternions_of_any_length():
    yaw = np.array([-1e3, 1e9, 1e300])
    corners = box_corners(np.zeros(3), np.array([2.0, 0, 0]), yaw=yaw, axis="z")
    np.testing.assert_allclose(corners[:, 6, :2].T, [np.cos(yaw), np.sin(yaw)], atol=1e-14)
    quaternions = np.array([1, -2, 3, 0.5]) * np.array([[1], [-1e-200], [1e200]])
    corners = box_corners(np.zeros(3), np.ones(3), quaternion=quaternions)
    np.testing.assert_allclose(corners, corners[[0, 0, 0]], atol=1e-15)


def test_rows_of_padding_give_zeros_and_no_nan():
    padding = torch.zeros(2, 10, requires_grad=True)
    corners = box_corners(padding[:, :3], padding[:, 3:6], quaternion=padding[:, 6:])
    box_iou_3d(corners, corners).sum().backward()
    assert not corners.any()
    assert not padding.grad.any()


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("form", FORMS)
def test_dtypes_and_strides(form, dtype):
    narrow = [scrambled(torch.tensor(a).to(dtype)).requires_grad_() for a in parameters(form, 9)]
    wide = [tensor.detach().double().contiguous().requires_grad_() for tensor in narrow]
    result, expected = corners_by(form)(*narrow), corners_by(form)(*wide)
    assert torch.equal(result, expected.to(torch.promote_types(dtype, torch.float32)))
    slopes = scrambled(result.detach().cos())
    result.backward(slopes)
    expected.backward(slopes.double())
    torch.testing.assert_close([t.grad for t in narrow], [t.grad.to(dtype) for t in wide])


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("spoilt", range(3))
def test_a_box_that_is_not_finite_has_no_gradient(form, bad, spoilt):
    inputs = [torch.tensor(array) for array in parameters(form, 2)]
    inputs[spoilt][1] = bad
    corners = corners_by(form)(*(tensor.requires_grad_() for tensor in inputs))
    iou_loss_3d(corners, torch.tensor(CUBE), "sum", mode="diou").backward()
    for tensor in inputs:
        assert tensor.grad[0].any()
        assert not tensor.grad[1].any()


def test_shared_parameters_have_the_same_gradient_on_any_threads(set_threads):
    generator, results = torch.Generator().manual_seed(0), set()
    centers, slopes = torch.zeros(100_000, 3), torch.randn(100_000, 8, 3, generator=generator)
    for threads in (1, 2, 3, 7):
        set_threads(threads)
        shared = [torch.ones(shape, requires_grad=True) for shape in ((3,), ())]
        box_corners(centers, shared[0], yaw=shared[1], axis="z").backward(slopes)
        results.add((*shared[0].grad.tolist(), shared[1].grad.item()))
    assert len(results) == 1
