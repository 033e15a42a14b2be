"""The stand-ins for OpenPCDet's, BEVFusion's and BEVDet's modules on points, against loops."""

import itertools

import pytest
import torch

from vis4d_ops._testing import plain_points as brute


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def integers(*shape):
    return torch.zeros(shape, dtype=torch.int32)


def sizes(*counts):
    return torch.tensor(counts, dtype=torch.int32)


def test_the_batch_module(answer):
    module, points, centers = (
        answer("pcdet.pointnet2_batch_cuda"),
        torch.rand(2, 40, 3),
        torch.rand(2, 9, 3),
    )
    module.farthest_point_sampling_wrapper(
        2, 40, 9, points, torch.empty(2, 40), samples := integers(2, 9)
    )
    assert samples.tolist() == brute.farthest_points(points, 9).tolist()
    module.ball_query_wrapper(2, 40, 9, 0.2, 3, centers, points, balls := integers(2, 9, 3))
    assert balls.tolist() == brute.ball_query(centers, points, 0.2, 3).clamp(min=0).tolist()
    module.three_nn_wrapper(
        2, 9, 40, centers, points, weights := torch.empty(2, 9, 3), idx := integers(2, 9, 3)
    )
    torch.testing.assert_close((weights, idx.long()), brute.nearest_neighbors(centers, points, 3))

    features = torch.randn(2, 4, 40, requires_grad=True)
    grouped = torch.stack([features[item][:, idx[item]] for item in range(2)])
    for name, counts, inputs, expected in [
        ("group_points", (2, 4, 40, 9, 3), [idx], grouped),
        ("gather_points", (2, 4, 40, 27), [idx.flatten(1)], grouped.flatten(2)),
        ("three_interpolate", (2, 4, 40, 9), [idx, weights], (grouped * weights[:, None]).sum(3)),
    ]:
        out, grad = torch.empty(expected.shape), torch.zeros(2, 4, 40)
        getattr(module, f"{name}_wrapper")(*counts, features, *inputs, out)
        getattr(module, f"{name}_grad_wrapper")(*counts, out, *inputs, grad)
        torch.testing.assert_close(
            [out, grad], [expected, *torch.autograd.grad(expected, features, out, True)]
        )


@pytest.fixture
def stack(answer):
    return answer("pcdet.pointnet2_stack_cuda")


def test_the_stacked_searches(stack):
    points, centers = torch.rand(50, 3), torch.rand(9, 3)
    clouds = list(zip(centers.split([4, 5]), points.split([30, 20]), [0, 30], strict=True))
    stack.stack_farthest_point_sampling_wrapper(
        points, torch.empty(50), sizes(30, 20), samples := integers(9), sizes(4, 5)
    )
    assert (
        samples.tolist()
        == torch.cat([brute.farthest_points(p, len(c)) + start for c, p, start in clouds]).tolist()
    )
    stack.ball_query_wrapper(
        2, 9, 0.9, 3, centers, sizes(4, 5), points, sizes(30, 20), local := integers(9, 3)
    )
    assert (
        local.tolist() == torch.cat([brute.ball_query(c, p, 0.9, 3) for c, p, _ in clouds]).tolist()
    )
    stack.three_nn_wrapper(
        centers,
        sizes(4, 5),
        points,
        sizes(30, 20),
        weights := torch.empty(9, 3),
        idx := integers(9, 3),
    )
    assert (
        idx.tolist()
        == torch.cat(
            [brute.nearest_neighbors(c, p, 3)[1] + start for c, p, start in clouds]
        ).tolist()
    )

    features, out, grad = (
        torch.randn(50, 4, requires_grad=True),
        torch.empty(9, 4),
        torch.zeros(50, 4),
    )
    expected = (features[idx] * weights[..., None]).sum(1)
    stack.three_interpolate_wrapper(features, idx, weights, out)
    stack.three_interpolate_grad_wrapper(out, idx, weights, grad)
    torch.testing.assert_close(
        [out, grad], [expected, *torch.autograd.grad(expected, features, out)]
    )
    expected, out = (
        features[local + torch.tensor([0] * 4 + [30] * 5)[:, None]].mT,
        torch.empty(9, 4, 3),
    )
    stack.group_points_wrapper(2, 9, 4, 3, features, sizes(30, 20), local, sizes(4, 5), out)
    stack.group_points_grad_wrapper(
        2, 9, 4, 50, 3, out, local, sizes(4, 5), sizes(30, 20), grad.zero_()
    )
    torch.testing.assert_close(
        [out, grad], [expected, *torch.autograd.grad(expected, features, out)]
    )


def test_the_voxel_query(stack):
    points, centers = torch.rand(30, 3), 1.3 * torch.rand(25, 3)
    grid, coords = (
        torch.randint(-40, 30, (2, 3, 4, 5)).clamp(min=-1).int(),
        torch.randint(-1, 5, (25, 4)).int(),
    )
    coords[:, 0] %= 2
    stack.voxel_query_wrapper(
        25, 3, 4, 5, 3, 0.5, 1, 0, 2, centers, points, coords, grid, idx := integers(25, 3)
    )
    for center, (item, z, y, x), found in zip(centers, coords.tolist(), idx.tolist(), strict=True):
        near = (
            grid[item, max(z - 1, 0) : z + 2, max(y, 0) : y + 1, max(x - 2, 0) : x + 3]
            .flatten()
            .tolist()
        )
        near = [point for point in near if point >= 0 and (points[point] - center).norm() <= 0.5]
        assert found == ((near + near[:1] * 3)[:3] or [-1, 0, 0])


def neighbors_of(points, centers, is_ball, reach=0.3):
    """For two clouds of 40 points, with 5 centres each."""
    offsets = points - centers[:, None]
    near = (offsets.norm(dim=2) if is_ball else offsets.abs().amax(2)) <= reach
    return [
        [p for p in row.nonzero()[:, 0].tolist() if p // 40 == c // 5] for c, row in enumerate(near)
    ]


@pytest.mark.parametrize("is_ball", [0, 1])
def test_the_neighbours_for_interpolation_on_a_grid(stack, is_ball):
    points, centers, grids = torch.rand(80, 3), 1.3 * torch.rand(10, 3), torch.rand(10, 4, 3)
    expected = [own[:5] for own in neighbors_of(points, centers, is_ball)]
    for room in (1, 5):
        listed, start_len, total = integers(10 * room), integers(10, 2), integers(1)
        stack.query_stacked_local_neighbor_idxs_wrapper_stack(
            points,
            sizes(40, 40),
            centers,
            sizes(5, 5),
            listed,
            start_len,
            total,
            room,
            0.3,
            5,
            is_ball,
        )
        assert total == sum(map(len, expected))
    assert [listed[start : start + length].tolist() for start, length in start_len] == expected
    idx, distances = integers(10, 4, 3), torch.empty(10, 4, 3)
    stack.query_three_nn_by_stacked_local_idxs_wrapper_stack(
        points, centers, grids, idx, distances, listed[:total], start_len, 10, 4
    )
    for center, cell in itertools.product(range(10), range(4)):
        ranked = sorted(
            (float((points[p] - grids[center, cell]).square().sum()), p) for p in expected[center]
        )
        ranked = (ranked + (ranked[:1] or [(torch.inf, -1)]) * 3)[:3]
        assert idx[center, cell].tolist() == [point for _, point in ranked]
        assert distances[center, cell].tolist() == pytest.approx(
            [distance for distance, _ in ranked]
        )


@pytest.mark.parametrize("most", [-1, 3])
@pytest.mark.parametrize("takes_first", [0, 1])
def test_vector_pooling(stack, takes_first, most):
    points, centers, features = torch.rand(80, 3), torch.rand(10, 3), torch.randn(80, 6)
    sums, places, counts, pooled = torch.zeros(10, 4, 2), torch.zeros(10, 4, 3), integers(10, 4), []
    for center, own in enumerate(neighbors_of(points, centers, False)):
        for point in own:
            offset = points[point] - centers[center]
            cell = 2 * int(offset[0] >= 0) + int(offset[2] >= 0)
            if (takes_first and counts[center, cell]) or counts[center].sum() == most:
                continue
            sums[center, cell] += (
                features[point, 4:] if takes_first else features[point].view(3, 2).sum(0)
            )
            places[center, cell] += offset
            counts[center, cell] += 1
            pooled.append([point, center, cell])
    outputs = torch.zeros(10, 8), torch.zeros(10, 12), integers(10, 4), integers(len(pooled), 3)
    for room in (1, len(pooled)):
        inputs = points, sizes(40, 40), features, centers, sizes(5, 5)
        assert stack.vector_pool_wrapper(
            *inputs, *outputs, 2, 1, 2, 0.3, 1, room, most, 0, takes_first
        ) == len(pooled)
    torch.testing.assert_close(
        outputs, (sums.flatten(1), places.flatten(1), counts, torch.tensor(pooled).int())
    )
    expected = torch.zeros(80, 6)
    for point, center, cell in pooled:
        expected[point] += sums[center, cell].repeat(3) / counts[center, cell]
    stack.vector_pool_grad_wrapper(outputs[0], counts, outputs[3], grad := torch.zeros(80, 6))
    torch.testing.assert_close(grad, expected)


def test_openpcdets_margins_around_a_box(answer):
    box = torch.tensor([[0, 0, 0, 2, 2, 2, 0.0]])
    points = torch.tensor([[0, 1, 1], [1.005, 0, 0], [1.02, 0, 0], [0, 0, 1.005], [0, 0, -1]])
    module = answer("pcdet.roiaware_pool3d_cuda")
    module.points_in_boxes_gpu(box[None], points[None], first := integers(1, 5))
    module.points_in_boxes_cpu(box, points, mask := integers(1, 5))
    assert (first.tolist(), mask.tolist()) == ([[0, -1, -1, -1, 0]], [[1, 1, 0, 0, 1]])
    pooled, is_empty = torch.zeros(1, 2, 3, 4), integers(1, 2)
    boxes, features = torch.cat([box + 9, box])[None], torch.arange(5.0).view(1, 5, 1)
    boxes[0, 0, 3:6] = 1
    answer("pcdet.roipoint_pool3d_cuda").forward(points[None], boxes, features, pooled, is_empty)
    assert (pooled[..., 3].tolist(), is_empty.tolist()) == ([[[0, 0, 0], [0, 4, 0]]], [[1, 0]])


@pytest.mark.parametrize("lengths", [(2, 4, 1), (1, 0, 1)])
def test_bev_pooling(answer, lengths):
    module, starts, lengths = answer("bevfusion.bev_pool_ext"), sizes(0, 2, 6), sizes(*lengths)
    rows, coords = torch.randn(7, 3, requires_grad=True), torch.randint(2, (7, 4)).int()
    coords[starts] = sizes([3, 4, 0, 1], [0, 1, 2, 0], [1, 0, 2, 0])
    expected = torch.zeros(2, 3, 4, 5, 3)
    for start, length in zip(starts, lengths, strict=True):
        expected[tuple(coords[start, [3, 2, 0, 1]])] = rows[start : start + length].sum(0)
    settings = coords, lengths, starts, 2, torch.tensor(3), 4, 5
    torch.testing.assert_close(module.bev_pool_forward(rows, *settings), expected)
    gradient = torch.autograd.grad(expected, rows, expected)[0]
    torch.testing.assert_close(module.bev_pool_backward(expected, *settings), gradient)
    with pytest.raises(
        RuntimeError, match="column 1 of geom_feats must be at least 0 and less than 4, got 4"
    ):
        module.bev_pool_forward(rows, *settings[:-1], 4)


def test_bev_pooling_v2(answer):
    module, out = answer("bevdet.bev_pool_v2_ext"), torch.zeros(1, 1, 2, 3, 4)
    leaves = (
        torch.rand(1, 2, 3, 2, 2, requires_grad=True),
        torch.randn(1, 2, 2, 2, 4, requires_grad=True),
    )
    ranks = torch.randperm(24)[:7].int(), torch.randint(8, [7]).int(), sizes(0, 0, 2, 2, 2, 2, 5)
    runs = sizes(2, 4, 1), sizes(0, 2, 6)
    expected = brute.bev_pool_v2(leaves[0].flatten(), leaves[1].flatten(0, 3), *ranks, 6).view(
        out.shape
    )
    gradients = [torch.zeros_like(leaf) for leaf in leaves]
    module.bev_pool_v2_forward(*leaves, out, *ranks, *runs)
    module.bev_pool_v2_backward(out, *gradients, *leaves, *ranks, *runs)
    torch.testing.assert_close(
        [out, *gradients], [expected, *torch.autograd.grad(expected, leaves, out)]
    )
