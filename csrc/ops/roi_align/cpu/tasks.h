// Splits rotated RoIAlign into tasks. A task has one image, a block of its channels, and some of
// its RoIs. It keeps those channels of the map in channels-last layout, so that a tap is a few
// vectors.
#pragma once

#include "ops/roi_align/cpu/samples.h"
#include "ops/roi_align/roi_align.h"
#include "runtime/threads.h"
#include "sampling/cpu/planes.h"

/// The bins that are pooled before they are written out. They stay in the L1 cache.
enum { CHUNK_BINS = 64 };

/// A thread is worth starting for about this many channels of bins or pixels.
enum { WORK_PER_THREAD = 1 << 14 };

typedef struct workspace {
    sampler sampler;
    _Alignas(V4D_CACHE_LINE) real bins[CHUNK_BINS * BLOCK_CHANNELS];
} workspace;

typedef struct roi_job {
    const v4d_roi_align_problem *problem;
    int64_t height, width, block_channels, blocks, parts;
    /// These hold each worker's share. `maps` is NULL if the input is not copied, and `gathered`
    /// unless each tap is read from it a channel at a time.
    workspace *workspaces;
    real *maps, *gathered;
} roi_job;

static void sample_rois(const roi_job *job, workspace *work, const v4d_roi_grid *grids,
                        int64_t count, region subset) {
    const v4d_view *pooled = &job->problem->pooled;
    const int64_t bins = pooled->shape[2] * pooled->shape[3];
    const matrix chunk = matrix_of_reals(work->bins, 1, work->sampler.length);
    for (const v4d_roi_grid *grid = grids; grid < grids + count; grid++) {
        subset.image = grid->roi;
        for (subset.pixel = 0; subset.pixel < bins; subset.pixel += CHUNK_BINS) {
            subset.pixels = v4d_min(bins - subset.pixel, CHUNK_BINS);
            if (job->problem->backward) {
                transfer_pixels(READ, pooled, subset, chunk);
            }
            sample_bins(&work->sampler, grid, pooled->shape[3], subset.pixel, subset.pixels,
                        work->bins);
            if (!job->problem->backward) {
                transfer_pixels(WRITE, pooled, subset, chunk);
            }
        }
    }
}

static void run_task(const void *argument, int64_t task, int worker) {
    const roi_job *job = argument;
    const v4d_roi_align_problem *problem = job->problem;
    const v4d_view *maps = &problem->maps;
    const int64_t pixels = job->height * job->width;
    region subset = {.image = task / job->parts / job->blocks,
                     .channel = task / job->parts % job->blocks * job->block_channels,
                     .pixels = pixels};
    subset.channels = v4d_min(maps->shape[1] - subset.channel, job->block_channels);

    const int64_t *starts = problem->grids.starts + subset.image;
    const int64_t share = v4d_divide_up(starts[1] - starts[0], job->parts);
    const int64_t first = v4d_min(starts[0] + task % job->parts * share, starts[1]);
    const int64_t count = v4d_min(starts[1] - first, share);
    const v4d_roi_grid *grids = problem->grids.at + first;
    if (count == 0 && !problem->backward) {
        return;
    }

    workspace *work = &job->workspaces[worker];
    sampler *s = &work->sampler;
    memset(work, 0, sizeof *work);
    s->backward = problem->backward;
    // No position is inside a map without pixels.
    s->width = pixels ? (double)job->width : -2;
    s->height = pixels ? (double)job->height : -2;
    s->length = v4d_round_up(subset.channels, LANES);
    if (!job->maps) {
        s->first = maps->data + subset.image * maps->strides[0] + subset.channel * maps->strides[1];
        s->line_stride = maps->strides[2];
        s->pixel_stride = maps->strides[3];
        if (job->gathered) {
            s->gather = (gather){job->gathered + worker * (int64_t)GATHERED_REALS, maps->dtype,
                                 subset.channels, maps->strides[1]};
        }
        sample_rois(job, work, grids, count, subset);
        return;
    }
    real *map = job->maps + worker * pixels * job->block_channels;
    s->first = (const char *)map;
    s->pixel_stride = s->length * (int64_t)sizeof(real);
    s->line_stride = job->width * s->pixel_stride;
    if (problem->backward) {
        memset(map, 0, (size_t)(pixels * s->pixel_stride));
        sample_rois(job, work, grids, count, subset);
        transfer_pixels(WRITE, maps, subset, matrix_of_reals(map, 1, s->length));
    } else {
        if (subset.channels < s->length) {
            memset(map, 0, (size_t)(pixels * s->pixel_stride));
        }
        transfer_pixels(READ, maps, subset, matrix_of_reals(map, 1, s->length));
        sample_rois(job, work, grids, count, subset);
    }
}

static bool has_vectors_of_channels(const v4d_view *maps) {
    return maps->data && maps->dtype == REAL_DTYPE && maps->strides[1] == sizeof(real) &&
           maps->shape[1] % LANES == 0;
}

/// How many times over the forward pass reads the pixels of the images that have RoIs.
static double count_reuse(const roi_job *job, int64_t busy_images) {
    const int64_t *pooled = job->problem->pooled.shape;
    double samples = 0;
    for (int64_t roi = 0; roi < pooled[0]; roi++) {
        const v4d_roi_grid *grid = &job->problem->grids.at[roi];
        samples += (double)grid->bin_rows * (double)grid->bin_columns;
    }
    const double numbers = samples * V4D_TAPS * (double)(pooled[1] * pooled[2] * pooled[3]);
    const double pixels = (double)v4d_max(busy_images * job->height * job->width, 1);
    return numbers / pixels / (double)v4d_round_up(pooled[1], LANES);
}

/// No split changes a result. Each channel has its own sums, and in the backward pass one task adds
/// all of an image's RoIs, in their order.
static void run_tasks(v4d_call *call, const v4d_roi_align_problem *problem) {
    const int64_t *shape = problem->maps.shape;
    const int64_t *pooled = problem->pooled.shape;
    const bool has_pixels = shape[2] && shape[3];
    roi_job job = {.problem = problem,
                   .height = has_pixels ? shape[2] : 0,
                   .width = has_pixels ? shape[3] : 0,
                   .block_channels = v4d_min(v4d_round_up(shape[1], LANES), BLOCK_CHANNELS),
                   .parts = 1};
    const int64_t work = shape[1] * (pooled[0] * pooled[2] * pooled[3] +
                                     problem->backward * shape[0] * job.height * job.width);
    const int64_t threads = v4d_workers(call, work / WORK_PER_THREAD);
    int64_t busy_images = 0;
    for (int64_t image = 0; image < shape[0]; image++) {
        busy_images += problem->grids.starts[image + 1] > problem->grids.starts[image];
    }
    busy_images = v4d_max(busy_images, 1);
    job.blocks = v4d_divide_up(shape[1], job.block_channels);
    while (problem->backward && busy_images * job.blocks < threads && job.block_channels > LANES) {
        job.block_channels = v4d_round_up(job.block_channels / 2, LANES);
        job.blocks = v4d_divide_up(shape[1], job.block_channels);
    }
    // A copy of the map pays only if the samples read most of it, and each part makes one.
    const bool in_place = !problem->backward && has_vectors_of_channels(&problem->maps);
    const double reuse = count_reuse(&job, busy_images);
    const bool copies = problem->backward || (!in_place && reuse >= 0.6);
    if (!problem->backward) {
        job.parts = v4d_divide_up(threads, busy_images * job.blocks);
        job.parts = copies ? (int64_t)fmin((double)job.parts, ceil(reuse)) : job.parts;
    }
    const int64_t tasks = shape[0] * job.blocks * job.parts;
    const int workers = (int)v4d_min(threads, tasks);
    job.workspaces = v4d_scratch(call, workers, sizeof(workspace));
    if (copies) {
        job.maps = v4d_scratch(call, job.height * job.width,
                               workers * job.block_channels * (int64_t)sizeof(real));
    } else if (!in_place) {
        job.gathered = v4d_scratch(call, workers, GATHERED_REALS * sizeof(real));
    }
    if (!v4d_failed(call)) {
        v4d_parallel_for(call, workers, tasks, run_task, &job);
    }
}
