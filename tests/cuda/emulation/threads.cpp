// A block's threads are fibres. A warp runs as far as it can before the next one starts, so warps
// are as far out of step as their barriers allow.
#include "cuda_runtime.h"

#include <cstdio>
#include <memory>
#include <ucontext.h>
#include <vector>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/common_interface_defs.h>
#endif

namespace emulation {
namespace {

constexpr unsigned WARP = 32, MOST_THREADS = 1024;
constexpr size_t STACK_BYTES = size_t{256} << 10;

/// What threads bring is kept for two rounds: one may reach the next before another has read this.
struct Barrier {
    unsigned members = 0, arrived = 0;
    uint64_t round = 0;
    std::array<std::array<uint64_t, WARP>, 2> values{};
};

struct Fibre {
    ucontext_t context{};
    const void *stack = nullptr;
    size_t stack_bytes = 0;
    bool done = true;
    const Barrier *awaited = nullptr;
    uint64_t awaited_round = 0;
};

Fibre scheduler;
std::array<Fibre, MOST_THREADS> fibres;
Barrier block;
std::array<Barrier, MOST_THREADS / WARP> warps;
const std::function<void()> *body;

/// ASan has to be told of each change of stack. It is also how the scheduler's becomes known.
// NOLINTNEXTLINE(misc-const-correctness): ASan takes `saved` as it is.
void arrive([[maybe_unused]] void *saved, [[maybe_unused]] bool from_scheduler) {
#ifdef __SANITIZE_ADDRESS__
    __sanitizer_finish_switch_fiber(saved, from_scheduler ? &scheduler.stack : nullptr,
                                    from_scheduler ? &scheduler.stack_bytes : nullptr);
#endif
}

void pass(Fibre &from, const Fibre &to) {
    void *saved = nullptr;
#ifdef __SANITIZE_ADDRESS__
    __sanitizer_start_switch_fiber(&saved, to.stack, to.stack_bytes);
#endif
    swapcontext(&from.context, &to.context);
    arrive(saved, &from != &scheduler);
}

void serve() {
    arrive(nullptr, true);
    for (Fibre &own = fibres[threadIdx.x];;) {
        (*body)();
        own.done = true;
        pass(own, scheduler);
    }
}

void start(Fibre &fibre) {
    if (!fibre.stack) {
        getcontext(&fibre.context);
        fibre.stack = fibre.context.uc_stack.ss_sp = std::malloc(STACK_BYTES);
        fibre.stack_bytes = fibre.context.uc_stack.ss_size = STACK_BYTES;
        makecontext(&fibre.context, serve, 0);
        // Or ASan would forget the stack's guards at every switch.
        fibre.context.uc_stack.ss_size = 0;
    }
    fibre.done = false;
}

std::array<uint64_t, WARP> &values_of(Barrier &barrier) {
    auto &values = barrier.values[barrier.round % 2];
    if (barrier.arrived == 0) {
        values = {};
    }
    return values;
}

void wait_at(Barrier &barrier) {
    Fibre &own = fibres[threadIdx.x];
    own.awaited = &barrier;
    own.awaited_round = barrier.round;
    if (++barrier.arrived == barrier.members) {
        barrier.arrived = 0;
        barrier.round++;
    }
    pass(own, scheduler);
    own.awaited = nullptr;
}

/// Whether any of its threads could go on.
bool step_warp(unsigned warp, bool reversed) {
    bool moved = false;
    for (unsigned i = 0; i < warps[warp].members; i++) {
        threadIdx.x = warp * WARP + (reversed ? warps[warp].members - 1 - i : i);
        const Fibre &fibre = fibres[threadIdx.x];
        if (!fibre.done && (!fibre.awaited || fibre.awaited->round != fibre.awaited_round)) {
            pass(scheduler, fibre);
            moved = true;
        }
    }
    return moved;
}

} // namespace

bool meet_block(bool flag) {
    uint64_t &any = values_of(block)[0];
    any |= static_cast<uint64_t>(flag);
    wait_at(block);
    return any;
}

const std::array<uint64_t, WARP> &meet_warp(uint64_t value) {
    Barrier &warp = warps[threadIdx.x / WARP];
    auto &values = values_of(warp);
    values[threadIdx.x % WARP] = value;
    wait_at(warp);
    return values;
}

void run_block(unsigned threads, bool reversed, const std::function<void()> &thread) {
    const unsigned count = (threads + WARP - 1) / WARP;
    body = &thread;
    block.members = threads;
    for (unsigned i = 0; i < threads; i++) {
        start(fibres.at(i));
        warps[i / WARP].members = i % WARP + 1;
    }
    for (bool moved = true; moved;) {
        moved = false;
        for (unsigned i = 0; i < count; i++) {
            while (step_warp(reversed ? count - 1 - i : i, reversed)) {
                moved = true;
            }
        }
    }
    for (unsigned i = 0; i < threads; i++) {
        if (!fibres[i].done) {
            (void)std::fprintf(stderr, "thread %u waits at a barrier that others don't reach\n", i);
            std::abort();
        }
    }
}

} // namespace emulation
