// Builds a table of attention's levels on the GPU, and checks there that each lies within `value`.
#pragma once

#include "ops/attention/cuda/misfit_report.cuh"
#include "simd/cuda/real.cuh"

namespace {

struct Level {
    real width, height;
    lane_int start;
    bool fits; ///< a level that doesn't fit is stored as empty, and its samples give NaN
};

constexpr int LEVELS_AT_ONCE = 16;

/// The heights, widths or starts of some levels. Values on the CPU are passed as kernel arguments,
/// because a CUDA graph stores those, and because a copy from pageable memory would synchronise.
struct LevelColumn {
    const char *on_device;
    int64_t stride;
    v4d_dtype dtype;
    int64_t from_cpu[LEVELS_AT_ONCE];

    static LevelColumn of(const v4d_view &table, bool on_cpu, int column, int64_t first,
                          int64_t count) {
        LevelColumn result{nullptr, table.strides[0], table.dtype, {}};
        if (table.data) {
            const char *data = table.data + first * table.strides[0] + column * table.strides[1];
            result.on_device = on_cpu ? nullptr : data;
            for (int64_t i = 0; on_cpu && i < count; i++) {
                result.from_cpu[i] = v4d_read_integer(data + i * result.stride, table.dtype);
            }
        }
        return result;
    }

    [[nodiscard]] __device__ int64_t at(int level) const {
        return on_device ? v4d_read_integer(on_device + level * stride, dtype) : from_cpu[level];
    }
};

struct LevelBatch {
    LevelColumn heights, widths, starts;
    bool has_starts;
    int64_t first, count, pixels;
    MisfitReport *report; ///< NULL if the CPU has checked the levels
};

/// Each thread reads one level. The entry after the last gets only a start, for the next launch.
__global__ void __launch_bounds__(LEVELS_AT_ONCE) check_levels(LevelBatch batch, Level *table) {
    __shared__ v4d_level levels[LEVELS_AT_ONCE];
    const int own = thread_in_block();
    if (own < batch.count) {
        levels[own] = {batch.heights.at(own), batch.widths.at(own), batch.starts.at(own)};
    }
    __syncthreads();
    if (own != 0) {
        return;
    }
    table += batch.first;
    int64_t end = batch.first == 0 ? 0 : table->start;
    for (int i = 0; i < batch.count; i++) {
        v4d_level level = levels[i];
        level.start = batch.has_starts ? level.start : end;
        const bool fits = v4d_level_fits(level, batch.pixels);
        if (!fits && batch.report) {
            batch.report->file({level, batch.first + i, batch.pixels, batch.has_starts});
        }
        if (!fits || level.height == 0 || level.width == 0) {
            level = {0, 0, end};
        }
        table[i] = {static_cast<real>(level.width), static_cast<real>(level.height),
                    static_cast<lane_int>(level.start), fits};
        end = level.start + level.height * level.width;
    }
    table[batch.count].start = static_cast<lane_int>(end);
}

inline const Level *build_level_table(Queue &queue, const v4d_attention_problem &p) {
    Level *table = queue.scratch<Level>(p.level_count + 1);
    MisfitReport *report = p.levels ? nullptr : open_misfit_report(queue);
    for (int64_t first = 0; first < p.level_count && !queue.failed(); first += LEVELS_AT_ONCE) {
        const int64_t count = v4d_min(LEVELS_AT_ONCE, p.level_count - first);
        const auto heights = LevelColumn::of(p.shapes, p.shapes_on_cpu, 0, first, count);
        const auto widths = LevelColumn::of(p.shapes, p.shapes_on_cpu, 1, first, count);
        const auto starts = LevelColumn::of(p.starts, p.starts_on_cpu, 0, first, count);
        const bool has_starts = p.starts.data != nullptr;
        const LevelBatch batch{heights, widths, starts, has_starts, first, count, p.pixels, report};
        queue.launch(check_levels, 1, LEVELS_AT_ONCE, batch, table);
    }
    return table;
}

} // namespace
