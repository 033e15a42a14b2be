"""spconv's stand-in, and mmcv's own Python for sparse layers and RoI-aware pooling on ours."""

import importlib.util
import sys
from importlib import import_module
from types import ModuleType

import numpy as np
import pytest
import torch
from test_sparse import TRANSPOSED, assert_matches, scene, spread
from torch.nn import functional

import vis4d_ops
from vis4d_ops._stand_ins.modules import ingroup_inds, roiaware_pool3d
from vis4d_ops._testing import plain_points

pytestmark = pytest.mark.once


@pytest.fixture
def spconv():
    if importlib.util.find_spec("spconv"):
        pytest.skip("the real spconv is installed")
    with vis4d_ops.accelerate():
        yield import_module("spconv.pytorch")
    assert not [name for name in sys.modules if name.startswith("spconv")]


def for_mmcv(ops, x):
    return ops.SparseConvTensor(x.features, x.indices, x.spatial_shape, x.batch_size)


def weight_of(layer):
    return layer.weight.double().movedim((-1, -2), (0, 1))


@pytest.mark.parametrize("axes", [2, 3])
@pytest.mark.parametrize("grid", [None, torch.zeros(1)])
def test_mmcv_convolutions(ops, axes, grid):
    x, dense = (
        scene(0, (7, 9, 11)[-axes:], dtype=torch.float32),
        getattr(functional, f"conv{axes}d"),
    )
    given = for_mmcv(ops, x)
    given.grid = grid
    same = getattr(ops, f"SubMConv{axes}d")(3, 4, 3)
    truth = dense(spread(x), weight_of(same), same.bias.double(), padding=1)
    assert_matches(same(given), truth, [x.features, same.weight], 1e-6)

    down = getattr(ops, f"SparseConv{axes}d")(3, 4, 3, 2, 1, indice_key="a")
    y = down(given)
    truth = dense(spread(x), weight_of(down), down.bias.double(), 2, 1)
    assert_matches(y, truth, [x.features, down.weight], 1e-6)

    y.features = y.features.detach().requires_grad_()
    inverse = getattr(ops, f"SparseInverseConv{axes}d")(4, 2, 3, "a", bias=False)
    transposed = getattr(ops, f"SparseConvTranspose{axes}d")(4, 2, 3, 2, 1, bias=False)
    for up in inverse, transposed:
        truth = TRANSPOSED[axes](spread(y), weight_of(up).transpose(0, 1), None, 2, 1)
        z = up(y)
        assert_matches(z, truth, [y.features, up.weight], 1e-6)
    assert z.indices.tolist() == truth[:, 0].nonzero().tolist()


def test_mmcv_pairs_are_padded_as_the_original_pads_them(ops):
    find = import_module("mmcv.ops.sparse_ops").get_indice_pairs
    indices = torch.tensor([[0, 0, 1], [0, 0, 0], [0, 2, 2]], dtype=torch.int32)
    _, pairs, counts = find(indices, 1, [3, 3], [1, 3], subm=True)
    assert (pairs.dtype, counts.dtype, counts.tolist()) == (torch.int32, torch.int32, [1, 3, 1])
    assert pairs[[0, 2]].tolist() == [[[1, -1, -1], [0, -1, -1]], [[0, -1, -1], [1, -1, -1]]]


def test_mmcv_max_pooling(ops):
    x = scene(0, (6, 8, 8), share=0.6, dtype=torch.float32)
    y = ops.SparseMaxPool3d(2, 2)(for_mmcv(ops, x))
    assert_matches(y, functional.max_pool3d(spread(x), 2).relu(), [x.features], 0)


def pooled_by_loop(boxes, points, features, grid, most, mode):
    """The boxes' z is their floor."""
    result = features.new_zeros(len(boxes), *grid, features.shape[1])
    for index, box in enumerate(boxes.double()):
        local = points.double() - box[:3]
        turned = torch.view_as_real(torch.complex(*local[:, :2].T) * torch.exp(-1j * box[6]))
        shares = torch.column_stack([turned / box[3:5] + 0.5, local[:, 2] / box[5]])
        cells = {}
        for point in ((shares > 0) & (shares < 1)).all(1).nonzero()[:, 0].tolist():
            cells.setdefault(
                tuple((shares[point] * torch.tensor(grid)).long().tolist()), []
            ).append(point)
        for cell, members in cells.items():
            rows = features[members[: most - 1]]
            result[(index, *cell)] = rows.amax(0) if mode == "max" else rows.mean(0)
    return result


@pytest.mark.parametrize("mode", ["max", "avg"])
@pytest.mark.parametrize("count", [0, 900])
def test_roi_aware_pooling(ops, mode, count):
    points, features = 4 * torch.rand(count, 3), torch.randn(count, 5, requires_grad=True)
    boxes = torch.rand(6, 7) * torch.tensor([4, 4, 2, 2, 2, 2, 7]) + torch.tensor(
        [0, 0, 0, 1, 1, 1, 0]
    )
    expected = pooled_by_loop(boxes, points, features, (2, 3, 4), 4, mode) + 0 * features.sum()
    pooled = ops.RoIAwarePool3d((2, 3, 4), 4, mode)(boxes, points, features)
    slopes = torch.randn_like(expected)
    (gradient,) = torch.autograd.grad(expected, features, slopes)
    torch.testing.assert_close(pooled, expected)
    torch.testing.assert_close(torch.autograd.grad(pooled, features, slopes)[0], gradient)

    boxes[:, 2] += boxes[:, 5] / 2  # OpenPCDet's boxes have their centre.
    method, output, grad_in = int(mode == "avg"), torch.zeros_like(slopes), torch.zeros(count, 5)
    argmax, members = output.int(), torch.zeros(6, 2, 3, 4, 4, dtype=torch.int32)
    roiaware_pool3d.forward(boxes, points, features, argmax, members, output, method)
    roiaware_pool3d.backward(members, argmax, slopes, grad_in, method)
    torch.testing.assert_close((output, grad_in), (expected, gradient))


def test_members_are_numbered_within_their_groups():
    places = torch.full([6], -1)
    ingroup_inds.forward(torch.tensor([5, 2, 5, 9, 5, 2]), places)
    assert places.tolist() == [0, 0, 1, 0, 2, 1]


def test_spconv_has_what_openpcdet_looks_for(spconv):
    package = sys.modules["spconv"]
    assert float(package.__version__[2:]) >= 2.2
    package.constants.SPCONV_USE_DIRECT_TABLE = False
    assert issubclass(spconv.SubMConv3d, spconv.conv.SparseConvolution)
    assert spconv.SparseConvTensor is vis4d_ops.sparse.SparseConvTensor
    with pytest.raises(NotImplementedError, match="no SubMConv4d"):
        spconv.SubMConv4d(1, 1, 3)
    with pytest.raises(ImportError):
        import_module("spconv.pytorch.quantization")


def test_spconv_voxelizes(spconv):
    points, grid = 9 * torch.rand(500, 4) - 1, ([1, 0.7, 3], np.array([0, 0, 0, 6, 7, 6], "f4"))
    expected = plain_points.voxelize(points, grid[0], grid[1].tolist(), 3, 40)
    expected = expected[0], expected[1].int(), expected[2].int()
    generator = import_module("spconv.pytorch.utils").PointToVoxel(*grid, 4, 40, 3)
    torch.testing.assert_close(generator(points), expected)
    found = import_module("spconv.utils").VoxelGeneratorV2(*grid, 3, 40).generate(points.numpy())
    names = "voxels", "coordinates", "num_points_per_voxel"
    torch.testing.assert_close([torch.from_numpy(found[name]) for name in names], expected)


def test_spconv_has_transposed_and_one_dimensional_layers(spconv):
    x, layer = scene(), spconv.SparseConvTranspose3d(3, 2, (2, 3, 3), (2, 1, 3), (0, 1, 1)).double()
    weight = layer.weight.movedim(-1, 0)
    grid = functional.conv_transpose3d(spread(x), weight, layer.bias, layer.stride, layer.padding)
    assert layer(x).spatial_shape == list(grid.shape[2:])
    assert_matches(layer(x), grid, [x.features, layer.weight])
    x, layer = scene(0, [50]), spconv.SparseConv1d(3, 2, 3, 2).double()
    grid = functional.conv1d(spread(x), layer.weight.movedim(-1, 1), layer.bias, 2)
    assert_matches(layer(x), grid, [x.features, layer.weight])


@pytest.mark.parametrize("is_package", [True, False])
def test_only_an_installed_spconv_is_left_alone(spconv, tmp_path, monkeypatch, is_package):
    vis4d_ops._stand_ins.accelerate.answers.withdraw("spconv")
    (tmp_path / "spconv").mkdir()
    (tmp_path / "spconv" / ("__init__.py" if is_package else "README.md")).touch()
    monkeypatch.syspath_prepend(tmp_path)
    assert hasattr(import_module("spconv"), "pytorch") != is_package
    if is_package:
        del sys.modules["spconv"]


def test_mmdet3d_keeps_the_sparse_kernels_of_a_compiled_mmcv(spconv, monkeypatch):
    vis4d_ops._stand_ins.accelerate.answers.withdraw("spconv")
    for name in "mmdet3d", "mmcv._ext":
        monkeypatch.setitem(sys.modules, name, ModuleType(name))
    with pytest.raises(ModuleNotFoundError):
        import_module("spconv")


def test_mmcv_uses_the_first_taps_if_a_key_has_fewer(ops):
    x = scene(dtype=torch.float32)
    small, large = (ops.SubMConv3d(3, 3, k, indice_key="a", bias=False) for k in ((1, 3, 3), 3))
    given = for_mmcv(ops, x)
    small(given)
    truth = functional.conv3d(spread(x), weight_of(large)[:, :, :1], padding=(0, 1, 1))
    assert_matches(large(given), truth, [x.features, large.weight], 1e-6)


def test_spconv_has_its_small_layers_and_names_what_it_lacks(spconv):
    x = scene(dtype=torch.float32)
    y = spconv.SparseSequential(spconv.SparseBatchNorm(3, eps=0.1), spconv.SparseReLU())(x)
    expected = functional.batch_norm(x.features, None, None, training=True, eps=0.1).relu()
    torch.testing.assert_close(y.features, expected)
    with pytest.raises(NotImplementedError, match="no sparse_add"):
        import_module("spconv.pytorch.functional").sparse_add(x, x)
