// Spreads tasks over the host's threads.
#pragma once

#include "runtime/call.h"

/// No two tasks run at once under the same `worker`, so it can index scratch memory.
typedef void v4d_task(const void *job, int64_t task, int worker);

/// How many workers to use for so many tasks: at least 1.
int v4d_workers(const v4d_call *call, int64_t tasks);

/// Runs tasks [0, tasks). Each worker starts on a range of its own, so that what neighbouring tasks
/// share stays in one cache, and then helps with the others.
void v4d_parallel_for(const v4d_call *call, int workers, int64_t tasks, v4d_task *run,
                      const void *job);

bool v4d_has_openmp(void);

/// Whether this is the one thread that a fork copied. Its OpenMP team stayed behind in the parent,
/// and it would wait for that forever, so it must work alone. Threads that the child starts get
/// teams of their own.
V4D_API bool v4d_is_forked_thread(void);

/// How many forks lie between the process that loaded this library and this one.
V4D_API int v4d_count_forks(void);
