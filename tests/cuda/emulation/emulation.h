// The emulated card: its threads, and what tests may ask of it.
#ifndef V4D_EMULATED_EMULATION_H
#define V4D_EMULATED_EMULATION_H

#include <array>
#include <cstdint>
#include <functional>

namespace emulation {

/// Runs the threads of one block to their ends. A barrier that some never reach ends the process.
void run_block(unsigned threads, bool reversed, const std::function<void()> &thread);

/// Waits for the block, and tells whether any thread came with a flag.
bool meet_block(bool flag);

/// Waits for the warp, and gives what each lane came with.
const std::array<uint64_t, 32> &meet_warp(uint64_t value);

struct Card {
    int devices = 2, current_device = 0;
    /// Work is refused on any other device or stream.
    int expected_device = 0;
    void *expected_stream = nullptr;
    int launches = 0, refused_launch = -1, waits = 0;
    /// Runs blocks and threads from the last to the first, which shows a missing barrier.
    bool reversed = false;
};

__attribute__((visibility("default"))) Card &card();

} // namespace emulation

#endif
