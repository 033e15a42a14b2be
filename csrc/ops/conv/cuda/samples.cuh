// Convolution's sampling kernels. An item is one output pixel and offset group. The columns have a
// row for each pixel, of (groups, kernel points, channels of a group).
#pragma once

#include "ops/conv/cuda/transfer.cuh"
#include "sampling/cuda/tap_gradients.cuh"

namespace {

struct Site {
    int64_t row; ///< of the columns
    int64_t image, y, x, offset_group;
    bool exists;
};

struct Sampling {
    v4d_conv_problem p;
    int64_t points, group_channels, offset_channels;
    int team_size;
    /// Some images of the input, and of its gradient, as rows of channels.
    int64_t first_image;
    real *input, *sums;
    /// Some of those images' output pixels.
    Span pixels;
    real *columns;

    [[nodiscard]] __host__ __device__ int64_t pixel_blocks() const {
        return v4d_divide_up(pixels.count, SAMPLING_THREADS / team_size);
    }

    [[nodiscard]] __host__ __device__ int64_t tasks() const {
        return pixel_blocks() * p.offset_groups;
    }

    [[nodiscard]] __device__ Site site_of(int64_t task, const Team &team) const {
        const int64_t wanted =
            task / p.offset_groups * (SAMPLING_THREADS / team_size) + team.number;
        const int64_t row = v4d_min(wanted, pixels.count - 1);
        const int64_t line = (pixels.first + row) / p.out_size[1];
        return {row,
                line / p.out_size[0],
                line % p.out_size[0],
                (pixels.first + row) % p.out_size[1],
                task % p.offset_groups,
                row == wanted};
    }

    /// A site's element of a tensor on the output's grid.
    static __device__ char *element(const v4d_view &view, const Site &s, int64_t plane) {
        return view.data + s.image * view.strides[0] + plane * view.strides[1] +
               s.y * view.strides[2] + s.x * view.strides[3];
    }

    [[nodiscard]] __device__ __forceinline__ Sample place(const Site &s, int64_t point) const {
        if (!s.exists || point >= points) {
            return Sample::none();
        }
        const int64_t plane = s.offset_group * points + point;
        const real dy = read_real(element(p.offset, s, 2 * plane), p.offset.dtype);
        const real dx = read_real(element(p.offset, s, 2 * plane + 1), p.offset.dtype);
        const real mask = p.mask.data ? read_real(element(p.mask, s, plane), p.mask.dtype) : 1;
        const int64_t down = point / p.kernel[1];
        const auto y = static_cast<real>(s.y * p.stride[0] - p.padding[0] + down * p.dilation[0]);
        const auto x = static_cast<real>(s.x * p.stride[1] - p.padding[1] +
                                         (point - down * p.kernel[1]) * p.dilation[1]);
        const auto height = static_cast<real>(p.in_size[0]);
        const auto width = static_cast<real>(p.in_size[1]);
        return Sample::at(v4d_place_offset(x, dx, width), v4d_place_offset(y, dy, height), width,
                          height, 0, mask);
    }

    /// Where a channel of the site's offset group starts, in the input or its gradient.
    [[nodiscard]] __device__ int64_t in_images(const Site &s, int64_t channel) const {
        return (s.image - first_image) * p.in_size[0] * p.in_size[1] * p.channels +
               s.offset_group * offset_channels + channel;
    }

    template <v4d_dtype DTYPE>
    [[nodiscard]] __device__ Rows<DTYPE> rows_of(const Site &s, int64_t channel) const {
        const bool active = s.exists && channel < offset_channels;
        return {reinterpret_cast<const char *>(input + in_images(s, active ? channel : 0)),
                p.channels * static_cast<int64_t>(sizeof(real)), REAL_DTYPE, active};
    }

    /// The same in the columns, at kernel point 0. A channel past the last gives the last.
    [[nodiscard]] __device__ real *column_of(const Site &s, int64_t channel) const {
        channel = s.offset_group * offset_channels + v4d_min(channel, offset_channels - 1);
        return columns + s.row * p.channels * points +
               channel / group_channels * group_channels * (points - 1) + channel;
    }
};

template <v4d_dtype DTYPE>
__global__ void __launch_bounds__(SAMPLING_THREADS, FORWARD_BLOCKS) sample_columns(Sampling job) {
    constexpr int64_t COUNT = Channels<DTYPE>::COUNT;
    const Team team(job.team_size);
    for (const int64_t task : block_tasks(job.tasks())) {
        const Site site = job.site_of(task, team);
        for (int64_t first = 0; first < job.points; first += team.size) {
            const Taps *shared = team.share(job.place(site, first + team.lane).taps);
            const int batch = site.exists ? team.batch(first, job.points) : 0;
            for (const int64_t channel :
                 Steps{team.lane * COUNT, team.size * COUNT, job.offset_channels}) {
                const auto rows = job.rows_of<DTYPE>(site, channel);
                real *column = job.column_of(site, channel) + first * job.group_channels;
#pragma unroll 3
                for (int member = 0; member < batch; member++) {
                    const Taps taps = shared[member];
                    Channels<DTYPE> sum{};
                    rows.gather(taps, sum);
                    sum.store(column + member * job.group_channels, REAL_DTYPE);
                }
            }
        }
    }
}

/// Takes the columns' gradient, for one chunk of channels, back through a batch of kernel points.
template <v4d_dtype DTYPE>
__device__ __forceinline__ void spread_points(const Sampling &job, const Team &team,
                                              const Site &site, int64_t chunk, int64_t first,
                                              const Taps *shared, real dots[V4D_TAPS]) {
    constexpr int64_t COUNT = Channels<DTYPE>::COUNT;
    const int batch = team.batch(first, job.points);
    const int64_t step = job.group_channels;
    if (job.p.grad_offset.data || job.p.grad_mask.data) {
        const auto rows = job.rows_of<DTYPE>(site, chunk + team.lane * COUNT);
        const real *column = job.column_of(site, chunk + team.lane * COUNT) + first * step;
        for (int member = 0; member < batch; member++) {
            const Taps taps = shared[member];
            const auto gradient = Channels<DTYPE>::load(
                reinterpret_cast<const char *>(column + member * step), REAL_DTYPE, rows.active);
            add_dots(team, member, taps, rows, gradient, dots);
        }
    }
    if (job.sums) {
        const Spreader<DTYPE> spreader{
            job.sums + job.in_images(site, chunk), job.p.channels,
            static_cast<int>(v4d_min(team.size * COUNT, job.offset_channels - chunk)), team};
        const real *columns[COUNT];
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
            columns[i] = job.column_of(site, chunk + spreader.channel(i)) + first * step;
        }
        for (int member = 0; member < batch; member++) {
            const Taps taps = shared[member];
            Channels<DTYPE> gradient;
#pragma unroll
            for (int i = 0; i < COUNT; i++) {
                gradient.at[i] = columns[i][member * step];
            }
            spreader.spread(taps, gradient);
        }
    }
}

template <v4d_dtype DTYPE>
__global__ void __launch_bounds__(SAMPLING_THREADS, BACKWARD_BLOCKS) spread_columns(Sampling job) {
    const Team team(job.team_size);
    const v4d_conv_problem &p = job.p;
    for (const int64_t task : block_tasks(job.tasks())) {
        const Site site = job.site_of(task, team);
        for (int64_t first = 0; first < job.points; first += team.size) {
            const Sample own = job.place(site, first + team.lane);
            const Taps *shared = team.share(own.taps);
            real dots[V4D_TAPS] = {};
            for (int64_t chunk = 0; chunk < job.offset_channels;
                 chunk += team.size * int64_t{Channels<DTYPE>::COUNT}) {
                spread_points<DTYPE>(job, team, site, chunk, first, shared, dots);
            }
            const bool writes = site.exists && first + team.lane < job.points;
            const int64_t plane = site.offset_group * job.points + first + team.lane;
            const v4d_interpolation slopes = own.slopes(dots);
            if (writes && p.grad_mask.data) {
                write_real(Sampling::element(p.grad_mask, site, plane), p.grad_mask.dtype,
                           slopes.value);
            }
            if (writes && p.grad_offset.data) {
                write_real(Sampling::element(p.grad_offset, site, 2 * plane), p.grad_offset.dtype,
                           slopes.along_y);
                write_real(Sampling::element(p.grad_offset, site, 2 * plane + 1),
                           p.grad_offset.dtype, slopes.along_x);
            }
        }
    }
}

/// Fills the columns, or with `backward` takes their gradient to input, offset and mask.
inline void launch_sampling(Queue &queue, Sampling job, bool backward) {
    constexpr int COUNT = Channels<REAL_DTYPE>::COUNT;
    const bool wide = job.group_channels % COUNT == 0 && job.offset_channels % COUNT == 0;
    job.team_size = team_size_for(job.offset_channels, wide ? COUNT : 1);
    const auto sample = wide ? sample_columns<REAL_DTYPE> : sample_columns<ANY_ROWS>;
    const auto spread = wide ? spread_columns<REAL_DTYPE> : spread_columns<ANY_ROWS>;
    queue.launch(backward ? spread : sample, job.tasks(), SAMPLING_THREADS, job);
}

} // namespace
