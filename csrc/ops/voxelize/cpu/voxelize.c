// Voxelization. All threads find the points' cells, one thread numbers the occupied cells through a
// hash table, and all threads then fill the voxels.
#include "ops/voxelize/voxelize.h"

#include "points/cpu/coordinates.h"
#include "runtime/integers.h"
#include "runtime/scratch.h"
#include "runtime/threads.h"

enum { TASK_POINTS = 1024, TASK_BYTES = 1 << 14, POINTS_PER_THREAD = 4096, OUTSIDE = -1 };

/// What a point or a voxel needs from memory is prefetched this many ahead.
enum { AHEAD = 16 };

typedef struct voxel {
    int64_t cell;
    int32_t first, last, count; ///< of its points
} voxel;

typedef struct voxel_job {
    const v4d_voxelize_problem *problem;
    /// A cell's number holds x, y and z in fields that start at these bits.
    int shifts[4];
    int64_t *cells;
    int32_t *next; ///< for each point, the next one in its voxel
    voxel *voxels;
    int64_t voxel_count, task_voxels;
    v4d_view outputs[3];
} voxel_job;

V4D_INLINE void write_coordinates(const voxel_job *job, int64_t cell, int64_t *zyx) {
    for (int axis = 0; axis < 3; axis++) {
        const int64_t mask = (INT64_C(1) << (job->shifts[axis + 1] - job->shifts[axis])) - 1;
        zyx[2 - axis] = cell == OUTSIDE ? -1 : cell >> job->shifts[axis] & mask;
    }
}

/// A difference or a quotient of floats, computed in double and then rounded, is exactly what float
/// arithmetic gives.
V4D_INLINE vreal rounded(vreal x, bool to_float) {
    return to_float ? __builtin_convertvector(__builtin_convertvector(x, vfloat_half), vreal) : x;
}

static void run_cell_task(const void *argument, int64_t task, int worker) {
    (void)worker;
    const voxel_job *job = argument;
    const v4d_voxelize_problem *problem = job->problem;
    const v4d_voxel_grid grid = problem->grid;
    const bool to_float = problem->points.dtype != V4D_FLOAT64;
    const int64_t first = task * TASK_POINTS;
    const int64_t count = v4d_min(problem->points.shape[0] - first, TASK_POINTS);
    real axes[3][TASK_POINTS + LANES];
    int64_t own[TASK_POINTS];
    int64_t *cells = job->cells ? job->cells + first : own;
    read_points(&problem->points, first, count, (real *[]){axes[0], axes[1], axes[2]});
    for (int axis = 0; axis < 3; axis++) {
        v_store(axes[axis] + count, v_splat(0));
    }
    const vreal rounder = v_splat(0x1.8p52);
    for (int64_t done = 0; done < count; done += LANES) {
        vint cell = {0};
        V4D_UNROLL(3)
        for (int axis = 0; axis < 3; axis++) {
            const vreal offset = rounded(v_load(axes[axis] + done) - grid.low[axis], to_float);
            // Multiplying by a reciprocal would move the points that lie on a border.
            const vreal place = rounded(offset / grid.size[axis], to_float);
            const vmask inside = (place >= 0) & (place < grid.cells[axis]);
            const vreal nearest = v_select(inside, place, v_splat(0)) + rounder;
            const vint whole =
                ((vint)nearest - (vint)rounder + (nearest - rounder > place)) & inside;
            cell |= whole << job->shifts[axis] | ~inside;
        }
        memcpy(cells + done, &cell, sizeof cell);
    }
    for (int64_t i = 0; !job->cells && i < count; i++) {
        write_coordinates(job, cells[i], problem->coordinates + 3 * (first + i));
    }
}

V4D_INLINE uint64_t hash(int64_t cell, int bits) {
    const uint64_t mixed = (uint64_t)cell * UINT64_C(0x9E3779B97F4A7C15);
    // NOLINTNEXTLINE(*.BitwiseShift): a table has at least two entries.
    return (mixed ^ mixed >> 32) * UINT64_C(0x9E3779B97F4A7C15) >> (64 - bits);
}

/// `table` has 2^bits entries, each 0 or a voxel's number plus 1. It is never more than half full.
static void assign_voxels(voxel_job *job, int32_t *table, int bits) {
    const v4d_voxelize_problem problem = *job->problem;
    const uint64_t mask = (UINT64_C(1) << bits) - 1;
    voxel *voxels = job->voxels;
    int64_t count = 0;
    memset(table, 0, sizeof(int32_t) << bits);
    for (int32_t point = 0; point < problem.points.shape[0]; point++) {
        const int64_t cell = job->cells[point];
        const int64_t later = v4d_min((int64_t)point + AHEAD, problem.points.shape[0] - 1);
        __builtin_prefetch(table + hash(job->cells[later], bits));
        if (cell == OUTSIDE) {
            continue;
        }
        uint64_t place = hash(cell, bits);
        while (table[place] && voxels[table[place] - 1].cell != cell) {
            place = (place + 1) & mask;
        }
        if (table[place]) {
            voxel *found = &voxels[table[place] - 1];
            job->next[found->last] = point;
            found->last = point;
            found->count++;
        } else if (count < problem.max_voxels) {
            voxels[count++] = (voxel){cell, point, point, 1};
            table[place] = (int32_t)count;
        }
    }
    job->voxel_count = count;
}

V4D_INLINE void copy_point(char *to, const char *from, int64_t columns, int64_t stride,
                           int64_t item_bytes) {
    if (item_bytes == 4 && stride == 4 && columns >= 4 && columns <= 8) {
        // The usual rows of LiDAR points take two copies, which overlap.
        memcpy(to, from, 16);
        memcpy(to + 4 * columns - 16, from + 4 * columns - 16, 16);
    } else if (stride == item_bytes) {
        memcpy(to, from, (size_t)(columns * item_bytes));
    } else {
        for (int64_t column = 0; column < columns; column++) {
            memcpy(to + column * item_bytes, from + column * stride, (size_t)item_bytes);
        }
    }
}

static void run_fill_task(const void *argument, int64_t task, int worker) {
    (void)worker;
    const voxel_job job = *(const voxel_job *)argument;
    const v4d_view points = job.problem->points;
    const int64_t max_points = job.problem->max_points;
    const int64_t row_bytes = points.shape[1] * points.item_bytes;
    const int64_t first = task * job.task_voxels;
    const int64_t end = v4d_min(first + job.task_voxels, job.voxel_count);
    if (max_points > 0) {
        memset(job.outputs[0].data + first * max_points * row_bytes, 0,
               (size_t)((end - first) * max_points * row_bytes));
    }
    for (int64_t number = first; number < end; number++) {
        const voxel *v = &job.voxels[number];
        const voxel *later = &job.voxels[v4d_min(number + AHEAD, job.voxel_count - 1)];
        __builtin_prefetch(points.data + later->first * points.strides[0]);
        __builtin_prefetch(points.data + later->last * points.strides[0]);
        __builtin_prefetch(job.next + later->first);
        const int64_t count = v4d_min(v->count, max_points);
        for (int64_t place = 0, point = v->first; place < count; place++) {
            point = place ? job.next[point] : point;
            copy_point(job.outputs[0].data + (number * max_points + place) * row_bytes,
                       points.data + point * points.strides[0], points.shape[1], points.strides[1],
                       points.item_bytes);
        }
        write_coordinates(&job, v->cell, (int64_t *)job.outputs[1].data + 3 * number);
        ((int64_t *)job.outputs[2].data)[number] = count;
    }
}

static int bits_for(int64_t count) {
    return count > 1 ? 64 - __builtin_clzll((uint64_t)count - 1) : 0;
}

void V4D_CPU(voxelize)(v4d_call *call, const void *argument) {
    const v4d_voxelize_problem *problem = argument;
    const int64_t points = problem->points.shape[0];
    const int64_t tasks = v4d_divide_up(points, TASK_POINTS);
    const int workers = v4d_workers(call, points / POINTS_PER_THREAD);
    voxel_job job = {.problem = problem};
    for (int axis = 0; axis < 3; axis++) {
        job.shifts[axis + 1] = job.shifts[axis] + bits_for((int64_t)problem->grid.cells[axis]);
    }
    if (!problem->fills_voxels) {
        v4d_parallel_for(call, workers, tasks, run_cell_task, &job);
        return;
    }
    const int64_t most_voxels = v4d_min(points, problem->max_voxels);
    const int bits = bits_for(3 * most_voxels + 2);
    int32_t *table = v4d_scratch(call, INT64_C(1) << bits, sizeof(int32_t));
    job.cells = v4d_scratch(call, points + LANES, sizeof(int64_t));
    job.next = v4d_scratch(call, points, sizeof(int32_t));
    job.voxels = v4d_scratch(call, most_voxels, sizeof(voxel));
    if (v4d_failed(call)) {
        return;
    }
    v4d_parallel_for(call, workers, tasks, run_cell_task, &job);
    assign_voxels(&job, table, bits);
    if (call->reserve(call, job.voxel_count, job.outputs)) {
        const int64_t row_bytes = problem->points.shape[1] * problem->points.item_bytes;
        job.task_voxels = 1 + TASK_BYTES / row_bytes / (1 + problem->max_points);
        v4d_parallel_for(call, workers, v4d_divide_up(job.voxel_count, job.task_voxels),
                         run_fill_task, &job);
    }
}
