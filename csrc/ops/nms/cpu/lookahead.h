// Finds, on many threads, whom each of the next few undecided boxes would suppress if it were kept.
// The tree stays as it is meanwhile, and a pair's IoU doesn't depend on who measures it.
#pragma once

#include "geometry/cpu/box_tree.h"

#include "runtime/scratch.h"

/// One call's boxes, and which of them are neither kept nor dropped yet.
typedef struct contest {
    box_set set;
    box_tree undecided;
    double threshold;
    bool labelled;
    int64_t useful_pairs; ///< measured for the kept boxes of the latest window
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

/// A task has SCOUT_BOXES candidates. It lists leaves for them until it has STEP_LEAVES, enough to
/// keep the memory busy, and leaves out any candidate that meets more than BOX_LEAVES.
enum { SCOUT_BOXES = 16, STEP_LEAVES = 128, BOX_LEAVES = 256, REPORT_ENTRIES = 512 };

/// Some boxes of one leaf that `winner` would suppress.
typedef struct victims {
    int64_t winner, leaf;
    unsigned boxes;
} victims;

/// The victims of up to SCOUT_BOXES candidates, in the order of those.
typedef struct scout_report {
    /// A bit for each candidate whose victims are all here. The others' found no room, or needed
    /// more pairs than were allowed.
    _Alignas(V4D_CACHE_LINE) unsigned complete;
    int count;
    int pairs[SCOUT_BOXES]; ///< how many were measured for each complete candidate
    victims list[REPORT_ENTRIES];
} scout_report;

typedef struct scout_job {
    const contest *contest;
    /// Each key is a box of the set.
    const v4d_keyed *candidates;
    int64_t count;
    int64_t pairs_allowed; ///< to each task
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

/// Lists the leaves that a box may meet, and asks for their bounds. Returns how many, or -1 if
/// there is no room for all.
V4D_INLINE int list_leaves(const contest *c, int axes, int64_t box, v4d_range rivals, int room,
                           int64_t *leaves) {
    tree_search search;
    tree_start_above_leaves(&search, probe_of(&c->set, axes, box), rivals);
    int count = 0;
    int64_t group = 0;
    for (unsigned found; (found = tree_next(&c->undecided, axes, &search, 1, &group));) {
        for (; found; found &= found - 1) {
            if (count == room) {
                return -1;
            }
            const int64_t leaf = leaves[count++] = group * TREE_FANOUT + __builtin_ctz(found);
            prefetch_bounds(&c->set, axes, leaf * TREE_FANOUT);
        }
    }
    return count;
}

/// A task under way.
typedef struct scout {
    const contest *contest;
    const v4d_keyed *candidates;
    int count;
    int64_t pairs_left; ///< negative once it has given up
    pair_batch batch;
    scout_report *report;
} scout;

V4D_INLINE void measure_leaves(scout *s, int axes, int candidate, v4d_range rivals,
                               const int64_t *leaves, int count) {
    const contest *c = s->contest;
    const int64_t box = (int64_t)s->candidates[candidate].key;
    const probe bounds = probe_of(&c->set, axes, box);
    int pairs = 0;
    for (int i = 0; i < count && pairs <= s->pairs_left; i++) {
        const int64_t leaf = leaves[i];
        const unsigned itself = (unsigned)(box >> TREE_LEVEL_BITS == leaf)
                                << (box & (TREE_FANOUT - 1));
        const unsigned found = tree_scan(&c->undecided, axes, 0, leaf, &bounds) & ~itself &
                               entries_between(rivals.begin, rivals.end - 1, 0, leaf);
        pairs += __builtin_popcount(found);
        if (queue_found(&s->batch, box, &c->set, leaf, found)) {
            report_victims(c, &s->batch, s->report);
        }
    }
    s->pairs_left -= pairs;
    s->report->pairs[candidate] = pairs;
    s->report->complete |= (unsigned)(s->pairs_left >= 0) << candidate;
}

/// Lists the leaves of several candidates before it scans any, so that they wait for memory
/// together. Returns the first candidate that it hasn't got to.
V4D_INLINE int scout_step(scout *s, int axes, int begin) {
    v4d_range rivals[SCOUT_BOXES];
    int64_t leaves[STEP_LEAVES + BOX_LEAVES];
    int sizes[SCOUT_BOXES];
    int end = begin;
    for (int listed = 0; end < s->count && listed <= STEP_LEAVES; end++) {
        const int64_t box = (int64_t)s->candidates[end].key;
        // Each leaf may add an entry to the report.
        const int room = (int)v4d_min(REPORT_ENTRIES - s->report->count - listed, BOX_LEAVES);
        rivals[end] = rivals_of(s->contest, box);
        sizes[end] = list_leaves(s->contest, axes, box, rivals[end], room, leaves + listed);
        listed += sizes[end] > 0 ? sizes[end] : 0;
    }
    for (int i = begin, listed = 0; i < end; i++) {
        if (sizes[i] >= 0) {
            measure_leaves(s, axes, i, rivals[i], leaves + listed, sizes[i]);
            listed += sizes[i];
        }
    }
    if (s->batch.count > 0) {
        report_victims(s->contest, &s->batch, s->report);
    }
    return end;
}

static void run_scout(const void *argument, int64_t task, int worker) {
    (void)worker;
    const scout_job *job = argument;
    scout s;
    s.contest = job->contest;
    s.candidates = job->candidates + task * SCOUT_BOXES;
    s.count = boxes_of_task(job, task);
    s.pairs_left = job->pairs_allowed;
    s.batch.wanted = PAIR_IOU;
    s.batch.count = 0;
    s.report = &job->reports[task];
    s.report->complete = 0;
    s.report->count = 0;
    prefetch_candidates(&s.contest->set, s.candidates, s.count);
    for (int next = 0; next < s.count && s.pairs_left >= 0;) {
        next = s.contest->set.family->axes == 2 ? scout_step(&s, 2, next) : scout_step(&s, 3, next);
    }
}
