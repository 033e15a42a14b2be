// Orders boxes by falling score, and ties by rising index.
#pragma once

#include "runtime/cuda/queue.cuh"

namespace v4d::cuda {

struct alignas(16) Ranked {
    uint64_t key;
    int64_t index;
};

/// Queues the sort, which writes only to scratch, and returns the device address of its result.
const Ranked *rank_by_score(Queue &queue, const v4d_view &scores);

} // namespace v4d::cuda
