// A host for the emulated card, and the comparison of a call there with one on the CPU.
#ifndef V4D_TESTS_CUDA_GPU_H
#define V4D_TESTS_CUDA_GPU_H

#include "emulation.h"
#include "runtime/view.h"
#include "support.h"
#include "vis4d_ops_cuda.h"

#include <cmath>

/// While it lives, tensors are on the second device. Work must go there, on its stream.
class Gpu {
  public:
    Host memory;
    v4d_cuda_host cuda{};

    explicit Gpu(bool reversed = false) {
        emulation::card() = {2, 0, 1, this, 0, -1, 0, reversed};
        tensor_device = {kDLCUDA, 1};
        cuda = {nullptr, 1, this, &memory, Host::allocate, Host::release, multiply, 0, true, true};
        EXPECT_EQ(v4d_cuda_open(1, &cuda.kernels).code, V4D_OK);
        host.cuda = &cuda;
    }

    ~Gpu() {
        tensor_device = {kDLCPU, 0};
        EXPECT_EQ(memory.live, 0);
        EXPECT_EQ(emulation::card().current_device, 0);
    }

    Gpu(const Gpu &) = delete;
    Gpu &operator=(const Gpu &) = delete;

    [[nodiscard]] const v4d_host *get() const {
        return &host;
    }

  private:
    static bool multiply(void * /*context*/, const DLTensor *a, const DLTensor *b, DLTensor *c,
                         bool add) {
        const auto at = [](const DLTensor *t, int64_t g, int64_t row, int64_t column) {
            const int64_t index = g * t->strides[0] + row * t->strides[1] + column * t->strides[2];
            return static_cast<char *>(t->data) + index * t->dtype.bits / 8;
        };
        for (int64_t item = 0; item < c->shape[0] * c->shape[1] * c->shape[2]; item++) {
            const int64_t g = item / c->shape[2] / c->shape[1];
            const int64_t row = item / c->shape[2] % c->shape[1];
            const int64_t column = item % c->shape[2];
            double sum = add ? v4d_read_float(at(c, g, row, column), dtype_of(c)) : 0;
            for (int64_t k = 0; k < a->shape[2]; k++) {
                sum += v4d_read_float(at(a, g, row, k), dtype_of(a)) *
                       v4d_read_float(at(b, g, k, column), dtype_of(b));
            }
            v4d_write_float(at(c, g, row, column), dtype_of(c), sum);
        }
        return c->dtype.bits >= 32;
    }

    static v4d_dtype dtype_of(const DLTensor *tensor) {
        if (tensor->dtype.bits == 16) {
            return tensor->dtype.code == kDLBfloat ? V4D_BFLOAT16 : V4D_FLOAT16;
        }
        return tensor->dtype.bits == 32 ? V4D_FLOAT32 : V4D_FLOAT64;
    }

    v4d_host host{};
};

/// It makes its tensors' views when it is called.
using Call = std::function<Outcome(const v4d_host *)>;

/// The tolerance is relative where a result is above 1. The card runs its threads in both orders.
inline void expect_as_on_cpu(const Call &run, double tolerance, int64_t chunk_bytes = 0) {
    const Outcome expected = run(nullptr);
    ASSERT_OK(expected.status);
    for (const bool reversed : {false, true}) {
        Gpu gpu(reversed);
        gpu.cuda.chunk_bytes = chunk_bytes;
        const Outcome actual = run(gpu.get());
        ASSERT_OK(actual.status);
        ASSERT_EQ(actual.results.size(), expected.results.size());
        for (size_t i = 0; i < expected.results.size(); i++) {
            const double right = expected.results[i];
            if (actual.results[i] != right) {
                ASSERT_NEAR(actual.results[i], right, tolerance * std::max(1.0, std::abs(right)))
                    << "element " << i << (reversed ? ", reversed" : "");
            }
        }
    }
}

#endif
