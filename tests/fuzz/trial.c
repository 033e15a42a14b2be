#include "trial.h"

#include "draws.h"
#include "tensors.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LARGEST_ALLOCATION = 32 << 20 };

typedef struct watched_host {
    int threads, allocations, live, to_refuse;
    bool refused;
    /// What new scratch holds. It differs between calls, so a read before a write shows.
    int junk;
} watched_host;

_Noreturn void fail(const char *file, int line, const char *what) {
    (void)fprintf(stderr, "%s:%d: failed: %s\n", file, line, what);
    abort();
}

int draw_enumerator(int count) {
    const bool wrong = one_in(64);
    tensors.mistaken |= wrong;
    return wrong ? count + draw(2) : draw(count);
}

void *mostly(void *pointer) {
    const bool wrong = one_in(128);
    tensors.mistaken |= wrong;
    return wrong ? NULL : pointer;
}

/// On one thread, so that an input always takes the same path. The first worker takes every task.
static void in_turn(void *context, int workers, v4d_work *work, void *job) {
    REQUIRE(workers > 1 && workers <= ((const watched_host *)context)->threads);
    const int first = any_below(2) ? workers - 1 : any_below(workers);
    for (int turn = 0; turn < workers; turn++) {
        work(job, (first + turn) % workers);
    }
}

static void *allocate(void *context, size_t bytes) {
    watched_host *host = context;
    if (host->allocations++ == host->to_refuse || bytes > LARGEST_ALLOCATION) {
        host->refused = true;
        return NULL;
    }
    host->live++;
    return memset(malloc(bytes), host->junk, bytes);
}

static void release(void *context, void *memory) {
    ((watched_host *)context)->live--;
    free(memory);
}

typedef struct snapshot {
    char *of[MOST_TENSORS];
} snapshot;

static snapshot take_snapshot(void) {
    snapshot copies = {0};
    for (int i = 0; i < tensors.count; i++) {
        const tensor *t = &tensors.at[i];
        copies.of[i] = t->bytes ? memcpy(malloc(t->bytes), t->memory, t->bytes) : NULL;
    }
    return copies;
}

static void report_difference(int index, const char *copy) {
    const tensor *t = &tensors.at[index];
    const size_t item = (size_t)t->item_bytes;
    for (size_t offset = 0; offset < t->bytes; offset += item) {
        uint64_t expected = 0, found = 0;
        memcpy(&expected, copy + offset, item);
        memcpy(&found, t->memory + offset, item);
        if (found != expected) {
            (void)fprintf(stderr, "tensor %d differs at byte %zu: %" PRIx64 ", not %" PRIx64 "\n",
                          index, offset, found, expected);
            return;
        }
    }
}

static bool matches(const snapshot *copies) {
    for (int i = 0; i < tensors.count; i++) {
        const tensor *t = &tensors.at[i];
        if (copies->of[i] && memcmp(copies->of[i], t->memory, t->bytes) != 0) {
            report_difference(i, copies->of[i]);
            return false;
        }
    }
    return true;
}

static void free_snapshot(snapshot *copies) {
    for (int i = 0; i < MOST_TENSORS; i++) {
        free(copies->of[i]);
    }
}

/// Puts back the outputs' elements, but not the gaps between them.
static void restore_outputs(const snapshot *copies) {
    for (int i = 0; i < tensors.count; i++) {
        const tensor *t = &tensors.at[i];
        for (int64_t index = 0; copies->of[i] && t->role != READ && index < t->stored; index++) {
            const int64_t offset = offset_of(t, index);
            memcpy(t->memory + offset, copies->of[i] + offset, (size_t)t->item_bytes);
        }
    }
}

/// Gives NaN to all that a call must overwrite.
static void spoil_outputs(void) {
    for (int i = 0; i < tensors.count; i++) {
        const tensor *t = &tensors.at[i];
        const bool overwritten = t->role == OVERWRITTEN || t->role == OVERWRITTEN_STRIDED;
        for (int64_t index = 0; overwritten && index < t->stored; index++) {
            memset(t->memory + offset_of(t, index), 0xFF, (size_t)t->item_bytes);
        }
    }
}

static v4d_status call_on(watched_host *watched, bool own_memory, call_function *call,
                          void *arguments) {
    const v4d_host host = {.context = watched,
                           .threads = watched->threads,
                           .parallel_for = in_turn,
                           .allocate = own_memory ? allocate : NULL,
                           .release = own_memory ? release : NULL};
    snapshot before = take_snapshot();
    const v4d_status status = call(&host, arguments);
    REQUIRE(watched->live == 0);
    REQUIRE(watched->refused == (status.code == V4D_OUT_OF_MEMORY) ||
            (!watched->refused && strstr(status.message, "no room")));
    if (status.code != V4D_OK) {
        REQUIRE(memchr(status.message, 0, sizeof status.message) && strstr(status.message, ": "));
        REQUIRE(matches(&before));
    }
    free_snapshot(&before);
    return status;
}

static bool repeats(call_function *call, void *arguments, const snapshot *before, int allocations) {
    static const int thread_counts[] = {2, 3, 4, 7, 17, 65, 0, -1};
    snapshot results = take_snapshot();
    restore_outputs(before);
    REQUIRE(matches(before));
    if (allocations > 0 && one_in(2)) {
        watched_host short_of_memory = {.threads = 1, .to_refuse = any_below(allocations)};
        REQUIRE(call_on(&short_of_memory, true, call, arguments).code == V4D_OUT_OF_MEMORY);
    }
    spoil_outputs();
    watched_host several = {.threads = DRAW_FROM(thread_counts), .to_refuse = -1};
    const v4d_code code = call_on(&several, !one_in(4), call, arguments).code;
    REQUIRE(code == V4D_OK ? matches(&results) : several.refused);
    free_snapshot(&results);
    return code == V4D_OK;
}

bool passes_trial(call_function *call, void *arguments, v4d_status checked) {
    if (tensors.too_large) {
        return false;
    }
    snapshot before = take_snapshot();
    watched_host single = {.threads = 1, .to_refuse = -1, .junk = 0xFF};
    const v4d_status status = call_on(&single, true, call, arguments);
    if (status.code == V4D_INVALID_ARGUMENT && !tensors.mistaken) {
        fail(__FILE__, __LINE__, status.message);
    }
    REQUIRE(checked.code == V4D_OK || status.code != V4D_OK);
    REQUIRE(checked.code == V4D_OK || tensors.mistaken);
    const bool passed =
        status.code == V4D_OK && repeats(call, arguments, &before, single.allocations);
    free_snapshot(&before);
    return passed;
}
