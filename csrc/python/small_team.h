// Needs nothing of Python, so that the C tests can run it under ThreadSanitizer.
#ifndef V4D_PYTHON_SMALL_TEAM_H
#define V4D_PYTHON_SMALL_TEAM_H

#include "vis4d_ops.h"

/// False, with nothing run, if another call has the team.
bool v4d_run_on_small_team(int workers, v4d_work *work, void *job);

#endif
