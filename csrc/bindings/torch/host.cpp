#include "bindings/torch/host.h"

#include "vis4d_ops_torch.h"

#include <algorithm>
#include <atomic>
#include <climits>
#include <cstddef>
#include <thread>
#include <utility>

namespace v4d {
namespace {

/// Scratch memory is a uint8 tensor. Its first bytes hold its handle, for release_scratch.
struct alignas(std::max_align_t) ScratchHeader {
    AtenTensorHandle handle;
};

void *allocate_scratch(void * /*context*/, size_t bytes) {
    const auto size = static_cast<int64_t>(bytes + sizeof(ScratchHeader));
    const int64_t stride = 1;
    AtenTensorHandle handle = nullptr;
    void *memory = nullptr;
    if (aoti_torch_empty_strided(1, &size, &stride, aoti_torch_dtype_uint8(),
                                 aoti_torch_device_type_cpu(), 0, &handle) != AOTI_TORCH_SUCCESS ||
        aoti_torch_get_data_ptr(handle, &memory) != AOTI_TORCH_SUCCESS) {
        return nullptr;
    }
    return new (memory) ScratchHeader{handle} + 1;
}

void release_scratch(void * /*context*/, void *memory) {
    aoti_torch_delete_tensor_object(static_cast<ScratchHeader *>(memory)[-1].handle);
}

void parallel_for(void * /*context*/, int workers, v4d_work *work, void *job) {
    std::pair<v4d_work *, void *> step{work, job};
    const auto run = [](int64_t begin, int64_t end, void *argument) {
        const auto [function, its_job] = *static_cast<decltype(step) *>(argument);
        for (int64_t worker = begin; worker < end; worker++) {
            function(its_job, static_cast<int>(worker));
        }
    };
    // If that fails, this thread finishes the step: a worker takes whichever tasks are left.
    if (torch_parallel_for(0, workers, 1, run, &step) != AOTI_TORCH_SUCCESS) {
        run(0, workers, &step);
    }
}

/// A thread's first call sets up torch's pools, and in a forked child two such calls at once can
/// fail, so it takes a lock. A mutex could stay locked across a fork. This lock instead holds the
/// fork count of its owner's process, so a child ignores a lock that its parent held.
int torch_threads() {
    static std::atomic<int> lock;
    thread_local bool started = false;
    const int this_process = v4d_count_forks() + 1;
    while (!started && lock.exchange(this_process) == this_process) {
        std::this_thread::yield();
    }
    uint32_t threads = 1;
    const bool known = torch_get_num_threads(&threads) == AOTI_TORCH_SUCCESS;
    if (!std::exchange(started, true)) {
        lock = 0;
    }
    return known ? static_cast<int>(threads) : 1;
}

int most_threads = INT_MAX;
v4d_parallel_for_function *smaller_team = nullptr;

} // namespace

void start_on_torch(v4d_request *request, const v4d_op *op) {
    const int threads = v4d_is_forked_thread() ? 1 : torch_threads();
    v4d_host host{};
    host.threads = std::min(threads, most_threads);
    host.parallel_for = threads > most_threads && smaller_team ? smaller_team : parallel_for;
    host.allocate = allocate_scratch;
    host.release = release_scratch;
    v4d_start(request, op, &host);
    // torch's CPU allocator has no cache, so each call would otherwise pay for new page faults.
    request->call.caches_host_memory = true;
}

} // namespace v4d

void v4d_torch_limit_threads(int most, v4d_parallel_for_function *parallel_for) {
    v4d::most_threads = most;
    v4d::smaller_team = parallel_for;
}

void v4d_torch_free_idle_memory(void) {
    v4d_free_idle_memory();
}
