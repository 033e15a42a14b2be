"""`spconv`, where it is not installed. `MODULES` has the contents of each of its modules."""

import enum
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from vis4d_ops import sparse
from vis4d_ops._ops.voxels import Numbers, voxelize
from vis4d_ops.sparse import _conv, _pool


class SparseConv1d(_conv.StridedConv):
    ndim = 1


class SubMConv1d(_conv.SubmanifoldConv):
    ndim = 1


class SparseInverseConv1d(_conv.InverseConv):
    ndim = 1


class SparseMaxPool1d(_pool.SparseMaxPool):
    ndim = 1


class SparseConvTranspose2d(_conv.StridedConv):
    ndim, transposed = 2, True


class SparseConvTranspose3d(_conv.StridedConv):
    ndim, transposed = 3, True


class Identity(sparse.SparseModule):
    def forward(self, input: Any) -> Any:
        return input


class _OnFeatures(sparse.SparseModule):
    """Lets the torch layer that a subclass also inherits from take a sparse tensor."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super(sparse.SparseModule, self).__init__(*arguments, **keywords)

    def forward(self, input: Any) -> Any:
        if isinstance(input, sparse.SparseConvTensor):
            return input.replace_feature(super().forward(input.features))
        return super().forward(input)


class SparseBatchNorm(_OnFeatures, nn.BatchNorm1d):
    pass


class SparseReLU(_OnFeatures, nn.ReLU):
    pass


def is_spconv_module(module: nn.Module) -> bool:
    return isinstance(module, sparse.SparseModule)


class ConvAlgo(enum.Enum):
    """Models pass one of these to the layers, which ignore it."""

    Native = 0
    MaskImplicitGemm = 1
    MaskSplitImplicitGemm = 2


class PointToVoxel:
    def __init__(
        self,
        vsize_xyz: Numbers,
        coors_range_xyz: Numbers,
        num_point_features: int,
        max_num_voxels: int,
        max_num_points_per_voxel: int,
        device: Any = None,
    ) -> None:
        self._settings = vsize_xyz, coors_range_xyz, max_num_points_per_voxel, max_num_voxels

    def __call__(
        self, pc: Tensor, clear_voxels: bool = True, empty_mean: bool = False
    ) -> tuple[Tensor, Tensor, Tensor]:
        if empty_mean:
            raise NotImplementedError("vis4d-ops has no PointToVoxel with empty_mean")
        voxels, coordinates, counts = voxelize(pc, *self._settings)
        return voxels, coordinates.int(), counts.int()

    def generate_voxel_with_id(self, *arguments: Any, **keywords: Any) -> None:
        raise NotImplementedError("vis4d-ops has no PointToVoxel.generate_voxel_with_id")


class VoxelGeneratorV2:
    """spconv 1's generator. OpenPCDet tries it first, and spconv 2's would need `cumm` too."""

    def __init__(
        self,
        voxel_size: Numbers,
        point_cloud_range: Numbers,
        max_num_points: int,
        max_voxels: int = 20000,
    ) -> None:
        self._grid = voxel_size, point_cloud_range, max_num_points
        self._max_voxels = max_voxels

    def generate(self, points: NDArray[Any], max_voxels: int | None = None) -> dict[str, Any]:
        voxels, coordinates, counts = voxelize(points, *self._grid, max_voxels or self._max_voxels)
        return {
            "voxels": voxels,
            "coordinates": coordinates.astype(np.int32),
            "num_points_per_voxel": counts.astype(np.int32),
            "voxel_num": len(voxels),
        }


def _lacking(name: str) -> type:
    """A class, because mmdet3d registers some of these whether it uses them or not."""

    def refuse(*arguments: Any, **keywords: Any) -> None:
        raise NotImplementedError(
            f"vis4d-ops stands in for spconv, but has no {name}. `vis4d-ops info` lists what it has"
        )

    return type(name, (sparse.SparseModule,), {"__init__": refuse})


_LACKING = (
    *("SparseConv4d", "SubMConv4d", "SparseInverseConv4d", "SparseMaxPool4d"),
    *("SparseConvTranspose1d", "SparseConvTranspose4d", "AddTable", "ConcatTable", "JoinTable"),
    *("SparseAvgPool1d", "SparseAvgPool2d", "SparseAvgPool3d"),
    *("SparseGlobalMaxPool", "SparseGlobalAvgPool", "RemoveGrid"),
)
_LAYERS = (
    *(getattr(sparse, name) for name in sparse.__all__),
    *(SparseConv1d, SubMConv1d, SparseInverseConv1d, SparseMaxPool1d),
    *(SparseConvTranspose2d, SparseConvTranspose3d, Identity, ConvAlgo),
    *(SparseBatchNorm, SparseReLU, is_spconv_module),
)
_CLASSES = {each.__name__: each for each in (*_LAYERS, *map(_lacking, _LACKING))}

#: The names that `vis4d-ops info` lists.
ANSWERED = {each.__name__: each for each in (*_LAYERS, PointToVoxel, VoxelGeneratorV2)}

#: None stands for a module that has only functions which we lack.
MODULES: dict[str, dict[str, Any] | None] = {
    "spconv": {"__version__": "2.3.8", "ConvAlgo": ConvAlgo},
    "spconv.constants": {},
    "spconv.core": {"ConvAlgo": ConvAlgo},
    "spconv.utils": {
        "VoxelGeneratorV2": VoxelGeneratorV2,
        "Point2VoxelCPU3d": _lacking("Point2VoxelCPU3d"),
    },
    "spconv.pytorch": _CLASSES,
    **{f"spconv.pytorch.{name}": _CLASSES for name in ("conv", "core", "modules", "pool")},
    "spconv.pytorch.functional": None,
    "spconv.pytorch.ops": None,
    "spconv.pytorch.utils": {"PointToVoxel": PointToVoxel},
}
