// A thread pool for when torch's OpenMP team is larger than the CPU quota. Using only some of that
// team's threads would be slow: libgomp ends the threads that a parallel region leaves out, and
// torch would have to start them again for its next region.
#pragma once

#include "vis4d_ops.h"

/// Runs `work` once for each worker. Returns false and runs nothing if another call has the team.
bool v4d_run_on_small_team(int workers, v4d_work *work, void *job);

/// Resets the team in the child of a fork, which has none of the team's threads.
void v4d_forget_small_team(void);
