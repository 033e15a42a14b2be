#include "ceilings/ceilings.h"

#include "runtime/integers.h"
#include "runtime/scratch.h"
#include "runtime/threads.h"

#include <inttypes.h>

// The bytes or operations per task: enough to hide the cost of handing the task to a thread.
enum { MEMORY_TASK_SIZE = 1 << 17, COMPUTE_TASK_SIZE = 1 << 22 };

typedef struct ceiling_job {
    v4d_ceiling_loop *loop;
    v4d_ceiling ceiling;
    int64_t amount, per_task;
    char *memory;
} ceiling_job;

static bool touches_memory(v4d_ceiling ceiling) {
    return ceiling == V4D_MEMORY_READS || ceiling == V4D_MEMORY_FILLS;
}

static void run_task(const void *argument, int64_t task, int worker) {
    (void)worker;
    const ceiling_job *job = argument;
    const int64_t start = task * job->per_task;
    job->loop(job->ceiling, v4d_min(job->amount - start, job->per_task),
              touches_memory(job->ceiling) ? job->memory + start : NULL);
}

static bool check(v4d_call *call, const ceiling_job *job) {
    if (call->host.cuda) {
        return v4d_fail(call, V4D_UNSUPPORTED, "host must be for the CPU, got one with cuda");
    }
    if ((unsigned)job->ceiling > V4D_MEMORY_FILLS) {
        return V4D_REFUSE(call, "ceiling must be a v4d_ceiling, got %d", (int)job->ceiling);
    }
    if (job->amount < 0) {
        return V4D_REFUSE(call, "amount must be 0 or more, got %" PRId64, job->amount);
    }
    if (touches_memory(job->ceiling) && job->amount > 0 && !job->memory) {
        return V4D_REFUSE(call, "memory must point to %" PRId64 " bytes, got NULL", job->amount);
    }
    return true;
}

v4d_status v4d_run_ceiling(const v4d_host *host, v4d_ceiling ceiling, int64_t amount,
                           void *memory) {
    static v4d_ceiling_loop *const loops[] = {V4D_EACH_ISA(ceiling)};
    v4d_call call = {.name = "run_ceiling"};
    v4d_set_host(&call, host);
    const ceiling_job job = {loops[v4d_instruction_set(&call)], ceiling, amount,
                             touches_memory(ceiling) ? MEMORY_TASK_SIZE : COMPUTE_TASK_SIZE,
                             memory};
    if (!v4d_failed(&call) && check(&call, &job) && amount > 0) {
        if (ceiling == V4D_MEMORY_FILLS) {
            v4d_prefer_huge_pages(memory, amount);
        }
        const int64_t tasks = (amount - 1) / job.per_task + 1;
        v4d_parallel_for(&call, v4d_workers(&call, tasks), tasks, run_task, &job);
    }
    return call.status;
}
