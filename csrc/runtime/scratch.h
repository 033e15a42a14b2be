// Memory that lives as long as a call.
#pragma once

#include "runtime/call.h"

enum { V4D_CACHE_LINE = 64 };

/// `count` uninitialised items of `size` bytes, on cache lines of their own. Without memory the
/// call fails and this and all later requests give NULL, so one v4d_failed covers many requests.
void *v4d_scratch(v4d_call *call, int64_t count, int64_t size);

void v4d_release_scratch(v4d_call *call);

/// A hint for memory that is about to be filled. Taking it from the system in small pages costs
/// several times more than the filling.
void v4d_prefer_huge_pages(void *memory, int64_t bytes);
