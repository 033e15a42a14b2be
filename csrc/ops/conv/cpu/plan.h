// How a convolution is cut up.
//
// Channels go in *blocks* that share their offsets. Images go in *slabs*: as many as make a few
// thousand pixels, numbered straight through, so that small images still fill the vectors.
#pragma once

#include "ops/conv/conv.h"
#include "runtime/threads.h"
#include "sampling/cpu/taps.h"
#include "simd/cpu/matrix_product.h"

enum {
    BLOCK_CHANNELS = 32,
    /// A block's channels times the kernel's points, unless that leaves less than a vector.
    BLOCK_DEPTH = 512,
    SLAB_PIXELS = 8192,
    COPY_TASK_PIXELS = 1024,
    ZERO_TASK_REALS = 1 << 15,
    /// Multiply-adds that repay handing work to another thread.
    THREAD_EFFORT = 1 << 19,
};

typedef struct conv_plan {
    const v4d_conv_problem *problem;
    int64_t points;                      ///< of the kernel
    int64_t in_pixels, out_pixels;       ///< of one image
    int64_t group_inputs, group_outputs; ///< channels
    int64_t shared_channels;             ///< of one offset group
    int64_t block_channels, blocks_per_offset_group, blocks;
    int64_t row_length;      ///< block_channels, padded to whole vectors
    int64_t padded_channels; ///< of all blocks together
    int64_t slab_images;
    int64_t most_workers;
} conv_plan;

typedef struct channel_block {
    int64_t index, offset_group;
    int64_t first, count;
    int64_t padded_first, length; ///< the same, with every block padded to whole vectors
} channel_block;

typedef struct slab {
    int64_t image, images;
} slab;

static conv_plan plan_conv(const v4d_conv_problem *problem) {
    conv_plan plan = {
        .problem = problem,
        .points = problem->kernel[0] * problem->kernel[1],
        .in_pixels = problem->in_size[0] * problem->in_size[1],
        .out_pixels = problem->out_size[0] * problem->out_size[1],
        .group_inputs = problem->channels / problem->groups,
        .group_outputs = problem->out_channels / problem->groups,
        .shared_channels = problem->channels / problem->offset_groups,
    };
    int64_t fitting = v4d_max(BLOCK_DEPTH / plan.points / LANES, 1) * LANES;
    plan.block_channels =
        v4d_max(v4d_min(v4d_min(fitting, BLOCK_CHANNELS), plan.shared_channels), 1);
    plan.blocks_per_offset_group = v4d_divide_up(plan.shared_channels, plan.block_channels);
    plan.blocks = plan.blocks_per_offset_group * problem->offset_groups;
    plan.row_length = v4d_round_up(plan.block_channels, LANES);
    plan.padded_channels = problem->offset_groups * v4d_round_up(plan.shared_channels, LANES);
    int64_t images = SLAB_PIXELS / v4d_max(plan.in_pixels, plan.out_pixels);
    plan.slab_images = v4d_max(v4d_min(images, problem->batch), 1);
    // A sample costs about as much as 16 multiply-adds.
    double effort = (double)(plan.slab_images * plan.out_pixels) * (double)plan.points *
                    (double)plan.padded_channels * (double)(plan.group_outputs + 16);
    plan.most_workers = (int64_t)fmin(effort / THREAD_EFFORT, INT32_MAX);
    return plan;
}

/// No step of the call uses more workers than v4d_workers(call, plan->most_workers).
static void run_step(const v4d_call *call, const conv_plan *plan, int64_t tasks, v4d_task *run,
                     const void *job) {
    v4d_parallel_for(call, v4d_workers(call, v4d_min(tasks, plan->most_workers)), tasks, run, job);
}

V4D_INLINE channel_block block_at(const conv_plan *plan, int64_t index) {
    int64_t offset_group = index / plan->blocks_per_offset_group;
    int64_t skipped = index % plan->blocks_per_offset_group * plan->block_channels;
    int64_t count = v4d_min(plan->block_channels, plan->shared_channels - skipped);
    return (channel_block){
        .index = index,
        .offset_group = offset_group,
        .first = offset_group * plan->shared_channels + skipped,
        .count = count,
        .padded_first = offset_group * v4d_round_up(plan->shared_channels, LANES) + skipped,
        .length = v4d_round_up(count, LANES),
    };
}

/// The channels that a block and a group have in common. Kernel point i of channel c is at depth
/// c * points + i, as in a dense weight.
typedef struct block_part {
    int64_t group, first, count;
    int64_t depth_in_block, depth;
} block_part;

/// Steps through a block's parts, from a zeroed one.
V4D_INLINE bool next_part(const conv_plan *plan, channel_block block, block_part *part) {
    part->group = part->count ? part->group + 1 : block.first / plan->group_inputs;
    part->first = part->count ? part->first + part->count : block.first;
    part->count =
        v4d_min(block.first + block.count, (part->group + 1) * plan->group_inputs) - part->first;
    part->depth_in_block = (part->first - block.first) * plan->points;
    part->depth = part->count * plan->points;
    return part->count > 0;
}

V4D_INLINE bool next_slab(const conv_plan *plan, slab *images) {
    images->image += images->images;
    images->images = v4d_min(plan->slab_images, plan->problem->batch - images->image);
    return images->images > 0;
}
