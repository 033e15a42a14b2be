// The calls of CUDA's runtime that the launchers make. Work is done at once, in host memory.
#include "cuda_runtime.h"

#include <mutex>

emulation::Card &emulation::card() {
    static Card only;
    return only;
}

namespace {

using emulation::card;

// Few, so that kernels have to go through their tasks in several rounds.
constexpr int MOST_BLOCKS = 5;

thread_local cudaStreamCaptureMode capture_mode = cudaStreamCaptureModeGlobal;

cudaError_t unless(bool refused) {
    return refused ? cudaErrorRefused : cudaSuccess;
}

cudaError_t check_place(cudaStream_t stream) {
    return unless(stream != card().expected_stream ||
                  card().current_device != card().expected_device);
}

} // namespace

const char *cudaGetErrorString(cudaError_t /*error*/) {
    return "refused by the emulation";
}

cudaError_t cudaGetDevice(int *device) {
    *device = card().current_device;
    return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
    const bool exists = device >= 0 && device < card().devices;
    card().current_device = exists ? device : card().current_device;
    return unless(!exists);
}

cudaError_t cudaDeviceGetAttribute(int *value, cudaDeviceAttr attribute, int /*device*/) {
    *value = attribute == cudaDevAttrMaxGridDimX ? MOST_BLOCKS : 1;
    return cudaSuccess;
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes * /*attributes*/, void (* /*kernel*/)()) {
    return cudaSuccess;
}

cudaError_t cudaMallocAsync(void **memory, size_t bytes, cudaStream_t stream) {
    *memory = std::malloc(bytes);
    return *memory ? cudaMemsetAsync(*memory, 0xFF, bytes, stream) : cudaErrorMemoryAllocation;
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode *mode) {
    std::swap(*mode, capture_mode);
    return cudaSuccess;
}

/// Refuses what would invalidate a graph, since one may be being captured at any time.
cudaError_t cudaHostAlloc(void **memory, size_t bytes, unsigned /*flags*/) {
    *memory = capture_mode == cudaStreamCaptureModeRelaxed ? std::malloc(bytes) : nullptr;
    return unless(!*memory);
}

cudaError_t cudaFreeAsync(void *memory, cudaStream_t stream) {
    std::free(memory);
    return check_place(stream);
}

cudaError_t cudaMemsetAsync(void *memory, int byte, size_t bytes, cudaStream_t stream) {
    std::memset(memory, byte, bytes);
    return check_place(stream);
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
    std::memcpy(to, from, bytes);
    // A copy to pageable memory waits.
    return kind == cudaMemcpyDeviceToHost ? cudaStreamSynchronize(stream) : check_place(stream);
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    card().waits++;
    return check_place(stream);
}

cudaError_t launch_emulated(const cudaLaunchConfig_t &config, const std::function<void()> &thread) {
    static std::mutex one_at_a_time;
    const std::scoped_lock lock(one_at_a_time);
    gridDim = config.gridDim;
    blockDim = config.blockDim;
    const bool fits =
        gridDim.x >= 1 && gridDim.x <= MOST_BLOCKS && blockDim.x >= 1 && blockDim.x <= 1024;
    if (!fits || card().launches++ == card().refused_launch) {
        return cudaErrorRefused;
    }
    for (unsigned i = 0; i < gridDim.x; i++) {
        blockIdx.x = card().reversed ? gridDim.x - 1 - i : i;
        emulation::run_block(blockDim.x, card().reversed, thread);
    }
    return check_place(config.stream);
}
