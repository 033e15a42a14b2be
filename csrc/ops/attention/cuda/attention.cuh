// Deformable attention. A team of threads (see sampling/cuda/taps.cuh) handles one query and head.
// A block has adjacent queries of one head, which tend to sample the same rows and find them in L1.
#pragma once

#include "ops/attention/cuda/levels.cuh"
#include "sampling/cuda/tap_gradients.cuh"
#include "simd/cuda/sums.cuh"

namespace v4d::cuda {
void attention_double(v4d_call *call, const v4d_attention_problem &problem);
} // namespace v4d::cuda

namespace {

struct Query {
    int64_t image, query, head;
    bool exists; ///< false for a team past the last query, which only joins in the warp's shuffles
};

struct LevelSample {
    Sample sample;
    real width, height;
};

struct Attention {
    v4d_attention_problem p;
    const Level *levels;
    real *sums; ///< accumulates the gradient of `value`
    int team_size;
    int64_t samples, query_blocks;

    [[nodiscard]] __host__ __device__ int64_t tasks() const {
        return p.batch * query_blocks * p.heads;
    }

    [[nodiscard]] __device__ Query query_of(int64_t task, const Team &team) const {
        const int64_t block = task / p.heads;
        const int64_t query = block % query_blocks * (SAMPLING_THREADS / team_size) + team.number;
        return {block / query_blocks, v4d_min(query, p.queries - 1), task % p.heads,
                query < p.queries};
    }

    /// The index of a query and head in a contiguous tensor of (batch, queries, heads, ...).
    [[nodiscard]] __device__ int64_t index_of(Query q) const {
        return (q.image * p.queries + q.query) * p.heads + q.head;
    }

    [[nodiscard]] __device__ __forceinline__ LevelSample locate(Query q, int64_t sample) const {
        if (!q.exists || sample >= samples) {
            return {Sample::none(), 0, 0};
        }
        const int64_t number = sample / p.points;
        const int64_t point = sample - number * p.points;
        const Level level = levels[number];
        if (!level.fits) {
            LevelSample invalid{Sample::none(), NAN, NAN};
            invalid.sample.taps.weights[0] = invalid.sample.x = NAN;
            invalid.sample.inside = true;
            return invalid;
        }
        const auto element = [&](const v4d_view &view) {
            return view.data + q.image * view.strides[0] + q.query * view.strides[1] +
                   q.head * view.strides[2] + number * view.strides[3] + point * view.strides[4];
        };
        const real x = read_real(element(p.locations), p.locations.dtype);
        const real y = read_real(element(p.locations) + p.locations.strides[5], p.locations.dtype);
        const real weight = read_real(element(p.weights), p.weights.dtype);
        return {Sample::at(v4d_locate(x, level.width), v4d_locate(y, level.height), level.width,
                           level.height, level.start, weight),
                level.width, level.height};
    }

    template <v4d_dtype DTYPE>
    [[nodiscard]] __device__ Rows<DTYPE> rows_of(Query q, int64_t channel) const {
        const v4d_view &value = p.value;
        const bool active = q.exists && channel < p.channels;
        return {value.data + q.image * value.strides[0] + q.head * value.strides[2] +
                    (active ? channel : 0) * value.strides[3],
                value.strides[1], value.dtype, active};
    }

    [[nodiscard]] __device__ real gradient_at(Query q, int64_t channel) const {
        const v4d_view &grad = p.output;
        const int64_t at = q.image * grad.strides[0] + q.query * grad.strides[1] +
                           (q.head * p.channels + channel) * grad.strides[2];
        return channel < p.channels ? read_real(grad.data + at, grad.dtype) : 0;
    }
};

template <v4d_dtype DTYPE>
__global__ void __launch_bounds__(SAMPLING_THREADS, FORWARD_BLOCKS) attend(Attention job) {
    constexpr int64_t COUNT = Channels<DTYPE>::COUNT;
    const Team team(job.team_size);
    for (const int64_t task : block_tasks(job.tasks())) {
        const Query query = job.query_of(task, team);
        for (int64_t base = 0; base < job.p.channels; base += team.size * COUNT) {
            const int64_t channel = base + team.lane * COUNT;
            const auto rows = job.rows_of<DTYPE>(query, channel);
            Channels<DTYPE> sum{};
            for (int64_t first = 0; first < job.samples; first += team.size) {
                const Taps *team_taps =
                    team.exchange(job.locate(query, first + team.lane).sample.taps);
                const int count = team.round_size(first, job.samples);
#pragma unroll 2
                for (int k = 0; k < count; k++) {
                    const Taps taps = team_taps[k];
                    rows.gather(taps, sum);
                }
            }
            if (rows.active) {
                const v4d_view &output = job.p.output;
                sum.store(output.data +
                              (job.index_of(query) * job.p.channels + channel) * output.item_bytes,
                          output.dtype);
            }
        }
    }
}

/// Backpropagates one round of `count` samples, for the team's channels that start at `base`.
template <v4d_dtype DTYPE>
__device__ __forceinline__ void backprop_channels(const Attention &job, const Team &team,
                                                  Query query, int64_t base, const Taps *team_taps,
                                                  int count, real dots[V4D_TAPS]) {
    constexpr int64_t COUNT = Channels<DTYPE>::COUNT;
    const v4d_attention_problem &p = job.p;
    const auto rows = job.rows_of<DTYPE>(query, base + team.lane * COUNT);
    const Scatter<DTYPE> scatter{
        job.sums + (query.image * p.pixels * p.heads + query.head) * p.channels + base,
        p.heads * p.channels, static_cast<int>(v4d_min(team.size * COUNT, p.channels - base)),
        team};
    Channels<DTYPE> loaded;
    Channels<DTYPE> scattered;
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
        loaded.at[i] = job.gradient_at(query, base + team.lane * COUNT + i);
        scattered.at[i] = job.gradient_at(query, base + scatter.channel(i));
    }
    for (int k = 0; k < count; k++) {
        const Taps taps = team_taps[k];
        add_dots(team, k, taps, rows, loaded, dots);
        scatter.add_to_taps(taps, scattered);
    }
}

template <v4d_dtype DTYPE>
__global__ void __launch_bounds__(SAMPLING_THREADS, BACKWARD_BLOCKS)
    attend_backward(Attention job) {
    const Team team(job.team_size);
    for (const int64_t task : block_tasks(job.tasks())) {
        const Query query = job.query_of(task, team);
        for (int64_t first = 0; first < job.samples; first += team.size) {
            const LevelSample own = job.locate(query, first + team.lane);
            const Taps *team_taps = team.exchange(own.sample.taps);
            real dots[V4D_TAPS] = {};
            for (int64_t base = 0; base < job.p.channels;
                 base += team.size * int64_t{Channels<DTYPE>::COUNT}) {
                backprop_channels<DTYPE>(job, team, query, base, team_taps,
                                         team.round_size(first, job.samples), dots);
            }
            if (query.exists && first + team.lane < job.samples) {
                const int64_t index = job.index_of(query) * job.samples + first + team.lane;
                const v4d_interpolation grad = own.sample.gradients(dots);
                write_element(job.p.grad_weights, index, grad.value);
                write_element(job.p.grad_locations, 2 * index, own.width * grad.d_dx);
                write_element(job.p.grad_locations, 2 * index + 1, own.height * grad.d_dy);
            }
        }
    }
}

/// Whether the rows of `value` and of a contiguous `result` consist of aligned 16-byte pieces.
inline bool has_aligned_rows(const v4d_attention_problem &p, const void *result) {
    const v4d_view &value = p.value;
    const int64_t steps =
        value.strides[0] | value.strides[1] | value.strides[2] | p.channels * value.item_bytes;
    const uintptr_t starts =
        reinterpret_cast<uintptr_t>(value.data) | reinterpret_cast<uintptr_t>(result);
    return value.strides[3] == value.item_bytes && steps % 16 == 0 && starts % 16 == 0;
}

template <v4d_dtype DTYPE> void launch_as(Queue &queue, Attention job) {
    job.team_size = team_size_for(job.p.channels, Channels<DTYPE>::COUNT);
    job.query_blocks = v4d_divide_up(job.p.queries, SAMPLING_THREADS / job.team_size);
    queue.launch(job.p.grad_value.data ? attend_backward<DTYPE> : attend<DTYPE>, job.tasks(),
                 SAMPLING_THREADS, job);
}

// NOLINTNEXTLINE(misc-const-correctness): it can't follow the queue through a chosen function.
inline void launch_attention(Queue &queue, const v4d_attention_problem &p, const Level *levels,
                             real *sums) {
    const Attention job{p, levels, sums, 0, p.level_count * p.points, 0};
    const v4d_dtype dtype =
        has_aligned_rows(p, p.grad_value.data ? static_cast<void *>(sums) : p.output.data)
            ? p.value.dtype
            : ANY_ROWS;
#ifdef V4D_SINGLE_PRECISION
    if (dtype == V4D_FLOAT16 || dtype == V4D_BFLOAT16) {
        (dtype == V4D_FLOAT16 ? launch_as<V4D_FLOAT16> : launch_as<V4D_BFLOAT16>)(queue, job);
        return;
    }
#endif
    (dtype == REAL_DTYPE ? launch_as<REAL_DTYPE> : launch_as<ANY_ROWS>)(queue, job);
}

inline void attention(v4d_call *call, const v4d_attention_problem &p) {
    Queue queue(call);
    if (!p.backward) {
        launch_attention(queue, p, build_level_table(queue, p), nullptr);
        return;
    }
    const Sums sums = Sums::take(queue, p.grad_value, p.batch * p.pixels * p.heads * p.channels);
    const Level *levels = build_level_table(queue, p);
    queue.zero(sums.data, sums.count);
    launch_attention(queue, p, levels, sums.data);
    store_sums(queue, sums, p.grad_value);
}

} // namespace
