// The sites of a sparse tensor, and which of them a kernel connects: what the kernels are given.
#pragma once

#include "runtime/instruction_set.h"

/// A site has the index of its cloud in the batch, and three coordinates. If a tensor has fewer,
/// the leading ones are 0.
enum { V4D_SITE_AXES = 4 };

/// Input p feeds output q through tap k if p = q * stride - padding + k * dilation.
typedef struct v4d_site_axis {
    int64_t size, kernel, stride, padding, dilation;
} v4d_site_axis;

typedef struct v4d_sites_problem {
    v4d_site_axis axes[V4D_SITE_AXES];
    v4d_view inputs;
    /// With `outputs`, the result is the pairs that they make with the inputs. Without, it is the
    /// outputs that the inputs reach.
    bool has_outputs;
    v4d_view outputs;
} v4d_sites_problem;

static inline int64_t v4d_output_size(v4d_site_axis axis) {
    return (axis.size + 2 * axis.padding - axis.dilation * (axis.kernel - 1) - 1) / axis.stride + 1;
}

v4d_kernel V4D_EACH_ISA(sites);
