// Pairs that need the general hull code get a kernel of their own, so that the kernel for common
// pairs doesn't pay for that code's registers and memory. A `Job` has:
//   first, second, mode                two BoxSets, and what is measured
//   is_aligned()                       whether row i is paired with column i alone
//   row_box(row)                       the index of its box in the first set
//   column_box(row, column)            the same in the second, which in a batch depends on the row
//   wants(row, column)                 whether to measure a pair whose bounds intersect
//   handle(row, column, overlap)       uses a pair's Overlap
//   handle_hulls(row, column)          redoes, by its hulls, a pair that was handled as disjoint
#pragma once

#include "geometry/cuda/box_set.cuh"

namespace {

using Counter = unsigned long long;

/// The rows and the columns that have a pair that needs hulls. A list of pairs could be too long.
struct Deferred {
    struct List {
        Counter *count, *listed, *items;

        __device__ void add(int64_t item) const {
            if (!listed[item] && !atomicExch(listed + item, 1)) {
                items[atomicAdd(count, 1)] = static_cast<Counter>(item);
            }
        }
    } rows, columns;
    int64_t marks;

    template <typename BoxType> static Deferred take(Queue &queue, int64_t rows, int64_t columns) {
        const int64_t marks = 2 + rows + columns;
        Counter *memory = BoxType::HAS_HULLS ? queue.scratch<Counter>(marks, 2) : nullptr;
        if (!memory) {
            return {};
        }
        return {{memory, memory + 2, memory + marks},
                {memory + 1, memory + 2 + rows, memory + marks + rows},
                marks};
    }

    void clear(Queue &queue) const {
        queue.zero(rows.count, marks);
    }
};

/// A block is one warp. Its threads look for pairs together, but run the hull code one at a time.
template <typename BoxType, typename Job>
__global__ void __launch_bounds__(WARP) visit_hulls(Job job, Deferred deferred) {
    const auto columns = static_cast<int64_t>(Job::is_aligned() ? 1 : *deferred.columns.count);
    const int64_t candidates = static_cast<int64_t>(*deferred.rows.count) * columns;
    // Adjacent candidates go to different blocks, so that even a few spread over the GPU.
    for (const int64_t start : Steps{blockIdx.x, int64_t{WARP} * gridDim.x, candidates}) {
        const int64_t candidate = start + int64_t{threadIdx.x} * gridDim.x;
        int64_t row = 0;
        int64_t column = 0;
        bool needed = false;
        if (candidate < candidates) {
            row = static_cast<int64_t>(deferred.rows.items[candidate / columns]);
            column = Job::is_aligned()
                         ? row
                         : static_cast<int64_t>(deferred.columns.items[candidate % columns]);
            const int64_t a = job.row_box(row);
            const int64_t b = job.column_box(row, column);
            needed = job.first.bounds[a].intersect(job.second.bounds[b]) &&
                     job.wants(row, column) &&
                     BoxType::measure(job.first[a], job.second[b], job.mode).needs_hulls;
        }
        for (unsigned turns = __ballot_sync(WHOLE_WARP, needed); turns; turns &= turns - 1) {
            if (thread_in_block() == v4d_lowest_bit(turns)) {
                job.handle_hulls(row, column);
            }
            __syncwarp();
        }
    }
}

template <typename BoxType, typename Job>
void finish_hulls(Queue &queue, const Job &job, const Deferred &deferred, int64_t pairs) {
    if constexpr (BoxType::HAS_HULLS) {
        queue.launch(visit_hulls<BoxType, Job>, v4d_min(pairs, queue.per_processor(8)), WARP, job,
                     deferred);
    }
}

} // namespace
