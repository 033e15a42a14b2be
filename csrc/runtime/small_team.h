// Threads of our own, for when torch's OpenMP team is larger than the CPU quota. We can't use a
// part of that team: libgomp ends the threads that a parallel region leaves out, and torch would
// have to start them again for its next one.
#pragma once

#include "vis4d_ops.h"

/// False, with nothing run, if another call has the team.
bool v4d_run_on_small_team(int workers, v4d_work *work, void *job);

/// For the child of a fork, which has none of the team's threads.
void v4d_forget_small_team(void);
