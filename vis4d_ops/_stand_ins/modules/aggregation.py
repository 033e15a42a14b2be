"""Sparse4D's deformable aggregation, as attention with a level for each camera and scale."""

import torch
from torch import Tensor

from .attention import ms_deform_attn_backward, ms_deform_attn_forward
from .outputs import check_shape

__all__ = ["deformable_aggregation_backward", "deformable_aggregation_forward"]

#: A location that is off every map.
_NOWHERE = -2.0


def _as_attention(
    function: str, feat: Tensor, shapes: Tensor, starts: Tensor, locations: Tensor, weights: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    check_shape(function, "weights", weights, *"BAP", "cameras", "levels", "groups")
    batch, anchors, points, cameras, levels, groups = weights.shape
    check_shape(function, "mc_ms_feat", feat, batch, "S", "C")
    check_shape(function, "spatial_shape", shapes, cameras, levels, 2)
    check_shape(function, "scale_start_index", starts, cameras, levels)
    check_shape(function, "sampling_location", locations, batch, anchors, points, cameras, 2)
    if groups == 0 or feat.shape[2] % groups:
        raise RuntimeError(
            f"{function}: the groups of weights must divide the {feat.shape[2]} channels of "
            f"mc_ms_feat, got {groups}"
        )
    # Unlike attention, the original skips a location at or beyond the edge of the image.
    inside = ((locations > 0) & (locations < 1)).all(4, keepdim=True)
    by_level = locations.where(inside, _NOWHERE).transpose(2, 3).repeat_interleave(levels, 2)
    return (
        feat.unflatten(2, (groups, feat.shape[2] // groups)),
        shapes.flatten(0, 1),
        starts.flatten(),
        by_level[:, :, None].expand(-1, -1, groups, -1, -1, -1),
        weights.flatten(3, 4).permute(0, 1, 4, 3, 2),
    )


@torch.no_grad()
def deformable_aggregation_forward(
    feat: Tensor, shapes: Tensor, starts: Tensor, locations: Tensor, weights: Tensor
) -> Tensor:
    name = "deformable_aggregation_forward"
    return ms_deform_attn_forward(*_as_attention(name, feat, shapes, starts, locations, weights), 1)


@torch.no_grad()
def deformable_aggregation_backward(
    feat: Tensor,
    shapes: Tensor,
    starts: Tensor,
    locations: Tensor,
    weights: Tensor,
    grad_output: Tensor,
    grad_feat: Tensor,
    grad_locations: Tensor,
    grad_weights: Tensor,
) -> None:
    """Adds to the three gradients."""
    name = "deformable_aggregation_backward"
    inputs = _as_attention(name, feat, shapes, starts, locations, weights)
    check_shape(name, "grad_mc_ms_feat", grad_feat, *feat.shape)
    check_shape(name, "grad_sampling_location", grad_locations, *locations.shape)
    check_shape(name, "grad_weights", grad_weights, *weights.shape)
    by_value, by_location, by_weight = ms_deform_attn_backward(*inputs, grad_output, 1)
    grad_feat += by_value.flatten(2)
    grad_locations += by_location.unflatten(3, starts.shape).sum((2, 4)).transpose(2, 3)
    grad_weights += by_weight.permute(0, 1, 4, 3, 2).unflatten(3, starts.shape)
