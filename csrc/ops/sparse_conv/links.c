#include "ops/sparse_conv/links.h"

#include "runtime/integers.h"
#include "runtime/scratch.h"
#include "runtime/threads.h"

#include <inttypes.h>
#include <string.h>

enum { PAIRS_FOR_A_THREAD = 1 << 13 };

typedef struct link_job {
    const v4d_sparse_conv_problem *problem;
    v4d_links result;
    int64_t *tap_starts;
    /// For each tap, its first pair that names a missing row, or -1.
    int64_t *faults;
} link_job;

static inline bool exists(const v4d_sparse_conv_problem *p, int64_t input, int64_t output) {
    return ((uint64_t)input < (uint64_t)p->features.shape[0]) &
           ((uint64_t)output < (uint64_t)p->output.shape[0]);
}

/// A counting sort. Placing a tile's links from the last one moves its end down to its start.
static void sort_by_tile(const link_job *job, int64_t tap) {
    const v4d_view pairs = job->problem->pairs;
    const int64_t column = !job->problem->backward;
    const v4d_links to = job->result;
    const int64_t begin = job->tap_starts[tap];
    const int64_t end = job->tap_starts[tap + 1];
    int64_t *starts = memset(to.starts + tap * to.tiles, 0, (size_t)to.tiles * sizeof(int64_t));
    for (int64_t pair = begin; pair < end; pair++) {
        starts[to.links[pair].target >> to.tile_bits]++;
    }
    for (int64_t tile = 0; tile < to.tiles; tile++) {
        starts[tile] += tile ? starts[tile - 1] : begin;
    }
    for (int64_t pair = end - 1; pair >= begin; pair--) {
        const int32_t target = (int32_t)v4d_index_at(&pairs, pair, column);
        to.links[--starts[target >> to.tile_bits]] =
            (v4d_link){(int32_t)v4d_index_at(&pairs, pair, 1 - column), target};
    }
}

static void find_tiles(const link_job *job, int64_t tap) {
    const v4d_links *to = &job->result;
    int64_t low = job->tap_starts[tap];
    for (int64_t tile = 0; tile < to->tiles; tile++) {
        for (int64_t count = job->tap_starts[tap + 1] - low; count > 0; count /= 2) {
            low += to->links[low + count / 2].target >> to->tile_bits < tile ? (count + 1) / 2 : 0;
        }
        to->starts[tap * to->tiles + tile] = low;
    }
}

static void link_tap(const void *argument, int64_t tap, int worker) {
    (void)worker;
    const link_job *job = argument;
    const v4d_sparse_conv_problem *p = job->problem;
    const v4d_view pairs = p->pairs;
    const bool backward = p->backward;
    const int64_t end = job->tap_starts[tap + 1];
    v4d_link *links = job->result.links;
    bool is_sorted = true;
    int64_t previous = 0;
    job->faults[tap] = -1;
    for (int64_t pair = job->tap_starts[tap]; pair < end; pair++) {
        const int64_t input = v4d_index_at(&pairs, pair, 0);
        const int64_t output = v4d_index_at(&pairs, pair, 1);
        if (!exists(p, input, output)) {
            job->faults[tap] = pair;
            return;
        }
        const int64_t target = backward ? input : output;
        links[pair] = (v4d_link){(int32_t)(backward ? output : input), (int32_t)target};
        is_sorted &= target >= previous;
        previous = target;
    }
    (is_sorted ? find_tiles : sort_by_tile)(job, tap);
}

static bool add_up_counts(v4d_call *call, const v4d_sparse_conv_problem *p, int64_t *starts) {
    const int64_t pairs = p->pairs.shape[0];
    bool fits = true;
    starts[0] = 0;
    for (int64_t tap = 0; fits && tap < p->counts.shape[0]; tap++) {
        const int64_t count = v4d_index_at(&p->counts, tap, 0);
        fits = count >= 0 && count <= pairs - starts[tap];
        starts[tap + 1] = fits ? starts[tap] + count : 0;
    }
    return (fits && starts[p->counts.shape[0]] == pairs) ||
           V4D_REFUSE(call, "counts must be at least 0 and add up to the %" PRId64 " rows of pairs",
                      pairs);
}

v4d_links v4d_link_pairs(v4d_call *call, const v4d_sparse_conv_problem *problem, int tile_bits) {
    const int64_t pairs = problem->pairs.shape[0];
    const int64_t taps = problem->counts.shape[0];
    const int64_t targets = (problem->backward ? problem->features : problem->output).shape[0];
    link_job job = {
        .problem = problem,
        .result = {taps, v4d_divide_up(targets, INT64_C(1) << tile_bits), .tile_bits = tile_bits}};
    job.result.starts = v4d_scratch(call, taps * job.result.tiles + 1, sizeof(int64_t));
    job.result.links = v4d_scratch(call, pairs, sizeof(v4d_link));
    job.tap_starts = v4d_scratch(call, taps + 1, sizeof(int64_t));
    job.faults = v4d_scratch(call, taps, sizeof(int64_t));
    if (v4d_failed(call) || !add_up_counts(call, problem, job.tap_starts)) {
        return job.result;
    }
    v4d_parallel_for(call, v4d_workers(call, v4d_min(taps, pairs / PAIRS_FOR_A_THREAD)), taps,
                     link_tap, &job);
    job.result.starts[taps * job.result.tiles] = pairs;
    for (int64_t tap = 0; tap < taps; tap++) {
        const int64_t pair = job.faults[tap];
        if (pair >= 0) {
            V4D_REFUSE(call,
                       "pairs must name one of the %" PRId64 " inputs and one of the %" PRId64
                       " outputs, got (%" PRId64 ", %" PRId64 ") in row %" PRId64,
                       problem->features.shape[0], problem->output.shape[0],
                       v4d_index_at(&problem->pairs, pair, 0),
                       v4d_index_at(&problem->pairs, pair, 1), pair);
        }
    }
    return job.result;
}
