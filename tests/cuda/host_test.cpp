// What every operator owes its host on a GPU. `Gpu` itself holds each to its device and stream.
#include "calls.h"

#include <string>

namespace {

struct Operator {
    const char *name;
    Call (*make)(int64_t size);
    /// Of the scratch memory, when the size is three times as large.
    size_t most_growth;
};

BoxPairs pairs_of(int64_t size, bool aligned) {
    return {solids(3 * size, 1, 0.1), solids(3 * size, 2), aligned};
}

const std::vector<Operator> &operators() {
    static const std::vector<Operator> all{
        {"pairwise_forward", [](int64_t n) { return forward_of(pairs_of(n, false)); }, 3},
        {"pairwise_backward", [](int64_t n) { return backward_of(pairs_of(n, false)); }, 3},
        {"aligned", [](int64_t n) { return backward_of(pairs_of(n, true)); }, 3},
        {"nms", [](int64_t n) { return nms_of(solids(9 * n, 1), 0.2); }, 3},
        {"attention_forward",
         [](int64_t n) { return forward_of(Attention<float>({1, n, 1, 4, 1})); }, 1},
        {"attention_backward",
         [](int64_t n) { return backward_of(Attention<float>({1, n, 1, 4, 1})); }, 1},
        {"conv_forward", [](int64_t n) { return forward_of(Conv<float>({n, 4, 2, 2, 2})); }, 1},
        {"conv_backward", [](int64_t n) { return backward_of(Conv<float>({n, 4, 2, 2, 2})); }, 1},
    };
    return all;
}

class CudaHost : public testing::TestWithParam<Operator> {};

INSTANTIATE_TEST_SUITE_P(Every, CudaHost, testing::ValuesIn(operators()),
                         [](const auto &each) { return std::string(each.param.name); });

TEST_P(CudaHost, OnlyNmsWaitsAndScratchMayComeFromCuda) {
    const Call run = GetParam().make(1);
    Gpu gpu;
    const Outcome expected = run(gpu.get());
    ASSERT_OK(expected.status);
    EXPECT_EQ(emulation::card().waits > 0, std::string(GetParam().name) == "nms");
    gpu.cuda.allocate = nullptr;
    gpu.cuda.release = nullptr;
    EXPECT_EQ(run(gpu.get()).results, expected.results);
}

TEST_P(CudaHost, FailsCleanlyAtEachAllocation) {
    const Call run = GetParam().make(1);
    for (int refused = 0;; refused++) {
        Gpu gpu;
        gpu.memory.refuse_allocation = refused;
        const Outcome outcome = run(gpu.get());
        if (gpu.memory.allocations <= refused) {
            ASSERT_GT(refused, 0);
            break;
        }
        EXPECT_EQ(outcome.status.code, V4D_OUT_OF_MEMORY);
        EXPECT_EQ(outcome.results, std::vector<double>(outcome.results.size(), 77));
    }
}

TEST_P(CudaHost, ReportsEachLaunchThatFailsAndStopsThere) {
    const Call run = GetParam().make(1);
    for (int refused = 0;; refused++) {
        const Gpu gpu;
        emulation::card().refused_launch = refused;
        const v4d_status status = run(gpu.get()).status;
        if (emulation::card().launches <= refused) {
            ASSERT_GT(refused, 0);
            break;
        }
        EXPECT_EQ(status.code, V4D_DEVICE_ERROR);
        EXPECT_NE(std::string(status.message).find("CUDA error in launching a kernel"),
                  std::string::npos);
        EXPECT_EQ(emulation::card().launches, refused + 1);
    }
}

TEST_P(CudaHost, ScratchGrowsWithBoxesButNotWithPairsOrSamples) {
    const auto bytes_at = [](int64_t size) {
        const Call run = GetParam().make(size);
        Gpu gpu;
        gpu.cuda.chunk_bytes = 200;
        EXPECT_EQ(run(gpu.get()).status.code, V4D_OK);
        return gpu.memory.bytes;
    };
    EXPECT_LE(bytes_at(9), GetParam().most_growth * bytes_at(3));
}

TEST(CudaHostMistakes, AreRefused) {
    const Call boxes = forward_of(pairs_of(1, false));
    const Call conv = forward_of(Conv<float>({1, 4, 2, 2, 2}));
    Gpu gpu;
    const v4d_cuda_kernels *none = nullptr;
    EXPECT_EQ(v4d_cuda_open(7, &none).code, V4D_DEVICE_ERROR);
    EXPECT_EQ(none, nullptr);
    const v4d_join_inputs join{};
    EXPECT_EQ(v4d_overlapping_pairs(
                  gpu.get(), &join, [](void *, int64_t, DLTensor **, DLTensor **) { return false; },
                  nullptr)
                  .code,
              V4D_UNSUPPORTED);
    gpu.cuda.multiply = [](void *, const DLTensor *, const DLTensor *, DLTensor *, bool) {
        return false;
    };
    EXPECT_STREQ(conv(gpu.get()).status.message, "deform_conv2d: the host's matrix product failed");
    gpu.cuda.multiply = nullptr;
    EXPECT_STREQ(conv(gpu.get()).status.message, "deform_conv2d: cuda must set multiply, got NULL");
    tensor_device.device_id = 0;
    EXPECT_STREQ(boxes(gpu.get()).status.message,
                 "box_iou_3d: boxes1 must be on CUDA device 1, got DLPack device type 2, number 0");
    gpu.cuda.kernels = nullptr;
    EXPECT_EQ(boxes(gpu.get()).status.code, V4D_INVALID_ARGUMENT);
}

} // namespace
