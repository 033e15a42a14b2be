// The matrix of all pairs. Each tile is zeroed, and its pairs whose bounds intersect are measured.
#include "geometry/cpu/screening.h"
#include "ops/overlap/cpu/passes.h"
#include "runtime/integers.h"
#include "runtime/threads.h"

// A tile's column bounds stay in L1, and its part of the output in L2.
enum { TILE_COLUMNS = 1024, TILE_PAIRS = 1 << 15, TILES_PER_THREAD = 8 };

enum { SHORTEST_RUN = 16, STREAMED_BOXES = 8192 };

/// Against at most FEW_BOXES, a streamed set is screened, in blocks of SCREENED_BOXES.
enum { FEW_BOXES = 8, SCREENED_BOXES = 2048 };

enum { ROWS, COLUMNS, NEITHER };

typedef struct iou_job {
    const v4d_overlap_problem *problem;
    const box_set *sets;
    /// ROWS or COLUMNS if each box of that set is in only one tile, which prepares it in chunks.
    int streamed;
    bool screens;
    region near; ///< if it does, the bounds of the set that is not streamed
    int64_t tile_size[2], tiles_across;
} iou_job;

/// A range of each of two sets. The arrays are indexed by ROWS and COLUMNS.
typedef struct tile {
    const box_set *sets[2];
    int64_t begin[2], end[2];
    /// The flat index in the matrix of the pair that is formed by box 0 of each set.
    int64_t origin;
} tile;

static void zero_tile(const v4d_view *matrix, const tile *t) {
    char *start =
        matrix->data + t->begin[ROWS] * matrix->strides[0] + t->begin[COLUMNS] * matrix->item_bytes;
    const int64_t width = (t->end[COLUMNS] - t->begin[COLUMNS]) * matrix->item_bytes;
    const int64_t height = t->end[ROWS] - t->begin[ROWS];
    if (width == matrix->strides[0]) {
        memset(start, 0, (size_t)(width * height));
        return;
    }
    for (int64_t row = 0; row < height; row++) {
        memset(start + row * matrix->strides[0], 0, (size_t)width);
    }
}

static void scatter(const v4d_view *matrix, int64_t origin, const pair_batch *batch,
                    const double *values) {
    const int64_t width = matrix->shape[1];
    const int count = batch->count;
    if (matrix->dtype == V4D_FLOAT32) {
        float *to = (float *)matrix->data + origin;
        for (int pair = 0; pair < count; pair++) {
            to[batch->first[pair] * width + batch->second[pair]] = (float)values[pair];
        }
    } else {
        double *to = (double *)matrix->data + origin;
        for (int pair = 0; pair < count; pair++) {
            to[batch->first[pair] * width + batch->second[pair]] = values[pair];
        }
    }
}

static void flush(const v4d_overlap_problem *problem, const tile *t, pair_batch *batch) {
    if (batch->count == 0) {
        return;
    }
    t->sets[ROWS]->type->measure(t->sets[ROWS], t->sets[COLUMNS], batch);
    for (int side = ROWS; side <= COLUMNS; side++) {
        int64_t *boxes = side == ROWS ? batch->first : batch->second;
        for (int pair = 0; t->sets[side]->order && pair < batch->count; pair++) {
            boxes[pair] = t->sets[side]->order[boxes[pair]].index;
        }
    }
    scatter(&problem->result, t->origin, batch, batch->value);
    if (problem->volume.data) {
        scatter(&problem->volume, t->origin, batch, batch->volume);
    }
    batch->count = 0;
}

static void flush_runs(const tile *t, run_list *runs) {
    if (runs->count > 0) {
        t->sets[ROWS]->type->measure_runs(t->sets[ROWS], t->sets[COLUMNS], runs);
        runs->count = 0;
    }
}

/// Always writes four pairs at a time, even past the last hit, so that the branch is predictable.
V4D_INLINE int queue_hits(pair_batch *batch, int count, int64_t row, int64_t column,
                          uint64_t hits) {
    const int total = count + __builtin_popcountll(hits);
    do {
        V4D_UNROLL(4)
        for (int i = 0; i < 4; i++, count++, hits &= hits - 1) {
            batch->first[count] = row;
            batch->second[count] = column + __builtin_ctzll(hits | (uint64_t)1 << 63);
        }
    } while (hits);
    return total;
}

/// Scans a run of columns. Rows that intersect most of it bypass the queue, which is faster.
V4D_INLINE void scan_run(const v4d_overlap_problem *problem, const tile *t, int axes,
                         int64_t column, int64_t length, pair_batch *batch) {
    const v4d_view *matrix = &problem->result;
    const box_set rows = *t->sets[ROWS];
    const bounds_list columns = t->sets[COLUMNS]->bounds;
    const bool has_runs =
        rows.type->measure_runs && batch->wanted == PAIR_IOU && !t->sets[COLUMNS]->order;
    const int64_t min_hits = has_runs ? v4d_max(length * 3 / 4, SHORTEST_RUN) : INT64_MAX;
    run_list runs;
    runs.column = column;
    runs.length = length;
    runs.dtype = matrix->dtype;
    runs.count = 0;
    for (int64_t first = t->begin[ROWS]; first < t->end[ROWS]; first += RUN_ROWS) {
        const int64_t height = v4d_min(t->end[ROWS] - first, RUN_ROWS);
        uint64_t hits[RUN_ROWS];
        uint64_t hit = 0;
        for (int64_t i = 0; i < height; i++) {
            const probe box = probe_of(&rows, axes, first + i);
            hits[i] = scan_bounds(&columns, axes, &box, column, length);
            hit |= (uint64_t)(hits[i] != 0) << i;
        }
        for (; hit; hit &= hit - 1) {
            const int64_t i = __builtin_ctzll(hit);
            const int64_t row = first + i;
            if (__builtin_popcountll(hits[i]) >= min_hits) {
                runs.rows[runs.count] = row;
                runs.hits[runs.count] = hits[i];
                runs.results[runs.count++] =
                    matrix->data +
                    (t->origin + row * matrix->shape[1] + column) * matrix->item_bytes;
                continue;
            }
            batch->count = queue_hits(batch, batch->count, row, column, hits[i]);
            if (batch->count > BATCH_PAIRS - RUN_PAIRS) {
                flush(problem, t, batch);
            }
        }
        flush_runs(t, &runs);
    }
}

V4D_INLINE void scan_tile(const v4d_overlap_problem *problem, const tile *t, int axes) {
    pair_batch batch;
    batch.count = 0;
    batch.wanted = (pair_value)problem->mode;
    int64_t column = t->begin[COLUMNS];
    // Full runs get a separate call with a constant length, so that the inlined loops unroll.
    for (; column + RUN_PAIRS <= t->end[COLUMNS]; column += RUN_PAIRS) {
        scan_run(problem, t, axes, column, RUN_PAIRS, &batch);
    }
    if (column < t->end[COLUMNS]) {
        scan_run(problem, t, axes, column, t->end[COLUMNS] - column, &batch);
    }
    flush(problem, t, &batch);
}

static void measure_tile(const v4d_overlap_problem *problem, const tile *t) {
    if (t->sets[ROWS]->type->axes == 2) {
        scan_tile(problem, t, 2);
    } else {
        scan_tile(problem, t, 3);
    }
}

/// If `set` has an order, that gives the boxes' places in the matrix.
static void stream_boxes(const iou_job *job, const tile *whole, const box_set *set, int64_t begin,
                         int64_t end) {
    const int side = job->streamed;
    box_chunk chunk;
    tile part = *whole;
    part.sets[side] = &chunk.set;
    part.begin[side] = 0;
    for (int64_t box = begin; box < end; box += CHUNK_BOXES) {
        V4D_CPU(prepare_chunk)(set, box, end, &chunk);
        part.end[side] = chunk.set.count;
        part.origin = set->order ? 0 : side == ROWS ? box * job->sets[COLUMNS].count : box;
        measure_tile(job->problem, &part);
    }
}

static void stream_tile(const iou_job *job, const tile *whole) {
    const box_set *set = &job->sets[job->streamed];
    const int64_t last = whole->end[job->streamed];
    for (int64_t begin = whole->begin[job->streamed]; begin < last; begin += SCREENED_BOXES) {
        const int64_t end = v4d_min(begin + SCREENED_BOXES, last);
        v4d_keyed kept[SCREENED_BOXES];
        // If most of the block's first boxes are near, screening would cost more than it saves.
        if (job->screens && V4D_CPU(screen_boxes)(set, begin, v4d_min(begin + CHUNK_BOXES, end),
                                                  &job->near, kept) < CHUNK_BOXES / 2) {
            const box_set near = box_set_of(set->format, set->source, kept);
            stream_boxes(job, whole, &near, 0,
                         V4D_CPU(screen_boxes)(set, begin, end, &job->near, kept));
        } else {
            stream_boxes(job, whole, set, begin, end);
        }
    }
}

static void run_tile(const void *argument, int64_t task, int worker) {
    (void)worker;
    const iou_job *job = argument;
    const int64_t place[2] = {task / job->tiles_across, task % job->tiles_across};
    tile t = {.sets = {&job->sets[ROWS], &job->sets[COLUMNS]}};
    for (int side = ROWS; side <= COLUMNS; side++) {
        t.begin[side] = place[side] * job->tile_size[side];
        t.end[side] = v4d_min(t.begin[side] + job->tile_size[side], job->sets[side].count);
    }
    zero_tile(&job->problem->result, &t);
    if (job->problem->volume.data) {
        zero_tile(&job->problem->volume, &t);
    }
    if (job->streamed == NEITHER) {
        measure_tile(job->problem, &t);
    } else {
        stream_tile(job, &t);
    }
}

/// A box's record can depend on its position in a chunk, so this must not depend on the threads.
static int side_to_stream(const box_set sets[2]) {
    const int longer = sets[ROWS].count < sets[COLUMNS].count ? COLUMNS : ROWS;
    const bool pays =
        sets[longer].count >= STREAMED_BOXES && sets[!longer].count <= TILE_PAIRS / CHUNK_BOXES;
    return pays ? longer : NEITHER;
}

static void plan_tiles(iou_job *job, int threads) {
    const int64_t counts[2] = {job->sets[ROWS].count, job->sets[COLUMNS].count};
    const int64_t even_split = counts[ROWS] * counts[COLUMNS] / TILES_PER_THREAD / threads;
    const int64_t pairs =
        v4d_min(v4d_max(even_split, job->sets[ROWS].type->task_pairs), TILE_PAIRS);
    if (job->streamed != NEITHER) {
        const int longer = job->streamed;
        job->tile_size[!longer] = counts[!longer];
        job->tile_size[longer] = v4d_round_up(v4d_divide_up(pairs, counts[!longer]),
                                              job->screens ? SCREENED_BOXES : CHUNK_BOXES);
    } else {
        // A tile is a whole number of runs wide, so that no scan reaches into the next tile.
        job->tile_size[COLUMNS] = v4d_round_up(v4d_min(pairs, TILE_COLUMNS), RUN_PAIRS);
        job->tile_size[ROWS] =
            v4d_divide_up(pairs, v4d_min(job->tile_size[COLUMNS], counts[COLUMNS]));
    }
    job->tiles_across = v4d_divide_up(counts[COLUMNS], job->tile_size[COLUMNS]);
}

static void allocate(v4d_call *call, const v4d_overlap_problem *problem, matrix_memory *memory) {
    (void)problem;
    for (int side = ROWS; side <= COLUMNS; side++) {
        if (side != side_to_stream(memory->sets)) {
            V4D_CPU(allocate_boxes)(call, &memory->sets[side]);
        }
    }
}

static void run(const v4d_call *call, const v4d_overlap_problem *item,
                const matrix_memory *memory) {
    iou_job job = {.problem = item, .sets = memory->sets, .streamed = side_to_stream(memory->sets)};
    job.screens = job.streamed != NEITHER && job.sets[!job.streamed].count <= FEW_BOXES &&
                  V4D_CPU(can_screen)(&job.sets[job.streamed]);
    plan_tiles(&job, call->host.threads);
    for (int side = ROWS; side <= COLUMNS; side++) {
        if (side != job.streamed) {
            V4D_CPU(prepare_boxes)(call, &job.sets[side]);
        }
    }
    if (job.screens) {
        job.near = V4D_CPU(region_of_set)(&job.sets[!job.streamed]);
    }
    const int64_t tasks =
        job.tiles_across * v4d_divide_up(job.sets[ROWS].count, job.tile_size[ROWS]);
    v4d_parallel_for(call, v4d_workers(call, tasks), tasks, run_tile, &job);
}

const matrix_pass V4D_CPU(pairwise_forward) = {allocate, run};
