"""The contenders' entries for rotated RoIAlign, with the settings of Oriented R-CNN.

Each takes the map and the RoIs in mmcv's format, and for the backward pass the output's gradient.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .entries import Entries, both_passes

#: The output's size, the spatial scale, the sampling ratio, and whether pixels are aligned.
SETTINGS = ((7, 7), 1 / 8, 2, True)


def entries(function: Callable[..., Any], *further: Any, **keywords: Any) -> Entries:
    def entry(input: Any, rois: Any) -> Callable[[], Any]:
        return lambda: function(input, rois, *SETTINGS, *further, **keywords)

    return both_passes("roi_align_rotated", entry, [0])
