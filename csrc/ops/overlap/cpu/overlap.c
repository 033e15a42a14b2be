// Chooses the pass, and runs it on each item of a batch.
#include "ops/overlap/cpu/passes.h"
#include "runtime/integers.h"
#include "runtime/scratch.h"
#include "runtime/threads.h"

typedef struct batch_job {
    const v4d_overlap_problem *problem;
    const matrix_pass *pass;
    const v4d_call *call;          ///< supplies the threads within one item
    const matrix_memory *memories; ///< one for each worker
} batch_job;

static void run_item(const void *argument, int64_t index, int worker) {
    const batch_job *job = argument;
    v4d_overlap_problem item = *job->problem;
    matrix_memory memory = job->memories[worker];
    item.result.data += v4d_offset_of_item(&item.result_axes, index);
    for (int i = 0; i < 2; i++) {
        item.boxes[i].data += v4d_offset_of_item(&item.boxes_axes[i], index);
        memory.sets[i].source = &item.boxes[i];
        v4d_view *gradient = &item.grad_boxes[i];
        if (gradient->data) {
            gradient->data += index * gradient->shape[0] * gradient->strides[0];
        }
    }
    job->pass->run(job->call, &item, &memory);
}

/// How many workers take whole items. With one, the threads share each item in turn instead.
static int count_item_workers(const v4d_call *call, const v4d_overlap_problem *problem) {
    const int64_t *sizes = problem->result.shape;
    const int64_t task_pairs = box_type_of(problem->format)->task_pairs;
    // Preparing a box costs about as much as a pair, and starting an item as much as a few dozen.
    const int64_t pairs = sizes[0] * sizes[1] + sizes[0] + sizes[1] + 32;
    if (problem->items < v4d_min(2 * (int64_t)call->host.threads, pairs / task_pairs)) {
        return 1;
    }
    const int64_t items_per_task = v4d_divide_up(task_pairs, pairs);
    return v4d_workers(call, problem->items / items_per_task);
}

static void run_batch(v4d_call *call, const v4d_overlap_problem *problem, const matrix_pass *pass) {
    const int workers = problem->items > 1 ? count_item_workers(call, problem) : 1;
    matrix_memory only;
    matrix_memory *memories = workers > 1 ? v4d_scratch(call, workers, sizeof only) : &only;
    for (int worker = 0; worker < workers && !v4d_failed(call); worker++) {
        memories[worker] = (matrix_memory){{box_set_of(problem->format, &problem->boxes[0], NULL),
                                            box_set_of(problem->format, &problem->boxes[1], NULL)},
                                           NULL};
        if (pass->allocate) {
            pass->allocate(call, problem, &memories[worker]);
        }
    }
    if (v4d_failed(call)) {
        return;
    }
    if (problem->items == 1) {
        pass->run(call, problem, memories);
        return;
    }
    v4d_call within = *call;
    within.host.threads = workers > 1 ? 1 : call->host.threads;
    v4d_parallel_for(call, workers, problem->items, run_item,
                     &(batch_job){problem, pass, &within, memories});
}

void V4D_CPU(overlap)(v4d_call *call, const void *argument) {
    const v4d_overlap_problem *problem = argument;
    const int64_t *sizes = problem->result.shape;
    if (problem->aligned) {
        V4D_CPU(aligned)(call, problem);
    } else if (problem->backward && (sizes[0] > 0 || sizes[1] > 0)) {
        run_batch(call, problem, &V4D_CPU(pairwise_backward));
    } else if (sizes[0] > 0 && sizes[1] > 0) {
        run_batch(call, problem,
                  v4d_has_penalty(problem->mode) ? &V4D_CPU(penalised_forward)
                                                 : &V4D_CPU(pairwise_forward));
    }
}
