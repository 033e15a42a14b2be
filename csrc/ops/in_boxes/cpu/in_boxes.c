// Points in boxes. The tree holds the boxes, which are far fewer than the points. A block of points
// goes down it together, and each child takes those within its bounds.
#include "ops/in_boxes/in_boxes.h"

#include "ops/in_boxes/slabs.h"
#include "points/cpu/tree.h"
#include "runtime/free_memory.h"
#include "runtime/threads.h"

enum { TASK_POINTS = 1024, PADDED_POINTS = TASK_POINTS + 16 };

typedef struct box_index {
    tree tree;
    v4d_slabs *slabs;
} box_index;

typedef struct walk {
    const box_index *index;
    int64_t first_point;
    real axes[3][PADDED_POINTS];
    _Alignas(V4D_CACHE_LINE)
        real tested[3][PADDED_POINTS]; ///< the coordinates of the points that one box tests
    /// The lowest box so far that holds each point. It stays at its start if pairs are listed.
    int32_t first_boxes[TASK_POINTS];
    bool lists_pairs;
    int64_t found;
    /// NULL while the pairs are only counted. A key is `first_key` plus the box.
    v4d_keyed *pairs;
    int64_t room, first_key;
} walk;

/// Lists the points that no box before `box` holds. Here and below, points are given by their
/// places in the block, in ascending order.
V4D_INLINE int64_t keep_undecided(const walk *w, int32_t box, const int32_t *points, int64_t count,
                                  int32_t *kept) {
    int64_t undecided = 0;
    for (int64_t i = 0; i < count; i++) {
        const int32_t point = kept[undecided] = points[i];
        undecided += w->first_boxes[point] > box;
    }
    return undecided;
}

/// Overwrites `points`.
static void test_box(walk *w, int32_t box, int32_t *points, int64_t given_count) {
    const v4d_slabs *slabs = &w->index->slabs[box];
    const int64_t count = keep_undecided(w, box, points, given_count, points);
    for (int64_t i = 0; i < count; i++) {
        w->tested[0][i] = w->axes[0][points[i]];
        w->tested[1][i] = w->axes[1][points[i]];
        w->tested[2][i] = w->axes[2][points[i]];
    }
    int64_t held = 0;
    for (int64_t done = 0; done < count; done += FLOAT_LANES) {
        unsigned lanes = 0;
        for (int64_t half = 0; half < FLOAT_LANES; half += LANES) {
            const vreal x = v_load(w->tested[0] + done + half) - slabs->origin.x;
            const vreal y = v_load(w->tested[1] + done + half) - slabs->origin.y;
            const vreal z = v_load(w->tested[2] + done + half) - slabs->origin.z;
            unsigned inside = ~0U;
            for (const v4d_slab *slab = slabs->at; slab < slabs->at + slabs->count; slab++) {
                const vreal along = v_rounded_product(v_splat(slab->normal.x), x) +
                                    v_rounded_product(v_splat(slab->normal.y), y) +
                                    v_rounded_product(v_splat(slab->normal.z), z);
                inside &= v_bits((along > slab->low) & (along < slab->high));
            }
            lanes |= inside << half;
        }
        vint32 numbers;
        memcpy(&numbers, points + done, sizeof numbers);
        lanes &= (1U << v4d_min(count - done, FLOAT_LANES)) - 1;
        held += v_store_selected(points + held, numbers, lanes);
    }
    for (int64_t i = 0; !w->lists_pairs && i < held; i++) {
        w->first_boxes[points[i]] = box;
    }
    for (int64_t i = 0; i < held && w->found + i < w->room; i++) {
        w->pairs[w->found + i] =
            (v4d_keyed){(uint64_t)(w->first_key + box), w->first_point + points[i]};
    }
    w->found += held;
}

/// The bounds are tested in float. Rounding keeps the order of numbers, so that loses no point.
// NOLINTNEXTLINE(misc-no-recursion)
static void walk_node(walk *w, const tree_node *node, const int32_t *given, int64_t given_count) {
    _Alignas(V4D_CACHE_LINE) float axes[3][PADDED_POINTS];
    _Alignas(V4D_CACHE_LINE) int32_t points[PADDED_POINTS];
    int32_t within[PADDED_POINTS];
    const int64_t count = keep_undecided(w, node->lowest[0], given, given_count, points);
    for (int64_t i = 0; i < count; i++) {
        // NOLINTNEXTLINE(*.ArraySubscript): keep_undecided has written `count` of them.
        axes[0][i] = (float)w->axes[0][points[i]];
        axes[1][i] = (float)w->axes[1][points[i]];
        axes[2][i] = (float)w->axes[2][points[i]];
    }
    for (int lane = 0; lane < FLOAT_LANES; lane++) {
        axes[0][count + lane] = axes[1][count + lane] = axes[2][count + lane] = NAN;
        points[count + lane] = 0;
    }
    for (int place = 0; place < node->children; place++) {
        float lower[3];
        float upper[3];
        for (int axis = 0; axis < 3; axis++) {
            lower[axis] = (float)node->lower[axis][place];
            upper[axis] = (float)node->upper[axis][place];
        }
        int64_t found = 0;
        for (int64_t done = 0; done < count; done += FLOAT_LANES) {
            unsigned inside = ~0U;
            for (int axis = 0; axis < 3; axis++) {
                inside &=
                    v_lanes_between(v_load_floats(axes[axis] + done), lower[axis], upper[axis]);
            }
            vint32 numbers;
            memcpy(&numbers, points + done, sizeof numbers);
            found += v_store_selected(within + found, numbers, inside);
        }
        if (found && node->child[place] < 0) {
            test_box(w, ~node->child[place], within, found);
        } else if (found) {
            walk_node(w, &w->index->tree.nodes[node->child[place]], within, found);
        }
    }
}

typedef struct in_boxes_job {
    const v4d_in_boxes_problem *problem;
    int64_t tasks_per_item;
    box_index *indices; ///< by worker
    int64_t *indexed;   ///< by worker, the item whose boxes it has indexed
    /// Where each task's pairs start. While they are counted, entry `task + 1` takes their number.
    int64_t *starts;
    v4d_keyed *pairs;
} in_boxes_job;

static void index_boxes(const v4d_in_boxes_problem *problem, int64_t item, box_index *index) {
    const v4d_view boxes = v4d_item(&problem->boxes, item);
    for (int64_t box = 0; box < boxes.shape[0]; box++) {
        v4d_find_slabs(problem->format, &boxes, box, &index->slabs[box]);
        for (int axis = 0; axis < 3; axis++) {
            index->tree.lower[axis][box] = index->slabs[box].lower[axis];
            index->tree.upper[axis][box] = index->slabs[box].upper[axis];
        }
    }
    build_tree(&index->tree, boxes.shape[0]);
}

static void run_task(const void *argument, int64_t task, int worker) {
    const in_boxes_job *job = argument;
    const v4d_in_boxes_problem *problem = job->problem;
    const int64_t item = task / job->tasks_per_item;
    if (job->indexed[worker] != item) {
        job->indexed[worker] = item;
        index_boxes(problem, item, &job->indices[worker]);
    }
    const v4d_view cloud = v4d_item(&problem->points, item);
    const int64_t first = task % job->tasks_per_item * TASK_POINTS;
    const int64_t count = v4d_min(cloud.shape[0] - first, TASK_POINTS);
    walk w = {
        .index = &job->indices[worker], .first_point = first, .lists_pairs = problem->lists_pairs};
    read_points(&cloud, first, count, (real *[]){w.axes[0], w.axes[1], w.axes[2]});
    if (job->pairs) {
        w.pairs = job->pairs + job->starts[task];
        w.room = job->starts[task + 1] - job->starts[task];
        w.first_key = item * problem->boxes.first.shape[0];
        memset(w.pairs, 0, (size_t)w.room * sizeof(v4d_keyed));
    }
    int32_t all[TASK_POINTS];
    for (int32_t point = 0; point < TASK_POINTS; point++) {
        all[point] = point;
        w.first_boxes[point] = INT32_MAX;
    }
    walk_node(&w, w.index->tree.nodes, all, count);
    for (int64_t point = 0; !problem->lists_pairs && point < count; point++) {
        const int32_t box = w.first_boxes[point];
        problem->first_boxes[item * cloud.shape[0] + first + point] = box == INT32_MAX ? -1 : box;
    }
    if (problem->lists_pairs && !job->pairs) {
        job->starts[task + 1] = w.found;
    }
}

/// The tasks have counted their pairs, and now find them again. A box's points come in their order.
static void list_pairs(v4d_call *call, in_boxes_job *job, int workers, int64_t tasks) {
    job->starts[0] = 0;
    for (int64_t task = 0; task < tasks; task++) {
        job->starts[task + 1] += job->starts[task];
    }
    const int64_t count = job->starts[tasks];
    const int64_t bytes_each = 2 * sizeof(v4d_keyed) + 3 * sizeof(int64_t);
    if (count > 1 << 24 && count > v4d_free_memory() / bytes_each) {
        v4d_fail(call, V4D_OUT_OF_MEMORY, "out of memory: the boxes hold too many points");
    }
    job->pairs = v4d_scratch(call, 2 * count + 1, sizeof(v4d_keyed));
    v4d_view output;
    if (!call->reserve(call, count, &output)) {
        return;
    }
    v4d_parallel_for(call, workers, tasks, run_task, job);
    v4d_sort(job->pairs, job->pairs + count, count);
    const int64_t boxes = job->problem->boxes.first.shape[0];
    for (int64_t pair = 0; pair < count; pair++) {
        int64_t *row = (int64_t *)output.data + 3 * pair;
        row[0] = (int64_t)job->pairs[pair].key / boxes;
        row[1] = (int64_t)job->pairs[pair].key % boxes;
        row[2] = job->pairs[pair].index;
    }
}

void V4D_CPU(in_boxes)(v4d_call *call, const void *argument) {
    const v4d_in_boxes_problem *problem = argument;
    const int64_t points = problem->points.first.shape[0];
    const int64_t boxes = problem->boxes.first.shape[0];
    in_boxes_job job = {.problem = problem, .tasks_per_item = v4d_divide_up(points, TASK_POINTS)};
    const int64_t tasks = problem->points.items * job.tasks_per_item;
    // Each worker indexes the boxes for itself, so it needs enough points to be worth that.
    const int workers = v4d_workers(
        call, v4d_min(tasks, problem->points.items * (1 + points / (TASK_POINTS + 4 * boxes))));
    job.indices = v4d_scratch(call, workers, sizeof(box_index));
    job.indexed = v4d_scratch(call, workers, sizeof(int64_t));
    job.starts = problem->lists_pairs ? v4d_scratch(call, tasks + 1, sizeof(int64_t)) : NULL;
    for (int worker = 0; worker < workers && !v4d_failed(call); worker++) {
        job.indexed[worker] = -1;
        job.indices[worker].tree = allocate_tree(call, boxes, false);
        job.indices[worker].slabs = v4d_scratch(call, boxes, sizeof(v4d_slabs));
    }
    if (v4d_failed(call)) {
        return;
    }
    v4d_parallel_for(call, workers, tasks, run_task, &job);
    if (problem->lists_pairs) {
        list_pairs(call, &job, workers, tasks);
    }
}
