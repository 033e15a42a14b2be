"""Pooling the features of cameras' frustums into the cells of a bird's-eye view."""

from vis4d_ops._runtime.arrays import Array, SupportsDLPack, call
from vis4d_ops._runtime.checks import refuse_tangents
from vis4d_ops._runtime.operators import define

_bev_pool = define("bev_pool")
_bev_pool_v2 = define("bev_pool_v2")


def bev_pool(features: Array, cells: SupportsDLPack, cell_count: int) -> Array:
    """Adds row i of `features` (N, C) to row `cells[i]` of the result (cell_count, C).

    The cells may come in any order, and -1 leaves a row out.
    """
    refuse_tangents("bev_pool", features)
    pooled: Array = call(_bev_pool, features, cells, cell_count)
    return pooled


def bev_pool_v2(
    depth: Array,
    features: Array,
    depth_indices: SupportsDLPack,
    feature_indices: SupportsDLPack,
    cells: SupportsDLPack,
    cell_count: int,
) -> Array:
    """As `bev_pool`, of the rows `depth[depth_indices, None] * features[feature_indices]`.

    It never stores those rows. `depth` has one axis, and both it and `features` get gradients.
    """
    refuse_tangents("bev_pool_v2", depth, features)
    indices = depth_indices, feature_indices, cells
    pooled: Array = call(_bev_pool_v2, depth, features, *indices, cell_count)
    return pooled
