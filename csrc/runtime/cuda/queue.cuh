// One call's use of the GPU: its device, its stream, its scratch memory and its launches.
#pragma once

#include <cuda_runtime.h>

#include "runtime/cuda/registration.cuh"
#include "runtime/integers.h"

#include <array>
#include <cinttypes>
#include <new>

namespace v4d::cuda {

constexpr int WARP = 32;
constexpr unsigned WHOLE_WARP = 0xFFFFFFFF;

/// Once the call has failed, every method does nothing, so one check can cover many operations.
class Queue {
  public:
    explicit Queue(v4d_call *of)
        : call(of), host(*of->host.cuda), stream(static_cast<cudaStream_t>(host.stream)) {
        // The device is set only if it differs, because setting it creates a context on it.
        if (check("finding the device", cudaGetDevice(&earlier_device)) &&
            earlier_device != host.device) {
            switched = check("choosing the device", cudaSetDevice(host.device));
        }
        check("asking the device",
              cudaDeviceGetAttribute(&max_blocks, cudaDevAttrMaxGridDimX, host.device));
        check("asking the device",
              cudaDeviceGetAttribute(&processors, cudaDevAttrMultiProcessorCount, host.device));
    }

    ~Queue() {
        while (taken > 0) {
            void *memory = blocks[--taken];
            if (host.release) {
                host.release(host.context, memory);
            } else {
                check("releasing scratch", cudaFreeAsync(memory, stream));
            }
        }
        if (switched) {
            check("restoring the device", cudaSetDevice(earlier_device));
        }
    }

    Queue(const Queue &) = delete;
    Queue &operator=(const Queue &) = delete;

    [[nodiscard]] bool failed() const {
        return v4d_failed(call);
    }

    /// `count` times the number of the GPU's multiprocessors.
    [[nodiscard]] int64_t per_processor(int64_t count) const {
        return count * processors;
    }

    /// Allocates rows x columns uninitialised elements. Returns NULL if the call has failed.
    template <typename T> T *scratch(int64_t rows, int64_t columns = 1) {
        const auto size = static_cast<int64_t>(sizeof(T));
        const bool countable = columns == 0 || rows <= (INT64_MAX / 2) / size / columns;
        void *memory = nullptr;
        if (!failed() && countable && taken < blocks.size()) {
            memory = allocate(v4d_round_up(v4d_max(rows * columns * size, 1), 16));
        }
        if (memory) {
            blocks[taken++] = memory;
        } else {
            v4d_fail(call, V4D_OUT_OF_MEMORY,
                     "out of memory: no room on the GPU for %" PRId64 " x %" PRId64 " x %" PRId64
                     " bytes of scratch",
                     rows, columns, size);
        }
        return static_cast<T *>(memory);
    }

    /// Allocates a zeroed T in host memory that every GPU can write, at the same address. The
    /// caller owns it. Returns NULL if the call has failed.
    template <typename T> T *pinned() {
        // In the default mode, this allocation would invalidate a graph that is being captured.
        cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
        void *memory = nullptr;
        if (!failed() && check("relaxing capture", cudaThreadExchangeStreamCaptureMode(&mode))) {
            check("pinning memory",
                  cudaHostAlloc(&memory, sizeof(T), cudaHostAllocPortable | cudaHostAllocMapped));
            check("restoring capture", cudaThreadExchangeStreamCaptureMode(&mode));
        }
        return failed() ? nullptr : new (memory) T{};
    }

    template <typename T> void zero(T *memory, int64_t count) {
        if (!failed() && count > 0) {
            check("clearing memory",
                  cudaMemsetAsync(memory, 0, static_cast<size_t>(count) * sizeof(T), stream));
        }
    }

    /// The grid may have fewer blocks than `tasks`, so a kernel must loop with `block_tasks`.
    template <typename... Parameters, typename... Arguments>
    void launch(void (*kernel)(Parameters...), int64_t tasks, int threads,
                const Arguments &...arguments) {
        if (!failed() && tasks > 0) {
            cudaLaunchConfig_t config{};
            config.gridDim = dim3(static_cast<unsigned>(v4d_min(tasks, max_blocks)));
            config.blockDim = dim3(static_cast<unsigned>(threads));
            config.stream = stream;
            check("launching a kernel", cudaLaunchKernelEx(&config, kernel, arguments...));
        }
    }

    /// Fails the call if the kernel has no code that this GPU and driver can run.
    void load(void (*kernel)()) {
        cudaFuncAttributes attributes{};
        if (!failed()) {
            check("loading the kernels", cudaFuncGetAttributes(&attributes, kernel));
        }
    }

    template <typename T> void copy(T *to, const T *from, int64_t count) {
        if (!failed() && count > 0) {
            check("copying results",
                  cudaMemcpyAsync(to, from, static_cast<size_t>(count) * sizeof(T),
                                  cudaMemcpyDeviceToDevice, stream));
        }
    }

    /// Waits for the stream, and reads a number from the device.
    int64_t fetch(const int64_t *from) {
        int64_t value = 0;
        if (!failed() &&
            check("reading a count",
                  cudaMemcpyAsync(&value, from, sizeof value, cudaMemcpyDeviceToHost, stream))) {
            check("running the kernels", cudaStreamSynchronize(stream));
        }
        return value;
    }

  private:
    bool check(const char *action, cudaError_t error) {
        return error == cudaSuccess || v4d_fail(call, V4D_DEVICE_ERROR, "CUDA error in %s: %s",
                                                action, cudaGetErrorString(error));
    }

    void *allocate(int64_t bytes) {
        if (host.allocate) {
            return host.allocate(host.context, static_cast<size_t>(bytes));
        }
        void *memory = nullptr;
        const cudaError_t error = cudaMallocAsync(&memory, static_cast<size_t>(bytes), stream);
        return error != cudaErrorMemoryAllocation && check("taking scratch", error) ? memory
                                                                                    : nullptr;
    }

    v4d_call *call;
    const v4d_cuda_host &host;
    cudaStream_t stream;
    int earlier_device = 0, max_blocks = 1, processors = 1;
    bool switched = false;
    std::array<void *, 16> blocks{};
    size_t taken = 0;
};

/// The sequence at, at + step, ... below `limit`, for a range-based for loop.
struct Steps {
    int64_t at, step, limit;

    [[nodiscard]] __device__ Steps begin() const {
        return *this;
    }
    [[nodiscard]] __device__ int64_t end() const {
        return limit;
    }
    __device__ bool operator!=(int64_t last) const {
        return at < last;
    }
    __device__ int64_t operator*() const {
        return at;
    }
    __device__ void operator++() {
        at += step;
    }
};

__device__ inline int thread_in_block() {
    return static_cast<int>(threadIdx.x);
}

/// The indices below `count` that this block handles, when the grid's blocks divide them.
__device__ inline Steps block_tasks(int64_t count) {
    return {blockIdx.x, gridDim.x, count};
}

/// The indices below `count` that this thread handles, when its block's threads divide them.
__device__ inline Steps block_items(int64_t count) {
    return {threadIdx.x, blockDim.x, count};
}

/// The indices below `count` that this thread handles, when all the grid's threads divide them.
__device__ inline Steps grid_items(int64_t count) {
    return {int64_t{blockIdx.x} * blockDim.x + threadIdx.x, int64_t{gridDim.x} * blockDim.x, count};
}

/// Sums x over each aligned group of `lanes` threads, a power of two. The whole warp must call it.
template <typename T> __device__ T sum_over_lanes(T x, int lanes) {
    for (int step = lanes / 2; step > 0; step /= 2) {
        x += __shfl_xor_sync(WHOLE_WARP, x, step);
    }
    return x;
}

} // namespace v4d::cuda
