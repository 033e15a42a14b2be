"""The sparse layers against torch's dense ones in float64."""

import copy
import io
import pickle
from collections import OrderedDict

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from vis4d_ops import sparse

DENSE = {2: functional.conv2d, 3: functional.conv3d}
TRANSPOSED = {2: functional.conv_transpose2d, 3: functional.conv_transpose3d}


def scene(seed=0, shape=(7, 9, 11), channels=3, share=0.2, dtype=torch.float64):
    random = torch.Generator().manual_seed(seed)
    sites = (torch.rand(2, *shape, generator=random) < share).nonzero().int()
    sites = sites[torch.randperm(len(sites), generator=random)]
    features = torch.randn(len(sites), channels, generator=random).to(dtype)
    return sparse.SparseConvTensor(features.requires_grad_(), sites, shape, 2)


def spread(x):
    grid = x.features.new_zeros(x.batch_size, *x.spatial_shape, x.features.shape[1])
    return grid.index_put(tuple(x.indices.long().T), x.features).movedim(-1, 1).double()


def at(grid, indices):
    return grid.movedim(1, -1)[tuple(indices.long().T)]


def assert_matches(output, grid, leaves, tolerance=1e-12):
    expected = at(grid, output.indices)
    slopes = torch.arange(expected.numel()).cos().view_as(expected).to(output.features.dtype)
    results = output.features, *torch.autograd.grad(output.features, leaves, slopes)
    truths = expected, *torch.autograd.grad(expected, leaves, slopes.double())
    for result, truth in zip(results, truths, strict=True):
        limit = tolerance * max(truth.detach().abs().max().item(), 1) if truth.numel() else 0
        torch.testing.assert_close(result.double(), truth.double(), rtol=0, atol=limit)


def draw_geometry(seed):
    rng = np.random.default_rng(seed)
    axes = 2 + seed % 2
    kernel, stride, padding, dilation = rng.integers([1, 1, 0, 1], [5, 4, 4, 4], (axes, 4)).T
    shape = np.maximum(dilation * (kernel - 1) + 1 - 2 * padding, 1) + rng.integers(0, 9, axes)
    return axes, *(each.tolist() for each in (shape, kernel, stride, padding, dilation))


@pytest.mark.parametrize("seed", range(40))
def test_a_strided_layer_and_its_inverse(seed):
    axes, shape, kernel, *geometry = draw_geometry(seed)
    x = scene(seed, shape)
    down = getattr(sparse, f"SparseConv{axes}d")(3, 5, kernel, *geometry, indice_key="a").double()
    y = down(x)
    grid = DENSE[axes](spread(x), down.weight.movedim(-1, 1), down.bias, *geometry)
    occupied = spread(x.replace_feature(torch.ones(len(x.indices), 1)))
    reached = DENSE[axes](occupied, torch.ones(1, 1, *kernel).double(), None, *geometry)
    assert y.spatial_shape == list(grid.shape[2:])
    assert y.indices.dtype == torch.int32
    sites = sorted(y.indices.tolist()) if down.conv1x1 else y.indices.tolist()
    assert sites == reached[:, 0].nonzero().tolist()
    assert_matches(y, grid, [x.features, down.weight, down.bias])

    y = y.replace_feature(y.features.detach().requires_grad_())
    up = getattr(sparse, f"SparseInverseConv{axes}d")(5, 2, kernel, "a").double()
    z = up(y)
    assert (z.indices is x.indices, z.spatial_shape) == (True, shape)
    stride, padding, dilation = geometry
    grid = TRANSPOSED[axes](spread(y), up.weight.movedim(-1, 0), None, stride, dilation=dilation)
    grid = functional.pad(grid, [n for p in padding[::-1] for n in (0, 9)])
    grid = grid[(..., *(slice(p, None) for p in padding))] + up.bias.view(-1, *[1] * axes)
    assert_matches(z, grid, [y.features, up.weight, up.bias])


@pytest.mark.parametrize("seed", range(24))
def test_a_submanifold_layer(seed):
    axes, shape, kernel, stride, padding, dilation = draw_geometry(seed)
    x = scene(seed, shape, share=0.5)
    layer = getattr(sparse, f"SubMConv{axes}d")(3, 4, kernel, stride, padding, dilation).double()
    y = layer(x)
    assert (y.indices is x.indices, y.spatial_shape) == (True, shape)
    centered = [k // 2 * d for k, d in zip(kernel, dilation, strict=True)]
    grid = DENSE[axes](spread(x), layer.weight.movedim(-1, 1), layer.bias, 1, centered, dilation)
    assert_matches(y, grid, [x.features, layer.weight, layer.bias])


@pytest.mark.kernels
@pytest.mark.parametrize(
    ("dtype", "tolerance"),
    [(torch.float64, 1e-12), (torch.float32, 2e-6), (torch.float16, 1e-3), (torch.bfloat16, 8e-3)],
)
@pytest.mark.parametrize(
    "channels", [(1, 1), (4, 16), (17, 31), (32, 48), (64, 64), (70, 8), (9, 113), (128, 14)]
)
def test_every_width_of_tile(channels, dtype, tolerance):
    x = scene(1, (30, 41), channels[0], 0.6, dtype)
    layer = sparse.SubMConv2d(*channels, 3).to(dtype)
    y = layer(x)
    assert y.features.dtype == dtype
    weight, bias = layer.weight.double().movedim(-1, 1), layer.bias.double()
    grid = functional.conv2d(spread(x), weight, bias, padding=1)
    assert_matches(y, grid, [x.features, layer.weight, layer.bias], tolerance)


@pytest.mark.parametrize("seed", range(8))
def test_max_pooling_is_at_least_zero_as_in_spconv(seed):
    axes, shape, kernel, stride, padding, dilation = draw_geometry(seed)
    x = scene(seed, shape, share=0.7)
    y = getattr(sparse, f"SparseMaxPool{axes}d")(kernel, stride, padding, dilation)(x)
    padded = functional.pad(spread(x), [p for p in padding[::-1] for _ in range(2)])
    grid = getattr(functional, f"max_pool{axes}d")(padded, kernel, stride, 0, dilation).relu()
    assert y.spatial_shape == list(grid.shape[2:])
    assert_matches(y, grid, [x.features])


def network():
    torch.manual_seed(0)
    return sparse.SparseSequential(
        sparse.SubMConv3d(3, 24, 3, indice_key="same"),
        nn.BatchNorm1d(24),
        sparse.SparseConv3d(24, 40, 3, 2, 1, indice_key="down"),
        sparse.SparseMaxPool3d(2, indice_key="pool"),
        sparse.SparseInverseConv3d(40, 40, 2, "pool"),
        sparse.SparseInverseConv3d(40, 24, 3, "down"),
        sparse.SubMConv3d(24, 7, 1, indice_key="same"),
        nn.Linear(7, 6),
        sparse.SubMConv3d(6, 2, 3, indice_key="same"),
    )


def test_no_sites_at_all():
    model, x = network(), scene(share=0, dtype=torch.float32)
    y = model(x)
    assert y.features.shape == (0, 2)
    assert y.dense().shape == (2, 2, 7, 9, 11)
    y.dense().sum().backward()
    assert not any(parameter.grad.any() for parameter in model.parameters())


def test_the_order_of_the_input_changes_no_bit():
    x, layer = scene(0, (9, 30, 30), dtype=torch.float32), sparse.SparseConv3d(3, 20, 3, 2)
    flipped = sparse.SparseConvTensor(x.features.flip(0), x.indices.flip(0).long(), [9, 30, 30], 2)
    assert torch.equal(layer(x).indices, layer(flipped).indices)
    assert torch.equal(layer(x).features, layer(flipped).features)


def test_memory_follows_the_sites_and_not_the_grid():
    small, model = scene(shape=(8, 8, 8), dtype=torch.float32), network().eval()
    far = small.indices + torch.tensor([0, *[1_000_000 - 8] * 3], dtype=torch.int32)
    near = small.indices + torch.tensor([0, 8, 8, 8], dtype=torch.int32)
    results = [
        model(sparse.SparseConvTensor(small.features, sites, [size] * 3, 2)).features
        for sites, size in [(far, 1_000_000), (near, 16)]
    ]
    assert torch.equal(*results)


def test_sites_that_are_too_far_apart_for_their_keys_are_refused():
    x = sparse.SparseConvTensor(
        torch.ones(1, 1), torch.tensor([[0] + [2**30] * 3]), [2**31 - 1] * 3, 1
    )
    for layer in sparse.SubMConv3d(1, 1, 3), sparse.SparseConv3d(1, 1, 3):
        with pytest.raises(RuntimeError, match=r"fewer than 2\^63 cells"):
            layer(x)


@pytest.mark.parametrize(
    "run",
    [
        sparse.SubMConv3d(1, 1, 3),
        sparse.SubMConv3d(1, 1, 1),
        sparse.SparseConv3d(1, 1, 3, 2),
        sparse.SparseMaxPool3d(2),
        sparse.ToDense(),
    ],
)
@pytest.mark.parametrize(
    ("site", "message"),
    [
        ([0, 1, -1, 1], r"column 2 of indices must be at least 0 .* got \(0, 1, -1, 1\) in row 2"),
        ([0, 1, 1, 7], "column 3 of indices must be at least 0 and less than 7"),
        ([2, 1, 1, 1], "less than 2 to be within the batch"),
        ([0, 1, 1, 2**32 + 1], "less than 7"),
        ([1, 2, 3, 4], r"must not repeat a site, got \(1, 2, 3, 4\) in rows 0 and 2"),
    ],
)
def test_a_wrong_site_is_refused(run, site, message):
    indices = torch.tensor([[1, 2, 3, 4], [0, 0, 0, 0], site])
    with pytest.raises(RuntimeError, match=message):
        run(sparse.SparseConvTensor(torch.ones(3, 1), indices, [5, 6, 7], 2))


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ([sparse.SubMConv3d(3, 3, 5, indice_key="a")], "reused with the same kernel"),
        ([sparse.SubMConv3d(3, 3, 3, dilation=2, indice_key="a")], "reused with the same kernel"),
        ([sparse.SparseConv3d(3, 3, 3, 1, 1, indice_key="a")], "reused with the same kernel"),
        ([sparse.SparseInverseConv3d(3, 3, 3, "a")], "earlier strided layer, got a submanifold"),
        ([sparse.SparseInverseConv3d(3, 3, 3, "b")], r"got only the keys \['a'\]"),
        (
            [
                sparse.SparseConv3d(3, 3, 2, indice_key="b"),
                sparse.SparseInverseConv3d(3, 3, 3, "b"),
            ],
            r"same kernel_size, \[2, 2, 2\]",
        ),
        (
            [sparse.SparseConv3d(3, 3, 3, 1, 1), sparse.SubMConv3d(3, 3, 3, indice_key="a")],
            "other ones",
        ),
        ([sparse.SubMConv3d(4, 3, 3)], "must have 4 channels"),
        ([sparse.SubMConv2d(3, 3, 3)], "must have 2 axes"),
        ([sparse.SparseConv3d(3, 3, 8)], "must hold the dilated kernel, of 8 cells along z"),
        ([sparse.ToDense(), sparse.SubMConv3d(3, 3, 3)], "must be a SparseConvTensor"),
    ],
)
def test_a_layer_that_does_not_fit_is_refused(layers, message):
    with pytest.raises(RuntimeError, match=message):
        sparse.SparseSequential(sparse.SubMConv3d(3, 3, 3, indice_key="a"), *layers)(scene())


@pytest.mark.parametrize(
    "settings",
    [{"stride": 0}, {"padding": -1}, {"dilation": (1, 1)}, {"stride": 1.5}, {"groups": 2}],
)
def test_wrong_settings_are_refused(settings):
    with pytest.raises(ValueError, match=f"{next(iter(settings))} must be"):
        sparse.SparseConv3d(2, 2, 3, **settings)


@pytest.mark.parametrize(
    ("pairs", "counts", "message"),
    [
        ([[0, 0], [3, 1]], [1, 1], r"got \(3, 1\) in row 1"),
        ([[0, -1], [1, 1]], [1, 1], r"got \(0, -1\) in row 0"),
        ([[0, 0], [1, 1]], [1, 0], "add up to the 2 rows"),
        ([[0, 0], [1, 1]], [3, -1], "add up to the 2 rows"),
    ],
)
def test_wrong_pairs_are_refused(pairs, counts, message):
    given = torch.tensor(pairs), torch.tensor(counts), torch.zeros(2, 4, dtype=torch.int32)
    with pytest.raises(RuntimeError, match=message):
        torch.ops.vis4d.sparse_conv(torch.ones(3, 1), torch.ones(1, 2, 1), None, *given)


def test_a_key_saves_the_search():
    layers = [sparse.SubMConv3d(3, 3, 3, indice_key=key) for key in ("a", "a", None, "a")]
    with torch.profiler.profile() as profile:
        sparse.SparseSequential(*layers)(scene())
    assert [event.name for event in profile.events()].count("vis4d::sparse_pairs") == 2


def test_autocast_lowers_nothing_and_any_mixture_of_dtypes_works():
    x, layer = scene(dtype=torch.float32), sparse.SubMConv3d(3, 3, 3)
    narrow = x.features.bfloat16()
    with torch.autocast("cpu", torch.bfloat16):
        results = layer(x).features, layer(x.replace_feature(narrow)).features
    assert torch.equal(results[0], layer(x).features)
    assert torch.equal(results[1], layer(x.replace_feature(narrow.float())).features.bfloat16())


def test_a_pointwise_layer_stores_its_weight_as_spconv_reads_it():
    x, layer = scene(), sparse.SubMConv3d(3, 5, 1, bias=False).double()
    stored = torch.arange(15.0).double().view(5, 1, 1, 1, 3)
    layer.load_state_dict({"weight": stored})
    torch.testing.assert_close(layer(x).features, x.features @ stored.view(3, 5))
    torch.testing.assert_close(layer(x).features, x.features @ layer.weight.flatten(1).T)
    for each in layer, copy.deepcopy(layer), pickle.loads(pickle.dumps(layer)):
        assert torch.equal(each.state_dict()["weight"], stored)
        each.state_dict()["weight"].add_(1)  # Moving averages of a model are updated like this.
        assert torch.equal(each.state_dict()["weight"], stored + 1)


def test_a_model_is_saved_and_loaded():
    model, x, file = network().eval(), scene(dtype=torch.float32), io.BytesIO()
    torch.save(model, file)
    assert b"vis4d_ops.sparse._" not in pickle.dumps(model)
    other = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    assert torch.equal(other(x).features, model(x).features)
    for parameter in other.parameters():
        nn.init.zeros_(parameter)
    other.load_state_dict(model.state_dict())
    assert torch.equal(other(x).features, model(x).features)
    assert model.state_dict()["2.weight"].shape == (40, 3, 3, 3, 24)


def test_the_tensor_and_the_container():
    x = scene()
    assert torch.equal(x.dense(), spread(x))
    assert torch.equal(sparse.SparseConvTensor.from_dense(x.dense(False)).dense(), x.dense())
    assert torch.equal((x + x).features, 2 * x.features)
    with pytest.raises(RuntimeError, match="same indices"):
        x + x.select_by_index(torch.arange(len(x.indices)).flip(0))
    with pytest.raises(RuntimeError, match=r"features must have shape \(2, C\)"):
        sparse.SparseConvTensor(x.features, x.indices[:2], x.spatial_shape, 2)
    model = sparse.SparseSequential(OrderedDict(first=nn.ReLU()), last=sparse.ToDense())
    assert (len(model), model[-1], model[0]) == (2, model.last, model.first)
    assert torch.equal(model(x), x.dense().relu())


def test_it_runs_on_a_device_without_kernels(other_device):
    x, layer = scene(dtype=torch.float32), sparse.SparseConv3d(3, 4, 3, 2)
    given = x.features.detach().to(other_device), x.indices.to(other_device)
    y = copy.deepcopy(layer).to(other_device)(sparse.SparseConvTensor(*given, x.spatial_shape, 2))
    assert y.features.device == y.indices.device == other_device
    torch.testing.assert_close(y.features.cpu(), layer(x).features)


def test_the_indices_may_change_in_place_before_backward():
    x = scene()
    y = sparse.SparseConv3d(3, 4, 3, 2)(x)
    (expected,) = torch.autograd.grad(y.features.sum(), x.features, retain_graph=True)
    y.indices[:, 1:] *= 2  # as in VoxelNeXt
    assert torch.equal(torch.autograd.grad(y.features.sum(), x.features)[0], expected)


class Whole(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = network()[:4]
        self.layers.add(nn.BatchNorm1d(40))
        self.layers.add(sparse.SubMConv3d(40, 2, 3))

    def forward(self, features, indices):
        return self.layers(sparse.SparseConvTensor(features, indices, [7, 9, 11], 2)).dense()


@pytest.mark.once
@pytest.mark.skipif(torch.__version__ < "2.10", reason="its sizes can't all depend on the data")
@pytest.mark.parametrize("tracer", ["export", "compile", "onnx"])
@torch.no_grad()
def test_a_whole_model_is_traced(tracer, fresh_compiler, tmp_path):
    model, (first, second) = Whole().eval(), (scene(seed, dtype=torch.float32) for seed in (0, 1))
    example = first.features.detach(), first.indices
    if tracer == "export":
        sizes = ({0: torch.export.Dim.AUTO},) * 2
        graph = torch.export.export(model, example, dynamic_shapes=sizes).module()
    elif tracer == "compile":
        graph = torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")
    else:
        onnx = pytest.importorskip("vis4d_ops.onnx", exc_type=ImportError)
        onnx.export(model, example, tmp_path / "model.onnx")
        graph = onnx.Session(tmp_path / "model.onnx")
    given = second.features.detach(), second.indices
    torch.testing.assert_close(graph(*given), model(*given))
