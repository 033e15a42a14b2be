"""The compiled modules that we answer for.

This file imports nothing of the package, so that `vis4d-ops run` can read it before torch loads.
"""

from fnmatch import fnmatchcase
from typing import NamedTuple


class StandIn(NamedTuple):
    #: The original's name. A leading "*" stands for any package or none, since forks rename theirs.
    name: str
    #: Our module, in the folder `modules`. Its `__all__` lists the functions that we answer.
    module: str
    users: str
    #: What else the original has.
    lacks: str = ""
    #: Functions for which a compiled original has a CPU kernel that ours would not beat.
    leaves_alone: tuple[str, ...] = ()
    #: The original is a Python file, so a package without it has not merely failed to build it.
    is_source: bool = False
    #: The original is a whole package, which is left alone if it is installed. Our module has
    #: `MODULES` and `ANSWERED` in place of `__all__`.
    is_package: bool = False

    @property
    def has_forks(self) -> bool:
        return self.name.startswith("*")


STAND_INS = (
    StandIn(
        "mmcv._ext",
        "mmcv",
        "mmcv-lite, mmdet, mmdet3d",
        lacks="sparse layers in 4D, soft NMS, RoIAlign's max mode, and the rest",
        leaves_alone=(
            "nms",
            "roi_align_forward",
            "roi_align_backward",
            "get_compiler_version",
            "get_compiling_cuda_version",
        ),
    ),
    StandIn("MultiScaleDeformableAttention", "attention", "Deformable DETR and its descendants"),
    StandIn("groundingdino._C", "attention", "Grounding DINO"),
    StandIn("*.iou3d_nms_cuda", "iou3d_nms", "OpenPCDet, CenterPoint"),
    StandIn("*.pointnet2_batch_cuda", "pointnet2_batch", "OpenPCDet"),
    StandIn("*.pointnet2_stack_cuda", "pointnet2_stack", "OpenPCDet"),
    StandIn("*.roipoint_pool3d_cuda", "roipoint_pool3d", "OpenPCDet"),
    StandIn("*.roiaware_pool3d_cuda", "roiaware_pool3d", "OpenPCDet"),
    StandIn("*.ingroup_inds_cuda", "ingroup_inds", "OpenPCDet"),
    StandIn("*.bev_pool_ext", "bev_pool", "BEVFusion, OpenPCDet"),
    StandIn("*.bev_pool_v2_ext", "bev_pool", "BEVDet"),
    StandIn(
        "spconv",
        "spconv",
        "OpenPCDet, mmdet3d",
        lacks="layers in 4D, average and global pooling, tables, quantization, and the rest",
        is_package=True,
    ),
    StandIn("*.rotate_iou", "rotate_iou", "KITTI's evaluator", is_source=True),
    StandIn("DCNv3", "dcnv3", "InternImage"),
    StandIn("*.deformable_aggregation_ext", "aggregation", "Sparse4D"),
    StandIn("pytorch3d._C", "pytorch3d", "PyTorch3D", lacks="all the rest, such as rendering"),
)


def find(module_name: str) -> StandIn | None:
    for each in STAND_INS:
        if fnmatchcase(f".{module_name}" if each.has_forks else module_name, each.name):
            return each
    return None
