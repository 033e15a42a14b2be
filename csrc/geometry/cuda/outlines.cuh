// A box's outline, from which the penalties of GIoU and DIoU are found. These functions stay out of
// line, so that each is compiled once.
#pragma once

#include "geometry/cuda/box_types.cuh"

namespace {

#include "geometry/outline.h"

__device__ __noinline__ void find_outline(Source source, v4d_overlap_mode mode,
                                          v4d_outline *outline) {
    if (source.format.shape == V4D_SOLIDS) {
        v4d_outlined_solid box;
        read_numbers(source, box.numbers);
        v4d_outline_solid(source.format, &box, outline);
    } else {
        v4d_outlined_footprint box{read_footprint(source)};
        v4d_outline_footprint(mode, source.format, &box, outline);
    }
}

/// Converts the gradient `by` of the box's outline, times `factor`, and adds it to `sums`.
__device__ __noinline__ void add_outline_gradient(Source source, v4d_overlap_mode mode,
                                                  const v4d_outline *by, double factor,
                                                  double *sums) {
    v4d_outline outline;
    v4d_outlined_solid solid;
    if (source.format.shape == V4D_SOLIDS) {
        read_numbers(source, solid.numbers);
        v4d_outline_solid(source.format, &solid, &outline);
        v4d_gradient_of_outlined_solid(source.format, &solid, by, factor);
    } else {
        v4d_outlined_footprint box{read_footprint(source)};
        v4d_outline_footprint(mode, source.format, &box, &outline);
        v4d_gradient_of_outlined_footprint(mode, source.format, &box, by, factor, solid.numbers);
    }
    for (int i = 0; i < source.format.numbers; i++) {
        sums[i] += solid.numbers[i];
    }
}

__device__ __noinline__ void penalise(v4d_overlap_mode mode, v4d_box_format format,
                                      const v4d_outline *a, const v4d_outline *b, double iou,
                                      bool with_gradients, v4d_pair_penalty *penalty) {
    v4d_penalise(mode, format, a, b, iou, with_gradients, penalty);
}

} // namespace
