// Finds, on many threads, whom each of the next few undecided boxes would suppress if it were kept.
// The tree stays as it is meanwhile, and a pair's IoU doesn't depend on who measures it.
#ifndef V4D_CPU_NMS_SCOUTS_H
#define V4D_CPU_NMS_SCOUTS_H

#include "cpu/box_tree.h"

#include "core/scratch.h"

/// One call's boxes, and which of them are neither kept nor dropped yet.
typedef struct contest {
    box_set set;
    box_tree undecided;
    double threshold;
    bool labelled;
} contest;

/// The boxes of this one's label.
V4D_INLINE v4d_range rivals_of(const contest *c, int64_t box) {
    return c->labelled ? v4d_find_key(c->set.order, c->set.count, c->set.order[box].key)
                       : (v4d_range){0, c->set.count};
}

/// Scores lead all over the set, so a large one would miss the cache at every step.
V4D_INLINE void prefetch_candidates(const box_set *set, const v4d_keyed *candidates, int count) {
    for (int i = 0; i < count; i++) {
        prefetch_bounds(set, set->family->axes, (int64_t)candidates[i].key);
        prefetch_record(set, (int64_t)candidates[i].key);
    }
}

/// A candidate may be dropped before its turn. SCOUT_LEAVES bounds the work that is then lost.
enum { SCOUT_BOXES = 16, SCOUT_LEAVES = 256, REPORT_VICTIMS = 2 * SCOUT_LEAVES };

/// Some boxes of one leaf that `winner` would suppress.
typedef struct victims {
    int64_t winner, leaf;
    unsigned boxes;
} victims;

/// The victims of up to SCOUT_BOXES candidates, in the order of those.
typedef struct scout_report {
    /// A bit for each candidate that has too many neighbours, and is left out.
    _Alignas(V4D_CACHE_LINE) unsigned skipped;
    int count;
    victims list[REPORT_VICTIMS];
} scout_report;

typedef struct scout_job {
    const contest *contest;
    /// Each key is a box of the set.
    const v4d_keyed *candidates;
    int64_t count;
    scout_report *reports;
} scout_job;

V4D_INLINE int boxes_of_task(const scout_job *job, int64_t task) {
    return (int)v4d_min(job->count - task * SCOUT_BOXES, SCOUT_BOXES);
}

static void report_victims(const contest *c, pair_batch *batch, scout_report *report) {
    c->set.family->measure(&c->set, &c->set, batch);
    victims *last = report->count > 0 ? &report->list[report->count - 1] : NULL;
    for (int pair = 0; pair < batch->count; pair++) {
        if (batch->value[pair] > c->threshold) {
            const uint64_t box = (uint64_t)batch->second[pair];
            const int64_t leaf = (int64_t)(box / TREE_FANOUT);
            if (!last || last->leaf != leaf || last->winner != batch->first[pair]) {
                last = &report->list[report->count++];
                *last = (victims){batch->first[pair], leaf, 0};
            }
            last->boxes |= 1U << box % TREE_FANOUT;
        }
    }
    batch->count = 0;
}

/// Lists the leaves that a box may meet, and asks for their bounds. Returns how many, or more than
/// `room` if they don't fit.
V4D_INLINE int list_leaves(const contest *c, int axes, int64_t box, v4d_range rivals, int room,
                           int64_t *leaves) {
    tree_search search;
    tree_start_above_leaves(&search, probe_of(&c->set, axes, box), rivals);
    int count = 0;
    int64_t group = 0;
    for (unsigned found; (found = tree_next(&c->undecided, axes, &search, 1, &group));) {
        for (; found; found &= found - 1) {
            if (count == room) {
                return room + 1;
            }
            const int64_t leaf = leaves[count++] = group * TREE_FANOUT + __builtin_ctz(found);
            prefetch_bounds(&c->set, axes, leaf * TREE_FANOUT);
        }
    }
    return count;
}

V4D_INLINE void measure_leaves(const contest *c, int axes, int64_t box, v4d_range rivals,
                               const int64_t *leaves, int count, pair_batch *batch,
                               scout_report *report) {
    const probe bounds = probe_of(&c->set, axes, box);
    for (int i = 0; i < count; i++) {
        const int64_t leaf = leaves[i];
        const unsigned found = tree_scan(&c->undecided, axes, 0, leaf, &bounds) &
                               entries_between(rivals.begin, rivals.end - 1, 0, leaf);
        const unsigned itself = (unsigned)(box >> TREE_LEVEL_BITS == leaf)
                                << (box & (TREE_FANOUT - 1));
        if (queue_found(batch, box, &c->set, leaf, found & ~itself)) {
            report_victims(c, batch, report);
        }
    }
}

/// Lists the leaves of several candidates before it scans any, so that they wait for memory
/// together. Returns the first candidate that it hasn't got to.
V4D_INLINE int scout_some(const contest *c, int axes, const v4d_keyed *candidates, int begin,
                          int count, scout_report *report) {
    v4d_range rivals[SCOUT_BOXES];
    int64_t leaves[REPORT_VICTIMS];
    int sizes[SCOUT_BOXES];
    int end = begin;
    for (int listed = 0; end < count && listed <= SCOUT_LEAVES / 2; end++) {
        const int64_t box = (int64_t)candidates[end].key;
        // Each leaf may add an entry to the report.
        const int room = (int)v4d_min(REPORT_VICTIMS - report->count - listed, SCOUT_LEAVES);
        rivals[end] = rivals_of(c, box);
        const int size = list_leaves(c, axes, box, rivals[end], room, leaves + listed);
        report->skipped |= (unsigned)(size > room) << end;
        listed += sizes[end] = size > room ? 0 : size;
    }
    pair_batch batch;
    batch.wanted = PAIR_IOU;
    batch.count = 0;
    for (int i = begin, listed = 0; i < end; listed += sizes[i++]) {
        measure_leaves(c, axes, (int64_t)candidates[i].key, rivals[i], leaves + listed, sizes[i],
                       &batch, report);
    }
    if (batch.count > 0) {
        report_victims(c, &batch, report);
    }
    return end;
}

static void scout(const void *argument, int64_t task, int worker) {
    (void)worker;
    const scout_job *job = argument;
    const contest *c = job->contest;
    const v4d_keyed *candidates = job->candidates + task * SCOUT_BOXES;
    const int count = boxes_of_task(job, task);
    scout_report *report = &job->reports[task];
    report->skipped = 0;
    report->count = 0;
    prefetch_candidates(&c->set, candidates, count);
    for (int next = 0; next < count;) {
        next = c->set.family->axes == 2 ? scout_some(c, 2, candidates, next, count, report)
                                        : scout_some(c, 3, candidates, next, count, report);
    }
}

#endif
