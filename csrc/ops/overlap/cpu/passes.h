// The passes over pairs of boxes, among which the kernel chooses.
#pragma once

#include "geometry/cpu/box_set.h"
#include "ops/overlap/overlap.h"

void V4D_CPU(aligned)(v4d_call *call, const v4d_overlap_problem *problem);

/// The scratch memory for one matrix of pairs. It serves any item of a batch, one at a time.
typedef struct matrix_memory {
    box_set sets[2];
    double *strip_sums;
} matrix_memory;

typedef struct matrix_pass {
    /// Allocates what the pass needs, for sets that are not empty on both sides. May be NULL.
    void (*allocate)(v4d_call *call, const v4d_overlap_problem *problem, matrix_memory *memory);
    /// Handles one item, whose boxes the sets have as their sources.
    void (*run)(const v4d_call *call, const v4d_overlap_problem *item, const matrix_memory *memory);
} matrix_pass;

extern const matrix_pass V4D_CPU(pairwise_forward), V4D_CPU(penalised_forward),
    V4D_CPU(pairwise_backward);

/// For a mode with a penalty, adds the gradients of all pairs of a chunk and the other set. The
/// chunk is set `side` of the problem, from box `begin` on.
void V4D_CPU(add_penalised_gradients)(const v4d_overlap_problem *problem, int side,
                                      const box_set *chunk, int64_t begin, const box_set *other,
                                      gradient_sums sums);
