// Runs tasks in parallel on the host's threads.
#pragma once

#include "runtime/call.h"

/// Tasks that run at the same time have different `worker` numbers, which can index scratch memory.
typedef void v4d_task(const void *job, int64_t task, int worker);

/// How many workers to use for this number of tasks. The result is at least 1.
int v4d_workers(const v4d_call *call, int64_t tasks);

/// Runs tasks [0, tasks). Each worker starts on its own range of tasks, so that data which adjacent
/// tasks use stays in one core's cache. It then takes tasks from the other workers' ranges.
void v4d_parallel_for(const v4d_call *call, int workers, int64_t tasks, v4d_task *run,
                      const void *job);

bool v4d_has_openmp(void);

/// Whether this thread is the one that a fork copied into a child process. OpenMP would wait
/// forever for its team, which doesn't survive a fork, so the thread must work alone. Threads that
/// the child starts later get new teams.
V4D_API bool v4d_is_forked_thread(void);

/// The number of forks between the process that loaded this library and the current process.
V4D_API int v4d_count_forks(void);
