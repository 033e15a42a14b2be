// Box i with box i, a chunk at a time, forward and backward. It needs no scratch memory.
#include "cpu/box_gradients.h"
#include "cpu/kernels.h"

#include "core/integers.h"
#include "core/threads.h"

typedef struct aligned_chunk {
    box_chunk boxes[2];
    pair_batch batch;
} aligned_chunk;

/// Prepares the chunk from `begin`, and queues the pairs whose bounds meet.
static int64_t start_chunk(const v4d_overlap_problem *problem, int64_t begin,
                           aligned_chunk *chunk) {
    const box_family *family = family_of(problem->kind);
    for (int i = 0; i < 2; i++) {
        V4D_CPU(prepare_chunk)(&(box_set){.family = family, .source = &problem->boxes[i]}, begin,
                               problem->result.shape[0], &chunk->boxes[i]);
    }
    const bounds_list *a = &chunk->boxes[0].set.bounds;
    const bounds_list *b = &chunk->boxes[1].set.bounds;
    const int64_t count = chunk->boxes[0].set.count;
    int queued = 0;
    for (int64_t box = 0; box < count; box += FLOAT_LANES) {
        vint32 met = ~(vint32){0};
        for (int axis = 0; axis < family->axes; axis++) {
            met &= (v_load_floats(a->lower[axis] + box) < v_load_floats(b->upper[axis] + box)) &
                   (v_load_floats(b->lower[axis] + box) < v_load_floats(a->upper[axis] + box));
        }
        for (unsigned hits = v_lane_bits(met); hits; hits &= hits - 1, queued++) {
            chunk->batch.first[queued] = chunk->batch.second[queued] = box + __builtin_ctz(hits);
        }
    }
    chunk->batch.count = queued;
    return count;
}

static bool is_loss(v4d_overlap_mode mode) {
    return mode == V4D_IOU_LOSS || mode == V4D_DIOU_LOSS;
}

static void forward_chunk(const void *job, int64_t task, int worker) {
    (void)worker;
    const v4d_overlap_problem *problem = job;
    aligned_chunk chunk;
    const int64_t count = start_chunk(problem, task * CHUNK_BOXES, &chunk);
    const box_set *first = &chunk.boxes[0].set;
    const box_set *second = &chunk.boxes[1].set;
    const bool loss = is_loss(problem->mode);
    chunk.batch.wanted = loss ? PAIR_IOU : (pair_value)problem->mode;
    first->family->measure(first, second, &chunk.batch);

    double values[CHUNK_BOXES];
    for (int box = 0; box < CHUNK_BOXES; box++) {
        values[box] = loss;
    }
    for (int pair = 0; pair < chunk.batch.count; pair++) {
        values[chunk.batch.first[pair]] +=
            loss ? -chunk.batch.value[pair] : chunk.batch.value[pair];
    }
    if (problem->mode == V4D_DIOU_LOSS) {
        first->family->add_distances(first, second, values, NULL, (gradient_sums){0});
    }
    const v4d_view *result = &problem->result;
    store_reals(result->data + task * CHUNK_BOXES * result->item_bytes, result->dtype, values,
                count);
}

static void backward_chunk(const void *job, int64_t task, int worker) {
    (void)worker;
    const v4d_overlap_problem *problem = job;
    const int64_t begin = task * CHUNK_BOXES;
    aligned_chunk chunk;
    const int64_t count = start_chunk(problem, begin, &chunk);
    const box_set *first = &chunk.boxes[0].set;
    const box_set *second = &chunk.boxes[1].set;
    const box_family *family = first->family;

    const v4d_view *grad = &problem->result;
    double slopes[CHUNK_BOXES] = {0};
    load_reals(slopes, grad->data + begin * grad->strides[0], grad->dtype, grad->strides[0], count);
    const bool loss = is_loss(problem->mode);
    for (int pair = 0; pair < chunk.batch.count; pair++) {
        chunk.batch.slope[pair] = (loss ? -1 : 1) * slopes[chunk.batch.first[pair]];
    }
    double rows[2][CHUNK_BOXES * MAX_GRADIENT_DOUBLES];
    gradient_sums sums;
    for (int i = 0; i < 2; i++) {
        sums.rows[i] = start_rows(family, &problem->grad_boxes[i], rows[i], count);
    }
    add_gradients(first, second, &chunk.batch, loss ? V4D_IOU : problem->mode, sums);
    if (problem->mode == V4D_DIOU_LOSS) {
        family->add_distances(first, second, NULL, slopes, sums);
    }
    for (int i = 0; i < 2; i++) {
        store_rows(family, &problem->grad_boxes[i], begin, sums.rows[i], count);
    }
}

static void run_chunks(v4d_call *call, const v4d_overlap_problem *problem, v4d_task *run) {
    const int64_t count = problem->result.shape[0];
    // Preparing both boxes makes a pair cost more than in a matrix.
    const int workers = v4d_workers(call, 2 * count / family_of(problem->kind)->task_pairs);
    v4d_parallel_for(call, workers, v4d_divide_up(count, CHUNK_BOXES), run, problem);
}

void V4D_CPU(aligned_forward)(v4d_call *call, const v4d_overlap_problem *problem) {
    run_chunks(call, problem, forward_chunk);
}

void V4D_CPU(aligned_backward)(v4d_call *call, const v4d_overlap_problem *problem) {
    run_chunks(call, problem, backward_chunk);
}
