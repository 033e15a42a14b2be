// The passes over rows. One task owns each row that is written, and takes its members in order.
#pragma once

#include "ops/pooling/row_pass.h"
#include "runtime/integers.h"
#include "runtime/threads.h"
#include "simd/cpu/convert.h"

/// The channels that are handled at a time, and about how many numbers a task reads.
enum { BLOCK = 256, TASK_NUMBERS = 1 << 15 };

/// Members' rows are far apart, so each is prefetched this many members ahead.
enum { AHEAD = 24 };

typedef struct channel_range {
    int64_t first, count;
} channel_range;

typedef struct row_job {
    const v4d_pooling_problem *problem;
    int64_t channels, tasks;
} row_job;

V4D_INLINE bool is_whole_vectors(const v4d_view *view, int64_t channels) {
    return view->dtype == REAL_DTYPE && view->strides[1] == sizeof(real) && channels % LANES == 0;
}

/// The numbers of a row, followed by zeros up to a whole vector. They are copied only if need be.
V4D_INLINE const real *read_row(const v4d_view *view, int64_t row, channel_range range,
                                real buffer[BLOCK]) {
    const char *from = view->data + row * view->strides[0] + range.first * view->strides[1];
    if (is_whole_vectors(view, range.count)) {
        return (const real *)from;
    }
    v_store(buffer + (range.count - 1) / LANES * LANES, v_splat(0));
    load_reals(buffer, from, view->dtype, view->strides[1], range.count);
    return buffer;
}

V4D_INLINE void write_row(const v4d_view *view, int64_t row, channel_range range,
                          const real *from) {
    store_reals(view->data + (row * view->shape[1] + range.first) * view->item_bytes, view->dtype,
                from, range.count);
}

V4D_INLINE void fill_row(real *row, channel_range range, real value) {
    for (int64_t channel = 0; channel < range.count; channel += LANES) {
        v_store(row + channel, v_splat(value));
        // Keeps the compiler from turning this short loop into a slower call to memset.
        __asm__ volatile("");
    }
}

/// A NaN beats any number, so that it shows in the result.
V4D_INLINE vmask beats(vreal new, vreal best) {
    return ~(new <= best) & (v_abs(best) >= 0);
}

/// Finds each channel's maximum in a group that is not empty, and the first place that has it.
static void find_maxima(const v4d_view *rows, const v4d_groups *groups, int64_t group,
                        channel_range range, real *maxima, vint *places) {
    real buffer[BLOCK];
    const int64_t begin = groups->starts[group];
    fill_row(maxima, range, -INFINITY);
    for (int64_t place = begin; place < groups->starts[group + 1]; place++) {
        const real *row = read_row(rows, groups->members[place], range, buffer);
        for (int64_t channel = 0; channel < range.count; channel += LANES) {
            const vreal best = v_load(maxima + channel);
            const vmask better = beats(v_load(row + channel), best);
            const vint before =
                place == begin ? (lane_int)begin + (vint){0} : places[channel / LANES];
            v_store(maxima + channel, v_select(better, v_load(row + channel), best));
            places[channel / LANES] = (better & (lane_int)place) | (~better & before);
        }
    }
}

V4D_INLINE int64_t source_of(const v4d_pooling_problem *p, int64_t member) {
    return p->sources ? p->sources[member] : member;
}

V4D_INLINE void add_members(const v4d_pooling_problem *p, int64_t group, channel_range range,
                            real *sums) {
    real buffer[BLOCK];
    const v4d_groups groups = p->groups;
    const int64_t last = groups.starts[groups.count] - 1;
    fill_row(sums, range, 0);
    for (int64_t place = groups.starts[group]; place < groups.starts[group + 1]; place++) {
        const int64_t member = groups.members[place];
        const int64_t later =
            v4d_max(source_of(p, groups.members[v4d_min(place + AHEAD, last)]), 0);
        if (source_of(p, member) < 0) {
            continue;
        }
        prefetch_run(p->from.data + later * p->from.strides[0] + range.first * p->from.strides[1],
                     range.count * p->from.item_bytes);
        const real *row = read_row(&p->from, source_of(p, member), range, buffer);
        const vreal weight = v_splat(
            p->weights.data ? (real)v4d_read_float(p->weights.data +
                                                       p->weight_of[member] * p->weights.strides[0],
                                                   p->weights.dtype)
                            : 1);
        for (int64_t channel = 0; channel < range.count; channel += LANES) {
            v_store(sums + channel,
                    v_add_product(v_load(sums + channel), weight, v_load(row + channel)));
        }
    }
}

V4D_INLINE void divide_row(real *row, channel_range range, int64_t count) {
    for (int64_t channel = 0; channel < range.count; channel += LANES) {
        v_store(row + channel, v_load(row + channel) / (real)count);
    }
}

static void pool_group(const v4d_pooling_problem *p, int64_t group, channel_range range) {
    _Alignas(V4D_CACHE_LINE) real pooled[BLOCK];
    if (p->reduction == V4D_MAX) {
        vint places[BLOCK / LANES];
        find_maxima(&p->from, &p->groups, group, range, pooled, places);
    } else {
        add_members(p, group, range, pooled);
    }
    if (p->reduction == V4D_MEAN) {
        divide_row(pooled, range, p->groups.starts[group + 1] - p->groups.starts[group]);
    }
    write_row(&p->to, group, range, pooled);
}

static void spread_maxima(const v4d_pooling_problem *p, int64_t group, channel_range range) {
    real row[BLOCK];
    real buffer[BLOCK];
    vint places[BLOCK / LANES];
    find_maxima(&p->other, &p->groups, group, range, row, places);
    const real *gradient = read_row(&p->from, group, range, buffer);
    for (int64_t place = p->groups.starts[group]; place < p->groups.starts[group + 1]; place++) {
        for (int64_t channel = 0; channel < range.count; channel += LANES) {
            const vmask has_it = places[channel / LANES] == (lane_int)place;
            v_store(row + channel, v_select(has_it, v_load(gradient + channel), v_splat(0)));
        }
        write_row(&p->to, p->groups.members[place], range, row);
    }
}

/// Leaves out the members of maxima, which `spread_maxima` writes.
static void spread_to_member(const v4d_pooling_problem *p, int64_t member, channel_range range) {
    real buffer[BLOCK];
    const int64_t group = p->targets[member];
    const real *row = buffer;
    if (group < 0) {
        fill_row(buffer, range, 0);
    } else if (p->reduction == V4D_MAX) {
        return;
    } else {
        row = read_row(&p->from, group, range, buffer);
    }
    for (int64_t channel = 0; group >= 0 && p->reduction == V4D_MEAN && channel < range.count;
         channel += LANES) {
        const int64_t count = p->groups.starts[group + 1] - p->groups.starts[group];
        v_store(buffer + channel, v_load(row + channel) / (real)count);
    }
    write_row(&p->to, member, range, p->reduction == V4D_MEAN ? buffer : row);
}

static void multiply_member(const v4d_pooling_problem *p, int64_t member, channel_range range) {
    if (source_of(p, member) < 0) {
        return;
    }
    real buffers[2][BLOCK];
    const real *first = read_row(&p->from, source_of(p, member), range, buffers[0]);
    const real *second = read_row(&p->other, p->targets[member], range, buffers[1]);
    vreal sum = v_splat(0);
    for (int64_t channel = 0; channel < range.count; channel += LANES) {
        sum = v_add_product(sum, v_load(first + channel), v_load(second + channel));
    }
    V4D_UNROLL(4)
    for (int bits = LANES / 2; bits > 0; bits /= 2) {
        sum += v_swap_lanes(sum, bits);
    }
    p->products[member] += sum[0];
}

/// The first group of a task. Tasks have about equal numbers of members and groups together.
static int64_t first_group(const row_job *job, int64_t task) {
    const v4d_groups *groups = &job->problem->groups;
    const int64_t wanted = (groups->starts[groups->count] + groups->count) * task / job->tasks;
    int64_t low = 0;
    for (int64_t high = groups->count; low < high;) {
        const int64_t middle = (low + high) / 2;
        if (groups->starts[middle] + middle < wanted) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

V4D_INLINE void for_each_block(const row_job *job, int64_t begin, int64_t end,
                               void (*handle)(const v4d_pooling_problem *, int64_t,
                                              channel_range)) {
    for (int64_t row = begin; row < end; row++) {
        for (int64_t first = 0; first < job->channels; first += BLOCK) {
            handle(job->problem, row,
                   (channel_range){first, v4d_min(job->channels - first, BLOCK)});
        }
    }
}

static void run_task(const void *argument, int64_t task, int worker) {
    (void)worker;
    const row_job *job = argument;
    const v4d_pooling_problem *p = job->problem;
    const int64_t begin = p->members * task / job->tasks;
    const int64_t end = p->members * (task + 1) / job->tasks;
    if (p->pass == V4D_POOL_ROWS) {
        for_each_block(job, first_group(job, task), first_group(job, task + 1), pool_group);
    } else if (p->pass == V4D_MULTIPLY_ROWS) {
        memset(p->products + begin, 0, (size_t)(end - begin) * sizeof(double));
        for_each_block(job, begin, end, multiply_member);
    } else {
        for_each_block(job, begin, end, spread_to_member);
        if (p->reduction == V4D_MAX) {
            for_each_block(job, first_group(job, task), first_group(job, task + 1), spread_maxima);
        }
    }
}

/// Adds the members whose cells belong to this task, in their order, which is the order of memory.
static void run_adding_task(const void *argument, int64_t task, int worker) {
    (void)worker;
    const row_job *job = argument;
    const v4d_pooling_problem p = *job->problem;
    const int32_t begin = (int32_t)first_group(job, task);
    const int32_t end = (int32_t)first_group(job, task + 1);
    real *sums = (real *)p.to.data;
    memset(sums + begin * job->channels, 0, (size_t)((end - begin) * job->channels) * sizeof(real));
    for (int64_t member = 0; member < p.members; member++) {
        const int32_t later = p.targets[v4d_min(member + AHEAD, p.members - 1)];
        if (later >= begin && later < end) {
            prefetch_run(p.from.data + v4d_min(member + AHEAD, p.members - 1) * p.from.strides[0],
                         job->channels * (int64_t)sizeof(real));
        }
        if (p.targets[member] >= begin && p.targets[member] < end) {
            const real *row = (const real *)(p.from.data + member * p.from.strides[0]);
            real *sum = sums + p.targets[member] * job->channels;
            for (int64_t channel = 0; channel < job->channels; channel += LANES) {
                v_store(sum + channel, v_load(sum + channel) + v_load(row + channel));
            }
        }
    }
}

static void run_pass(const v4d_call *call, const v4d_pooling_problem *p) {
    const int64_t rows =
        p->pass == V4D_POOL_ROWS ? p->groups.starts[p->groups.count] + p->groups.count : p->members;
    const int64_t channels = p->from.shape[1];
    row_job job = {p, channels, 1 + rows / (1 + TASK_NUMBERS / (channels + LANES))};
    const int workers = v4d_workers(call, job.tasks);
    const bool streams = p->pass == V4D_POOL_ROWS && p->targets && !p->sources && rows > 0 &&
                         channels > 0 && is_whole_vectors(&p->from, channels);
    job.tasks = streams ? workers : job.tasks;
    v4d_parallel_for(call, workers, job.tasks, streams ? run_adding_task : run_task, &job);
}
