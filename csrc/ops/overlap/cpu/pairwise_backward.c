// The gradients of a matrix of pairs. A task owns a strip of the longer set, and keeps its own sums
// for the shorter. The strips depend only on the sizes, so the thread count can't change results.
#include "ops/overlap/cpu/backward_steps.h"
#include "ops/overlap/cpu/passes.h"
#include "runtime/integers.h"
#include "runtime/scratch.h"
#include "runtime/threads.h"

// All strips' sums together hold at most SUMMED_BOXES boxes, or MIN_STRIPS times the shorter set.
enum { MAX_STRIPS = 128, SUMMED_BOXES = 1 << 16, MIN_STRIPS = 4 };

typedef struct backward_job {
    const v4d_overlap_problem *problem;
    int longer; ///< 0 for the rows and 1 for the columns
    box_set owned, shorter;
    int64_t strips, strip_boxes;
    double *strip_sums;
} backward_job;

V4D_INLINE void add_chunk(const backward_job *job, int axes, const box_set *chunk, int64_t begin,
                          gradient_sums sums) {
    const v4d_view *grad = &job->problem->result;
    const int longer = job->longer;
    const box_set *sets[2];
    sets[longer] = chunk;
    sets[!longer] = &job->shorter;
    pair_batch batch;
    batch.count = 0;
    int64_t *owned = longer ? batch.second : batch.first;
    int64_t *others = longer ? batch.first : batch.second;
    for (int64_t box = 0; box < chunk->count; box++) {
        const probe bounds = probe_of(chunk, axes, box);
        const char *grad_row = grad->data + (begin + box) * grad->strides[longer];
        for (int64_t run = 0; run < job->shorter.count; run += RUN_PAIRS) {
            const int64_t length = v4d_min(job->shorter.count - run, RUN_PAIRS);
            int count = batch.count;
            for (uint64_t hits = scan_bounds(&job->shorter.bounds, axes, &bounds, run, length);
                 hits; hits &= hits - 1) {
                owned[count] = box;
                others[count] = run + __builtin_ctzll(hits);
                batch.grad_result[count] =
                    v4d_read_float(grad_row + others[count] * grad->strides[!longer], grad->dtype);
                // When a loss uses only matched pairs, most of these are 0 and can be skipped.
                count += batch.grad_result[count] != 0;
            }
            batch.count = count;
            if (count > BATCH_PAIRS - RUN_PAIRS) {
                add_gradients(sets[0], sets[1], &batch, false, job->problem->mode, sums);
            }
        }
    }
    add_gradients(sets[0], sets[1], &batch, false, job->problem->mode, sums);
}

static double *sums_of_strip(const backward_job *job, int64_t strip) {
    return job->strip_sums + strip * job->shorter.count * job->shorter.type->gradient_doubles;
}

static void run_strip(const void *argument, int64_t strip, int worker) {
    (void)worker;
    const backward_job *job = argument;
    const box_type *type = job->shorter.type;
    const v4d_view *gradients = job->problem->grad_boxes;
    const int longer = job->longer;
    gradient_sums sums = {0};
    if (job->strip_sums) {
        sums.rows[!longer] =
            start_rows(type, &gradients[!longer], sums_of_strip(job, strip), job->shorter.count);
    }
    const int64_t end = v4d_min((strip + 1) * job->strip_boxes, job->owned.count);
    for (int64_t begin = strip * job->strip_boxes; begin < end; begin += CHUNK_BOXES) {
        box_chunk chunk;
        V4D_CPU(prepare_chunk)(&job->owned, begin, end, &chunk);
        double rows[CHUNK_BOXES * MAX_GRADIENT_DOUBLES];
        sums.rows[longer] = start_rows(type, &gradients[longer], rows, chunk.set.count);
        if (v4d_has_penalty(job->problem->mode)) {
            V4D_CPU(add_penalised_gradients)(job->problem, longer, &chunk.set, begin, &job->shorter,
                                             sums);
        } else if (type->axes == 2) {
            add_chunk(job, 2, &chunk.set, begin, sums);
        } else {
            add_chunk(job, 3, &chunk.set, begin, sums);
        }
        store_rows(&job->owned, &gradients[longer], begin, sums.rows[longer], chunk.set.count);
    }
}

static void add_up_strips(const void *argument, int64_t task, int worker) {
    (void)worker;
    const backward_job *job = argument;
    const box_type *type = job->shorter.type;
    const int64_t begin = task * CHUNK_BOXES;
    const int64_t count = v4d_min(CHUNK_BOXES, job->shorter.count - begin);
    double *total = job->strip_sums + begin * type->gradient_doubles;
    for (int64_t strip = 1; strip < job->strips; strip++) {
        const double *part = sums_of_strip(job, strip) + begin * type->gradient_doubles;
        for (int64_t at = 0; at < count * type->gradient_doubles; at += LANES) {
            v_store(total + at, v_load(total + at) + v_load(part + at));
        }
    }
    store_rows(&job->shorter, &job->problem->grad_boxes[!job->longer], begin, total, count);
}

static backward_job plan(const v4d_overlap_problem *problem, const matrix_memory *memory) {
    const int64_t *sizes = problem->result.shape;
    const int longer = sizes[1] > sizes[0];
    backward_job job = {problem, longer, memory->sets[longer], memory->sets[!longer],
                        .strip_sums = memory->strip_sums};
    const int64_t affordable = v4d_max(SUMMED_BOXES / v4d_max(sizes[!longer], 1), MIN_STRIPS);
    const int64_t worthwhile = v4d_max(sizes[0] * sizes[1] / job.owned.type->task_pairs, 1);
    job.strip_boxes =
        v4d_divide_up(sizes[longer], v4d_min(v4d_min(affordable, worthwhile), MAX_STRIPS));
    if (v4d_has_penalty(problem->mode)) {
        // The strip's boxes are then the lanes of vectors, which should be full.
        job.strip_boxes = v4d_round_up(job.strip_boxes, CHUNK_BOXES);
    }
    job.strips = v4d_divide_up(sizes[longer], job.strip_boxes);
    return job;
}

static void allocate(v4d_call *call, const v4d_overlap_problem *problem, matrix_memory *memory) {
    const backward_job job = plan(problem, memory);
    V4D_CPU(allocate_boxes)(call, &memory->sets[!job.longer]);
    if (problem->grad_boxes[!job.longer].data) {
        memory->strip_sums =
            v4d_scratch(call, job.strips * job.shorter.count,
                        job.shorter.type->gradient_doubles * (int64_t)sizeof(double));
    }
}

static void run(const v4d_call *call, const v4d_overlap_problem *item,
                const matrix_memory *memory) {
    const backward_job job = plan(item, memory);
    V4D_CPU(prepare_boxes)(call, &job.shorter);
    v4d_parallel_for(call, v4d_workers(call, job.strips), job.strips, run_strip, &job);
    const int64_t parts = job.strip_sums ? v4d_divide_up(job.shorter.count, CHUNK_BOXES) : 0;
    v4d_parallel_for(call, v4d_workers(call, parts / 4), parts, add_up_strips, &job);
}

const matrix_pass V4D_CPU(pairwise_backward) = {allocate, run};
