// The forward and the backward pass. Each takes all of its scratch memory before it writes.
#pragma once

#include "ops/sparse_conv/cpu/weight_gradients.h"

static void run_forward(v4d_call *call, const v4d_sparse_conv_problem *p) {
    tile_job job = {.weight = p->weight, .targets = p->output};
    job.links = v4d_link_pairs(call, p, choose_tile_bits(call, p->output.shape[0]));
    job.sources = read_rows(call, &p->features, false);
    prepare_tiles(call, &job, &p->bias, p->pairs.shape[0]);
    if (!v4d_failed(call)) {
        run_tiles(call, &job);
    }
}

static v4d_view with_channels_swapped(v4d_view weight) {
    const v4d_view before = weight;
    for (int axis = 0; axis < 3; axis += 2) {
        weight.shape[axis] = before.shape[2 - axis];
        weight.strides[axis] = before.strides[2 - axis];
    }
    return weight;
}

static void run_backward(v4d_call *call, const v4d_sparse_conv_problem *p) {
    tile_job tiles = {.weight = with_channels_swapped(p->weight), .targets = p->grad_features};
    tiles.links = v4d_link_pairs(call, p, choose_tile_bits(call, p->features.shape[0]));
    tiles.sources = read_rows(call, &p->output, p->grad_bias.data != NULL);
    weight_job weights = {.problem = p, .gradients = tiles.sources};
    if (p->grad_features.data) {
        prepare_tiles(call, &tiles, NULL, p->pairs.shape[0]);
    }
    if (p->grad_weight.data) {
        prepare_weight_gradient(call, &weights);
    }
    if (v4d_failed(call)) {
        return;
    }
    if (p->grad_features.data) {
        run_tiles(call, &tiles);
    }
    if (p->grad_weight.data) {
        run_weight_gradient(call, &weights);
    }
    if (p->grad_bias.data) {
        const int64_t vectors = v4d_divide_up(p->output.shape[1], LANES);
        const int64_t worthwhile = p->output.shape[0] * p->output.shape[1] / NUMBERS_FOR_A_THREAD;
        v4d_parallel_for(call, v4d_workers(call, v4d_min(vectors, worthwhile)), vectors,
                         sum_bias_gradient, &weights);
    }
}

static void run_pass(v4d_call *call, const v4d_sparse_conv_problem *problem) {
    (problem->backward ? run_backward : run_forward)(call, problem);
}
