// Memory that lives as long as a call.
#pragma once

#include "runtime/call.h"

enum { V4D_CACHE_LINE = 64 };

/// Allocates `count` uninitialised elements of `size` bytes, on cache lines of their own. If that
/// fails, so does the call, and all later requests return NULL. So one v4d_failed covers many.
void *v4d_scratch(v4d_call *call, int64_t count, int64_t size);

void v4d_release_scratch(v4d_call *call);

/// Asks for huge pages for memory that is about to be written. With small pages, the page faults
/// cost several times more than the writing.
void v4d_prefer_huge_pages(void *memory, int64_t bytes);
