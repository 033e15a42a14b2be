#define _DEFAULT_SOURCE // madvise

#include "runtime/scratch.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>

#ifdef __linux__
#include <sys/mman.h>
#endif

// Allocations are padded pieces of larger blocks, so AddressSanitizer must be told where each ends.
#ifdef __has_feature
#define HAS_ADDRESS_SANITIZER __has_feature(address_sanitizer)
#else
#define HAS_ADDRESS_SANITIZER 0
#endif
#if HAS_ADDRESS_SANITIZER || defined(__SANITIZE_ADDRESS__)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(memory, bytes) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(memory, bytes) ((void)0)
#endif

typedef struct v4d_scratch_block {
    struct v4d_scratch_block *next;
    size_t bytes;
    /// The release function of the host that allocated the block, or NULL if malloc did.
    void (*release)(void *context, void *memory);
    void *context;
} v4d_scratch_block;

// free() would return the scratch to the system, and the next call would take page faults again. So
// one block of up to this size, the arena, is kept between calls. Only one call can hold it.
static const size_t largest_arena = (size_t)64 << 20;
static _Atomic(v4d_scratch_block *) idle_arena;

static size_t gap_to_multiple(uintptr_t number, size_t multiple) {
    return (multiple - number % multiple) % multiple;
}

static char *memory_of(v4d_scratch_block *block) {
    char *memory = (char *)(block + 1);
    return memory + gap_to_multiple((uintptr_t)memory, V4D_CACHE_LINE);
}

static v4d_scratch_block *new_block(const v4d_host *host, size_t bytes) {
    size_t total = bytes + sizeof(v4d_scratch_block) + V4D_CACHE_LINE;
    v4d_scratch_block *block =
        host->allocate ? host->allocate(host->context, total) : malloc(total);
    if (block) {
        *block =
            (v4d_scratch_block){.bytes = bytes, .release = host->release, .context = host->context};
        v4d_prefer_huge_pages(memory_of(block), (int64_t)bytes);
        ASAN_POISON_MEMORY_REGION(block + 1, bytes + V4D_CACHE_LINE);
    }
    return block;
}

static void free_block(v4d_scratch_block *block) {
    if (block && block->release) {
        ASAN_UNPOISON_MEMORY_REGION(block + 1, block->bytes + V4D_CACHE_LINE);
        block->release(block->context, block);
    } else {
        free(block);
    }
}

static bool uses_cache(const v4d_call *call) {
    return !call->host.allocate || call->caches_host_memory;
}

static char *take(v4d_call *call, size_t bytes) {
    bytes += gap_to_multiple(bytes, V4D_CACHE_LINE);
    if (uses_cache(call) && !call->arena && !call->blocks) {
        call->arena = atomic_exchange(&idle_arena, NULL);
    }
    call->scratch_total += bytes;
    if (call->arena && bytes <= call->arena->bytes - call->arena_used) {
        char *memory = memory_of(call->arena) + call->arena_used;
        call->arena_used += bytes;
        return memory;
    }
    v4d_scratch_block *block = new_block(&call->host, bytes);
    if (!block) {
        return NULL;
    }
    block->next = call->blocks;
    call->blocks = block;
    return memory_of(block);
}

void *v4d_scratch(v4d_call *call, int64_t count, int64_t size) {
    if (v4d_failed(call)) {
        return NULL;
    }
    ptrdiff_t bytes = 0;
    bool countable = !__builtin_mul_overflow(count, size, &bytes) && bytes >= 0;
    void *memory = countable ? take(call, (size_t)bytes) : NULL;
    if (!memory) {
        v4d_fail(call, V4D_OUT_OF_MEMORY,
                 "out of memory: no room for %" PRId64 " x %" PRId64 " bytes of scratch", count,
                 size);
        return NULL;
    }
    ASAN_UNPOISON_MEMORY_REGION(memory, (size_t)bytes);
    return memory;
}

void v4d_release_scratch(v4d_call *call) {
    bool outgrown = call->blocks && uses_cache(call) && !v4d_failed(call) &&
                    call->scratch_total <= largest_arena;
    while (call->blocks) {
        v4d_scratch_block *block = call->blocks;
        call->blocks = block->next;
        free_block(block);
    }
    if (outgrown) {
        free_block(call->arena);
        call->arena = new_block(&call->host, call->scratch_total);
    }
    if (call->arena) {
        ASAN_POISON_MEMORY_REGION(memory_of(call->arena), call->arena->bytes);
        free_block(atomic_exchange(&idle_arena, call->arena));
        call->arena = NULL;
    }
}

void v4d_free_idle_memory(void) {
    free_block(atomic_exchange(&idle_arena, NULL));
}

void v4d_prefer_huge_pages(void *memory, int64_t bytes) {
#ifdef MADV_HUGEPAGE
    const size_t huge_page = (size_t)2 << 20;
    size_t gap = gap_to_multiple((uintptr_t)memory, huge_page);
    if ((size_t)bytes >= gap + huge_page) {
        // The range covers only whole huge pages, so that the hint affects no one else's memory.
        (void)madvise((char *)memory + gap, ((size_t)bytes - gap) / huge_page * huge_page,
                      MADV_HUGEPAGE);
    }
#else
    (void)memory;
    (void)bytes;
#endif
}
