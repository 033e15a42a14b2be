#include "host.h"

#include "vis4d_ops_torch.h"

#include <algorithm>
#include <atomic>
#include <climits>
#include <new>
#include <thread>
#include <utility>

#ifndef _WIN32
#include <pthread.h>
#endif

namespace v4d {

/// torch's CPU allocator keeps nothing, so each call would fault its scratch in anew. The blocks of
/// one call therefore wait for the next, which most often asks for the same sizes in the same
/// order.
struct Host::Scratch {
    std::vector<Tensor> blocks;
    size_t used = 0;
    int64_t bytes = 0;
};

namespace {

constexpr int64_t most_idle_bytes = int64_t{64} << 20;
std::atomic<Host::Scratch *> idle_scratch;

void *next_block(Host::Scratch &scratch, int64_t bytes) {
    const bool exists = scratch.used < scratch.blocks.size();
    if (!exists || scratch.blocks[scratch.used].numel() < bytes) {
        const OptionalTensor block = try_to_allocate({bytes}, aoti_torch_dtype_uint8());
        if (!block) {
            return nullptr;
        }
        if (exists) {
            scratch.bytes -= scratch.blocks[scratch.used].numel();
            scratch.blocks[scratch.used] = *block;
        } else {
            scratch.blocks.push_back(*block);
        }
        scratch.bytes += bytes;
    }
    return scratch.blocks[scratch.used++].mutable_data_ptr();
}

void *allocate_scratch(void *scratch, size_t bytes) {
    try {
        return next_block(*static_cast<Host::Scratch *>(scratch), static_cast<int64_t>(bytes));
    } catch (const std::bad_alloc &) {
        return nullptr; // An exception must not pass through C.
    }
}

void parallel_for(void * /*context*/, int workers, v4d_work *work, void *job) {
    std::pair<v4d_work *, void *> step{work, job};
    const auto run = [](int64_t begin, int64_t end, void *argument) {
        const auto [function, its_job] = *static_cast<decltype(step) *>(argument);
        for (int64_t worker = begin; worker < end; worker++) {
            function(its_job, static_cast<int>(worker));
        }
    };
    // A worker takes any task that is left, so one can do the work of all.
    if (torch_parallel_for(0, workers, 1, run, &step) != AOTI_TORCH_SUCCESS) {
        run(0, workers, &step);
    }
}

// torch's parallel_for would wait forever for the team that a forked thread left behind.
thread_local bool lost_team = false;
// Not a mutex, which a fork could leave locked for good.
std::atomic<bool> some_thread_is_starting;

#ifndef _WIN32
[[maybe_unused]] const int watching = pthread_atfork(nullptr, nullptr, [] {
    lost_team = true;
    some_thread_is_starting = false;
});
#endif

int torch_threads() {
    uint32_t threads = 1;
    // A thread's first query sets torch's pools up. In a forked child, two at once can fail.
    thread_local bool started = false;
    while (!started && some_thread_is_starting.exchange(true)) {
        std::this_thread::yield();
    }
    const AOTITorchError outcome = torch_get_num_threads(&threads);
    if (!std::exchange(started, true)) {
        some_thread_is_starting = false;
    }
    TORCH_ERROR_CODE_CHECK(outcome);
    return static_cast<int>(threads);
}

int most_threads = INT_MAX;
v4d_parallel_for_function *smaller_team = nullptr;

} // namespace

Host::Host() : scratch(idle_scratch.exchange(nullptr)) {
    if (!scratch) {
        scratch = std::make_unique<Scratch>();
    }
    scratch->used = 0;
    host.context = scratch.get();
    const int threads = lost_team ? 1 : torch_threads();
    host.threads = std::min(threads, most_threads);
    host.parallel_for = threads > most_threads && smaller_team ? smaller_team : parallel_for;
    host.allocate = allocate_scratch;
    host.release = [](void *, void *) {};
}

Host::~Host() {
    if (scratch->bytes <= most_idle_bytes) {
        scratch.reset(idle_scratch.exchange(scratch.release()));
    }
}

} // namespace v4d

void v4d_torch_limit_threads(int most, v4d_parallel_for_function *parallel_for) {
    v4d::most_threads = most;
    v4d::smaller_team = parallel_for;
}

void v4d_torch_free_idle_memory(void) {
    delete v4d::idle_scratch.exchange(nullptr);
}
