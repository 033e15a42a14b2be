// Visits the boxes by rank, keeps each that is still undecided, and removes those it suppresses.
#pragma once

#include "ops/nms/cpu/lookahead.h"
#include "runtime/threads.h"

/// Removes some boxes of a leaf from the tree, on account of the box `kept`.
V4D_INLINE void remove_for(nms_state *nms, int64_t kept, uint64_t leaf, unsigned boxes) {
    if (nms->suppressors) {
        const v4d_keyed *order = nms->set.order;
        // Those that are gone already have their suppressors.
        for (unsigned rest = boxes & nms->undecided.occupied[0][leaf]; rest; rest &= rest - 1) {
            nms->suppressors[order[leaf * TREE_FANOUT + __builtin_ctz(rest)].index] =
                order[kept].index;
        }
    }
    tree_remove_some(&nms->undecided, leaf, boxes);
}

V4D_INLINE void remove_one_for(nms_state *nms, int64_t kept, uint64_t box) {
    remove_for(nms, kept, box / TREE_FANOUT, 1U << box % TREE_FANOUT);
}

static void remove_suppressed(nms_state *nms, pair_batch *batch) {
    nms->set.type->measure(&nms->set, &nms->set, batch);
    for (int pair = 0; pair < batch->count; pair++) {
        if (batch->value[pair] > nms->threshold) {
            remove_one_for(nms, batch->first[pair], (uint64_t)batch->second[pair]);
        }
    }
    nms->useful_pairs += batch->count;
    batch->count = 0;
}

V4D_INLINE void suppress_around(nms_state *nms, int axes, int64_t kept) {
    pair_batch batch;
    batch.wanted = PAIR_IOU;
    batch.count = 0;
    tree_search search;
    tree_start(&search, probe_of(&nms->set, axes, kept), label_range(nms, kept));
    tree_aim(&nms->undecided, &search, &nms->set, kept);
    int64_t group = 0;
    for (unsigned found; (found = tree_next(&nms->undecided, axes, &search, 0, &group));) {
        if (queue_found(&batch, kept, &nms->set, group, found)) {
            remove_suppressed(nms, &batch);
        }
    }
    if (batch.count > 0) {
        remove_suppressed(nms, &batch);
    }
}

static void suppress(nms_state *nms, int64_t kept) {
    if (nms->threshold < 0) { // even an IoU of 0 exceeds it
        for (v4d_range rest = label_range(nms, kept); rest.begin < rest.end; rest.begin++) {
            remove_one_for(nms, kept, (uint64_t)rest.begin);
        }
    } else if (nms->threshold < 1 && nms->set.type->axes == 2) {
        suppress_around(nms, 2, kept);
    } else if (nms->threshold < 1) {
        suppress_around(nms, 3, kept);
    }
}

/// Decides one task's candidates in rank order. Writes those it keeps to `keep`, and returns how
/// many. Without a lookahead `result`, or where that is incomplete, it searches the tree itself.
static int64_t decide(nms_state *nms, const v4d_keyed *candidates, int count,
                      const lookahead_result *result, int64_t *keep) {
    const unsigned complete = result ? result->complete : 0;
    const int entries = result ? result->count : 0;
    if (!result) {
        prefetch_candidates(&nms->set, candidates, count);
    }
    int64_t kept = 0;
    for (int i = 0, next = 0; i < count; i++) {
        const uint64_t box = candidates[i].key;
        const bool survived = tree_holds(&nms->undecided, box);
        if (survived) {
            keep[kept++] = candidates[i].index;
            remove_one_for(nms, (int64_t)box, box);
        }
        for (; next < entries && result->list[next].suppressor == (int64_t)box; next++) {
            const suppressed_boxes *entry = &result->list[next];
            remove_for(nms, (int64_t)box, (uint64_t)entry->leaf, survived ? entry->boxes : 0);
        }
        if (survived && complete >> i & 1) {
            nms->useful_pairs += result->pairs[i];
        } else if (survived) {
            suppress(nms, (int64_t)box);
        }
    }
    return kept;
}

enum { NARROWEST_WINDOW = 8, LOOKAHEAD_WINDOW = 4 * TASK_BOXES, WIDEST_WINDOW = 64 * TASK_BOXES };

/// From this many boxes on, lookahead pays even on one thread, because it hides cache misses.
enum { UNCACHED_BOXES = 1 << 16 };

/// The candidates, which are the next undecided boxes by rank.
typedef struct window {
    const v4d_keyed *unread, *end;
    int64_t width, widest;
    v4d_keyed *candidates;
} window;

static int64_t fill_window(window *w, const box_tree *undecided) {
    // With local copies, the compiler knows that no store changes these.
    const box_tree occupancy = {.occupied = {undecided->occupied[0]}};
    window copy = *w;
    int64_t taken = 0;
    for (; copy.unread < copy.end && taken < copy.width; copy.unread++) {
        copy.candidates[taken] = *copy.unread;
        taken += tree_holds(&occupancy, copy.unread->key);
    }
    w->unread = copy.unread;
    return taken;
}

/// Lookahead is wasted on a candidate that is then suppressed, so the window narrows if many are.
static void resize_window(window *w, int64_t suppressed) {
    if (suppressed * 8 > w->width) {
        w->width = v4d_max(w->width / 2, NARROWEST_WINDOW);
    } else if (suppressed * 32 < w->width) {
        w->width = v4d_min(w->width * 2, w->widest);
    }
}

/// Whether a window has enough work to be worth starting the threads.
static bool worth_looking_ahead(const nms_state *nms, int64_t candidates, int64_t pairs_per_box) {
    // A pair costs several times as much here as in a matrix, for which `task_pairs` is tuned.
    return candidates >= WIDEST_WINDOW / 2 ||
           (candidates >= LOOKAHEAD_WINDOW &&
            4 * candidates * pairs_per_box >= nms->set.type->task_pairs);
}

/// The sweep looks at its progress once it has measured FIRST_LOOK pairs for each box of the set,
/// and again whenever that doubles. It gives up if each decided box has taken over TOO_MANY_PAIRS.
enum { FIRST_LOOK = 8, TOO_MANY_PAIRS = 128, NEEDS_SHAPES = -1 };

static bool should_give_up(const nms_state *nms, int64_t pairs, int64_t *next_look) {
    if (pairs < *next_look || nms->undecided.shapes) {
        return false;
    }
    *next_look = 2 * pairs;
    const int64_t decided = nms->set.count - tree_count(&nms->undecided, nms->set.count);
    return pairs > TOO_MANY_PAIRS * decided && 2 * decided < nms->set.count;
}

/// Returns how many indices it has written to `keep`, or NEEDS_SHAPES if the bounds prune too
/// little.
static int64_t sweep(v4d_call *call, nms_state *nms, const v4d_keyed *ranking, int64_t *keep) {
    const int64_t count = nms->set.count;
    window w = {
        .unread = ranking,
        .end = ranking + count,
        .width = NARROWEST_WINDOW,
        .widest = v4d_min(v4d_round_up(count / 8 + 1, TASK_BOXES), WIDEST_WINDOW),
    };
    w.candidates = v4d_scratch(call, w.widest, sizeof(v4d_keyed));
    lookahead_job job = {.nms = nms, .candidates = w.candidates};
    // The lookahead needs level 1 of the tree. A set large enough for this window always has it.
    if (w.widest >= LOOKAHEAD_WINDOW && nms->threshold >= 0 && nms->threshold < 1 &&
        (v4d_workers(call, 2) > 1 || count >= UNCACHED_BOXES)) {
        job.results = v4d_scratch(call, w.widest / TASK_BOXES, sizeof(lookahead_result));
    }
    if (v4d_failed(call)) {
        return 0;
    }
    int64_t *next = keep;
    int64_t pairs = 0;
    int64_t next_look = FIRST_LOOK * count;
    for (int64_t pairs_per_box = 0; !tree_is_empty(&nms->undecided);) {
        const int64_t *start = next;
        job.count = fill_window(&w, &nms->undecided);
        const int64_t tasks = v4d_divide_up(job.count, TASK_BOXES);
        const bool look_ahead = job.results && worth_looking_ahead(nms, job.count, pairs_per_box);
        if (look_ahead) {
            // In a dense cluster one candidate suppresses all others, and their pairs are wasted.
            // The limit keeps that waste in proportion to the previous window's useful work.
            job.pairs_allowed = TASK_BOXES * (2 * pairs_per_box + 4);
            v4d_parallel_for(call, v4d_workers(call, tasks), tasks, run_lookahead, &job);
        }
        nms->useful_pairs = 0;
        for (int64_t task = 0; task < tasks; task++) {
            next += decide(nms, w.candidates + task * TASK_BOXES, boxes_of_task(&job, task),
                           look_ahead ? &job.results[task] : NULL, next);
        }
        pairs += nms->useful_pairs;
        if (should_give_up(nms, pairs, &next_look)) {
            return NEEDS_SHAPES;
        }
        pairs_per_box = nms->useful_pairs / w.width;
        resize_window(&w, job.count - (next - start));
    }
    return next - keep;
}
