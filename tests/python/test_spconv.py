"""Our layers against the real spconv's, with its state dict. `make test-spconv` installs it."""

from pathlib import Path

import numpy as np
import pytest
import torch

import vis4d_ops

spconv = pytest.importorskip("spconv.pytorch")

CLOUDS = Path(__file__).resolve().parents[3] / "shared/data/clouds"


def network(module):
    return module.SparseSequential(
        module.SubMConv3d(4, 16, 3, bias=False, indice_key="same"),
        module.SubMConv3d(16, 24, 1, indice_key="same"),
        module.SubMConv3d(24, 16, (3, 1, 5), dilation=2, bias=False),
        module.SparseConv3d(16, 32, 3, 2, (0, 1, 1), bias=False, indice_key="down"),
        module.SparseMaxPool3d(2, indice_key="pool"),
        module.SparseConv3d(32, 32, 1),
        module.SparseInverseConv3d(32, 20, 2, "pool", bias=False),
        module.SparseInverseConv3d(20, 8, 3, "down", bias=False),
        module.SparseConv3d(8, 12, 1, 2, bias=False),
        module.SparseConv3d(12, 8, (3, 2, 3), 1, 2, 2, bias=False),
    ).eval()


@pytest.mark.parametrize("name", ["kitti_000134.bin", "kitti_000002.bin"])
@torch.no_grad()
def test_each_layer_agrees_on_a_real_scan(name, set_threads):
    if not (CLOUDS / name).exists():
        pytest.skip(f"there is no real scan in {CLOUDS}")
    set_threads(1)  # On more, spconv's CPU results are wrong.
    points = torch.from_numpy(np.fromfile(CLOUDS / name, "f4").reshape(-1, 4))
    voxels, sites, _ = vis4d_ops.voxelize(points, [0.1] * 3, [0, -40, -3, 70, 40, 1], 1, 40000)
    given = voxels[:, 0], torch.nn.functional.pad(sites, (1, 0)).int(), [41, 800, 700], 1
    theirs, ours = network(spconv), network(vis4d_ops.sparse)
    ours.load_state_dict(theirs.state_dict())
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=0)
    x, y = spconv.SparseConvTensor(*given), vis4d_ops.sparse.SparseConvTensor(*given)
    for index, layer in enumerate(ours):
        x, y = theirs[index](x), layer(y)
        first, second = (np.lexsort(each.indices.numpy().T) for each in (x, y))
        assert x.spatial_shape == y.spatial_shape
        assert torch.equal(x.indices[first], y.indices[second])
        limit = 1e-5 * float(x.features.abs().max())
        torch.testing.assert_close(y.features[second], x.features[first], rtol=0, atol=limit)
