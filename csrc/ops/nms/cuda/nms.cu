// Greedy NMS, in chunks by rank. A chunk is compared with the boxes kept so far, and what is left
// of it with itself. So memory is linear, and only the final count leaves the device.
#include "geometry/cuda/box_types.cuh"
#include "geometry/cuda/pairs.cuh"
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
    static constexpr int64_t items = 1;
    int64_t begin = 0, columns = 0;
    bool within = false;

    [[nodiscard]] __device__ int64_t rows() const {
        return within ? columns : *kept.count;
    }
    [[nodiscard]] __device__ int64_t row_box(int64_t row) const {
        return within ? begin + row : kept.ranks[row];
    }
    [[nodiscard]] __device__ int64_t column_box(int64_t /*row*/, int64_t column) const {
        return begin + column;
    }

    [[nodiscard]] __device__ bool wants(int64_t row, int64_t column) const {
        const Word earlier = suppressors[column].suppressed;
        // To name a box's first suppressor, one that ranks higher than the known one must be
        // measured.
        const bool is_settled =
            within || !kept.suppressors ? earlier != 0 : earlier >= mark_of(row);
        if (is_settled || (within && (row >= column || suppressors[row].suppressed))) {
            return false;
        }
        return !labels.data || label_of(row_box(row)) == label_of(column_box(row, column));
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
            atomicMax(&suppressors[column].suppressed, mark_of(row));
        }
    }

    __device__ void handle_hulls(int64_t row, int64_t column) const {
        handle(row, column,
               BoxType::measure_hulls(first[row_box(row)], second[column_box(row, column)], mode));
    }

  private:
    [[nodiscard]] __device__ int64_t label_of(int64_t box) const {
        return v4d_read_integer(labels.data + first.index_of(box) * labels.strides[0],
                                labels.dtype);
    }
};

template <typename BoxType> void nms(v4d_call *call, const v4d_nms_problem *problem) {
    const int64_t count = problem->boxes.shape[0];
    v4d_view outputs[2];
    if (count == 0) {
        call->reserve(call, 0, outputs);
        return;
    }
    const int64_t chunk = v4d_min(count, CHUNK_BOXES);
    Queue queue(call);
    const Ranked *order = rank_by_score(queue, problem->scores);
    const auto boxes = BoxSet<BoxType>::take(queue, problem->format, problem->boxes, order);
    const Deferred deferred = Deferred::take<BoxType>(queue, count, chunk);
    Suppression<BoxType> job{boxes,
                             boxes,
                             V4D_IOU,
                             problem->labels,
                             problem->threshold + v4d_rounding_allowance(problem->threshold),
                             queue.scratch<Suppressors>(chunk),
                             {queue.scratch<int64_t>(1), queue.scratch<int64_t>(count),
                              queue.scratch<int64_t>(count),
                              problem->suppressors.data ? queue.scratch<int64_t>(count) : nullptr}};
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
    if (call->reserve(call, kept, outputs)) {
        queue.copy(reinterpret_cast<int64_t *>(outputs[0].data), job.kept.indices, kept);
        queue.copy(reinterpret_cast<int64_t *>(problem->suppressors.data), job.kept.suppressors,
                   job.kept.suppressors ? count : 0);
    }
}

void run(v4d_call *call, const v4d_nms_problem &problem) {
    with_box_type(problem.format, [&](auto type) { nms<decltype(type)>(call, &problem); });
}

const Registration registration("nms", with_problem<v4d_nms_problem, run>);

} // namespace
