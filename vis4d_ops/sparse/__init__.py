"""Sparse convolution, with the names, arguments and state dicts of `spconv.pytorch`."""

from ._containers import SparseModule, SparseSequential, ToDense
from ._conv import (
    SparseConv2d,
    SparseConv3d,
    SparseConvolution,
    SparseInverseConv2d,
    SparseInverseConv3d,
    SubMConv2d,
    SubMConv3d,
)
from ._pool import SparseMaxPool2d, SparseMaxPool3d
from ._tensor import SparseConvTensor

__all__ = [
    "SparseConv2d",
    "SparseConv3d",
    "SparseConvTensor",
    "SparseConvolution",
    "SparseInverseConv2d",
    "SparseInverseConv3d",
    "SparseMaxPool2d",
    "SparseMaxPool3d",
    "SparseModule",
    "SparseSequential",
    "SubMConv2d",
    "SubMConv3d",
    "ToDense",
]

# Pickled models name their classes, so the names must not depend on this package's files.
for _name in __all__:
    globals()[_name].__module__ = __name__
SparseConvolution._read_pointwise.__module__ = __name__  # A pickled layer names its hook too.
