#include "runtime/threads.h"

#include "runtime/scratch.h"
#include "runtime/small_team.h"

#include <stdatomic.h>

static _Thread_local bool is_forked;
static int forks;

#if !defined(_WIN32) && !defined(__wasm__)
#include <pthread.h>

static void after_fork(void) {
    is_forked = true;
    forks++;
    v4d_forget_small_team();
}

__attribute__((constructor)) static void watch_for_forks(void) {
    (void)pthread_atfork(NULL, NULL, after_fork);
}
#endif

bool v4d_is_forked_thread(void) {
    return is_forked;
}

int v4d_count_forks(void) {
    return forks;
}

enum { MAX_RANGES = 64 };

typedef struct task_range {
    _Alignas(V4D_CACHE_LINE) _Atomic int64_t next;
    int64_t end;
} task_range;

typedef struct task_queue {
    task_range ranges[MAX_RANGES];
    v4d_task *run;
    const void *job;
    int range_count;
} task_queue;

static void take_tasks(void *argument, int worker) {
    task_queue *queue = argument;
    for (int visit = 0; visit < queue->range_count; visit++) {
        task_range *range = &queue->ranges[(worker + visit) % queue->range_count];
        while (atomic_load_explicit(&range->next, memory_order_relaxed) < range->end) {
            int64_t task = atomic_fetch_add_explicit(&range->next, 1, memory_order_relaxed);
            if (task < range->end) {
                queue->run(queue->job, task, worker);
            }
        }
    }
}

bool v4d_has_openmp(void) {
#ifdef _OPENMP
    return true;
#else
    return false;
#endif
}

int v4d_workers(const v4d_call *call, int64_t tasks) {
    bool has_threads = call->host.parallel_for || (v4d_has_openmp() && !is_forked);
    if (tasks <= 1 || !has_threads) {
        return 1;
    }
    return tasks < call->host.threads ? (int)tasks : call->host.threads;
}

void v4d_parallel_for(const v4d_call *call, int workers, int64_t tasks, v4d_task *run,
                      const void *job) {
    task_queue queue;
    queue.run = run;
    queue.job = job;
    queue.range_count = workers < MAX_RANGES ? workers : MAX_RANGES;
    int64_t begin = 0;
    for (int r = 0; r < queue.range_count; r++) {
        atomic_init(&queue.ranges[r].next, begin);
        begin += (tasks - begin) / (queue.range_count - r);
        queue.ranges[r].end = begin;
    }
    if (workers == 1) {
        take_tasks(&queue, 0);
    } else if (call->host.parallel_for) {
        call->host.parallel_for(call->host.context, workers, take_tasks, &queue);
    } else {
        // The region uses all threads, even for fewer workers. libgomp ends the threads that a
        // region leaves out, and the host's next region would have to start them again.
#ifdef _OPENMP
#pragma omp parallel for num_threads(call->host.threads) schedule(static, 1)
#endif
        for (int worker = 0; worker < workers; worker++) {
            take_tasks(&queue, worker);
        }
    }
}
