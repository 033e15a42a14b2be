// Sets of boxes that overlap, touch, coincide and degenerate.
#ifndef V4D_FUZZ_BOXES_H
#define V4D_FUZZ_BOXES_H

#include "tensors.h"

/// What two sets must share if their boxes are to meet.
typedef struct scene {
    v4d_box_kind kind;
    double scale, origin, field, thinness, warp;
    /// Whole numbers and right angles, which make faces coincide.
    bool on_grid;
    bool upright, shuffled;
} scene;

scene draw_scene(void);

/// Whether such boxes may be turned about any axis.
bool is_solid(v4d_box_kind kind);

/// How many pairs an input can afford: general hulls take far longer than other boxes.
int64_t pair_budget(const scene *s);

sizes box_sizes(v4d_box_kind kind, int64_t count);
DLTensor *draw_boxes(const scene *s, int64_t count, DLDataType dtype);

/// Repeats a set of `count` boxes over the leading axes of `shape`.
DLTensor *draw_batch(const scene *s, sizes shape, int64_t count, DLDataType dtype);

/// The IoU of every pair, row by row, for the caller to free. NULL if there are none, or many.
double *iou_matrix(v4d_box_kind kind, const DLTensor *boxes1, const DLTensor *boxes2);

/// A threshold of IoU. NaN is noted as a mistake.
double draw_threshold(void);

#endif
