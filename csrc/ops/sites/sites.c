// The search for a sparse layer's sites and pairs: the description, and the functions of the C API.
#include "ops/sites/sites.h"

#include "ops/list.h"
#include "points/clouds.h"
#include "runtime/reservation.h"

#include <inttypes.h>

enum { INDICES = 1, GIVEN_OUTPUTS, BATCH_SIZE, SIZE, KERNEL = SIZE + 3, STRIDE = KERNEL + 3 };
enum { PADDING = STRIDE + 3, DILATION = PADDING + 3, OUT_INDICES = DILATION + 3, PAIRS, COUNTS };
enum { FIND_OUTPUTS, FIND_PAIRS };
enum { MOST_TAPS = 1 << 15 };

#define THREE(slot) (slot), (slot) + 1, (slot) + 2
#define GEOMETRY                                                                                   \
    BATCH_SIZE, THREE(SIZE), THREE(KERNEL), THREE(STRIDE), THREE(PADDING), THREE(DILATION)

static const v4d_op ops[] = {
    {.name = "sparse_output_sites",
     .family = &v4d_sites_family,
     .inputs = {INDICES, GEOMETRY},
     .outputs = {OUT_INDICES},
     .onnx = {"SparseOutputSites", {INDICES}, {GEOMETRY}}},
    {.name = "sparse_pairs",
     .family = &v4d_sites_family,
     .inputs = {INDICES, GIVEN_OUTPUTS, GEOMETRY},
     .outputs = {PAIRS, COUNTS},
     .onnx = {"SparsePairs", {INDICES, GIVEN_OUTPUTS}, {GEOMETRY}}},
    {0},
};

static v4d_site_axis axis_of(const v4d_request *request, int axis) {
    const v4d_value *values = request->values + axis;
    return (v4d_site_axis){values[SIZE].integer, values[KERNEL].integer, values[STRIDE].integer,
                           values[PADDING].integer, values[DILATION].integer};
}

static void check_numbers(v4d_request *request) {
    for (int slot = BATCH_SIZE; slot < OUT_INDICES; slot++) {
        const int64_t value = request->values[slot].integer;
        const int least = slot == BATCH_SIZE || (slot >= PADDING && slot < DILATION) ? 0 : 1;
        if (value < least || value > INT32_MAX) {
            V4D_REFUSE(&request->call, "%s must be from %d to 2^31 - 1, got %" PRId64,
                       request->names[slot], least, value);
        }
    }
}

static void check_axis(v4d_request *request, int index) {
    const v4d_site_axis axis = axis_of(request, index);
    const int64_t reach = axis.dilation * (axis.kernel - 1) + 1;
    const bool is_trivial = axis.size == 1 && axis.kernel == 1 && axis.padding == 0;
    if (index < V4D_SITE_AXES - V4D_SIZE(request, 'D') && !is_trivial) {
        V4D_REFUSE(&request->call,
                   "indices must have a column for %c, unless its size and kernel are 1 and its "
                   "padding is 0, got %" PRId64 " columns",
                   'z' - index, V4D_SIZE(request, 'D'));
    } else if (request->op == &ops[FIND_OUTPUTS] &&
               (axis.size + 2 * axis.padding < reach || v4d_output_size(axis) > INT32_MAX)) {
        V4D_REFUSE(&request->call,
                   "the grid with its padding must hold the dilated kernel, of %" PRId64
                   " cells along %c, from 1 to 2^31 - 1 times, got %" PRId64 " cells",
                   reach, 'z' - index, axis.size + 2 * axis.padding);
    }
}

static void check_geometry(v4d_request *request) {
    const int64_t columns = V4D_SIZE(request, 'D');
    if (columns < 2 || columns > V4D_SITE_AXES) {
        V4D_REFUSE(&request->call,
                   "indices must have 2 to 4 columns, for the batch and 1 to 3 axes, got %" PRId64,
                   columns);
    }
    v4d_check_count(request, INDICES, V4D_SIZE(request, 'N'), "rows");
    v4d_check_count(request, GIVEN_OUTPUTS, V4D_SIZE(request, 'M'), "rows");
    check_numbers(request);
    double taps = 1;
    for (int axis = 0; axis < 3 && !v4d_failed(&request->call); axis++) {
        check_axis(request, axis);
        taps *= (double)request->values[KERNEL + axis].integer;
    }
    if (taps > MOST_TAPS) {
        V4D_REFUSE(&request->call, "the kernel must have at most %d taps, got %g", MOST_TAPS, taps);
    }
}

static void run(v4d_request *request) {
    const v4d_sites_problem problem = {
        .axes = {{request->values[BATCH_SIZE].integer, 1, 1, 0, 1},
                 axis_of(request, 0),
                 axis_of(request, 1),
                 axis_of(request, 2)},
        .inputs = request->views[INDICES],
        .has_outputs = request->op == &ops[FIND_PAIRS],
        .outputs = request->views[GIVEN_OUTPUTS],
    };
    request->kernel(&request->call, &problem);
}

#define ALONG_EACH_AXIS(slot, name)                                                                \
    [slot] = {name "_z", .kind = V4D_INT}, [(slot) + 1] = {name "_y", .kind = V4D_INT},            \
    [(slot) + 2] = {name "_x", .kind = V4D_INT}

const v4d_family v4d_sites_family = {
    .name = "sites",
    .arguments =
        {
            [INDICES] = {"indices", .dtypes = V4D_INT32_OR_INT64,
                         .shape = {"N, D", "as each site's batch index and coordinates"}},
            [GIVEN_OUTPUTS] = {"out_indices", .dtypes = V4D_INT32_OR_INT64,
                               .shape = {.sizes = "M, D"}},
            [BATCH_SIZE] = {"batch_size", .kind = V4D_INT},
            ALONG_EACH_AXIS(SIZE, "size"),
            [KERNEL] = {"kernel_z", V4D_INT, .symbols = "Z", .least = 1},
            [KERNEL + 1] = {"kernel_y", V4D_INT, .symbols = "Y", .least = 1},
            [KERNEL + 2] = {"kernel_x", V4D_INT, .symbols = "X", .least = 1},
            ALONG_EACH_AXIS(STRIDE, "stride"),
            ALONG_EACH_AXIS(PADDING, "padding"),
            ALONG_EACH_AXIS(DILATION, "dilation"),
            [OUT_INDICES] = {"out_indices", .check = check_geometry, .dtypes = V4D_INT32_INDICES,
                             .shape = {.sizes = "?, D"}, .written = true},
            [PAIRS] = {"pairs", .dtypes = V4D_INT32_INDICES, .shape = {.sizes = "?, 2"},
                       .written = true},
            [COUNTS] = {"counts", .dtypes = V4D_INDICES, .shape = {.sizes = "Z*Y*X"},
                        .written = true},
        },
    .ops = ops,
    .run = run,
    .cpu = {V4D_EACH_ISA(sites)},
};

static void start(v4d_request *request, int op, const v4d_host *host, const v4d_site_inputs *in) {
    v4d_start(request, &ops[op], host);
    if (!v4d_is_given(request, "inputs", in)) {
        return;
    }
    request->values[INDICES].tensor = in->indices;
    request->values[BATCH_SIZE].integer = in->batch_size;
    for (int axis = 0; axis < 3; axis++) {
        request->values[SIZE + axis].integer = in->size[axis];
        request->values[KERNEL + axis].integer = in->kernel[axis];
        request->values[STRIDE + axis].integer = in->stride[axis];
        request->values[PADDING + axis].integer = in->padding[axis];
        request->values[DILATION + axis].integer = in->dilation[axis];
    }
}

v4d_status v4d_sparse_output_sites(const v4d_host *host, const v4d_site_inputs *inputs,
                                   v4d_reserve_rows *reserve, void *context) {
    v4d_request request;
    start(&request, FIND_OUTPUTS, host, inputs);
    return v4d_run_reserving(&request, reserve, context);
}

v4d_status v4d_sparse_pairs(const v4d_host *host, const v4d_site_inputs *inputs,
                            const DLTensor *out_indices, v4d_reserve_rows *reserve, void *context) {
    v4d_request request;
    start(&request, FIND_PAIRS, host, inputs);
    request.values[GIVEN_OUTPUTS].tensor = out_indices;
    return v4d_run_reserving(&request, reserve, context);
}
