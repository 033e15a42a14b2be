// Aligned pairs (box i with box i), a chunk at a time, forward and backward. No scratch is needed.
#include "geometry/cpu/outlines.h"
#include "ops/overlap/cpu/backward_steps.h"
#include "ops/overlap/cpu/passes.h"
#include "runtime/integers.h"
#include "runtime/threads.h"

typedef struct aligned_chunk {
    box_chunk boxes[2];
    pair_batch batch;
    /// For each pair: its overlap and its penalty, and the derivative of their difference by the
    /// first.
    _Alignas(vreal) double overlaps[CHUNK_BOXES], penalties[CHUNK_BOXES], by_overlap[CHUNK_BOXES];
} aligned_chunk;

/// Prepares the chunk from `begin`, queues the pairs whose bounds intersect, and returns its size.
static int64_t start_chunk(const v4d_overlap_problem *problem, int64_t begin,
                           aligned_chunk *chunk) {
    const int axes = problem->format.shape == V4D_SOLIDS ? 3 : 2;
    for (int i = 0; i < 2; i++) {
        box_set whole = box_set_of(problem->format, &problem->boxes[i], NULL);
        whole.skips_z_bounds = true;
        V4D_CPU(prepare_chunk)(&whole, begin, whole.count, &chunk->boxes[i]);
    }
    const bounds_list *a = &chunk->boxes[0].set.bounds;
    const bounds_list *b = &chunk->boxes[1].set.bounds;
    const int64_t count = chunk->boxes[0].set.count;
    int queued = 0;
    for (int64_t box = 0; box < count; box += FLOAT_LANES) {
        vint32 hit = ~(vint32){0};
        for (int axis = 0; axis < axes; axis++) {
            hit &= (v_load_floats(a->lower[axis] + box) < v_load_floats(b->upper[axis] + box)) &
                   (v_load_floats(b->lower[axis] + box) < v_load_floats(a->upper[axis] + box));
        }
        for (unsigned hits = v_lane_bits(hit); hits; hits &= hits - 1, queued++) {
            chunk->batch.first[queued] = chunk->batch.second[queued] = box + __builtin_ctz(hits);
        }
    }
    chunk->batch.count = queued;
    return count;
}

static void measure_overlaps(v4d_overlap_mode mode, aligned_chunk *chunk) {
    const box_set *first = &chunk->boxes[0].set;
    pair_batch *batch = &chunk->batch;
    batch->wanted = (pair_value)v4d_overlap_within(mode);
    first->type->measure(first, &chunk->boxes[1].set, batch);
    for (int pair = 0; pair < batch->count; pair++) {
        chunk->overlaps[batch->first[pair]] = batch->value[pair];
    }
}

/// Also adds the penalties' part of the results' gradients to `sums`.
static void find_penalties(v4d_overlap_mode mode, aligned_chunk *chunk, gradient_sums sums) {
    const box_set *sets[2] = {&chunk->boxes[0].set, &chunk->boxes[1].set};
    for (int64_t first = 0; first < sets[0]->count; first += LANES) {
        outlined_boxes boxes[2];
        for (int i = 0; i < 2; i++) {
            V4D_CPU(outline_boxes)(sets[i], first, mode, &boxes[i]);
        }
        const vreal iou = v_load(chunk->overlaps + first);
        // The value comes from the same function with and without gradients, to round alike.
        v_store(chunk->penalties + first,
                V4D_CPU(find_penalty)(mode, sets[0]->format, &boxes[0].outline, &boxes[1].outline,
                                      iou));
        if (!sums.rows[0] && !sums.rows[1]) {
            continue;
        }
        v4d_pair_penalty penalty;
        V4D_CPU(differentiate_penalty)(mode, sets[0]->format, &boxes[0].outline, &boxes[1].outline,
                                       iou, &penalty);
        v_store(chunk->by_overlap + first, penalty.by_iou);
        const vreal factor = v4d_is_loss(mode) ? penalty.magnification : -penalty.magnification;
        for (int i = 0; i < 2; i++) {
            if (sums.rows[i]) {
                V4D_CPU(add_outline_gradients)(sets[i], first, mode, &boxes[i], &penalty.grads[i],
                                               factor, penalty.has_gradient, sums.rows[i]);
            }
        }
    }
}

static void write_results(const v4d_overlap_problem *problem, int64_t begin, aligned_chunk *chunk) {
    const int64_t count = chunk->boxes[0].set.count;
    const bool loss = v4d_is_loss(problem->mode);
    const bool penalised = v4d_has_penalty(problem->mode);
    double *values = chunk->overlaps;
    for (int64_t first = 0; first < count && (loss || penalised); first += LANES) {
        const vreal overlap = v_load(values + first);
        const vreal penalty = penalised ? v_load(chunk->penalties + first) : v_splat(0);
        v_store(values + first, loss ? (1 - overlap) + penalty : overlap - penalty);
    }
    const v4d_view *result = &problem->result;
    store_reals(result->data + begin * result->item_bytes, result->dtype, values, count);
}

/// Adds the overlaps' part of the results' gradients to `sums`.
static void differentiate_overlaps(v4d_overlap_mode mode, bool measured, aligned_chunk *chunk,
                                   gradient_sums sums) {
    pair_batch *batch = &chunk->batch;
    const double sign = v4d_is_loss(mode) ? -1 : 1;
    const bool weighted = v4d_is_giou(mode);
    for (int pair = 0; pair < batch->count; pair++) {
        batch->grad_result[pair] = weighted ? sign * chunk->by_overlap[batch->first[pair]] : sign;
    }
    add_gradients(&chunk->boxes[0].set, &chunk->boxes[1].set, batch, measured,
                  v4d_overlap_within(mode), sums);
}

static double factor_of(const v4d_overlap_problem *problem, int64_t box) {
    const v4d_view *grad = &problem->result;
    return v4d_read_float(grad->data + box * grad->strides[0], grad->dtype);
}

static void scale_gradients(const v4d_overlap_problem *problem, int64_t begin, int64_t count,
                            double *rows) {
    const bool wide =
        problem->boxes[0].dtype == V4D_FLOAT64 || problem->boxes[1].dtype == V4D_FLOAT64;
    const int length = box_type_of(problem->format)->gradient_doubles;
    for (int64_t box = 0; box < count; box++, rows += length) {
        const double factor = factor_of(problem, begin + box);
        for (int i = 0; i < length; i++) {
            rows[i] = v4d_scale_gradient(rows[i], factor, wide);
        }
    }
}

/// It is inlined, so that each constant `length` gets a loop of its own.
V4D_INLINE void scale_rows(const v4d_overlap_problem *problem, int64_t begin, int64_t count,
                           int length, double *rows) {
    for (int64_t box = 0; box < count; box++, rows += length) {
        const double factor = factor_of(problem, begin + box);
        for (int i = 0; i < length; i++) {
            rows[i] *= factor; // NOLINT(clang-analyzer-core.uninitialized.Assign): all are loaded.
        }
    }
}

/// The fast backward pass for one set of boxes, which scales the gradients that the forward pass
/// saved. Returns false if there are none that it can use, or if one of them has overflowed.
static bool scale_saved(const v4d_overlap_problem *problem, int set, int64_t begin) {
    const int64_t length = problem->format.numbers;
    const v4d_view *saved = &problem->saved[set];
    const v4d_view *gradient = &problem->grad_boxes[set];
    if (!gradient->data || !saved->data ||
        !v4d_is_dense(saved, 0, length == V4D_CORNER_NUMBERS ? 3 : 2)) {
        return !gradient->data;
    }
    const int64_t count = v4d_min(CHUNK_BOXES, problem->result.shape[0] - begin);
    double rows[CHUNK_BOXES * MAX_GRADIENT_DOUBLES];
    load_reals(rows, saved->data + begin * length * saved->item_bytes, saved->dtype,
               saved->item_bytes, count * length);
    int64_t overflows = 0; // With a bool, the loop would not be vectorised.
    for (int64_t i = 0; i < count * length; i++) {
        // NOLINTNEXTLINE(clang-analyzer-core.CallAndMessage): load_reals has filled them.
        overflows += !(fabs(rows[i]) <= DBL_MAX);
    }
    switch (length) {
    case V4D_RECTANGLE_NUMBERS:
        scale_rows(problem, begin, count, V4D_RECTANGLE_NUMBERS, rows);
        break;
    case V4D_COLUMNS:
        scale_rows(problem, begin, count, V4D_COLUMNS, rows);
        break;
    default:
        scale_rows(problem, begin, count, (int)length, rows);
    }
    store_reals(gradient->data + begin * length * gradient->item_bytes, gradient->dtype, rows,
                count * length);
    return overflows == 0;
}

static void run_chunk(const v4d_overlap_problem *problem, int64_t begin, bool forward) {
    aligned_chunk chunk;
    const int64_t count = start_chunk(problem, begin, &chunk);
    const v4d_overlap_mode mode = problem->mode;
    double rows[2][CHUNK_BOXES * MAX_GRADIENT_DOUBLES];
    gradient_sums sums;
    for (int i = 0; i < 2; i++) {
        sums.rows[i] = start_rows(chunk.boxes[i].set.type, &problem->grad_boxes[i], rows[i], count);
    }
    // GIoU's penalty depends on the IoU, so even its backward pass has to measure that.
    const bool measures = forward || v4d_is_giou(mode);
    memset(chunk.overlaps, 0, sizeof chunk.overlaps);
    if (measures) {
        measure_overlaps(mode, &chunk);
    }
    if (v4d_has_penalty(mode)) {
        find_penalties(mode, &chunk, sums);
    }
    if (forward) {
        write_results(problem, begin, &chunk);
    }
    if (sums.rows[0] || sums.rows[1]) {
        differentiate_overlaps(mode, measures, &chunk, sums);
    }
    for (int i = 0; i < 2; i++) {
        if (sums.rows[i] && !forward) {
            scale_gradients(problem, begin, count, sums.rows[i]);
        }
        store_rows(&chunk.boxes[i].set, &problem->grad_boxes[i], begin, sums.rows[i], count);
    }
}

static void forward_chunk(const void *job, int64_t task, int worker) {
    (void)worker;
    run_chunk(job, task * CHUNK_BOXES, true);
}

static void backward_chunk(const void *job, int64_t task, int worker) {
    (void)worker;
    if (!scale_saved(job, 0, task * CHUNK_BOXES) || !scale_saved(job, 1, task * CHUNK_BOXES)) {
        run_chunk(job, task * CHUNK_BOXES, false);
    }
}

void V4D_CPU(aligned)(v4d_call *call, const v4d_overlap_problem *problem) {
    v4d_task *run = problem->backward ? backward_chunk : forward_chunk;
    const int64_t count = problem->result.shape[0];
    // An aligned pair costs more than a pair in a matrix, because both its boxes must be prepared.
    const int workers = v4d_workers(call, 2 * count / box_type_of(problem->format)->task_pairs);
    v4d_parallel_for(call, workers, v4d_divide_up(count, CHUNK_BOXES), run, problem);
}
