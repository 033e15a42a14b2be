// Finds the pairs by merging sorted keys. The keys' grid includes the padding, so each tap adds one
// number to an output's key, whatever the output, and no tap can wrap around to the next row.
#include "ops/sites/keys.h"
#include "ops/sites/reach.h"
#include "runtime/integers.h"
#include "runtime/scratch.h"
#include "runtime/threads.h"
#include "simd/cpu/vectors.h"

/// The outputs of one task, and how many rows of taps it searches at once to hide their latency.
enum { BLOCK = 512, CURSORS = 3 };

typedef struct search {
    v4d_sorted_sites inputs, outputs;
    /// A row of taps is adjacent along the last axis, so with a dilation each tap is its own row.
    /// `offsets` has what a row's first tap adds to a key.
    int64_t tap_rows, row_taps, *offsets;
    /// By block, tap and output: the input's row, or -1.
    int32_t *found;
    /// By block and tap: at first the number of pairs, and then where they go in `pairs`.
    int64_t *places;
    int32_t *pairs;
} search;

static int64_t first_at_least(const v4d_sorted_sites *sites, int64_t key) {
    int64_t low = 0;
    for (int64_t high = sites->count; low < high;) {
        const int64_t middle = (low + high) / 2;
        low = sites->keys[middle] < key ? middle + 1 : low;
        high = sites->keys[middle] < key ? high : middle;
    }
    return low;
}

/// The first place from `at` on whose key is at least `key`.
V4D_INLINE int64_t advance(const int64_t *keys, int64_t at, int64_t key) {
    enum { WINDOW = 8 };
    for (;; at += WINDOW) {
        unsigned below = 0;
        for (int first = 0; first < WINDOW; first += DOUBLE_LANES) {
            vint64 some;
            memcpy(&some, keys + at + first, sizeof some);
            // No key is negative, so the difference's sign is the comparison, which SSE2 lacks.
            below |= v_sign_bits(some - key) << first;
        }
        if (__builtin_expect(below != (1 << WINDOW) - 1, 1)) {
            return at + __builtin_ctz(~below);
        }
    }
}

V4D_INLINE void search_rows(const search *s, int64_t block, int64_t first_row, int rows,
                            int64_t row_taps) {
    const int64_t *keys = s->inputs.keys;
    const int32_t *input_rows = s->inputs.rows;
    const int64_t *wanted = s->outputs.keys + block * BLOCK;
    const int64_t count = v4d_min(s->outputs.count - block * BLOCK, BLOCK);
    int32_t *found = s->found + (block * s->tap_rows + first_row) * row_taps * BLOCK;
    int64_t cursors[CURSORS];
    int64_t offsets[CURSORS];
    for (int row = 0; row < rows; row++) {
        offsets[row] = s->offsets[first_row + row];
        cursors[row] = first_at_least(&s->inputs, wanted[0] + offsets[row]);
    }
    for (int64_t output = 0; output < count; output++) {
        V4D_UNROLL(3)
        for (int row = 0; row < rows; row++) {
            const int64_t key = wanted[output] + offsets[row];
            int64_t at = cursors[row] = advance(keys, cursors[row], key);
            V4D_UNROLL(3)
            for (int64_t tap = 0; tap < row_taps; tap++) {
                const int32_t is_hit = keys[at] == key + tap;
                found[(row * row_taps + tap) * BLOCK + output] = input_rows[at] | (is_hit - 1);
                at += is_hit;
            }
        }
    }
}

static void search_block(const void *job, int64_t block, int worker) {
    (void)worker;
    const search *s = job;
    int64_t row = 0;
    for (; s->row_taps == 3 && row + CURSORS <= s->tap_rows; row += CURSORS) {
        search_rows(s, block, row, CURSORS, 3);
    }
    for (; row < s->tap_rows; row++) {
        search_rows(s, block, row, 1, s->row_taps);
    }
    const int64_t taps = s->tap_rows * s->row_taps;
    const int64_t count = v4d_min(s->outputs.count - block * BLOCK, BLOCK);
    for (int64_t list = block * taps; list < (block + 1) * taps; list++) {
        int32_t hits = 0;
        for (int64_t output = 0; output < count; output++) {
            hits += s->found[list * BLOCK + output] >= 0;
        }
        s->places[list] = hits;
    }
}

static void write_block(const void *job, int64_t block, int worker) {
    (void)worker;
    const search *s = job;
    const int64_t taps = s->tap_rows * s->row_taps;
    const int64_t count = v4d_min(s->outputs.count - block * BLOCK, BLOCK);
    int32_t inputs[BLOCK + FLOAT_LANES];
    int32_t outputs[BLOCK + FLOAT_LANES];
    for (int64_t list = block * taps; list < (block + 1) * taps; list++) {
        int64_t hits = 0;
        for (int64_t first = 0; first < count; first += FLOAT_LANES) {
            vint32 from;
            vint32 to;
            memcpy(&from, s->found + list * BLOCK + first, sizeof from);
            memcpy(&to, s->outputs.rows + block * BLOCK + first, sizeof to);
            // The spare rows after the last output are -1.
            const unsigned lanes = v_lane_bits((from | to) >= 0);
            v_store_selected(inputs + hits, from, lanes);
            hits += v_store_selected(outputs + hits, to, lanes);
        }
        for (int64_t hit = 0; hit < hits; hit++) {
            s->pairs[2 * (s->places[list] + hit)] = inputs[hit];
            s->pairs[2 * (s->places[list] + hit) + 1] = outputs[hit];
        }
    }
}

static bool prepare(v4d_call *call, const v4d_sites_problem *p, search *s) {
    int64_t cells[V4D_SITE_AXES];
    int64_t last_output[V4D_SITE_AXES];
    if (!v4d_measure_sites(call, "indices", &p->inputs, p->axes, cells) ||
        !v4d_measure_sites(call, "out_indices", &p->outputs, NULL, last_output)) {
        return false;
    }
    for (int axis = 0; axis < V4D_SITE_AXES; axis++) {
        const v4d_site_axis *a = &p->axes[axis];
        cells[axis] = 1 + v4d_max(cells[axis] + a->padding,
                                  last_output[axis] * a->stride + (a->kernel - 1) * a->dilation);
    }
    v4d_key_layout padded;
    if (!v4d_lay_out_keys(call, cells, &padded)) {
        return false;
    }
    v4d_key_layout strided = padded;
    for (int axis = 0; axis < V4D_SITE_AXES; axis++) {
        padded.origin += p->axes[axis].padding * padded.steps[axis];
        strided.steps[axis] *= last_output[axis] ? p->axes[axis].stride : 0;
    }
    s->inputs = v4d_sort_sites(call, "indices", &p->inputs, padded);
    s->outputs = v4d_sort_sites(call, "out_indices", &p->outputs, strided);
    s->offsets = v4d_scratch(call, s->tap_rows, sizeof(int64_t));
    for (int64_t row = 0; s->offsets && row < s->tap_rows; row++) {
        s->offsets[row] = 0;
        for (int64_t axis = V4D_SITE_AXES - 1, tap = row * s->row_taps; axis > 0; axis--) {
            s->offsets[row] +=
                tap % p->axes[axis].kernel * p->axes[axis].dilation * padded.steps[axis];
            tap /= p->axes[axis].kernel;
        }
    }
    return !v4d_failed(call);
}

static void find_pairs(v4d_call *call, const v4d_sites_problem *p) {
    const int64_t taps = p->axes[1].kernel * p->axes[2].kernel * p->axes[3].kernel;
    const int64_t row_taps = p->axes[3].dilation == 1 ? p->axes[3].kernel : 1;
    search s = {.tap_rows = taps / row_taps, .row_taps = row_taps};
    if (!prepare(call, p, &s)) {
        return;
    }
    const int64_t blocks = v4d_divide_up(s.outputs.count, BLOCK);
    s.found = v4d_scratch(call, blocks * taps, BLOCK * sizeof(int32_t));
    s.places = v4d_scratch(call, blocks * taps, sizeof(int64_t));
    int64_t *counts = v4d_scratch(call, taps, sizeof(int64_t));
    if (v4d_failed(call)) {
        return;
    }
    const int workers = v4d_workers(call, blocks);
    v4d_parallel_for(call, workers, blocks, search_block, &s);
    int64_t total = 0;
    for (int64_t tap = 0; tap < taps; tap++) {
        counts[tap] = 0;
        for (int64_t list = tap; list < blocks * taps; list += taps) {
            const int64_t hits = s.places[list];
            s.places[list] = total + counts[tap];
            counts[tap] += hits;
        }
        total += counts[tap];
    }
    v4d_view results[2];
    if (call->reserve(call, total, results)) {
        s.pairs = (int32_t *)results[0].data;
        memcpy(results[1].data, counts, (size_t)taps * sizeof(int64_t));
        v4d_parallel_for(call, workers, blocks, write_block, &s);
    }
}

void V4D_CPU(sites)(v4d_call *call, const void *argument) {
    const v4d_sites_problem *problem = argument;
    (problem->has_outputs ? find_pairs : v4d_find_output_sites)(call, problem);
}
