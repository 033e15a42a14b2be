// The CPU kernel for boxes' corners and their gradients, with one box in each lane.
#include "ops/corners/corners.h"

#include "geometry/cpu/box_rows.h"
#include "geometry/oriented_box.h"
#include "runtime/integers.h"
#include "runtime/threads.h"

enum { TASK_BOXES = 1024 };

/// Up to LANES boxes. Lanes past the last box repeat it.
typedef struct box_run {
    int64_t first, count;
} box_run;

V4D_INLINE const char *item_of(const v4d_view *view, box_run run, int lane) {
    return view->data + (run.first + v4d_min(lane, run.count - 1)) * view->strides[0];
}

V4D_INLINE vreal read_lanes(const v4d_view *view, box_run run, int64_t offset) {
    vreal lanes = {0};
    for (int lane = 0; lane < LANES; lane++) {
        lanes[lane] = v4d_read_float(item_of(view, run, lane) + offset, view->dtype);
    }
    return lanes;
}

static void read_fields(const v4d_view *view, box_run run, int64_t offset, int axis, int count,
                        vreal *to) {
    for (int i = 0; i < count; i++) {
        to[i] = read_lanes(view, run, offset + i * view->strides[axis]);
    }
}

static __attribute__((noinline)) void write_fields(const v4d_view *view, box_run run, int count,
                                                   const vreal *from) {
    double rows[LANES][V4D_CORNER_NUMBERS + LANES];
    for (int i = 0; i < count; i += LANES) {
        vreal fields[LANES];
        for (int k = 0; k < LANES; k++) {
            fields[k] = from[v4d_min(i + k, count - 1)];
        }
        vreal parts[LANES];
        v_transpose_doubles(fields, parts);
        for (int lane = 0; lane < LANES; lane++) {
            v_store(rows[lane] + i, parts[lane]);
        }
    }
    for (int64_t lane = 0; lane < run.count; lane++) {
        store_reals(view->data + (run.first + lane) * view->strides[0], view->dtype, rows[lane],
                    count);
    }
}

static void read_rotation(const v4d_corner_problem *problem, box_run run, v4d_oriented_box *box) {
    const v4d_view *view = &problem->rotation;
    vreal numbers[V4D_MAX_ROTATION_NUMBERS];
    if (problem->form == V4D_MATRIX) {
        for (int64_t row = 0; row < 3; row++) {
            read_fields(view, run, row * view->strides[1], 2, 3, numbers + 3 * row);
        }
    } else if (problem->form == V4D_QUATERNION) {
        read_fields(view, run, 0, 1, 4, numbers);
    } else {
        numbers[0] = read_lanes(view, run, 0);
        for (int lane = 0; lane < LANES && v_any(v_abs(numbers[0]) > V4D_LARGEST_YAW); lane++) {
            numbers[0][lane] = v4d_wrap_yaw(numbers[0][lane]);
        }
    }
    v4d_orient_box(problem->form, numbers, box);
}

static void forward_run(const v4d_corner_problem *problem, box_run run) {
    vreal centre[3];
    v4d_oriented_box box;
    read_fields(&problem->centers, run, 0, 1, 3, centre);
    read_fields(&problem->sizes, run, 0, 1, 3, box.size);
    read_rotation(problem, run, &box);
    vreal corners[V4D_CORNER_NUMBERS];
    v4d_place_corners(centre, &box, corners);
    write_fields(&problem->corners, run, V4D_CORNER_NUMBERS, corners);
}

static void backward_run(const v4d_corner_problem *problem, box_run run) {
    double rows[LANES][V4D_CORNER_NUMBERS];
    const double *records[LANES];
    for (int lane = 0; lane < LANES; lane++) {
        read_triples(&problem->corners, item_of(&problem->corners, run, lane), V4D_CORNERS,
                     rows[lane]);
        records[lane] = rows[lane];
    }
    vreal by_corner[V4D_CORNER_NUMBERS];
    v_load_records(records, V4D_CORNER_NUMBERS, by_corner);
    v4d_oriented_box box = {0};
    read_fields(&problem->sizes, run, 0, 1, 3, box.size);
    read_rotation(problem, run, &box);
    v4d_box_gradient by;
    v4d_gradient_of_corners(problem->form, by_corner, &box, &by);
    write_fields(&problem->grad_centers, run, 3, by.centre);
    write_fields(&problem->grad_sizes, run, 3, by.size);
    write_fields(&problem->grad_rotation, run, v4d_rotation_numbers(problem->form), by.rotation);
}

static void run_task(const void *job, int64_t task, int worker) {
    (void)worker;
    const v4d_corner_problem *problem = job;
    const int64_t end = v4d_min((task + 1) * TASK_BOXES, problem->centers.shape[0]);
    for (int64_t first = task * TASK_BOXES; first < end; first += LANES) {
        const box_run run = {first, v4d_min(LANES, end - first)};
        (problem->grad_centers.data ? backward_run : forward_run)(problem, run);
    }
}

void V4D_CPU(corners)(v4d_call *call, const void *argument) {
    const v4d_corner_problem *problem = argument;
    const int64_t tasks = v4d_divide_up(problem->centers.shape[0], TASK_BOXES);
    v4d_parallel_for(call, v4d_workers(call, tasks), tasks, run_task, problem);
}
