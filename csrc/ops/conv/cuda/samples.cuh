// Convolution's sampling kernels. A team (see taps.cuh) handles one output pixel and offset group.
// The column buffer has the shape (pixels, groups, kernel points, channels per group).
#pragma once

#include "ops/conv/cuda/transfer.cuh"
#include "sampling/cuda/tap_gradients.cuh"

namespace {

struct OutputPixel {
    lane_int row; ///< in the column buffer
    lane_int image, y, x, offset_group;
    bool exists; ///< false for a team past the last pixel, which only joins in the warp's shuffles
};

struct Sampling {
    v4d_conv_problem p;
    lane_int points = narrow(p.kernel[0] * p.kernel[1]);
    lane_int group_channels = narrow(p.channels / p.groups);
    lane_int offset_group_size = narrow(p.channels / p.offset_groups);
    int team_size = 0;
    /// The current sub-batch of the input, and of its gradient (`sums`), in channels-last layout.
    int64_t first_image = 0;
    Buffer input = {};
    real *sums = nullptr;
    /// The current chunk of output pixels.
    PixelRange pixels = {};
    /// Samples have the dtype of `input`, and their gradients have the working precision.
    char *columns = nullptr;

    [[nodiscard]] __host__ __device__ int64_t pixel_blocks() const {
        return v4d_divide_up(pixels.count, SAMPLING_THREADS / team_size);
    }

    [[nodiscard]] __host__ __device__ int64_t tasks() const {
        return pixel_blocks() * p.offset_groups;
    }

    [[nodiscard]] __device__ OutputPixel pixel_of(lane_int task, const Team &team) const {
        const lane_int groups = narrow(p.offset_groups);
        const lane_int wanted = task / groups * (SAMPLING_THREADS / team_size) + team.number;
        const bool exists = wanted < narrow(pixels.count);
        const lane_int row = exists ? wanted : 0;
        const lane_int pixel = narrow(pixels.first) + row;
        const lane_int height = narrow(p.out_size[0]);
        const lane_int line = pixel / narrow(p.out_size[1]);
        return {row,           line / height, line % height, pixel % narrow(p.out_size[1]),
                task % groups, exists};
    }

    /// The pixel's element in channel `plane` of the offset, the mask or one of their gradients.
    static __device__ char *element(const v4d_view &view, const OutputPixel &out, int64_t plane) {
        return view.data + out.image * view.strides[0] + plane * view.strides[1] +
               out.y * view.strides[2] + out.x * view.strides[3];
    }

    /// The row or column of the input that a kernel point reads if its offset is 0.
    [[nodiscard]] __device__ real origin(int axis, lane_int output, lane_int point) const {
        return static_cast<real>(output * narrow(p.stride[axis]) - narrow(p.padding[axis]) +
                                 point * narrow(p.dilation[axis]));
    }

    [[nodiscard]] __device__ __forceinline__ Sample locate(const OutputPixel &out,
                                                           lane_int point) const {
        if (!out.exists || point >= points) {
            return Sample::none();
        }
        const int64_t plane = out.offset_group * points + point;
        const real dy = read_real(element(p.offset, out, 2 * plane), p.offset.dtype);
        const real dx = read_real(element(p.offset, out, 2 * plane + 1), p.offset.dtype);
        const real mask = p.mask.data ? read_real(element(p.mask, out, plane), p.mask.dtype) : 1;
        const real y = origin(0, out.y, point / narrow(p.kernel[1]));
        const real x = origin(1, out.x, point % narrow(p.kernel[1]));
        const auto height = static_cast<real>(p.in_size[0]);
        const auto width = static_cast<real>(p.in_size[1]);
        return Sample::at(v4d_locate_offset(x, dx, width), v4d_locate_offset(y, dy, height), width,
                          height, 0, mask);
    }

    /// The index in `input` or `sums` of a channel of the offset group, at the image's first pixel.
    [[nodiscard]] __device__ int64_t input_index(const OutputPixel &out, lane_int channel) const {
        return (out.image - first_image) * p.in_size[0] * p.in_size[1] * p.channels +
               (out.offset_group * offset_group_size + channel);
    }

    template <v4d_dtype DTYPE>
    [[nodiscard]] __device__ Rows<DTYPE> rows_of(const OutputPixel &out, lane_int channel) const {
        const bool active = out.exists && channel < offset_group_size;
        return {input.at(input_index(out, active ? channel : 0)), p.channels * input.item_bytes(),
                input.dtype, active};
    }

    /// The index in the column buffer at which the pixel's row starts.
    [[nodiscard]] __device__ int64_t row_start(const OutputPixel &out) const {
        return wide_product(out.row, p.channels * points);
    }

    /// The index in that row of a channel at a kernel point. `channel` is clamped to the last.
    [[nodiscard]] __device__ lane_int column_of(const OutputPixel &out, lane_int channel,
                                                lane_int point) const {
        channel = out.offset_group * offset_group_size +
                  (channel < offset_group_size ? channel : offset_group_size - 1);
        return (channel / group_channels * (points - 1) + point) * group_channels + channel;
    }
};

template <v4d_dtype DTYPE>
__global__ void __launch_bounds__(SAMPLING_THREADS, FORWARD_BLOCKS) sample_columns(Sampling job) {
    constexpr lane_int COUNT = Channels<DTYPE>::COUNT;
    const Team team(job.team_size);
    const Buffer columns{job.columns, DTYPE == ANY_ROWS ? job.input.dtype : DTYPE};
    const lane_int step = job.group_channels * columns.item_bytes();
    for (const int64_t task : block_tasks(job.tasks())) {
        const OutputPixel pixel = job.pixel_of(narrow(task), team);
        for (lane_int first = 0; first < job.points; first += team.size) {
            const Taps *team_taps = team.exchange(job.locate(pixel, first + team.lane).taps);
            const int count = pixel.exists ? team.round_size(first, job.points) : 0;
            for (lane_int channel = team.lane * COUNT; channel < job.offset_group_size;
                 channel += team.size * COUNT) {
                const auto rows = job.rows_of<DTYPE>(pixel, channel);
                char *column =
                    columns.at(job.row_start(pixel) + job.column_of(pixel, channel, first));
#pragma unroll COUNT> 4 ? 1 : 3
                for (int k = 0; k < count; k++) {
                    const Taps taps = team_taps[k];
                    Channels<DTYPE> sum{};
                    rows.gather(taps, sum);
                    sum.store(column + wide_product(k, step), columns.dtype);
                }
            }
        }
    }
}

/// Backpropagates the team's channels from `base` on through one round of kernel points.
template <v4d_dtype DTYPE>
__device__ __forceinline__ void
backprop_points(const Sampling &job, const Team &team, const OutputPixel &pixel, lane_int base,
                lane_int first, const Taps *team_taps, real dots[V4D_TAPS]) {
    constexpr lane_int COUNT = Channels<DTYPE>::COUNT;
    const int count = team.round_size(first, job.points);
    const real *row = reinterpret_cast<const real *>(job.columns) + job.row_start(pixel);
    if (job.p.grad_offset.data || job.p.grad_mask.data) {
        const lane_int channel = base + team.lane * COUNT;
        const auto rows = job.rows_of<DTYPE>(pixel, channel);
        const lane_int column = job.column_of(pixel, channel, first);
        for (int k = 0; k < count; k++) {
            const Taps taps = team_taps[k];
            const auto gradient =
                Channels<DTYPE>::load_reals(row + (column + k * job.group_channels), rows.active);
            add_dots(team, k, taps, rows, gradient, dots);
        }
    }
    if (job.sums) {
        const Scatter<DTYPE> scatter{job.sums + job.input_index(pixel, base), job.p.channels,
                                     team.channels_covered(COUNT, job.offset_group_size - base),
                                     team};
        lane_int columns[COUNT];
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
            columns[i] = job.column_of(pixel, base + scatter.channel(i), first);
        }
        for (int k = 0; k < count; k++) {
            const Taps taps = team_taps[k];
            Channels<DTYPE> gradient;
#pragma unroll
            for (int i = 0; i < COUNT; i++) {
                gradient.at[i] = row[columns[i] + k * job.group_channels];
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
        const OutputPixel pixel = job.pixel_of(narrow(task), team);
        for (lane_int first = 0; first < job.points; first += team.size) {
            const Sample own = job.locate(pixel, first + team.lane);
            const Taps *team_taps = team.exchange(own.taps);
            real dots[V4D_TAPS] = {};
            for (lane_int base = 0; base < job.offset_group_size;
                 base += team.size * Channels<DTYPE>::COUNT) {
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
    const int count = 16 / job.input.item_bytes();
    const bool aligned = job.group_channels % count == 0 && job.offset_group_size % count == 0;
    job.team_size = team_size_for(job.offset_group_size, aligned ? count : 1);
    with_row_dtype(aligned ? job.input.dtype : ANY_ROWS, [&](auto dtype) {
        constexpr v4d_dtype DTYPE = decltype(dtype)::value;
        queue.launch(backward ? backprop_columns<DTYPE> : sample_columns<DTYPE>, job.tasks(),
                     SAMPLING_THREADS, job);
    });
}

} // namespace
