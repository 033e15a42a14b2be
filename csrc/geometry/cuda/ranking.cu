// A merge sort in which each item finds its position by counting the items that precede it. That is
// more work than a radix sort, but 4,096 boxes take two launches and a million take four.
#include "geometry/cuda/ranking.cuh"

#include "geometry/selection.h"

namespace v4d::cuda {
namespace {

constexpr int FIRST_RUN = 256, MERGED_RUNS = 16;

__global__ void __launch_bounds__(FIRST_RUN) sort_runs(v4d_view scores, Ranked *to) {
    __shared__ uint64_t keys[FIRST_RUN];
    const int own = thread_in_block();
    for (const int64_t run : block_tasks(v4d_divide_up(scores.shape[0], FIRST_RUN))) {
        const int64_t first = run * FIRST_RUN;
        const int64_t count = v4d_min(scores.shape[0] - first, FIRST_RUN);
        if (own < count) {
            keys[own] = v4d_rank_key(
                v4d_read_float(scores.data + (first + own) * scores.strides[0], scores.dtype));
        }
        __syncthreads();
        if (own < count) {
            const uint64_t key = keys[own];
            int place = 0;
            for (int other = 0; other < count; other++) {
                place += keys[other] < key || (keys[other] == key && other < own);
            }
            to[first + place] = {key, first + own};
        }
        __syncthreads();
    }
}

__device__ int64_t count_before(Ranked item, const Ranked *run, int64_t length) {
    int64_t before = 0;
    while (before < length) {
        const int64_t middle = (before + length) / 2;
        const Ranked other = run[middle];
        if (other.key < item.key || (other.key == item.key && other.index < item.index)) {
            before = middle + 1;
        } else {
            length = middle;
        }
    }
    return before;
}

/// Each item has one thread for each run in its merge, which counts the items before it there.
__global__ void merge_runs(const Ranked *from, Ranked *to, int64_t count, int64_t run_length) {
    for (const int64_t task : grid_items(v4d_round_up(count * MERGED_RUNS, WARP))) {
        const int64_t at = task / MERGED_RUNS;
        const Ranked item = from[v4d_min(at, count - 1)];
        const int64_t first = at - at % (run_length * MERGED_RUNS);
        const int64_t begin = v4d_min(first + task % MERGED_RUNS * run_length, count);
        const int64_t before = count_before(item, from + begin, v4d_min(run_length, count - begin));
        const int64_t place = first + sum_over_lanes(before, MERGED_RUNS);
        if (at < count && task % MERGED_RUNS == 0) {
            to[place] = item;
        }
    }
}

} // namespace

const Ranked *rank_by_score(Queue &queue, const v4d_view &scores) {
    const int64_t count = scores.shape[0];
    Ranked *sorted = queue.scratch<Ranked>(count, 2);
    if (queue.failed()) {
        return nullptr;
    }
    Ranked *spare = sorted + count;
    queue.launch(sort_runs, v4d_divide_up(count, FIRST_RUN), FIRST_RUN, scores, sorted);
    for (int64_t length = FIRST_RUN; length < count; length *= MERGED_RUNS) {
        queue.launch(merge_runs, v4d_divide_up(count * MERGED_RUNS, 256), 256, sorted, spare, count,
                     length);
        std::swap(sorted, spare);
    }
    return sorted;
}

} // namespace v4d::cuda
