// Aligned pairs (box i with box i), a chunk at a time, forward and backward. No scratch is needed.
#include "ops/overlap/cpu/backward_steps.h"
#include "ops/overlap/cpu/passes.h"
#include "runtime/integers.h"
#include "runtime/threads.h"

typedef struct aligned_chunk {
    box_chunk boxes[2];
    pair_batch batch;
} aligned_chunk;

/// Prepares the chunk from `begin`, queues the pairs whose bounds intersect, and returns its size.
static int64_t start_chunk(const v4d_overlap_problem *problem, int64_t begin,
                           aligned_chunk *chunk) {
    const box_type *type = box_type_of(problem->kind);
    for (int i = 0; i < 2; i++) {
        V4D_CPU(prepare_chunk)(&(box_set){.type = type, .source = &problem->boxes[i]}, begin,
                               problem->result.shape[0], &chunk->boxes[i]);
    }
    const bounds_list *a = &chunk->boxes[0].set.bounds;
    const bounds_list *b = &chunk->boxes[1].set.bounds;
    const int64_t count = chunk->boxes[0].set.count;
    int queued = 0;
    for (int64_t box = 0; box < count; box += FLOAT_LANES) {
        vint32 hit = ~(vint32){0};
        for (int axis = 0; axis < type->axes; axis++) {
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

static void write_results(const v4d_overlap_problem *problem, int64_t begin, aligned_chunk *chunk) {
    const box_set *first = &chunk->boxes[0].set;
    const box_set *second = &chunk->boxes[1].set;
    pair_batch *batch = &chunk->batch;
    const bool loss = v4d_is_loss(problem->mode);
    batch->wanted = loss ? PAIR_IOU : (pair_value)problem->mode;
    first->type->measure(first, second, batch);

    double values[CHUNK_BOXES];
    for (int box = 0; box < CHUNK_BOXES; box++) {
        values[box] = loss;
    }
    for (int pair = 0; pair < batch->count; pair++) {
        values[batch->first[pair]] += loss ? -batch->value[pair] : batch->value[pair];
    }
    if (problem->mode == V4D_DIOU_LOSS) {
        first->type->add_distances(first, second, values, (gradient_sums){0});
    }
    const v4d_view *result = &problem->result;
    store_reals(result->data + begin * result->item_bytes, result->dtype, values, first->count);
}

/// Adds the gradient of each pair's result to `sums`, before any scaling by the incoming gradient.
static void find_gradients(v4d_overlap_mode mode, bool measured, aligned_chunk *chunk,
                           gradient_sums sums) {
    const box_set *first = &chunk->boxes[0].set;
    const box_set *second = &chunk->boxes[1].set;
    pair_batch *batch = &chunk->batch;
    for (int pair = 0; pair < batch->count; pair++) {
        batch->grad_result[pair] = v4d_is_loss(mode) ? -1 : 1;
    }
    add_gradients(first, second, batch, measured, v4d_is_loss(mode) ? V4D_IOU : mode, sums);
    if (mode == V4D_DIOU_LOSS) {
        first->type->add_distances(first, second, NULL, sums);
    }
}

static double factor_of(const v4d_overlap_problem *problem, int64_t box) {
    const v4d_view *grad = &problem->result;
    return v4d_read_float(grad->data + box * grad->strides[0], grad->dtype);
}

static void scale_gradients(const v4d_overlap_problem *problem, int64_t begin, int64_t count,
                            double *rows) {
    const bool wide =
        problem->boxes[0].dtype == V4D_FLOAT64 || problem->boxes[1].dtype == V4D_FLOAT64;
    const int length = box_type_of(problem->kind)->gradient_doubles;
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
    const bool is_3d = problem->kind == V4D_3D_BOXES;
    const v4d_view *saved = &problem->saved[set];
    const v4d_view *gradient = &problem->grad_boxes[set];
    if (!gradient->data || !saved->data || !v4d_is_dense(saved, 0, is_3d ? 3 : 2)) {
        return !gradient->data;
    }
    const int64_t length = is_3d ? 24 : 5;
    const int64_t count = v4d_min(CHUNK_BOXES, problem->result.shape[0] - begin);
    double rows[CHUNK_BOXES * MAX_GRADIENT_DOUBLES];
    load_reals(rows, saved->data + begin * length * saved->item_bytes, saved->dtype,
               saved->item_bytes, count * length);
    int64_t overflows = 0; // With a bool, the loop would not be vectorised.
    for (int64_t i = 0; i < count * length; i++) {
        // NOLINTNEXTLINE(clang-analyzer-core.CallAndMessage): load_reals has filled them.
        overflows += !(fabs(rows[i]) <= DBL_MAX);
    }
    if (is_3d) {
        scale_rows(problem, begin, count, 24, rows);
    } else {
        scale_rows(problem, begin, count, 5, rows);
    }
    store_reals(gradient->data + begin * length * gradient->item_bytes, gradient->dtype, rows,
                count * length);
    return overflows == 0;
}

static void run_chunk(const v4d_overlap_problem *problem, int64_t begin, bool forward) {
    aligned_chunk chunk;
    const int64_t count = start_chunk(problem, begin, &chunk);
    if (forward) {
        write_results(problem, begin, &chunk);
    }
    const box_type *type = box_type_of(problem->kind);
    double rows[2][CHUNK_BOXES * MAX_GRADIENT_DOUBLES];
    gradient_sums sums;
    for (int i = 0; i < 2; i++) {
        sums.rows[i] = start_rows(type, &problem->grad_boxes[i], rows[i], count);
    }
    if (sums.rows[0] || sums.rows[1]) {
        find_gradients(problem->mode, forward, &chunk, sums);
    }
    for (int i = 0; i < 2; i++) {
        if (sums.rows[i] && !forward) {
            scale_gradients(problem, begin, count, sums.rows[i]);
        }
        store_rows(type, &problem->grad_boxes[i], begin, sums.rows[i], count);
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
    const int workers = v4d_workers(call, 2 * count / box_type_of(problem->kind)->task_pairs);
    v4d_parallel_for(call, workers, v4d_divide_up(count, CHUNK_BOXES), run, problem);
}
