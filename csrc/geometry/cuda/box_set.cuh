// Boxes prepared once for use in many pairs. Each operator is a template on a `BoxType` that has:
//   AXES                      the number of axes of its bounds
//   NUMBERS, Record           the most numbers that a box has, and the type of a prepared box
//   HAS_HULLS                 whether `measure` can leave a pair to `measure_hulls`
//   prepare(source, record)   fills the record and returns the bounds
//   measure(a, b, mode)       returns an Overlap, for boxes whose bounds intersect
//   differentiate(a, b, mode, ios, grad_result, gradients), for an IoS other than 0
//   measure_hulls and differentiate_hulls, if HAS_HULLS: the same, without `ios`
// These functions add to `gradients` and don't overwrite it.
#pragma once

#include "geometry/box_format.h"
#include "geometry/cuda/ranking.cuh"
#include "geometry/leading_axes.h"
#include "simd/cuda/real.cuh"

namespace {

/// The numbers of one box, in the caller's tensor.
struct Source {
    const char *data;
    int64_t strides[2];
    v4d_dtype dtype;
    v4d_box_format format;

    [[nodiscard]] __device__ double at(int row, int column = 0) const {
        return read_real(data + row * strides[0] + column * strides[1], dtype);
    }
};

template <int AXES> struct Bounds {
    float lower[AXES], upper[AXES];

    /// Rounds outward. Bounds that are not `valid` intersect nothing.
    __device__ void set(int axis, double low, double high, bool valid) {
        lower[axis] = valid ? __double2float_rd(low) : INFINITY;
        upper[axis] = valid ? __double2float_ru(high) : -INFINITY;
    }

    [[nodiscard]] __device__ bool intersect(const Bounds &other) const {
        bool hit = true;
        for (int axis = 0; axis < AXES; axis++) {
            hit = hit && lower[axis] < other.upper[axis] && other.lower[axis] < upper[axis];
        }
        return hit;
    }
};

template <typename Record> struct Box {
    const Record *record;
    Source source;
};

struct Overlap {
    double value, volume;
    double ios; ///< intersection over the smaller box; negative if `differentiate` must find it
    /// If this is set, the other fields are 0.
    bool needs_hulls;
};

/// The boxes of all items of a batch, numbered one item after another.
template <typename BoxType> struct BoxSet {
    v4d_box_format format;
    v4d_view source; ///< of the first item
    /// Box i of the set is box order[i].index of the source. NULL keeps the source's order.
    const Ranked *order;
    int64_t items;
    v4d_leading_axes axes;
    typename BoxType::Record *records;
    Bounds<BoxType::AXES> *bounds;

    static BoxSet take(Queue &queue, v4d_box_format format, const v4d_view &boxes,
                       const Ranked *order = nullptr, int64_t items = 1,
                       const v4d_leading_axes &axes = {}) {
        return {format,
                boxes,
                order,
                items,
                axes,
                queue.scratch<typename BoxType::Record>(items, boxes.shape[0]),
                queue.scratch<Bounds<BoxType::AXES>>(items, boxes.shape[0])};
    }

    [[nodiscard]] __host__ __device__ int64_t count() const {
        return items * source.shape[0];
    }

    [[nodiscard]] __device__ int64_t item_of(int64_t box) const {
        return items > 1 ? box / source.shape[0] : 0;
    }

    [[nodiscard]] __device__ int64_t index_of(int64_t box) const {
        return order ? order[box].index : box;
    }

    __device__ Box<typename BoxType::Record> operator[](int64_t box) const {
        const int64_t item = item_of(box);
        const int64_t offset = v4d_offset_of_item(&axes, item) +
                               index_of(box - item * source.shape[0]) * source.strides[0];
        return {
            records + box,
            {source.data + offset, {source.strides[1], source.strides[2]}, source.dtype, format}};
    }
};

template <int COUNT> __device__ void add_numbers(double *to, const double *from) {
    for (int i = 0; i < COUNT; i++) {
        to[i] += from[i];
    }
}

constexpr int BOX_THREADS = 128;

/// Prepares `count` boxes, numbered through the first set and then the second.
template <typename BoxType>
__global__ void __launch_bounds__(BOX_THREADS)
    prepare_boxes(BoxSet<BoxType> first, BoxSet<BoxType> second, int64_t count) {
    for (const int64_t item : grid_items(count)) {
        const bool later = item >= first.count();
        const int64_t box = later ? item - first.count() : item;
        (later ? second.bounds : first.bounds)[box] =
            BoxType::prepare(later ? second[box].source : first[box].source,
                             (later ? second.records : first.records) + box);
    }
}

template <typename BoxType>
void prepare(Queue &queue, const BoxSet<BoxType> &first, const BoxSet<BoxType> &second) {
    const int64_t count = first.count() + (&second == &first ? 0 : second.count());
    queue.launch(prepare_boxes<BoxType>, v4d_divide_up(count, BOX_THREADS), BOX_THREADS, first,
                 second, count);
}

} // namespace
