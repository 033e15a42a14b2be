// Chooses the box type for a format.
#pragma once

#include "geometry/cuda/boxes_3d.cuh"
#include "geometry/cuda/rotated_boxes.cuh"

namespace {

/// Calls `function` with an object of that type.
template <typename Function> void with_box_type(v4d_box_format format, Function function) {
    if (format.shape == V4D_SOLIDS) {
        function(Box3d{});
    } else if (format.shape == V4D_UPRIGHT_BOXES) {
        function(UprightBox{});
    } else {
        function(RotatedBox{});
    }
}

} // namespace
