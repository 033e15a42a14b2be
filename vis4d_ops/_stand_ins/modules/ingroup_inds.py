"""OpenPCDet's `ingroup_inds_cuda`, which DSVT calls and every model imports."""

import torch
from torch import Tensor

from .outputs import fill

__all__ = ["forward"]


def forward(group_inds: Tensor, out_inds: Tensor) -> None:
    """Numbers the members of each group. The original does so in any order."""
    groups, order = group_inds.flatten().sort(stable=True)
    places = torch.arange(len(groups), device=groups.device) - torch.searchsorted(groups, groups)
    fill("ingroup_inds_cuda.forward", "out_inds", out_inds, places.scatter(0, order, places))
