// What each v4d_overlap_mode is made of: an overlap, perhaps less a penalty, perhaps taken from 1.
#pragma once

#include "runtime/portable.h"
#include "vis4d_ops.h"

#include <stdbool.h>

V4D_PORTABLE bool v4d_is_loss(v4d_overlap_mode mode) {
    return mode == V4D_IOU_LOSS || mode == V4D_DIOU_LOSS || mode == V4D_GIOU_LOSS ||
           mode == V4D_DETACHED_DIOU_LOSS;
}

V4D_PORTABLE bool v4d_is_giou(v4d_overlap_mode mode) {
    return mode == V4D_GIOU || mode == V4D_GIOU_LOSS;
}

/// Such a mode has a value and a gradient even for boxes that are far apart.
V4D_PORTABLE bool v4d_has_penalty(v4d_overlap_mode mode) {
    return v4d_is_giou(mode) || mode == V4D_DIOU || mode == V4D_DIOU_LOSS ||
           mode == V4D_DETACHED_DIOU_LOSS;
}

/// V4D_IOU, V4D_IOF or V4D_INTERSECTION.
V4D_PORTABLE v4d_overlap_mode v4d_overlap_within(v4d_overlap_mode mode) {
    return mode == V4D_IOF || mode == V4D_INTERSECTION ? mode : V4D_IOU;
}
