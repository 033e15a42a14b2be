// The rows of a description for the operators that take any kind of box.
#pragma once

#include "geometry/box_format.h"
#include "runtime/op.h"

/// The row of an argument that says which kind a call's boxes are.
#define V4D_BOX_KIND_ARGUMENT {"fmt", V4D_ENUM, .choices = v4d_box_format_names}

/// Most operators come in three variants, in this order: for Detectron2's rotated boxes, for
/// corners, and for a format that an argument gives. The first two were released before there were
/// formats.
enum { V4D_VARIANTS = 3 };

static inline int v4d_variant_for(v4d_box_kind kind) {
    return kind == V4D_ROTATED_BOXES ? 0 : kind == V4D_3D_BOXES ? 1 : 2;
}

#define V4D_LIDAR_ROW "as (x, y, z, length, width, height, radians)"
#define V4D_CAMERA_ROW "as (x, y, z, length, height, width, radians)"
#define V4D_KITTI_ROW "as (height, width, length, x, y, z, radians)"

/// The row of `count` boxes, of the kind that is in slot `kind`.
#define V4D_BOXES_ARGUMENT(name, count, kind)                                                      \
    {                                                                                              \
        name, .shape_by = (kind), .shapes = (const v4d_shape[]) {                                  \
            [V4D_ROTATED_BOXES] = {count ", 5", "as (cx, cy, w, h, degrees)"},                     \
            [V4D_MMCV_BOXES] = {count ", 5", "as (cx, cy, w, h, radians)"},                        \
            [V4D_OPENCV_BOXES] = {count ", 5", "as (cx, cy, w, h, degrees)"},                      \
            [V4D_3D_BOXES] = {count ", 8, 3", "as eight corners (x, y, z)"},                       \
            [V4D_QUATERNION_BOXES] = {count ", 10", "as a centre, three sizes and (w, x, y, z)"},  \
            [V4D_LIDAR_BOXES] = {count ", 7", V4D_LIDAR_ROW},                                      \
            [V4D_LIDAR_FLOOR_BOXES] = {count ", 7", V4D_LIDAR_ROW},                                \
            [V4D_CAMERA_BOXES] = {count ", 7", V4D_CAMERA_ROW},                                    \
            [V4D_KITTI_BOXES] = {count ", 7", V4D_KITTI_ROW},                                      \
            [V4D_LIDAR_FOOTPRINTS] = {count ", 7", V4D_LIDAR_ROW},                                 \
            [V4D_CAMERA_FOOTPRINTS] = {count ", 7", V4D_CAMERA_ROW},                               \
            [V4D_KITTI_FOOTPRINTS] = {count ", 7", V4D_KITTI_ROW},                                 \
        }                                                                                          \
    }
