import nms_figure
import numpy as np
import pytest
import solids
import torch
from box_pairs import AT_ORIGIN, ORDERS, PLACEMENTS, PRESETS, Box, Pair
from iou_tab import SLIDERS

import vis4d_ops

LEAST, GREATEST, STEP = np.array(list(SLIDERS.values())).T


def assert_drawn_as_the_kernel_measures(pair):
    placed = pair.kernel_corners()
    unit = PLACEMENTS[pair.placement].metres_per_unit
    first, second = pair.drawn_corners()
    shared = solids.intersection(first, second)
    # The accuracy that the kernel promises, which for a volume is twice that of the smaller box.
    shortest = min(*pair.first[3:6], *pair.second[3:6]) * unit
    tolerance = max(1e-5, 4 * float(np.spacing(placed.abs().max().numpy())) / shortest)
    smaller = min(np.prod(pair.first[3:6]), np.prod(pair.second[3:6]))
    volume = vis4d_ops.box_iou_3d(*placed.split(1), mode="intersection").item() / unit**3
    assert (shared.volume if shared else 0) == pytest.approx(volume, abs=2 * tolerance * smaller)
    iou = vis4d_ops.box_iou_3d(*placed.split(1)).item()
    assert solids.iou(first, second, shared) == pytest.approx(iou, abs=tolerance)
    assert shared is None or len(solids.edges(shared)) >= 3


@pytest.mark.parametrize("placement", PLACEMENTS)
@pytest.mark.parametrize("name", PRESETS)
def test_a_presets_solid_has_the_kernels_volume(name, placement):
    pair = PRESETS[name].pair
    assert_drawn_as_the_kernel_measures(Pair(pair.first, pair.second, placement, pair.order))


@pytest.mark.parametrize("placement", PLACEMENTS)
def test_so_has_that_of_any_pair_and_of_one_a_step_from_identical(placement):
    rng = np.random.default_rng(0)
    for _ in range(25):
        first, second = rng.uniform(LEAST, GREATEST, (2, 9)) * np.repeat([0.3, 1, 1], 3)
        nudged = first + STEP * (rng.random(9) < 0.2)
        for other in (second, nudged):
            assert_drawn_as_the_kernel_measures(Pair(Box(*first), Box(*other), placement))


@pytest.mark.parametrize("name", PRESETS)
def test_the_sliders_can_hold_each_preset(name):
    pair = PRESETS[name].pair
    values = np.array([pair.first, pair.second])
    assert ((values >= LEAST) & (values <= GREATEST)).all()
    np.testing.assert_allclose(values / STEP, np.round(values / STEP), atol=1e-9)


@pytest.mark.parametrize("order", ORDERS)
def test_the_order_of_the_corners_reaches_the_kernel_but_not_the_picture(order):
    usual, pair = Pair(Box(), Box(yaw=30)), Pair(Box(), Box(yaw=30), AT_ORIGIN, order)
    assert torch.equal(pair.kernel_corners(), usual.kernel_corners()[:, ORDERS[order]])
    np.testing.assert_array_equal(pair.drawn_corners(), usual.drawn_corners())


def test_a_cuboid_is_drawn_with_twelve_edges():
    corners = Pair(Box(), Box(1, 0.5, 0.5)).drawn_corners()
    assert solids.edges(solids.intersection(*corners)).shape == (12, 2, 3)


def test_a_rotated_box_is_drawn_where_the_kernel_has_it():
    box = np.array([[3.0, 5, 8, 2, 30]])
    corners = nms_figure.outlines(box)[0, :4]
    points = np.vstack([box[:, :2] + share * (corners - box[:, :2]) for share in (0.99, 1.01)])
    probes = np.hstack([points, np.tile([1e-3, 1e-3, 0], (8, 1))])
    inside = vis4d_ops.box_iou_rotated(torch.tensor(probes), torch.tensor(box), mode="iof")
    assert inside.flatten().tolist() == pytest.approx([1] * 4 + [0] * 4, abs=2e-6)
