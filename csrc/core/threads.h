// Spreads tasks over the host's threads.
#ifndef V4D_CORE_THREADS_H
#define V4D_CORE_THREADS_H

#include "core/call.h"

/// No two tasks run at once under the same `worker`, so it can index scratch memory.
typedef void v4d_task(const void *job, int64_t task, int worker);

/// How many workers to use for so many tasks: at least 1.
int v4d_workers(const v4d_call *call, int64_t tasks);

/// Runs tasks [0, tasks). Each worker starts on a range of its own, so that what neighbouring tasks
/// share stays in one cache, and then helps with the others.
void v4d_parallel_for(const v4d_call *call, int workers, int64_t tasks, v4d_task *run,
                      const void *job);

bool v4d_has_openmp(void);

#endif
