// The results of a join, in memory of exactly their size.
#ifndef V4D_TESTS_JOIN_CASE_H
#define V4D_TESTS_JOIN_CASE_H

#include "support.h"

struct Pairs {
    Tensor<int64_t> indices = Tensor<int64_t>({0, 2});
    Tensor<double> iou = Tensor<double>(std::vector<int64_t>{0});

    v4d_status find(const v4d_host *host, const v4d_join_inputs &inputs) {
        return v4d_overlapping_pairs(host, &inputs, reserve, this);
    }

  private:
    static bool reserve(void *context, int64_t count, DLTensor **indices, DLTensor **iou) {
        Pairs &pairs = *static_cast<Pairs *>(context);
        pairs = {Tensor<int64_t>({count, 2}), Tensor<double>({count})};
        *indices = pairs.indices.dl();
        *iou = pairs.iou.dl();
        return true;
    }
};

#endif
