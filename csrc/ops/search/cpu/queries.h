// Splits ball queries and searches for neighbours into tasks. A batch goes in rounds: first some of
// its clouds are indexed, each by one thread, and then all threads share the queries of those.
#pragma once

#include "ops/search/cpu/ball.h"
#include "ops/search/cpu/nearest.h"
#include "ops/search/search.h"
#include "runtime/threads.h"

enum { TASK_QUERIES = 128 };

typedef struct query_job {
    const v4d_search_problem *problem;
    int64_t first_item, tasks_per_item;
    /// For each item of the round, the tree of its points. For neighbours, that of its queries
    /// follows, whose leaves are groups of queries that lie close together. For balls, those of
    /// its first points follow.
    tree *trees;
    int64_t trees_per_item;
    ball_search *balls; ///< by worker
    nearest_search *lists;
} query_job;

static int64_t size_of_tree(const query_job *job, int64_t index) {
    const v4d_search_problem *problem = job->problem;
    index %= job->trees_per_item;
    return problem->search == V4D_NEAREST && index
               ? problem->queries.first.shape[0]
               : points_in_tree(problem->points.first.shape[0], index);
}

static void run_indexing_task(const void *argument, int64_t task, int worker) {
    (void)worker;
    const query_job *job = argument;
    const v4d_search_problem *problem = job->problem;
    const bool of_queries = problem->search == V4D_NEAREST && task % 2;
    v4d_view cloud = v4d_item(of_queries ? &problem->queries : &problem->points,
                              job->first_item + task / job->trees_per_item);
    cloud.shape[0] = size_of_tree(job, task);
    tree own = job->trees[task]; // Adjacent trees would share cache lines.
    index_cloud(&own, &cloud);
    job->trees[task] = own;
}

static void run_ball_task(const void *argument, int64_t task, int worker) {
    const query_job *job = argument;
    const v4d_search_problem *problem = job->problem;
    const int64_t item = job->first_item + task / job->tasks_per_item;
    const v4d_view centers = v4d_item(&problem->queries, item);
    const int64_t first = task % job->tasks_per_item * TASK_QUERIES;
    const int64_t count = v4d_min(centers.shape[0] - first, TASK_QUERIES);
    real axes[3][TASK_QUERIES];
    read_points(&centers, first, count, (real *[]){axes[0], axes[1], axes[2]});
    ball_search search = job->balls[worker];
    const tree *trees = &job->trees[task / job->tasks_per_item * job->trees_per_item];
    for (int64_t i = 0; i < count; i++) {
        query_ball(&search, trees, job->trees_per_item,
                   (real[]){axes[0][i], axes[1][i], axes[2][i]}, problem->count,
                   problem->indices + (item * centers.shape[0] + first + i) * problem->count);
    }
}

static void run_nearest_task(const void *argument, int64_t task, int worker) {
    const query_job *job = argument;
    const v4d_search_problem *problem = job->problem;
    const int64_t rows = problem->queries.first.shape[0];
    const int64_t start = (job->first_item + task / job->tasks_per_item) * rows * problem->count;
    real *distances = (real *)problem->distances + start;
    int64_t *indices = problem->indices + start;
    nearest_search search = job->lists[worker];
    search.tree = &job->trees[task / job->tasks_per_item * 2];
    const tree *queries = search.tree + 1;
    const int64_t part = task % job->tasks_per_item;
    for (int64_t leaf = queries->leaf_count * part / job->tasks_per_item;
         leaf < queries->leaf_count * (part + 1) / job->tasks_per_item; leaf++) {
        find_neighbors(&search, &queries->leaves[leaf], distances, indices);
    }
    for (int64_t place = queries->finite; part == 0 && place < rows; place++) {
        for (int64_t rank = 0; rank < search.k; rank++) {
            distances[queries->order[place].index * search.k + rank] = INFINITY;
            indices[queries->order[place].index * search.k + rank] = -1;
        }
    }
}

static ball_search allocate_ball_search(v4d_call *call, const v4d_search_problem *problem) {
    const real outer = (real)problem->radius;
    const real inner = (real)problem->min_radius;
    ball_search s = {.outer = v_splat(outer * outer),
                     .inner = v_splat(inner * inner),
                     .wanted = v4d_min(problem->count, problem->points.first.shape[0] + 1)};
    s.indices = v4d_scratch(call, ball_room(s.wanted), sizeof(int32_t));
    s.keyed = v4d_scratch(call, ball_room(s.wanted), sizeof(v4d_keyed));
    s.spare = v4d_scratch(call, ball_room(s.wanted), sizeof(v4d_keyed));
    return s;
}

static void answer_queries(v4d_call *call, const v4d_search_problem *problem) {
    const bool nearest = problem->search == V4D_NEAREST;
    const int64_t items = problem->points.items;
    const int64_t sizes[] = {problem->points.first.shape[0], problem->queries.first.shape[0]};
    query_job job = {.problem = problem,
                     .tasks_per_item = v4d_divide_up(sizes[1], TASK_QUERIES),
                     .trees_per_item = nearest ? 2 : count_ball_trees(sizes[0], problem->count)};
    const int workers = v4d_workers(call, items * sizes[1] / TASK_QUERIES);
    // Small clouds go many to a round, so that the threads don't wait for each other all the time.
    const int64_t round = v4d_min(items, workers * v4d_min(1 + 8192 / (sizes[0] + sizes[1]), 16));
    job.trees = v4d_scratch(call, round * job.trees_per_item, sizeof(tree));
    for (int64_t each = 0; each < round * job.trees_per_item && !v4d_failed(call); each++) {
        job.trees[each] = allocate_tree(call, size_of_tree(&job, each), true);
    }
    job.balls = nearest ? NULL : v4d_scratch(call, workers, sizeof(ball_search));
    job.lists = nearest ? v4d_scratch(call, workers, sizeof(nearest_search)) : NULL;
    for (int worker = 0; worker < workers && !v4d_failed(call); worker++) {
        if (nearest) {
            job.lists[worker] = (nearest_search){
                .k = problem->count, .list = v4d_scratch(call, problem->count, sizeof(neighbors))};
        } else {
            job.balls[worker] = allocate_ball_search(call, problem);
        }
    }
    for (; job.first_item < items && !v4d_failed(call); job.first_item += round) {
        const int64_t now = v4d_min(items - job.first_item, round);
        const int64_t trees = now * job.trees_per_item;
        v4d_parallel_for(call, (int)v4d_min(workers, trees), trees, run_indexing_task, &job);
        v4d_parallel_for(call, workers, now * job.tasks_per_item,
                         nearest ? run_nearest_task : run_ball_task, &job);
    }
}
