// How much more memory this process can fill.
#pragma once

#include <stdint.h>

/// Returns bytes, or INT64_MAX if the system doesn't say. Trying malloc is no substitute: Linux
/// overcommits, and then kills the process that uses the memory. This function reads files, so call
/// it only before a very large allocation.
int64_t v4d_free_memory(void);
