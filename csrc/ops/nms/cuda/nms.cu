// Greedy NMS, in chunks by rank. A chunk is compared with the boxes kept so far, and what is left
// of it with itself. So memory is linear, and only the final count leaves the device.
#include "geometry/cuda/boxes_3d.cuh"
#include "geometry/cuda/pairs.cuh"
#include "geometry/cuda/rotated_boxes.cuh"
#include "geometry/selection.h"
#include "ops/nms/cuda/sweep.cuh"
#include "ops/nms/nms.h"

namespace {

/// A job whose columns are a chunk. Its rows are the kept boxes, or with `within` the same chunk.
template <typename BoxType> struct Suppression {
    static __device__ bool is_aligned() {
        return false;
    }
    BoxSet<BoxType> first, second;
    v4d_overlap_mode mode;
    v4d_view labels;
    double threshold;
    Suppressors *suppressors;
    Kept kept;
    int64_t begin = 0, columns = 0;
    bool within = false;

    [[nodiscard]] __device__ int64_t rows() const {
        return within ? columns : *kept.count;
    }
    [[nodiscard]] __device__ int64_t row_box(int64_t row) const {
        return within ? begin + row : kept.ranks[row];
    }
    [[nodiscard]] __device__ int64_t column_box(int64_t column) const {
        return begin + column;
    }

    [[nodiscard]] __device__ bool wants(int64_t row, int64_t column) const {
        if ((within && (row >= column || suppressors[row].suppressed)) ||
            suppressors[column].suppressed) {
            return false;
        }
        return !labels.data || label_of(row_box(row)) == label_of(column_box(column));
    }

    __device__ void skip(int64_t row, int64_t column) const {
        // Even an IoU of 0 exceeds a negative threshold.
        if (threshold < 0 && wants(row, column)) {
            handle(row, column, {});
        }
    }

    __device__ void handle(int64_t row, int64_t column, const Overlap &overlap) const {
        if (overlap.value > threshold && within) {
            atomicOr(suppressors[column].earlier + row / WORD_BITS, bit_of(row));
            atomicOr(&suppressors[column].used_words, bit_of(row / WORD_BITS));
        } else if (overlap.value > threshold) {
            suppressors[column].suppressed = 1;
        }
    }

    __device__ void handle_hulls(int64_t row, int64_t column) const {
        handle(row, column,
               BoxType::measure_hulls(first[row_box(row)], second[column_box(column)], mode));
    }

  private:
    [[nodiscard]] __device__ int64_t label_of(int64_t box) const {
        return v4d_read_integer(labels.data + first.index_of(box) * labels.strides[0],
                                labels.dtype);
    }
};

template <typename BoxType> void nms(v4d_call *call, const v4d_nms_problem *problem) {
    const int64_t count = problem->boxes.shape[0];
    v4d_view keep;
    if (count == 0) {
        call->reserve(call, 0, &keep);
        return;
    }
    const int64_t chunk = v4d_min(count, CHUNK_BOXES);
    Queue queue(call);
    const Ranked *order = rank_by_score(queue, problem->scores);
    const auto boxes = BoxSet<BoxType>::take(queue, problem->boxes, order);
    const Deferred deferred = Deferred::take<BoxType>(queue, count, chunk);
    Suppression<BoxType> job{
        boxes,
        boxes,
        V4D_IOU,
        problem->labels,
        problem->threshold + v4d_rounding_allowance(problem->threshold),
        queue.scratch<Suppressors>(chunk),
        {queue.scratch<int64_t>(1), queue.scratch<int64_t>(count), queue.scratch<int64_t>(count)}};
    prepare(queue, boxes, boxes);
    for (; job.begin < count && !queue.failed(); job.begin += chunk) {
        job.columns = v4d_min(chunk, count - job.begin);
        queue.zero(job.suppressors, job.columns);
        job.within = false;
        visit_pairs<BoxType>(queue, job, job.begin, deferred);
        job.within = true;
        visit_pairs<BoxType>(queue, job, job.columns, deferred);
        queue.launch(sweep, 1, SWEEP_THREADS, job.suppressors, order, job.begin, job.columns,
                     job.kept);
    }
    const int64_t kept = queue.fetch(job.kept.count);
    if (call->reserve(call, kept, &keep)) {
        queue.copy(reinterpret_cast<int64_t *>(keep.data), job.kept.indices, kept);
    }
}

void run(v4d_call *call, const v4d_nms_problem &problem) {
    if (problem.kind == V4D_3D_BOXES) {
        nms<Box3d>(call, &problem);
    } else {
        nms<RotatedBox>(call, &problem);
    }
}

const Registration registration("nms", with_problem<v4d_nms_problem, run>);

} // namespace
