#include "host.h"

#include "vis4d_ops_torch.h"

#include <atomic>
#include <new>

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
#ifndef _WIN32
[[maybe_unused]] const int watching = pthread_atfork(nullptr, nullptr, [] { lost_team = true; });
#endif

int usable_threads() {
    uint32_t threads = 1;
    if (!lost_team) {
        TORCH_ERROR_CODE_CHECK(torch_get_num_threads(&threads));
    }
    return static_cast<int>(threads);
}

} // namespace

Host::Host() : scratch(idle_scratch.exchange(nullptr)) {
    if (!scratch) {
        scratch = std::make_unique<Scratch>();
    }
    scratch->used = 0;
    host.context = scratch.get();
    host.threads = usable_threads();
    host.parallel_for = parallel_for;
    host.allocate = allocate_scratch;
    host.release = [](void *, void *) {};
}

Host::~Host() {
    if (scratch->bytes <= most_idle_bytes) {
        scratch.reset(idle_scratch.exchange(scratch.release()));
    }
}

} // namespace v4d

void v4d_torch_free_idle_memory(void) {
    delete v4d::idle_scratch.exchange(nullptr);
}
