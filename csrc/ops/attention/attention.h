// Multi-scale deformable attention: what the kernels are given.
#pragma once

#include "runtime/instruction_set.h"

#include <inttypes.h>

typedef struct v4d_level {
    int64_t height, width, start;
} v4d_level;

/// Whether a level lies within so many pixels.
V4D_PORTABLE bool v4d_level_fits(v4d_level level, int64_t pixels) {
    return level.height >= 0 && level.width >= 0 && level.start >= 0 && level.start <= pixels &&
           (level.width == 0 || level.height <= (pixels - level.start) / level.width);
}

/// A level that doesn't lie within `value`.
typedef struct v4d_misfit {
    v4d_level level;
    int64_t index, pixels;
    bool has_starts;
} v4d_misfit;

static inline void v4d_refuse_misfit(v4d_call *call, v4d_misfit misfit, const char *suffix) {
    const v4d_level level = misfit.level;
    if (level.height < 0 || level.width < 0) {
        V4D_REFUSE(call,
                   "spatial_shapes must not be negative, got (%" PRId64 ", %" PRId64
                   ") for level %" PRId64 "%s",
                   level.height, level.width, misfit.index, suffix);
        return;
    }
    V4D_REFUSE(call,
               "spatial_shapes%s must keep each level within the %" PRId64
               " pixels of value, got (%" PRId64 ", %" PRId64 ") from pixel %" PRId64
               " for level %" PRId64 "%s",
               misfit.has_starts ? " and level_start_index" : "", misfit.pixels, level.height,
               level.width, level.start, misfit.index, suffix);
}

typedef struct v4d_attention_problem {
    bool backward, needs_double;
    int64_t batch, pixels, heads, channels, queries, level_count, points;
    /// NULL if a table is on the GPU. The kernels then have to check the levels themselves.
    const v4d_level *levels;
    v4d_view shapes, starts;
    bool shapes_on_cpu, starts_on_cpu;
    v4d_view value, locations, weights;
    v4d_view output; ///< in the backward pass, its gradient
    v4d_view grad_value, grad_locations, grad_weights;
} v4d_attention_problem;

/// The first works in single precision, and hands a problem that needs double to the second.
v4d_kernel V4D_EACH_ISA(attention), V4D_EACH_ISA(attention_double);
