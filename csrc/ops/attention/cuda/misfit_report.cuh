// Reports a level on the GPU that doesn't lie within `value`, without waiting for the GPU. The
// kernel that finds the level writes it to host memory, and a later call of attention fails with
// it.
#pragma once

#include "ops/attention/attention.h"
#include "runtime/cuda/queue.cuh"

#include <atomic>
#include <mutex>

namespace v4d::cuda {

struct MisfitReport {
    v4d_misfit misfit;
    volatile int filed;

    /// Keeps the first misfit, because later levels often fail only on account of that one.
    __device__ void file(const v4d_misfit &found) {
        if (!filed) {
            misfit = found;
            __threadfence_system();
            filed = 1;
        }
    }
};

/// One for the process. It is never freed, because a CUDA graph may hold its address.
inline MisfitReport *misfit_report = nullptr;
inline std::mutex misfit_mutex;

inline MisfitReport *open_misfit_report(Queue &queue) {
    const std::scoped_lock lock(misfit_mutex);
    if (!misfit_report) {
        misfit_report = queue.pinned<MisfitReport>();
    }
    return misfit_report;
}

/// Fails the call if a misfit has been filed since the last call.
inline bool refuses_earlier_misfit(v4d_call *call) {
    const std::scoped_lock lock(misfit_mutex);
    if (!misfit_report || !misfit_report->filed) {
        return false;
    }
    std::atomic_thread_fence(std::memory_order_acquire);
    v4d_refuse_misfit(call, misfit_report->misfit, " in an earlier call, whose results are NaN");
    misfit_report->filed = 0;
    return true;
}

} // namespace v4d::cuda
