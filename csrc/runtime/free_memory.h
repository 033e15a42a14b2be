// How much more memory this process can fill.
#pragma once

#include <stdint.h>

/// In bytes, or INT64_MAX if the system doesn't tell. A successful malloc says little about it:
/// Linux grants more than it has, and kills the process that goes on to use it. This reads files,
/// so it is only for calls that are about to take a great deal.
int64_t v4d_free_memory(void);
