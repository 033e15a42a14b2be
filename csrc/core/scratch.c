#define _DEFAULT_SOURCE // madvise

#include "core/scratch.h"

#include "core/integers.h"

#include <inttypes.h>
#include <stdlib.h>

#ifdef __linux__
#include <sys/mman.h>
#endif

typedef struct v4d_scratch_block {
    struct v4d_scratch_block *next;
} v4d_scratch_block;

static size_t gap_to_multiple(const void *address, size_t multiple) {
    return (multiple - (uintptr_t)address % multiple) % multiple;
}

static char *new_block(v4d_call *call, ptrdiff_t bytes) {
    size_t total = (size_t)bytes + sizeof(v4d_scratch_block) + (size_t)2 * V4D_CACHE_LINE;
    v4d_scratch_block *block =
        call->host.allocate ? call->host.allocate(call->host.context, total) : malloc(total);
    if (!block) {
        return NULL;
    }
    block->next = call->scratch;
    call->scratch = block;
    char *memory = (char *)(block + 1);
    memory += gap_to_multiple(memory, V4D_CACHE_LINE);
    v4d_prefer_huge_pages(memory, bytes);
    return memory;
}

static char *take(v4d_call *call, ptrdiff_t bytes) {
    if (bytes >= call->reserve_bytes) {
        return new_block(call, bytes);
    }
    char *memory = call->reserve;
    call->reserve += v4d_round_up(bytes, V4D_CACHE_LINE);
    call->reserve_bytes -= call->reserve - memory;
    return memory;
}

void *v4d_scratch(v4d_call *call, int64_t count, int64_t size) {
    if (v4d_failed(call)) {
        return NULL;
    }
    ptrdiff_t bytes = 0;
    bool countable = !__builtin_mul_overflow(count, size, &bytes) && bytes >= 0;
    void *memory = countable ? take(call, bytes) : NULL;
    if (!memory) {
        v4d_fail(call, V4D_OUT_OF_MEMORY,
                 "out of memory: no room for %" PRId64 " x %" PRId64 " bytes of scratch", count,
                 size);
    }
    return memory;
}

void v4d_reserve_scratch(v4d_call *call, int64_t count, int64_t size) {
    if (!call->host.allocate) {
        call->reserve = v4d_scratch(call, count, size);
        call->reserve_bytes = call->reserve ? count * size : 0;
    }
}

void v4d_release_scratch(v4d_call *call) {
    while (call->scratch) {
        v4d_scratch_block *block = call->scratch;
        call->scratch = block->next;
        if (call->host.release) {
            call->host.release(call->host.context, block);
        } else {
            free(block);
        }
    }
}

void v4d_prefer_huge_pages(void *memory, int64_t bytes) {
#ifdef MADV_HUGEPAGE
    const size_t huge_page = (size_t)2 << 20;
    size_t gap = gap_to_multiple(memory, huge_page);
    if ((size_t)bytes >= gap + huge_page) {
        // Whole pages only: the hint must not spread to memory that isn't ours.
        (void)madvise((char *)memory + gap, ((size_t)bytes - gap) / huge_page * huge_page,
                      MADV_HUGEPAGE);
    }
#else
    (void)memory;
    (void)bytes;
#endif
}
