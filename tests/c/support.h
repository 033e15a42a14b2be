// Tensors, random numbers and a watchful host for the tests.
#ifndef V4D_TESTS_SUPPORT_H
#define V4D_TESTS_SUPPORT_H

#include "vis4d_ops.h"

#include <gtest/gtest.h>

#include <cstdlib>
#include <cstring>
#include <random>
#include <thread>
#include <type_traits>
#include <utility>
#include <vector>

#define ASSERT_OK(call)                                                                            \
    do {                                                                                           \
        const v4d_status outcome = (call);                                                         \
        ASSERT_EQ(outcome.code, V4D_OK) << outcome.message;                                        \
    } while (false)

/// Where tensors say that they are.
inline DLDevice tensor_device{kDLCPU, 0};

/// Holds exactly its elements, so that a sanitizer sees any step past them.
template <typename T> struct Tensor {
    std::vector<int64_t> shape;
    std::vector<T> values;
    std::vector<int64_t> strides;
    uint8_t code = std::is_signed_v<T> && std::is_integral_v<T> ? kDLInt : kDLFloat;
    DLTensor view{nullptr, {kDLCPU, 0}, 0, {}, nullptr, nullptr, 0};

    explicit Tensor(std::vector<int64_t> sizes, std::vector<T> given = {})
        : shape(std::move(sizes)), values(std::move(given)) {
        size_t count = 1;
        for (const int64_t size : shape) {
            count *= static_cast<size_t>(size);
        }
        // Not zero, so that an output which is never written shows.
        values.resize(count, T{77});
    }

    DLTensor *dl() {
        view = {values.data(),
                tensor_device,
                static_cast<int32_t>(shape.size()),
                {code, 8 * sizeof(T), 1},
                shape.data(),
                strides.empty() ? nullptr : strides.data(),
                0};
        return &view;
    }

    T &operator[](int64_t index) {
        return values[static_cast<size_t>(index)];
    }

    [[nodiscard]] std::vector<double> zeros() const {
        return std::vector<double>(values.size());
    }
};

template <typename T>
void expect_close(const Tensor<T> &actual, const std::vector<double> &expected) {
    for (size_t i = 0; i < expected.size(); i++) {
        ASSERT_NEAR(actual.values[i], expected[i], sizeof(T) == 4 ? 2e-5 : 1e-12)
            << "element " << i;
    }
}

struct Outcome {
    v4d_status status;
    std::vector<double> results;
};

template <typename... T> Outcome outcome_of(v4d_status status, const Tensor<T> &...outputs) {
    Outcome outcome{status, {}};
    (outcome.results.insert(outcome.results.end(), outputs.values.begin(), outputs.values.end()),
     ...);
    return outcome;
}

class Random {
  public:
    explicit Random(uint64_t seed) : engine(seed) {}

    double between(double low, double high) {
        return std::uniform_real_distribution<double>(low, high)(engine);
    }

    template <typename T> Tensor<T> tensor(std::vector<int64_t> shape, double low, double high) {
        Tensor<T> result(std::move(shape));
        for (T &value : result.values) {
            value = static_cast<T>(between(low, high));
        }
        return result;
    }

    template <typename T> Tensor<T> rectangles(int64_t count, double field) {
        Tensor<T> boxes = tensor<T>({count, 5}, 1, 4);
        for (int64_t box = 0; box < count; box++) {
            boxes[5 * box] = static_cast<T>(between(0, field));
            boxes[5 * box + 1] = static_cast<T>(between(0, field));
            boxes[5 * box + 4] = static_cast<T>(between(-720, 720));
        }
        return boxes;
    }

  private:
    std::mt19937_64 engine;
};

/// Cuboids, and with `warp` hulls, that mostly overlap.
inline Tensor<double> solids(int64_t count, uint64_t seed, double warp = 0) {
    Random random(seed);
    Tensor<double> centers = random.tensor<double>({count, 3}, -1, 1);
    Tensor<double> sizes = random.tensor<double>({count, 3}, 1, 3);
    Tensor<double> quaternions = random.tensor<double>({count, 4}, -1, 1);
    Tensor<double> corners({count, 8, 3});
    const v4d_corner_inputs inputs{centers.dl(), sizes.dl(), quaternions.dl(), V4D_QUATERNION};
    EXPECT_EQ(v4d_box_corners_forward(nullptr, &inputs, corners.dl()).code, V4D_OK);
    for (double &value : corners.values) {
        value += warp * random.between(-1, 1);
    }
    return corners;
}

/// Brings its own threads, counts memory and can refuse an allocation.
struct Host {
    int threads = 1;
    int refuse_allocation = -1;
    /// Runs one worker after another, so that which of them takes which task is always the same.
    bool in_turn = false;
    int allocations = 0, live = 0, most_workers = 0;
    size_t bytes = 0;
    v4d_host services{};

    const v4d_host *get() {
        services = {this, threads, parallel_for, allocate, release, nullptr};
        return &services;
    }

    static void parallel_for(void *context, int workers, v4d_work *work, void *job) {
        Host *host = static_cast<Host *>(context);
        host->most_workers = std::max(host->most_workers, workers);
        std::vector<std::thread> team;
        for (int worker = workers - 1; worker >= 0; worker--) {
            if (host->in_turn) {
                work(job, worker);
            } else {
                team.emplace_back(work, job, worker);
            }
        }
        for (std::thread &thread : team) {
            thread.join();
        }
    }

    static void *allocate(void *context, size_t size) {
        Host *host = static_cast<Host *>(context);
        if (host->allocations++ == host->refuse_allocation) {
            return nullptr;
        }
        host->live++;
        host->bytes += size;
        // NaN in every float type, so that a read before a write shows.
        return std::memset(std::malloc(size), 0xFF, size);
    }

    static void release(void *context, void *memory) {
        static_cast<Host *>(context)->live--;
        std::free(memory);
    }
};

#endif
