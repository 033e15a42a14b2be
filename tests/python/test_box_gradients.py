from functools import partial

import numpy as np
import pytest
import torch
from inputs import FLOATS, cuboids, rectangles, scrambled

import vis4d_ops
from vis4d_ops._testing import exact
from vis4d_ops._testing.families import CUBE, Rotated, Solid, draw, members

pytestmark = pytest.mark.usefixtures("device")

MODES = ["iou", "iof", "intersection"]
FAMILIES = members(Rotated) + members(Solid)


def kind_of(boxes):
    return "rotated" if boxes.shape[-1] == 5 else "3d"


def iou(first, second, **settings):
    return getattr(vis4d_ops, f"box_iou_{kind_of(first)}")(first, second, **settings)


def loss(first, second, **settings):
    return getattr(vis4d_ops, f"iou_loss_{kind_of(first)}")(first, second, **settings)


ALIGNED = {mode: partial(iou, aligned=True, mode=mode) for mode in MODES}
ALIGNED |= {f"{mode} loss": partial(loss, mode=mode) for mode in ("iou", "diou")}


def leaves(*arrays):
    return [torch.as_tensor(array).clone().requires_grad_() for array in arrays]


def gradients(function, first, second, slopes=None):
    both = leaves(first, second)
    result = function(*both)
    return torch.autograd.grad(result, both, torch.ones_like(result) if slopes is None else slopes)


def name_of(family):
    return family.__qualname__


@pytest.mark.parametrize(
    "family",
    [
        Rotated.general,
        Rotated.negative_sizes,
        Solid.general,
        Solid.shuffled_corners,
        Solid.any_points,
    ],
    ids=name_of,
)
def test_gradcheck(family, gradcheck):
    first, second = leaves(*draw(family, 7, "float64"))
    for function in ALIGNED.values():
        assert gradcheck(function, (first, second))
    for mode in MODES:
        assert gradcheck(partial(iou, mode=mode), (first[:3], second))
        assert gradcheck(partial(iou, mode=mode), (first, second[:2]))


def motion(boxes, rng):
    """A direction for each box that keeps a parallelepiped one, and is small beside its edges."""
    if kind_of(boxes) == "rotated":
        short, long = np.sort(np.abs(boxes[:, 2:4])).T
        scales = np.stack([short, short, *boxes[:, 2:4].T, np.degrees(short / long)], 1)
        return rng.normal(size=boxes.shape) * scales
    spokes = boxes - boxes.mean(1, keepdims=True)
    own = np.linalg.svd(spokes, full_matrices=False)[0]
    frame = own.transpose(0, 2, 1) @ spokes
    return (own @ rng.normal(size=(len(boxes), 3, 3)) + rng.normal(size=(len(boxes), 1, 3))) @ frame


def exact_iou(first, second):
    if kind_of(first) == "rotated":
        return exact.iou_rotated(first.tolist(), second.tolist())
    return exact.overlap_3d(first.tolist(), second.tolist())[1]


@pytest.mark.parametrize(
    "family",
    [
        *(Rotated.general, Rotated.tiny, Rotated.huge),
        *(Solid.general, Solid.upright, Solid.sheared, Solid.thin_cuboids, Solid.tiny, Solid.huge),
        *(Solid.frustums, Solid.warped),
    ],
    ids=name_of,
)
def test_slopes_of_the_exact_iou(family):
    rng, step = np.random.default_rng(0), 1e-6
    pairs = draw(family, 3, "float64")
    moves = [motion(boxes, rng) for boxes in pairs]
    ours = sum(
        (g.numpy() * m).reshape(3, -1).sum(1)
        for g, m in zip(gradients(ALIGNED["iou"], *pairs), moves, strict=True)
    )
    for a, b, move_a, move_b, slope in zip(*pairs, *moves, ours, strict=True):
        after, before = (exact_iou(a + h * move_a, b + h * move_b) for h in (step, -step))
        assert slope == pytest.approx((after - before) / (2 * step), abs=1e-4)


@pytest.mark.parametrize(
    "family",
    [
        *(Rotated.shared_edges, Rotated.on_a_grid, Rotated.sides_swapped, Rotated.general),
        *(Solid.on_a_grid, Solid.shared_faces, Solid.sheared_on_a_grid, Solid.common_tilted_axis),
        *(Solid.turned_about_different_axes, Solid.frustums_with_shared_faces, Solid.general),
    ],
    ids=name_of,
)
def test_where_faces_coincide_the_slope_lies_between_the_one_sided_ones(family):
    """The shared volume's cube root is concave in a shift, so every subgradient does."""
    rng, step = np.random.default_rng(0), 1e-7
    first, second = draw(family, 2000, "float64")
    shift = rng.normal(size=(len(first), 5)) * [1, 1, 0, 0, 0]
    shift = shift if kind_of(first) == "rotated" else rng.normal(size=(len(first), 1, 3))
    shared = ALIGNED["intersection"]
    slope = (gradients(shared, first, second)[0].numpy() * shift).reshape(len(first), -1).sum(1)
    here = shared(first, second)
    sides = [(shared(first + h * shift, second) - here) / h for h in (step, -step)]
    assert np.all((np.minimum(*sides) - 0.01 <= slope) & (slope <= np.maximum(*sides) + 0.01))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("family", FAMILIES, ids=name_of)
def test_finite_on_every_family(family, dtype):
    first, second = draw(family, 300, dtype)
    for name, function in ALIGNED.items():
        if name == "intersection" and family.__name__ == "huge":
            continue  # The true gradient overflows, as the result does.
        for a, b in ((first, second), (second, first), (first, first)):
            assert all(gradient.isfinite().all() for gradient in gradients(function, a, b))


@pytest.mark.parametrize("family", [Rotated.general, Solid.general, Solid.any_points], ids=name_of)
def test_identical_boxes_are_at_rest_and_split_their_volume(family):
    boxes = draw(family, 50, "float64")[0]
    for name in ("iou", "iou loss", "diou loss"):
        assert not any(gradient.any() for gradient in gradients(ALIGNED[name], boxes, boxes))
    first, second = gradients(ALIGNED["intersection"], boxes, boxes)
    torch.testing.assert_close(first, second)
    large = np.array([[0, 0, 99, 99, 0.0]] if kind_of(boxes) == "rotated" else [99 * (CUBE - 0.5)])
    torch.testing.assert_close(2 * first, gradients(ALIGNED["intersection"], boxes, large)[0])


def test_nested_touching_and_empty_boxes():
    outer = torch.tensor([[0, 0, 4, 2, 90.0]])
    inner = torch.tensor([[0.1, 0.2, 1, 0.5, 30]])
    by_inner, by_outer = gradients(iou, inner, outer)
    torch.testing.assert_close(by_inner, torch.tensor([[0, 0, 0.5 / 8, 1 / 8, 0]]))
    torch.testing.assert_close(by_outer, torch.tensor([[0, 0, -1 / 64, -1 / 32, 0]]))
    others = torch.tensor([[2, 0, 4, 2, 90], [0, 0, 0, 1, 0], [0, 0, -1, 1, 0], [torch.nan] * 5])
    assert not any(gradient.any() for gradient in gradients(iou, outer, others))
    cube = torch.tensor(CUBE)[None]
    others = torch.cat([cube + torch.tensor([1, 0, 0]), cube * torch.tensor([1, 1, 0]), cube / 0])
    assert not any(gradient.any() for gradient in gradients(iou, cube, others))
    assert all(g.isfinite().all() for g in gradients(ALIGNED["diou loss"], cube, others))


@pytest.mark.parametrize("boxes", [rectangles, cuboids])
def test_diou_pulls_boxes_that_are_apart(boxes):
    first, second = boxes(20), boxes(20, seed=1)
    first[..., 0] += 30
    assert not gradients(ALIGNED["iou loss"], first, second)[0].any()
    pull = gradients(ALIGNED["diou loss"], first, second)[0]
    assert (pull[..., 0].reshape(20, -1).sum(1) > 0).all()


@pytest.mark.parametrize("counts", [(300, 70), (5, 900), (700, 1), (0, 4), (4, 0)])
@pytest.mark.parametrize("boxes", [rectangles, cuboids])
def test_a_matrix_sums_its_pairs_on_any_threads(boxes, counts, set_threads, assert_same_sums):
    first, second = (boxes(900, seed)[:count].double() for seed, count in enumerate(counts))
    slopes = torch.randn(counts, generator=torch.Generator().manual_seed(0)).double().relu()
    expected = gradients(lambda a, b: ALIGNED["iof"](a[:, None], b), first, second, slopes)
    results = []
    for threads in (1, 3):
        set_threads(threads)
        results.append(gradients(partial(iou, mode="iof"), first, second, slopes))
    torch.testing.assert_close(results[0], expected)
    assert_same_sums(*results)
    for index in range(2):
        both = [first, second]
        both[index] = both[index].clone().requires_grad_()
        iou(*both, mode="iof").backward(slopes)
        assert_same_sums(both[index].grad, results[0][index])


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("function", [iou, ALIGNED["diou loss"]], ids=["pairwise", "diou"])
@pytest.mark.parametrize("boxes", [rectangles, cuboids])
def test_each_gradient_has_its_tensors_dtype_at_any_strides(
    boxes, function, dtype, assert_same_sums
):
    first, second = boxes(20).to(dtype), boxes(20, seed=1)
    both = [scrambled(first).requires_grad_(), scrambled(second).requires_grad_()]
    function(*both).sum().backward()
    expected = gradients(function, first, second)
    assert [leaf.grad.dtype for leaf in both] == [dtype, torch.float32]
    assert_same_sums([leaf.grad for leaf in both], list(expected))
    if boxes is rectangles:
        wide = gradients(function, first.double(), second.double())
        torch.testing.assert_close(expected[0], wide[0].to(dtype))


def test_a_result_may_be_masked_in_place():
    first, second = leaves(rectangles(3), rectangles(3, seed=1))
    result = iou(first, second)
    result[0] = 0
    result.sum().backward()
    assert first.grad.any(1).tolist() == [False, True, True]


@pytest.mark.parametrize("mode", range(5))
@pytest.mark.parametrize("family", [Rotated.general, Solid.upright, Solid.warped], ids=name_of)
def test_keeping_the_slopes_changes_no_bit(family, mode):
    both = leaves(*draw(family, 100, "float32"))
    name, slopes = f"box_iou_{kind_of(both[0])}", torch.arange(100.0).cos()
    kept = getattr(torch.ops.vis4d, f"{name}_with_slopes")(*both, mode, True, True)[0]
    plain = getattr(torch.ops.vis4d, name)(*both, True, mode)
    results = [(result, *torch.autograd.grad(result, both, slopes)) for result in (kept, plain)]
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_a_second_derivative_of_a_plain_sum_is_refused():
    first, second = leaves(rectangles(3), rectangles(3, seed=1))
    (gradient,) = torch.autograd.grad(loss(first, second).sum(), first, create_graph=True)
    with pytest.raises(RuntimeError, match="a second derivative is not supported"):
        (gradient + first).sum().backward()
