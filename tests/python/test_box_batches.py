"""Leading dimensions on the pairwise functions."""

from functools import partial

import pytest
import torch
from formatted import FEW, Kind, scene, with_gradients
from refusals import refusal
from torch.utils._python_dispatch import TorchDispatchMode

import vis4d_cuda_ops
import vis4d_ops

pytestmark = pytest.mark.usefixtures("device")

LIDAR = Kind("3d", "lidar")
KINDS = [*FEW, Kind("3d", "corners")]


def item_by_item(function, item_rank, first, second):
    if first.dim() == second.dim() == item_rank:
        return function(first, second)
    rank = max(first.dim(), second.dim())
    first, second = (b[(None,) * (rank - b.dim())] for b in (first, second))
    count = max(len(first), len(second))
    items = [(first[i % len(first)], second[i % len(second)]) for i in range(count)]
    return torch.stack([item_by_item(function, item_rank, *item) for item in items])


@pytest.mark.parametrize("kind", KINDS, ids=str)
@pytest.mark.parametrize(
    "shapes",
    [
        ((3, 70), (3, 5)),
        ((9,), (2, 66)),
        ((2, 1, 4), (3, 5)),
        ((2, 1, 2, 3), (2, 1, 2)),
        ((2, 1, 2, 1, 3), (2, 1, 2, 2)),
    ],
    ids=str,
)
def test_a_batch_gives_what_its_items_give(kind, shapes, assert_same_sums):
    first, second = (scene(kind, *shape, seed=seed) for seed, shape in enumerate(shapes))
    if kind.fmt == "corners":
        second[..., 0, 0, :] += 0.1  # This box needs its hull.
    for mode in ("iou", kind.modes[-1]):
        function = partial(kind.function("box_iou"), mode=mode)
        result = function(first, second)
        weights = (
            torch.arange(result.numel()).cos().view(result.shape).to(result).mT.contiguous().mT
        )
        looped = partial(item_by_item, function, 3 if kind.fmt == "corners" else 2)
        found, expected = (
            with_gradients(each, first, second, weights) for each in (function, looped)
        )
        assert_same_sums(found[0], expected[0])
        torch.testing.assert_close(found, expected, rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize("items", [2, 3, 40])
@pytest.mark.parametrize("mode", ["iou", "giou"])
def test_any_number_of_threads_gives_the_same_bits(items, mode, set_threads, assert_same_sums):
    first, second = (
        scene(LIDAR, items, count, seed=count, extent=30).float() for count in (600 // items, 90)
    )
    results = []
    for threads in (1, 2, 7):
        set_threads(threads)
        results.append(with_gradients(partial(LIDAR.function("box_iou"), mode=mode), first, second))
    assert_same_sums(results[1:], results[:1] * 2)


@pytest.mark.parametrize(
    "shapes", [((0, 3), (0, 2)), ((2, 0), (2, 3)), ((2, 3), (1, 0)), ((2, 0), (2, 0))]
)
@pytest.mark.parametrize("mode", ["iou", "giou"])
def test_empty_batches(shapes, mode):
    first, second = (scene(LIDAR, *shape) for shape in shapes)
    result, *gradients = with_gradients(
        partial(LIDAR.function("box_iou"), mode=mode), first, second
    )
    assert result.shape == (*shapes[0], shapes[1][1])
    assert [each.shape for each in gradients] == [first.shape, second.shape]
    assert not any(each.any() for each in gradients)


class Calls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.arguments = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.arguments += [args] * (operator.namespace == "vis4d")
        return operator(*args, **(kwargs or {}))


def test_broadcasting_takes_one_call_and_no_copy():
    first, second = scene(LIDAR, 2, 1, 3, 5), scene(LIDAR, 4, 1, 6)
    with Calls() as calls:
        assert vis4d_ops.box_iou_3d(first, second, fmt="lidar").shape == (2, 4, 3, 5, 6)
    ((given1, given2, *_),) = calls.arguments
    assert (given1.data_ptr(), given2.data_ptr()) == (first.data_ptr(), second.data_ptr())


@pytest.mark.parametrize("kind", KINDS, ids=str)
@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("dims", [(0, 0), (1, None), (None, 0)])
def test_vmap(kind, aligned, dims):
    shapes = {None: (4,), 0: (3, 4), 1: (4, 3)}
    first, second = (scene(kind, *shapes[dim], seed=seed) for seed, dim in enumerate(dims))
    function = partial(kind.function("box_iou"), aligned=aligned)

    def looped(*sets):
        pairs = zip(sets, dims, strict=True)
        items = [[b] * 3 if dim is None else b.unbind(dim) for b, dim in pairs]
        return torch.stack([*map(function, *items)])

    with Calls() as calls:
        torch.vmap(function, dims)(first, second)
    assert len(calls.arguments) == 1 or torch.__version__ < "2.5"
    found = with_gradients(torch.vmap(function, dims), first, second)
    torch.testing.assert_close(found, with_gradients(looped, first, second))


def test_vmap_within_vmap_and_over_a_batch():
    first, second = scene(LIDAR, 2, 3, 4, 5), scene(LIDAR, 2, 6, seed=1)
    function = partial(vis4d_ops.box_iou_3d, fmt="lidar", mode="giou")
    found = torch.vmap(torch.vmap(function, (0, None)))(first, second)
    torch.testing.assert_close(found, function(first, second[:, None, None]))


def test_mistakes():
    boxes = scene(FEW[0], 2, 3)
    with refusal("the leading dimensions of boxes2 must broadcast with (2,), got shape (3, 3, 5)"):
        vis4d_ops.box_iou_rotated(boxes, scene(FEW[0], 3, 3))
    with refusal("boxes2 must have shape (..., M, 5), got (5,)"):
        vis4d_ops.box_iou_rotated(boxes, boxes[0, 0])
    with refusal("boxes1 must have shape (N, 5)"):
        vis4d_cuda_ops.box_iou_rotated(boxes, boxes)
    with refusal("boxes2 must have shape (2, M, 5)"):
        torch.ops.vis4d.box_iou_rotated(boxes, boxes[0])
    with refusal("boxes1 must have at most 3 leading dimensions"):
        torch.ops.vis4d.box_iou_rotated(*[boxes[None, None, None]] * 2)
    with refusal("boxes1 must have no leading dimensions if it is aligned"):
        torch.ops.vis4d.box_iou_rotated(boxes, boxes, True)


@pytest.mark.skipif(torch.__version__ < "2.5", reason="it has no rules for vmap")
def test_vmap_of_a_loss_takes_one_call_if_the_unmapped_boxes_want_a_gradient():
    boxes, targets = torch.rand(4, 5, 7), torch.rand(5, 7, requires_grad=True)
    with torch.profiler.profile() as profile:
        losses = torch.vmap(lambda each: vis4d_ops.iou_loss_3d(each, targets, fmt="lidar"))(boxes)
    assert sum(event.name.startswith("vis4d::") for event in profile.events()) < len(boxes)
    expected = vis4d_ops.iou_loss_3d(boxes, targets, fmt="lidar")
    gradients = [torch.autograd.grad(each.sum(), targets) for each in (losses, expected)]
    torch.testing.assert_close([losses, gradients[0]], [expected, gradients[1]])
