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
    lane_int image, query, head;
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
    int team_size = 0;
    lane_int query_blocks = 0;
    lane_int queries = narrow(p.queries);
    lane_int heads = narrow(p.heads);
    lane_int channels = narrow(p.channels);
    lane_int points = narrow(p.points);
    lane_int samples = narrow(p.level_count * p.points);

    [[nodiscard]] __host__ __device__ int64_t tasks() const {
        return p.batch * query_blocks * heads;
    }

    [[nodiscard]] __device__ Query query_of(lane_int task, const Team &team) const {
        const lane_int block = task / heads;
        const lane_int query = block % query_blocks * (SAMPLING_THREADS / team_size) + team.number;
        const bool exists = query < queries;
        return {block / query_blocks, exists ? query : 0, task % heads, exists};
    }

    /// The index of a query and head in a contiguous tensor of (batch, queries, heads, ...).
    [[nodiscard]] __device__ lane_int index_of(Query q) const {
        return (q.image * queries + q.query) * heads + q.head;
    }

    [[nodiscard]] __device__ __forceinline__ LevelSample locate(Query q, lane_int sample) const {
        if (!q.exists || sample >= samples) {
            return {Sample::none(), 0, 0};
        }
        const lane_int number = sample / points;
        const lane_int point = sample - number * points;
        const Level level = levels[number];
        if (!level.fits) {
            LevelSample invalid{Sample::none(), NAN, NAN};
            invalid.sample.taps.weights[0] = invalid.sample.x = NAN;
            invalid.sample.inside = true;
            return invalid;
        }
        const auto element = [&](const v4d_view &view) {
            return view.data + q.image * view.strides[0] + wide_product(q.query, view.strides[1]) +
                   wide_product(q.head, view.strides[2]) + wide_product(number, view.strides[3]) +
                   wide_product(point, view.strides[4]);
        };
        const real x = read_real(element(p.locations), p.locations.dtype);
        const real y = read_real(element(p.locations) + p.locations.strides[5], p.locations.dtype);
        const real weight = read_real(element(p.weights), p.weights.dtype);
        return {Sample::at(v4d_locate(x, level.width), v4d_locate(y, level.height), level.width,
                           level.height, level.start, weight),
                level.width, level.height};
    }

    template <v4d_dtype DTYPE>
    [[nodiscard]] __device__ Rows<DTYPE> rows_of(Query q, lane_int channel) const {
        const v4d_view &value = p.value;
        const bool active = q.exists && channel < channels;
        return {value.data + q.image * value.strides[0] + wide_product(q.head, value.strides[2]) +
                    wide_product(active ? channel : 0, value.strides[3]),
                value.strides[1], value.dtype, active};
    }

    [[nodiscard]] __device__ real gradient_at(Query q, lane_int channel) const {
        const v4d_view &grad = p.output;
        const int64_t at = q.image * grad.strides[0] + wide_product(q.query, grad.strides[1]) +
                           wide_product(q.head * channels + channel, grad.strides[2]);
        return channel < channels ? read_real(grad.data + at, grad.dtype) : 0;
    }
};

template <v4d_dtype DTYPE>
__global__ void __launch_bounds__(SAMPLING_THREADS, FORWARD_BLOCKS) attend(Attention job) {
    constexpr lane_int COUNT = Channels<DTYPE>::COUNT;
    const Team team(job.team_size);
    for (const int64_t task : block_tasks(job.tasks())) {
        const Query query = job.query_of(narrow(task), team);
        for (lane_int base = 0; base < job.channels; base += team.size * COUNT) {
            const lane_int channel = base + team.lane * COUNT;
            const auto rows = job.rows_of<DTYPE>(query, channel);
            Channels<DTYPE> sum{};
            for (lane_int first = 0; first < job.samples; first += team.size) {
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
                              (wide_product(job.index_of(query), job.channels) + channel) *
                                  output.item_bytes,
                          output.dtype);
            }
        }
    }
}

/// Backpropagates one round of `count` samples, for the team's channels that start at `base`.
template <v4d_dtype DTYPE>
__device__ __forceinline__ void backprop_channels(const Attention &job, const Team &team,
                                                  Query query, lane_int base, const Taps *team_taps,
                                                  int count, real dots[V4D_TAPS]) {
    constexpr lane_int COUNT = Channels<DTYPE>::COUNT;
    const v4d_attention_problem &p = job.p;
    const auto rows = job.rows_of<DTYPE>(query, base + team.lane * COUNT);
    const Scatter<DTYPE> scatter{
        job.sums + (query.image * p.pixels * p.heads + query.head) * p.channels + base,
        p.heads * p.channels, team.channels_covered(COUNT, job.channels - base), team};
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
        const Query query = job.query_of(narrow(task), team);
        for (lane_int first = 0; first < job.samples; first += team.size) {
            const LevelSample own = job.locate(query, first + team.lane);
            const Taps *team_taps = team.exchange(own.sample.taps);
            real dots[V4D_TAPS] = {};
            for (lane_int base = 0; base < job.channels;
                 base += team.size * Channels<DTYPE>::COUNT) {
                backprop_channels<DTYPE>(job, team, query, base, team_taps,
                                         team.round_size(first, job.samples), dots);
            }
            if (query.exists && first + team.lane < job.samples) {
                const int64_t index =
                    wide_product(job.index_of(query), job.samples) + first + team.lane;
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

inline void launch_attention(Queue &queue, const v4d_attention_problem &p, const Level *levels,
                             real *sums) {
    const bool aligned =
        has_aligned_rows(p, p.backward ? static_cast<void *>(sums) : p.output.data);
    with_row_dtype(aligned ? p.value.dtype : ANY_ROWS, [&](auto dtype) {
        constexpr v4d_dtype DTYPE = decltype(dtype)::value;
        Attention job{p, levels, sums, team_size_for(p.channels, Channels<DTYPE>::COUNT)};
        job.query_blocks = narrow(v4d_divide_up(p.queries, SAMPLING_THREADS / job.team_size));
        queue.launch(p.backward ? attend_backward<DTYPE> : attend<DTYPE>, job.tasks(),
                     SAMPLING_THREADS, job);
    });
}

inline void attention(v4d_call *call, const v4d_attention_problem &p) {
    if (refuses_earlier_misfit(call)) {
        return;
    }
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
