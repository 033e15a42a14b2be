// Boxes of the kinds that are written as one row.
#ifndef V4D_TESTS_FORMATS_H
#define V4D_TESTS_FORMATS_H

#include "support.h"

#include <array>

/// Between them, these reach every kernel, both units of angles and both vertical directions.
inline constexpr std::array SOME_KINDS{V4D_OPENCV_BOXES, V4D_LIDAR_BOXES, V4D_KITTI_BOXES,
                                       V4D_CAMERA_FOOTPRINTS, V4D_QUATERNION_BOXES};

/// Every number is from 0.5 to 3, which suits any column. Most pairs overlap.
inline Tensor<double> rows_of(v4d_box_kind kind, std::vector<int64_t> shape, uint64_t seed) {
    shape.push_back(kind == V4D_QUATERNION_BOXES ? 10 : kind < V4D_LIDAR_BOXES ? 5 : 7);
    return Random(seed).tensor<double>(shape, 0.5, 3);
}

inline std::vector<v4d_overlap_mode> modes_of(v4d_box_kind kind) {
    if (kind == V4D_QUATERNION_BOXES) {
        return {V4D_IOU, V4D_DIOU};
    }
    return {V4D_IOU, V4D_IOF, V4D_DIOU, V4D_GIOU};
}

#endif
