// From centres, sizes and rotations to corners and back, a box to each lane.
#include "cpu/box_rows.h"
#include "cpu/kernels.h"

#include "core/integers.h"
#include "core/threads.h"
#include "math/rotation.h"

enum { CORNERS = 8, NUMBERS = 3 * CORNERS, TASK_BOXES = 1024 };

static const double corner_offsets[CORNERS][3] = {
    {-0.5, -0.5, -0.5}, {0.5, -0.5, -0.5}, {0.5, 0.5, -0.5}, {-0.5, 0.5, -0.5},
    {-0.5, -0.5, 0.5},  {0.5, -0.5, 0.5},  {0.5, 0.5, 0.5},  {-0.5, 0.5, 0.5},
};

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
    double rows[LANES][NUMBERS + LANES];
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

typedef struct orientation {
    v4d_matrix matrix;
    vreal quaternion[4], factor;
} orientation;

static void read_rotation(const v4d_corner_problem *problem, box_run run, orientation *o) {
    const v4d_view *view = &problem->rotation;
    if (problem->form == V4D_MATRIX) {
        for (int row = 0; row < 3; row++) {
            read_fields(view, run, row * view->strides[1], 2, 3, o->matrix.at[row]);
        }
    } else if (problem->form == V4D_QUATERNION) {
        read_fields(view, run, 0, 1, 4, o->quaternion);
        o->factor = v4d_normalise_quaternion(o->quaternion);
        o->matrix = v4d_quaternion_matrix(o->quaternion);
    } else {
        vreal radians = read_lanes(view, run, 0);
        for (int lane = 0; lane < LANES && v_any(v_abs(radians) > 100); lane++) {
            // In degrees, the whole turns' rounding would swamp the rest.
            radians[lane] = fabs(radians[lane]) > 100
                                ? atan2(sin(radians[lane]), cos(radians[lane]))
                                : radians[lane];
        }
        o->matrix = v4d_yaw_matrix((int)problem->form, radians * 57.29577951308232);
    }
}

static void forward_run(const v4d_corner_problem *problem, box_run run) {
    vreal centre[3];
    vreal size[3];
    orientation o;
    read_fields(&problem->centers, run, 0, 1, 3, centre);
    read_fields(&problem->sizes, run, 0, 1, 3, size);
    read_rotation(problem, run, &o);
    vreal corners[NUMBERS];
    for (int corner = 0; corner < CORNERS; corner++) {
        for (int axis = 0; axis < 3; axis++) {
            vreal offset = v_splat(0);
            for (int k = 0; k < 3; k++) {
                offset += corner_offsets[corner][k] * (o.matrix.at[axis][k] * size[k]);
            }
            corners[3 * corner + axis] = centre[axis] + offset;
        }
    }
    write_fields(&problem->corners, run, NUMBERS, corners);
}

static void write_rotation_gradient(const v4d_corner_problem *problem, box_run run,
                                    const orientation *o, const v4d_matrix *by_matrix) {
    vreal gradient[9];
    if (problem->form == V4D_MATRIX) {
        memcpy(gradient, by_matrix, sizeof gradient);
        write_fields(&problem->grad_rotation, run, 9, gradient);
        return;
    }
    vreal torque[3];
    for (int axis = 0; axis < 3; axis++) {
        torque[axis] = v4d_torque(axis, &o->matrix, by_matrix);
    }
    if (problem->form == V4D_QUATERNION) {
        v4d_quaternion_gradient(o->quaternion, o->factor, torque, gradient);
        write_fields(&problem->grad_rotation, run, 4, gradient);
    } else {
        write_fields(&problem->grad_rotation, run, 1, &torque[problem->form]);
    }
}

/// A box that has been masked out gets no gradient, even if it is not finite: 0 times NaN would
/// reach whatever parameters it shares with others.
static void silence_unused(const vreal slopes[NUMBERS], vreal size[3], orientation *o) {
    vmask used = {0};
    for (int i = 0; i < NUMBERS; i++) {
        used |= slopes[i] != 0;
    }
    const vreal zero = v_splat(0);
    for (int i = 0; i < 9; i++) {
        size[i % 3] = v_select(used, size[i % 3], zero);
        o->quaternion[i % 4] = v_select(used, o->quaternion[i % 4], zero);
        o->matrix.at[i / 3][i % 3] = v_select(used, o->matrix.at[i / 3][i % 3], zero);
    }
    o->factor = v_select(used, o->factor, zero);
}

static void backward_run(const v4d_corner_problem *problem, box_run run) {
    double rows[LANES][NUMBERS];
    const double *records[LANES];
    for (int lane = 0; lane < LANES; lane++) {
        read_triples(&problem->corners, item_of(&problem->corners, run, lane), CORNERS, rows[lane]);
        records[lane] = rows[lane];
    }
    vreal slopes[NUMBERS];
    v_load_records(records, NUMBERS, slopes);
    vreal size[3];
    orientation o = {0};
    read_fields(&problem->sizes, run, 0, 1, 3, size);
    read_rotation(problem, run, &o);
    silence_unused(slopes, size, &o);

    vreal by_centre[3] = {0};
    vreal by_size[3] = {0};
    v4d_matrix by_matrix;
    for (int axis = 0; axis < 3; axis++) {
        vreal by_edge[3] = {0};
        for (int corner = 0; corner < CORNERS; corner++) {
            by_centre[axis] += slopes[3 * corner + axis];
            for (int k = 0; k < 3; k++) {
                by_edge[k] += corner_offsets[corner][k] * slopes[3 * corner + axis];
            }
        }
        for (int k = 0; k < 3; k++) {
            by_size[k] += by_edge[k] * o.matrix.at[axis][k];
            by_matrix.at[axis][k] = by_edge[k] * size[k];
        }
    }
    write_fields(&problem->grad_centers, run, 3, by_centre);
    write_fields(&problem->grad_sizes, run, 3, by_size);
    write_rotation_gradient(problem, run, &o, &by_matrix);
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

void V4D_CPU(corners)(v4d_call *call, const v4d_corner_problem *problem) {
    const int64_t tasks = v4d_divide_up(problem->centers.shape[0], TASK_BOXES);
    v4d_parallel_for(call, v4d_workers(call, tasks), tasks, run_task, problem);
}
