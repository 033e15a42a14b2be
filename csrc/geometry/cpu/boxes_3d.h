// What the files that implement the box type of solids have in common.
#pragma once

#include "geometry/cpu/solid_records.h"

gradient_step V4D_CPU(differentiate_3d);

/// A pair's corners, for the hull code. Boxes with quaternions also leave their rotations in
/// `oriented`, in every lane. Returns false if the corners are not finite.
bool V4D_CPU(read_pair_corners)(const box_set *const sets[2], const int64_t boxes[2],
                                v4d_corners corners[2], v4d_oriented_box oriented[2]);

/// Stored in place of the IoS of a pair for which the fits are not accurate enough.
#define NEEDS_HULLS (-1.0)
