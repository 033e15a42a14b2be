"""The operators as torch.nn modules."""

from ._attention import MultiScaleDeformableAttention
from ._conv import DeformConv2d

__all__ = ["DeformConv2d", "MultiScaleDeformableAttention"]

# Pickled models name their classes, so the names must not depend on this package's files.
DeformConv2d.__module__ = MultiScaleDeformableAttention.__module__ = __name__
