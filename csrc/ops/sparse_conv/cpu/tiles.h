// The output, and the gradient of the features. A task owns a tile of targets. For each tap, it
// multiplies just the sources that the tile has links to, where they are, by the tap's weights.
#pragma once

#include "ops/sparse_conv/cpu/rows.h"
#include "ops/sparse_conv/links.h"
#include "simd/cpu/outer_product.h"

typedef struct tile_job {
    v4d_links links;
    matrix_rows sources;
    /// (columns, taps, depth), where `depth` runs along a source's row.
    v4d_view weight;
    v4d_view targets;
    int64_t depth, width; ///< `width` is the number of columns, rounded up to whole vectors
    /// By tap and panel of columns, then by depth and column.
    real *packed;
    /// What each sum starts as: the bias, or zeros.
    real *first_sums;
    /// For each worker, the sums of a tile, and one more row for the products that fill up a group.
    real *sums;
    int workers;
} tile_job;

/// The vectors of the next panel, when so many columns are left.
V4D_INLINE int panel_vectors(int64_t left) {
    return left >= (int64_t)MOST_VECTORS * LANES ? MOST_VECTORS : left > LANES ? 2 : 1;
}

static void pack_tap(const void *argument, int64_t tap, int worker) {
    (void)worker;
    const tile_job *job = argument;
    const v4d_view weight = job->weight;
    real *to = job->packed + tap * job->depth * job->width;
    for (int64_t first = 0; first < job->width;) {
        const int64_t columns = (int64_t)panel_vectors(job->width - first) * LANES;
        for (int64_t k = 0; k < job->depth; k++, to += columns) {
            const char *from = weight.data + first * weight.strides[0] + tap * weight.strides[1] +
                               k * weight.strides[2];
            v_store(to + columns - LANES, v_splat(0));
            load_reals(to, from, weight.dtype, weight.strides[0],
                       v4d_min(weight.shape[0] - first, columns));
        }
        first += columns;
    }
}

V4D_INLINE void multiply_panel(const real *const sources[], const real *panel, int64_t depth,
                               real *const targets[], int64_t column, int count, int vectors) {
    tile_sums sums;
    clear_tile(sums, count, vectors);
    V4D_UNROLL(2)
    for (int64_t k = 0; k < depth; k++) {
        add_outer_product(sums, count, vectors, sources, k, panel + k * vectors * LANES,
                          ADJACENT_PAIRS);
    }
    V4D_UNROLL(6)
    for (int row = 0; row < count; row++) {
        store_tile_row(targets[row] + column, sums[row], vectors, true);
    }
}

/// Takes `count` links at once. If only `left` remain, the others go to the spare row of `sums`.
V4D_INLINE void multiply_links(const tile_job *job, const v4d_link *links, int64_t left, int count,
                               const real *weights, real *sums) {
    const int64_t depth = job->depth;
    const int64_t width = job->width;
    const int64_t tile_rows = INT64_C(1) << job->links.tile_bits;
    const real *sources[PRODUCT_ROWS];
    real *targets[PRODUCT_ROWS];
    V4D_UNROLL(6)
    for (int row = 0; row < count; row++) {
        const v4d_link link = links[row < left ? row : 0];
        sources[row] = job->sources.data + link.source * job->sources.stride;
        targets[row] = sums + (row < left ? link.target & (tile_rows - 1) : tile_rows) * width;
    }
    int64_t column = 0;
    for (; panel_vectors(width - column) == MOST_VECTORS; column += (int64_t)MOST_VECTORS * LANES) {
        multiply_panel(sources, weights + column * depth, depth, targets, column, count,
                       MOST_VECTORS);
    }
    if (MOST_VECTORS > 2 && panel_vectors(width - column) == 2) {
        multiply_panel(sources, weights + column * depth, depth, targets, column, count, 2);
        column += (int64_t)2 * LANES;
    }
    if (column < width) {
        multiply_panel(sources, weights + column * depth, depth, targets, column, count, 1);
    }
}

static void run_tile(const void *argument, int64_t tile, int worker) {
    const tile_job *job = argument;
    const int64_t width = job->width;
    const int64_t tile_rows = INT64_C(1) << job->links.tile_bits;
    real *sums = job->sums + worker * (tile_rows + 1) * width;
    for (int64_t row = 0; row <= tile_rows; row++) {
        load_reals(sums + row * width, (const char *)job->first_sums, REAL_DTYPE, sizeof(real),
                   width);
    }
    for (int64_t tap = 0; tap < job->links.taps; tap++) {
        const real *weights = job->packed + tap * job->depth * width;
        const int64_t *bounds = job->links.starts + tap * job->links.tiles + tile;
        const v4d_link *links = job->links.links;
        int64_t at = bounds[0];
        for (; bounds[1] - at > PRODUCT_ROWS / 2; at += PRODUCT_ROWS) {
            multiply_links(job, links + at, bounds[1] - at, PRODUCT_ROWS, weights, sums);
        }
        if (at < bounds[1]) {
            multiply_links(job, links + at, bounds[1] - at, PRODUCT_ROWS / 2, weights, sums);
        }
    }
    const v4d_view *to = &job->targets;
    for (int64_t row = 0; row < v4d_min(to->shape[0] - tile * tile_rows, tile_rows); row++) {
        store_reals(to->data + (tile * tile_rows + row) * to->shape[1] * to->item_bytes, to->dtype,
                    sums + row * width, to->shape[1]);
    }
}

/// Larger tiles reuse each tap's weights for longer, but every thread needs a few tiles.
static int choose_tile_bits(const v4d_call *call, int64_t targets) {
    int bits = 8;
    while (bits > 5 && targets >> bits < 4 * (int64_t)call->host.threads) {
        bits--;
    }
    return bits;
}

/// Takes the scratch memory, and packs the weights. `job` has its first four fields.
static void prepare_tiles(v4d_call *call, tile_job *job, const v4d_view *bias, int64_t pairs) {
    job->depth = job->weight.shape[2];
    job->width = v4d_round_up(job->weight.shape[0], LANES);
    job->workers = count_workers(call, job->links.tiles, pairs, job->depth * job->width);
    const int64_t row_bytes = job->width * (int64_t)sizeof(real);
    job->packed = v4d_scratch(call, job->links.taps * job->depth, row_bytes);
    job->first_sums = v4d_scratch(call, 1, row_bytes);
    job->sums =
        v4d_scratch(call, job->workers * ((INT64_C(1) << job->links.tile_bits) + 1), row_bytes);
    if (v4d_failed(call)) {
        return;
    }
    memset(job->first_sums, 0, (size_t)row_bytes);
    if (bias && bias->data) {
        load_reals(job->first_sums, bias->data, bias->dtype, bias->strides[0], bias->shape[0]);
    }
    const int64_t numbers = job->links.taps * job->depth * job->width;
    v4d_parallel_for(call, v4d_workers(call, numbers / NUMBERS_FOR_A_THREAD), job->links.taps,
                     pack_tap, job);
}

static void run_tiles(const v4d_call *call, const tile_job *job) {
    if (job->width > 0) {
        v4d_parallel_for(call, job->workers, job->links.tiles, run_tile, job);
    }
}
