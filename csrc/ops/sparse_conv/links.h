// The pairs as the kernels walk through them: checked, and by tap and then by tile of targets.
#pragma once

#include "ops/sparse_conv/sparse_conv.h"

/// A row that is read, and the row that it is added to.
typedef struct v4d_link {
    int32_t source, target;
} v4d_link;

typedef struct v4d_links {
    int64_t taps, tiles;
    /// A tile is 2^tile_bits adjacent targets.
    int tile_bits;
    /// The links of a tap and a tile begin at starts[tap * tiles + tile], and end at the next
    /// start.
    int64_t *starts;
    v4d_link *links;
} v4d_links;

/// The targets are the outputs, or in the backward pass the inputs. The links of one target keep
/// their order. Refuses counts that don't add up, and a row that doesn't exist.
v4d_links v4d_link_pairs(v4d_call *call, const v4d_sparse_conv_problem *problem, int tile_bits);
