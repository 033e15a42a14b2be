// The module's malloc and free. Zig's own round a size up to a power of two and never join freed
// blocks, so a page that had once filled the memory could not allocate a larger tensor again.
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { PAGE_BYTES = 1 << 16, MOST_PAGES = (1 << 16) - 1, BINS = 32 };

/// The blocks lie end to end. The last one is a bare header, which is never free.
typedef struct block {
    size_t bytes, bytes_before; ///< of this block and of its lower neighbour, with their headers
    /// A free block is in the list of its bin. `link` points at the pointer to it, or is NULL.
    struct block *next, **link;
} block;

/// Bin b lists the free blocks of 2^b bytes or more, up to twice that.
static block *bins[BINS];
static block *last;

static int bin_of(size_t bytes) {
    return BINS - 1 - __builtin_clzl(bytes);
}

static block *above(block *b) {
    return (block *)((char *)b + b->bytes);
}

static block *below(block *b) {
    return (block *)((char *)b - b->bytes_before);
}

static void resize(block *b, size_t bytes) {
    b->bytes = bytes;
    above(b)->bytes_before = bytes;
}

static void unlist(block *b) {
    *b->link = b->next;
    if (b->next) {
        b->next->link = b->link;
    }
    b->link = NULL;
}

static void release(block *b) {
    if (above(b)->link) {
        unlist(above(b));
        resize(b, b->bytes + above(b)->bytes);
    }
    if (below(b)->link) {
        unlist(below(b));
        b = below(b);
        resize(b, b->bytes + above(b)->bytes);
    }
    b->link = &bins[bin_of(b->bytes)];
    b->next = *b->link;
    *b->link = b;
    if (b->next) {
        b->next->link = &b->next;
    }
}

/// Makes the highest block a free one of at least `bytes`.
static bool grow(size_t bytes) {
    const size_t spare = last && below(last)->link ? last->bytes_before : 0;
    const size_t pages = (bytes - spare + sizeof(block)) / PAGE_BYTES + 1;
    const size_t before = __builtin_wasm_memory_size(0);
    if (before + pages > MOST_PAGES || __builtin_wasm_memory_grow(0, pages) == SIZE_MAX) {
        return false;
    }
    // New memory is zero, which is what a last header holds.
    block *added = last ? last : (block *)(before * PAGE_BYTES); // NOLINT(*-no-int-to-ptr)
    last = (block *)((before + pages) * PAGE_BYTES) - 1;         // NOLINT(*-no-int-to-ptr)
    resize(added, (size_t)((char *)last - (char *)added));
    release(added);
    return true;
}

/// Any block of a higher bin is large enough, so the search of a list is the last resort.
static block *find_free(size_t bytes) {
    block *b = bins[bin_of(bytes)];
    for (int bin = bin_of(bytes) + 1; bin < BINS && !(b && b->bytes >= bytes); bin++) {
        b = bins[bin] ? bins[bin] : b;
    }
    while (b && b->bytes < bytes) {
        b = b->next;
    }
    return b;
}

void *malloc(size_t wanted) { // NOLINT(misc-use-internal-linkage)
    if (wanted > SIZE_MAX - PAGE_BYTES) {
        return NULL;
    }
    const size_t bytes = (wanted / sizeof(block) + 2) * sizeof(block);
    block *b = find_free(bytes);
    if (!b && !grow(bytes)) {
        return NULL;
    }
    b = b ? b : below(last);
    unlist(b);
    const size_t rest = b->bytes - bytes;
    if (rest) {
        resize(b, bytes);
        above(b)->link = NULL;
        resize(above(b), rest);
        release(above(b));
    }
    return b + 1;
}

void free(void *memory) { // NOLINT(misc-use-internal-linkage)
    if (memory) {
        release((block *)memory - 1);
    }
}
