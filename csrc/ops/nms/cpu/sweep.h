// Goes through the boxes by rank, keeps each that is still undecided and drops its victims.
#pragma once

#include "ops/nms/cpu/lookahead.h"

#include "runtime/threads.h"

static void remove_victims(contest *c, pair_batch *batch) {
    c->set.family->measure(&c->set, &c->set, batch);
    for (int pair = 0; pair < batch->count; pair++) {
        if (batch->value[pair] > c->threshold) {
            tree_remove(&c->undecided, (uint64_t)batch->second[pair]);
        }
    }
    c->useful_pairs += batch->count;
    batch->count = 0;
}

V4D_INLINE void suppress_around(contest *c, int axes, int64_t kept) {
    pair_batch batch;
    batch.wanted = PAIR_IOU;
    batch.count = 0;
    tree_search search;
    tree_start(&search, probe_of(&c->set, axes, kept), rivals_of(c, kept));
    int64_t group = 0;
    for (unsigned found; (found = tree_next(&c->undecided, axes, &search, 0, &group));) {
        if (queue_found(&batch, kept, &c->set, group, found)) {
            remove_victims(c, &batch);
        }
    }
    if (batch.count > 0) {
        remove_victims(c, &batch);
    }
}

static void suppress(contest *c, int64_t kept) {
    if (c->threshold < 0) { // even an IoU of 0 is greater
        for (v4d_range rest = rivals_of(c, kept); rest.begin < rest.end; rest.begin++) {
            tree_remove(&c->undecided, (uint64_t)rest.begin);
        }
    } else if (c->threshold < 1 && c->set.family->axes == 2) {
        suppress_around(c, 2, kept);
    } else if (c->threshold < 1) {
        suppress_around(c, 3, kept);
    }
}

/// Keeps those of up to SCOUT_BOXES candidates that last until their turn, and returns how many.
static int64_t decide(contest *c, const v4d_keyed *candidates, int count,
                      const scout_report *report, int64_t *keep) {
    const unsigned complete = report ? report->complete : 0;
    const int entries = report ? report->count : 0;
    if (!report) {
        prefetch_candidates(&c->set, candidates, count);
    }
    int64_t kept = 0;
    for (int i = 0, next = 0; i < count; i++) {
        const uint64_t box = candidates[i].key;
        const bool lasted = tree_holds(&c->undecided, box);
        if (lasted) {
            keep[kept++] = candidates[i].index;
            tree_remove(&c->undecided, box);
        }
        for (; next < entries && report->list[next].winner == (int64_t)box; next++) {
            const victims *v = &report->list[next];
            tree_remove_some(&c->undecided, (uint64_t)v->leaf, lasted ? v->boxes : 0);
        }
        if (lasted && complete >> i & 1) {
            c->useful_pairs += report->pairs[i];
        } else if (lasted) {
            suppress(c, (int64_t)box);
        }
    }
    return kept;
}

enum { NARROWEST_WINDOW = 8, SCOUTED_WINDOW = 4 * SCOUT_BOXES, WIDEST_WINDOW = 64 * SCOUT_BOXES };

/// From so many boxes on, scouts repay even one thread, as they hide misses of the cache.
enum { UNCACHED_BOXES = 1 << 16 };

/// The next undecided boxes by rank.
typedef struct window {
    const v4d_keyed *unread, *end;
    int64_t width, widest;
    v4d_keyed *candidates;
} window;

static int64_t fill_window(window *w, const box_tree *undecided) {
    // Copies, which the compiler knows that no store changes.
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

/// Scouting a candidate that another then drops is work lost, so those must stay few.
static void fit_window(window *w, int64_t dropped) {
    if (dropped * 8 > w->width) {
        w->width = v4d_max(w->width / 2, NARROWEST_WINDOW);
    } else if (dropped * 32 < w->width) {
        w->width = v4d_min(w->width * 2, w->widest);
    }
}

/// Whether a window has enough work to repay calling the threads.
static bool worth_scouting(const contest *c, int64_t candidates, int64_t pairs_each) {
    // A scout's pair costs several of a matrix, for which `task_pairs` is meant.
    return candidates >= WIDEST_WINDOW / 2 ||
           (candidates >= SCOUTED_WINDOW &&
            4 * candidates * pairs_each >= c->set.family->task_pairs);
}

/// Returns how many indices it has written to `keep`.
static int64_t sweep(v4d_call *call, contest *c, const v4d_keyed *ranking, int64_t *keep) {
    const int64_t count = c->set.count;
    window w = {
        .unread = ranking,
        .end = ranking + count,
        .width = NARROWEST_WINDOW,
        .widest = v4d_min(v4d_round_up(count / 8 + 1, SCOUT_BOXES), WIDEST_WINDOW),
    };
    w.candidates = v4d_scratch(call, w.widest, sizeof(v4d_keyed));
    scout_job job = {.contest = c, .candidates = w.candidates};
    // Scouts start above the leaves. A set with so wide a window has such a level.
    if (w.widest >= SCOUTED_WINDOW && c->threshold >= 0 && c->threshold < 1 &&
        (v4d_workers(call, 2) > 1 || count >= UNCACHED_BOXES)) {
        job.reports = v4d_scratch(call, w.widest / SCOUT_BOXES, sizeof(scout_report));
    }
    if (v4d_failed(call)) {
        return 0;
    }
    int64_t *next = keep;
    for (int64_t pairs_each = 0; !tree_is_empty(&c->undecided);) {
        const int64_t *start = next;
        job.count = fill_window(&w, &c->undecided);
        const int64_t tasks = v4d_divide_up(job.count, SCOUT_BOXES);
        const bool scouted = job.reports && worth_scouting(c, job.count, pairs_each);
        if (scouted) {
            // If a crowd comes next, one candidate drops all others, and their pairs are lost.
            // So that loss is tied to the useful work of the window before.
            job.pairs_allowed = SCOUT_BOXES * (2 * pairs_each + 4);
            v4d_parallel_for(call, v4d_workers(call, tasks), tasks, run_scout, &job);
        }
        c->useful_pairs = 0;
        for (int64_t task = 0; task < tasks; task++) {
            next += decide(c, w.candidates + task * SCOUT_BOXES, boxes_of_task(&job, task),
                           scouted ? &job.reports[task] : NULL, next);
        }
        pairs_each = c->useful_pairs / w.width;
        fit_window(&w, job.count - (next - start));
    }
    return next - keep;
}
