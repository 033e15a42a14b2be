// The CUDA kernels for boxes' corners and their gradients, with one box for each thread.
#include "ops/corners/corners.h"
#include "simd/cuda/real.cuh"

namespace {

#include "geometry/oriented_box.h"

constexpr int THREADS = 128;

/// Reads a box's `count` numbers, which the view holds in rows of `width`.
__device__ void read_numbers(const v4d_view &view, int64_t box, int count, int width, double *to) {
    const char *from = view.data + box * view.strides[0];
#pragma unroll 1
    for (int i = 0; i < count; i++) {
        to[i] =
            read_real(from + i / width * view.strides[1] + i % width * view.strides[2], view.dtype);
    }
}

__device__ void write_numbers(const v4d_view &view, int64_t box, int count, const double *from) {
#pragma unroll 1
    for (int i = 0; i < count; i++) {
        write_element(view, box * count + i, from[i]);
    }
}

__device__ v4d_oriented_box read_box(const v4d_corner_problem &p, int64_t box) {
    v4d_oriented_box result = {};
    double rotation[V4D_MAX_ROTATION_NUMBERS] = {};
    read_numbers(p.sizes, box, 3, 1, result.size);
    read_numbers(p.rotation, box, v4d_rotation_numbers(p.form), p.form == V4D_MATRIX ? 3 : 1,
                 rotation);
    if (v4d_rotation_numbers(p.form) == 1) {
        rotation[0] = v4d_wrap_yaw(rotation[0]);
    }
    v4d_orient_box(p.form, rotation, &result);
    return result;
}

__global__ void __launch_bounds__(THREADS) corners_forward(v4d_corner_problem p) {
    for (const int64_t box : grid_items(p.centers.shape[0])) {
        const v4d_oriented_box oriented = read_box(p, box);
        double centre[3];
        double numbers[V4D_CORNER_NUMBERS];
        read_numbers(p.centers, box, 3, 1, centre);
        v4d_place_corners(centre, &oriented, numbers);
        write_numbers(p.corners, box, V4D_CORNER_NUMBERS, numbers);
    }
}

__global__ void __launch_bounds__(THREADS) corners_backward(v4d_corner_problem p) {
    for (const int64_t box : grid_items(p.centers.shape[0])) {
        v4d_oriented_box oriented = read_box(p, box);
        double by_corner[V4D_CORNER_NUMBERS];
        read_numbers(p.corners, box, V4D_CORNER_NUMBERS, 3, by_corner);
        v4d_box_gradient by;
        v4d_gradient_of_corners(p.form, by_corner, &oriented, &by);
        write_numbers(p.grad_centers, box, 3, by.centre);
        write_numbers(p.grad_sizes, box, 3, by.size);
        write_numbers(p.grad_rotation, box, v4d_rotation_numbers(p.form), by.rotation);
    }
}

void run(v4d_call *call, const v4d_corner_problem &problem) {
    Queue(call).launch(problem.grad_centers.data ? corners_backward : corners_forward,
                       v4d_divide_up(problem.centers.shape[0], THREADS), THREADS, problem);
}

const Registration registration("corners", with_problem<v4d_corner_problem, run>);

} // namespace
