// Deformable attention. An item is one query and head. A block has neighbouring queries of one
// head, which sample the same rows and so find them in L1.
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
    bool exists;
};

/// A sample, with the size of its level.
struct LevelSample {
    Sample sample;
    real width, height;
};

struct Attention {
    v4d_attention_problem p;
    const Level *levels;
    real *sums; ///< of value's gradient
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

    /// The item's place in a contiguous result.
    [[nodiscard]] __device__ int64_t index_of(Query q) const {
        return (q.image * p.queries + q.query) * p.heads + q.head;
    }

    [[nodiscard]] __device__ __forceinline__ LevelSample place(Query q, int64_t sample) const {
        if (!q.exists || sample >= samples) {
            return {Sample::none(), 0, 0};
        }
        const int64_t number = sample / p.points;
        const int64_t point = sample - number * p.points;
        const Level level = levels[number];
        if (!level.fits) {
            LevelSample spoilt{Sample::none(), NAN, NAN};
            spoilt.sample.taps.weights[0] = spoilt.sample.x = NAN;
            spoilt.sample.inside = true;
            return spoilt;
        }
        const auto item = [&](const v4d_view &view) {
            return view.data + q.image * view.strides[0] + q.query * view.strides[1] +
                   q.head * view.strides[2] + number * view.strides[3] + point * view.strides[4];
        };
        const real x = read_real(item(p.locations), p.locations.dtype);
        const real y = read_real(item(p.locations) + p.locations.strides[5], p.locations.dtype);
        const real weight = read_real(item(p.weights), p.weights.dtype);
        return {Sample::at(v4d_place(x, level.width), v4d_place(y, level.height), level.width,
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
        for (int64_t chunk = 0; chunk < job.p.channels; chunk += team.size * COUNT) {
            const int64_t channel = chunk + team.lane * COUNT;
            const auto rows = job.rows_of<DTYPE>(query, channel);
            Channels<DTYPE> sum{};
            for (int64_t first = 0; first < job.samples; first += team.size) {
                const Taps *shared = team.share(job.place(query, first + team.lane).sample.taps);
                const int batch = team.batch(first, job.samples);
#pragma unroll 2
                for (int member = 0; member < batch; member++) {
                    const Taps taps = shared[member];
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

/// Takes the gradient of one chunk of channels back through a batch of samples.
template <v4d_dtype DTYPE>
__device__ __forceinline__ void spread_chunk(const Attention &job, const Team &team, Query query,
                                             int64_t chunk, const Taps *shared, int batch,
                                             real dots[V4D_TAPS]) {
    constexpr int64_t COUNT = Channels<DTYPE>::COUNT;
    const v4d_attention_problem &p = job.p;
    const auto rows = job.rows_of<DTYPE>(query, chunk + team.lane * COUNT);
    const Spreader<DTYPE> spreader{
        job.sums + (query.image * p.pixels * p.heads + query.head) * p.channels + chunk,
        p.heads * p.channels, static_cast<int>(v4d_min(team.size * COUNT, p.channels - chunk)),
        team};
    Channels<DTYPE> loaded;
    Channels<DTYPE> spread;
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
        loaded.at[i] = job.gradient_at(query, chunk + team.lane * COUNT + i);
        spread.at[i] = job.gradient_at(query, chunk + spreader.channel(i));
    }
    for (int member = 0; member < batch; member++) {
        const Taps taps = shared[member];
        add_dots(team, member, taps, rows, loaded, dots);
        spreader.spread(taps, spread);
    }
}

template <v4d_dtype DTYPE>
__global__ void __launch_bounds__(SAMPLING_THREADS, BACKWARD_BLOCKS)
    attend_backward(Attention job) {
    const Team team(job.team_size);
    for (const int64_t task : block_tasks(job.tasks())) {
        const Query query = job.query_of(task, team);
        for (int64_t first = 0; first < job.samples; first += team.size) {
            const LevelSample own = job.place(query, first + team.lane);
            const Taps *shared = team.share(own.sample.taps);
            real dots[V4D_TAPS] = {};
            for (int64_t chunk = 0; chunk < job.p.channels;
                 chunk += team.size * int64_t{Channels<DTYPE>::COUNT}) {
                spread_chunk<DTYPE>(job, team, query, chunk, shared, team.batch(first, job.samples),
                                    dots);
            }
            if (query.exists && first + team.lane < job.samples) {
                const int64_t index = job.index_of(query) * job.samples + first + team.lane;
                const v4d_interpolation slopes = own.sample.slopes(dots);
                write_element(job.p.grad_weights, index, slopes.value);
                write_element(job.p.grad_locations, 2 * index, own.width * slopes.along_x);
                write_element(job.p.grad_locations, 2 * index + 1, own.height * slopes.along_y);
            }
        }
    }
}

/// Whether value's rows, and those of a contiguous result, come in aligned pieces of 16 bytes.
inline bool has_wide_rows(const v4d_attention_problem &p, const void *result) {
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
        has_wide_rows(p, p.grad_value.data ? static_cast<void *>(sums) : p.output.data)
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
        launch_attention(queue, p, queue_levels(queue, p), nullptr);
        return;
    }
    const Sums sums = Sums::take(queue, p.grad_value, p.batch * p.pixels * p.heads * p.channels);
    const Level *levels = queue_levels(queue, p);
    queue.zero(sums.data, sums.count);
    launch_attention(queue, p, levels, sums.data);
    store_sums(queue, sums, p.grad_value);
}

} // namespace
