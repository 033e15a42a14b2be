// How a convolution is divided. A "point" is one position in the kernel.
//   block      up to BLOCK_CHANNELS input channels of one offset group, which use the same offsets
//   sub-batch  enough images for a few thousand pixels. Pixels are numbered consecutively across
//              its images, so that small images still fill the vectors.
#pragma once

#include "ops/conv/conv.h"
#include "runtime/threads.h"
#include "sampling/cpu/taps.h"
#include "simd/cpu/matrix_product.h"

enum {
    BLOCK_CHANNELS = 32,
    /// The limit on a block's channels times the kernel's points. A block may always fill a vector.
    BLOCK_DEPTH = 512,
    SUB_BATCH_PIXELS = 8192,
    COPY_TASK_PIXELS = 1024,
    ZERO_TASK_REALS = 1 << 15,
    /// The number of multiply-adds that makes another thread worthwhile.
    WORK_PER_THREAD = 1 << 19,
};

typedef struct conv_plan {
    const v4d_conv_problem *problem;
    int64_t points;
    int64_t in_pixels, out_pixels;       ///< per image
    int64_t group_inputs, group_outputs; ///< channels per group
    int64_t offset_group_size;           ///< channels per offset group
    int64_t block_channels, blocks_per_offset_group, blocks;
    int64_t row_length;      ///< block_channels, padded to whole vectors
    int64_t padded_channels; ///< the padded channels of all blocks
    int64_t sub_batch;       ///< images per sub-batch
    int64_t max_workers;
} conv_plan;

typedef struct channel_block {
    int64_t index, offset_group;
    int64_t first, count;
    int64_t padded_first, length; ///< `first` and `count`, with blocks padded to whole vectors
} channel_block;

typedef struct image_range {
    int64_t image, images;
} image_range;

static conv_plan plan_conv(const v4d_conv_problem *problem) {
    conv_plan plan = {
        .problem = problem,
        .points = problem->kernel[0] * problem->kernel[1],
        .in_pixels = problem->in_size[0] * problem->in_size[1],
        .out_pixels = problem->out_size[0] * problem->out_size[1],
        .group_inputs = problem->channels / problem->groups,
        .group_outputs = problem->out_channels / problem->groups,
        .offset_group_size = problem->channels / problem->offset_groups,
    };
    int64_t fitting = v4d_max(BLOCK_DEPTH / plan.points / LANES, 1) * LANES;
    plan.block_channels =
        v4d_max(v4d_min(v4d_min(fitting, BLOCK_CHANNELS), plan.offset_group_size), 1);
    plan.blocks_per_offset_group = v4d_divide_up(plan.offset_group_size, plan.block_channels);
    plan.blocks = plan.blocks_per_offset_group * problem->offset_groups;
    plan.row_length = v4d_round_up(plan.block_channels, LANES);
    plan.padded_channels = problem->offset_groups * v4d_round_up(plan.offset_group_size, LANES);
    int64_t images = SUB_BATCH_PIXELS / v4d_max(plan.in_pixels, plan.out_pixels);
    plan.sub_batch = v4d_max(v4d_min(images, problem->batch), 1);
    // A sample costs about as much as 16 multiply-adds.
    double work = (double)(plan.sub_batch * plan.out_pixels) * (double)plan.points *
                  (double)plan.padded_channels * (double)(plan.group_outputs + 16);
    plan.max_workers = (int64_t)fmin(work / WORK_PER_THREAD, INT32_MAX);
    return plan;
}

/// Runs one parallel step, on at most v4d_workers(call, plan->max_workers) workers.
static void run_step(const v4d_call *call, const conv_plan *plan, int64_t tasks, v4d_task *run,
                     const void *job) {
    v4d_parallel_for(call, v4d_workers(call, v4d_min(tasks, plan->max_workers)), tasks, run, job);
}

V4D_INLINE channel_block block_at(const conv_plan *plan, int64_t index) {
    int64_t offset_group = index / plan->blocks_per_offset_group;
    int64_t skipped = index % plan->blocks_per_offset_group * plan->block_channels;
    int64_t count = v4d_min(plan->block_channels, plan->offset_group_size - skipped);
    return (channel_block){
        .index = index,
        .offset_group = offset_group,
        .first = offset_group * plan->offset_group_size + skipped,
        .count = count,
        .padded_first = offset_group * v4d_round_up(plan->offset_group_size, LANES) + skipped,
        .length = v4d_round_up(count, LANES),
    };
}

/// The channels of a block that belong to one group. "Depth" is the axis that the forward product
/// sums over. Point i of channel c is at depth c * points + i, as in a contiguous weight tensor.
typedef struct group_slice {
    int64_t group, first, count;
    int64_t depth_in_block, depth;
} group_slice;

/// Advances to the block's next slice. Start with a zeroed slice.
V4D_INLINE bool next_slice(const conv_plan *plan, channel_block block, group_slice *slice) {
    slice->group = slice->count ? slice->group + 1 : block.first / plan->group_inputs;
    slice->first = slice->count ? slice->first + slice->count : block.first;
    slice->count =
        v4d_min(block.first + block.count, (slice->group + 1) * plan->group_inputs) - slice->first;
    slice->depth_in_block = (slice->first - block.first) * plan->points;
    slice->depth = slice->count * plan->points;
    return slice->count > 0;
}

V4D_INLINE bool next_sub_batch(const conv_plan *plan, image_range *images) {
    images->image += images->images;
    images->images = v4d_min(plan->sub_batch, plan->problem->batch - images->image);
    return images->images > 0;
}
