// The threads that the Python module runs for itself under a CPU quota.
extern "C" {
#include "runtime/small_team.h"
}

#include <gtest/gtest.h>

#include <array>
#include <atomic>
#include <thread>
#include <vector>

namespace {

template <typename Work> bool run_on_team(int workers, Work work) {
    return v4d_run_on_small_team(
        workers, [](void *job, int worker) { (*static_cast<Work *>(job))(worker); }, &work);
}

TEST(SmallTeam, HasAThreadForEachWorker) {
    for (const int workers : {2, 5, 3}) {
        std::atomic<int> arrived{0};
        std::vector<int> runs(workers);
        EXPECT_TRUE(run_on_team(workers, [&](int worker) {
            // Relaxed, so that only the team orders these writes before the reads below.
            arrived.fetch_add(1, std::memory_order_relaxed);
            while (arrived.load(std::memory_order_relaxed) < workers) {
                std::this_thread::yield();
            }
            runs[worker]++;
        }));
        EXPECT_EQ(runs, std::vector<int>(workers, 1));
    }
}

TEST(SmallTeam, RefusesASecondStepWhileOneRuns) {
    EXPECT_TRUE(run_on_team(
        2, [](int) { EXPECT_FALSE(run_on_team(2, [](int) { ADD_FAILURE() << "it ran"; })); }));
}

TEST(SmallTeam, RivalCallersGetEachWorkerRunOnceOrNone) {
    std::array<std::thread, 4> callers;
    for (std::thread &caller : callers) {
        caller = std::thread([] {
            for (int step = 0; step < 500; step++) {
                std::vector<int> runs(2 + step % 4);
                const bool ran = run_on_team(static_cast<int>(runs.size()), [&](int worker) {
                    std::this_thread::yield();
                    runs[worker]++;
                });
                ASSERT_EQ(runs, std::vector<int>(runs.size(), ran));
            }
        });
    }
    for (std::thread &caller : callers) {
        caller.join();
    }
}

} // namespace
