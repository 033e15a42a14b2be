// Pooling rows of features into voxels or cells: what the kernels are given. Each operator is one
// or a few passes over rows, and the kernel runs one pass.
#pragma once

#include "ops/pooling/groups.h"
#include "runtime/instruction_set.h"

typedef enum v4d_row_pass {
    /// A row of `to` for each group: the sum, the mean or the maximum of its members' rows.
    V4D_POOL_ROWS,
    /// The gradient of that. Member i gets its part of row `targets[i]` of `from`.
    V4D_SPREAD_ROWS,
    /// `products[i]` is the dot product of member i's row with row `targets[i]` of `other`.
    V4D_MULTIPLY_ROWS,
} v4d_row_pass;

typedef struct v4d_pooling_problem {
    v4d_row_pass pass;
    v4d_reduction reduction;
    bool needs_double;
    v4d_groups groups;
    int64_t members;
    v4d_view from, to; ///< `to` is contiguous
    /// The row of `from` for each member, if that is not its own number. -1 stands for zeros.
    const int32_t *sources;
    /// -1 gives zeros. For a sum of the members' own rows, this may give each one's group, so that
    /// the rows can be read in their order.
    const int32_t *targets;
    /// If `weights` has data, each member's row is multiplied by the entry that `weight_of` names.
    v4d_view weights;
    const int32_t *weight_of;
    /// For the gradient of a maximum, the rows that were pooled.
    v4d_view other;
    double *products;
} v4d_pooling_problem;

v4d_kernel V4D_EACH_ISA(pooling), V4D_EACH_ISA(pooling_double);
