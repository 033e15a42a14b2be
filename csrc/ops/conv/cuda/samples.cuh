// Convolution's sampling kernels. A team (see taps.cuh) handles one output pixel and offset group.
// The column buffer has the shape (pixels, groups, kernel points, channels per group).
#pragma once

#include "ops/conv/cuda/transfer.cuh"
#include "sampling/cuda/tap_gradients.cuh"

namespace {

struct OutputPixel {
    int64_t row; ///< in the column buffer
    int64_t image, y, x, offset_group;
    bool exists; ///< false for a team past the last pixel, which only joins in the warp's shuffles
};

struct Sampling {
    v4d_conv_problem p;
    int64_t points, group_channels, offset_group_size;
    int team_size = 0;
    /// The current sub-batch of the input, and of its gradient (`sums`), in channels-last layout.
    int64_t first_image = 0;
    real *input = nullptr, *sums = nullptr;
    /// The current chunk of output pixels.
    PixelRange pixels = {};
    real *columns = nullptr;

    [[nodiscard]] __host__ __device__ int64_t pixel_blocks() const {
        return v4d_divide_up(pixels.count, SAMPLING_THREADS / team_size);
    }

    [[nodiscard]] __host__ __device__ int64_t tasks() const {
        return pixel_blocks() * p.offset_groups;
    }

    [[nodiscard]] __device__ OutputPixel pixel_of(int64_t task, const Team &team) const {
        const int64_t wanted =
            task / p.offset_groups * (SAMPLING_THREADS / team_size) + team.number;
        const int64_t row = v4d_min(wanted, pixels.count - 1);
        const int64_t line = (pixels.first + row) / p.out_size[1];
        const int64_t x = (pixels.first + row) % p.out_size[1];
        const int64_t group = task % p.offset_groups;
        return {row, line / p.out_size[0], line % p.out_size[0], x, group, row == wanted};
    }

    /// The pixel's element in channel `plane` of the offset, the mask or one of their gradients.
    static __device__ char *element(const v4d_view &view, const OutputPixel &out, int64_t plane) {
        return view.data + out.image * view.strides[0] + plane * view.strides[1] +
               out.y * view.strides[2] + out.x * view.strides[3];
    }

    [[nodiscard]] __device__ __forceinline__ Sample locate(const OutputPixel &out,
                                                           int64_t point) const {
        if (!out.exists || point >= points) {
            return Sample::none();
        }
        const int64_t plane = out.offset_group * points + point;
        const real dy = read_real(element(p.offset, out, 2 * plane), p.offset.dtype);
        const real dx = read_real(element(p.offset, out, 2 * plane + 1), p.offset.dtype);
        const real mask = p.mask.data ? read_real(element(p.mask, out, plane), p.mask.dtype) : 1;
        const int64_t down = point / p.kernel[1];
        const auto y = static_cast<real>(out.y * p.stride[0] - p.padding[0] + down * p.dilation[0]);
        const auto x = static_cast<real>(out.x * p.stride[1] - p.padding[1] +
                                         (point - down * p.kernel[1]) * p.dilation[1]);
        const auto height = static_cast<real>(p.in_size[0]);
        const auto width = static_cast<real>(p.in_size[1]);
        return Sample::at(v4d_locate_offset(x, dx, width), v4d_locate_offset(y, dy, height), width,
                          height, 0, mask);
    }

    /// The index in `input` or `sums` of a channel of the offset group, at the image's first pixel.
    [[nodiscard]] __device__ int64_t input_index(const OutputPixel &out, int64_t channel) const {
        return (out.image - first_image) * p.in_size[0] * p.in_size[1] * p.channels +
               out.offset_group * offset_group_size + channel;
    }

    template <v4d_dtype DTYPE>
    [[nodiscard]] __device__ Rows<DTYPE> rows_of(const OutputPixel &out, int64_t channel) const {
        const bool active = out.exists && channel < offset_group_size;
        return {reinterpret_cast<const char *>(input + input_index(out, active ? channel : 0)),
                p.channels * static_cast<int64_t>(sizeof(real)), REAL_DTYPE, active};
    }

    /// That channel's address in the column buffer, at point 0. `channel` is clamped to the last.
    [[nodiscard]] __device__ real *column_of(const OutputPixel &out, int64_t channel) const {
        channel = out.offset_group * offset_group_size + v4d_min(channel, offset_group_size - 1);
        return columns + out.row * p.channels * points +
               channel / group_channels * group_channels * (points - 1) + channel;
    }
};

template <v4d_dtype DTYPE>
__global__ void __launch_bounds__(SAMPLING_THREADS, FORWARD_BLOCKS) sample_columns(Sampling job) {
    constexpr int64_t COUNT = Channels<DTYPE>::COUNT;
    const Team team(job.team_size);
    for (const int64_t task : block_tasks(job.tasks())) {
        const OutputPixel pixel = job.pixel_of(task, team);
        for (int64_t first = 0; first < job.points; first += team.size) {
            const Taps *team_taps = team.exchange(job.locate(pixel, first + team.lane).taps);
            const int count = pixel.exists ? team.round_size(first, job.points) : 0;
            for (const int64_t channel :
                 Steps{team.lane * COUNT, team.size * COUNT, job.offset_group_size}) {
                const auto rows = job.rows_of<DTYPE>(pixel, channel);
                real *column = job.column_of(pixel, channel) + first * job.group_channels;
#pragma unroll 3
                for (int k = 0; k < count; k++) {
                    const Taps taps = team_taps[k];
                    Channels<DTYPE> sum{};
                    rows.gather(taps, sum);
                    sum.store(column + k * job.group_channels, REAL_DTYPE);
                }
            }
        }
    }
}

/// Backpropagates the team's channels from `base` on through one round of kernel points.
template <v4d_dtype DTYPE>
__device__ __forceinline__ void
backprop_points(const Sampling &job, const Team &team, const OutputPixel &pixel, int64_t base,
                int64_t first, const Taps *team_taps, real dots[V4D_TAPS]) {
    constexpr int64_t COUNT = Channels<DTYPE>::COUNT;
    const int count = team.round_size(first, job.points);
    const int64_t step = job.group_channels;
    if (job.p.grad_offset.data || job.p.grad_mask.data) {
        const auto rows = job.rows_of<DTYPE>(pixel, base + team.lane * COUNT);
        const real *column = job.column_of(pixel, base + team.lane * COUNT) + first * step;
        for (int k = 0; k < count; k++) {
            const Taps taps = team_taps[k];
            const auto gradient = Channels<DTYPE>::load(
                reinterpret_cast<const char *>(column + k * step), REAL_DTYPE, rows.active);
            add_dots(team, k, taps, rows, gradient, dots);
        }
    }
    if (job.sums) {
        const Scatter<DTYPE> scatter{
            job.sums + job.input_index(pixel, base), job.p.channels,
            static_cast<int>(v4d_min(team.size * COUNT, job.offset_group_size - base)), team};
        const real *columns[COUNT];
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
            columns[i] = job.column_of(pixel, base + scatter.channel(i)) + first * step;
        }
        for (int k = 0; k < count; k++) {
            const Taps taps = team_taps[k];
            Channels<DTYPE> gradient;
#pragma unroll
            for (int i = 0; i < COUNT; i++) {
                gradient.at[i] = columns[i][k * step];
            }
            scatter.add_to_taps(taps, gradient);
        }
    }
}

template <v4d_dtype DTYPE>
__global__ void __launch_bounds__(SAMPLING_THREADS, BACKWARD_BLOCKS)
    backprop_columns(Sampling job) {
    const Team team(job.team_size);
    const v4d_conv_problem &p = job.p;
    for (const int64_t task : block_tasks(job.tasks())) {
        const OutputPixel pixel = job.pixel_of(task, team);
        for (int64_t first = 0; first < job.points; first += team.size) {
            const Sample own = job.locate(pixel, first + team.lane);
            const Taps *team_taps = team.exchange(own.taps);
            real dots[V4D_TAPS] = {};
            for (int64_t base = 0; base < job.offset_group_size;
                 base += team.size * int64_t{Channels<DTYPE>::COUNT}) {
                backprop_points<DTYPE>(job, team, pixel, base, first, team_taps, dots);
            }
            const bool writes = pixel.exists && first + team.lane < job.points;
            const int64_t plane = pixel.offset_group * job.points + first + team.lane;
            const v4d_interpolation grad = own.gradients(dots);
            if (writes && p.grad_mask.data) {
                write_real(Sampling::element(p.grad_mask, pixel, plane), p.grad_mask.dtype,
                           grad.value);
            }
            if (writes && p.grad_offset.data) {
                write_real(Sampling::element(p.grad_offset, pixel, 2 * plane), p.grad_offset.dtype,
                           grad.d_dy);
                write_real(Sampling::element(p.grad_offset, pixel, 2 * plane + 1),
                           p.grad_offset.dtype, grad.d_dx);
            }
        }
    }
}

/// Fills the column buffer or, if `backward`, propagates its gradient to input, offset and mask.
inline void launch_sampling(Queue &queue, Sampling job, bool backward) {
    constexpr int COUNT = Channels<REAL_DTYPE>::COUNT;
    const bool aligned = job.group_channels % COUNT == 0 && job.offset_group_size % COUNT == 0;
    job.team_size = team_size_for(job.offset_group_size, aligned ? COUNT : 1);
    const auto sample = aligned ? sample_columns<REAL_DTYPE> : sample_columns<ANY_ROWS>;
    const auto backprop = aligned ? backprop_columns<REAL_DTYPE> : backprop_columns<ANY_ROWS>;
    queue.launch(backward ? backprop : sample, job.tasks(), SAMPLING_THREADS, job);
}

} // namespace
