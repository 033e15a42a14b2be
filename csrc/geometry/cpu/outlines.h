// The outlines of a vector of boxes, from which the penalties of GIoU and DIoU are found.
#pragma once

#include "geometry/cpu/box_rows.h"
#include "geometry/outline.h"

typedef struct outlined_boxes {
    v4d_outline outline;
    /// What the gradient needs again.
    union {
        v4d_outlined_footprint footprint;
        v4d_outlined_solid solid;
    };
} outlined_boxes;

/// Reads the boxes from `first` on. The set need not be prepared.
void V4D_CPU(outline_boxes)(const box_set *set, int64_t first, v4d_overlap_mode mode,
                            outlined_boxes *boxes);

/// Converts the gradient `by` of their outlines, times `factor`, and adds it to the boxes' rows in
/// the given lanes. This uses up `boxes`.
void V4D_CPU(add_outline_gradients)(const box_set *set, int64_t first, v4d_overlap_mode mode,
                                    outlined_boxes *boxes, const v4d_outline *by, vreal factor,
                                    vmask lanes, double *rows);

/// v4d_penalise with and without gradients. Each is compiled once, so all callers round alike.
vreal V4D_CPU(find_penalty)(v4d_overlap_mode mode, v4d_box_format format, const v4d_outline *a,
                            const v4d_outline *b, vreal iou);
void V4D_CPU(differentiate_penalty)(v4d_overlap_mode mode, v4d_box_format format,
                                    const v4d_outline *a, const v4d_outline *b, vreal iou,
                                    v4d_pair_penalty *penalty);
