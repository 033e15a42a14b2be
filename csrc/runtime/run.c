#include "runtime/run.h"

#include "runtime/checks.h"
#include "runtime/placement.h"
#include "runtime/scratch.h"

#include <string.h>

static bool is_channels_last(const DLTensor *tensor) {
    return tensor && tensor->strides && tensor->ndim == 4 && tensor->shape[1] > 1 &&
           tensor->strides[1] == 1 && tensor->strides[3] > 1;
}

/// The strides that torch.empty gives, which the fake kernels have to match.
static void lay_out(const DLTensor *outline, bool channels_last) {
    static const int channels_last_axes[] = {0, 2, 3, 1};
    int64_t stride = 1;
    for (int step = outline->ndim - 1; step >= 0; step--) {
        const int axis = channels_last ? channels_last_axes[step] : step;
        outline->strides[axis] = stride;
        stride *= outline->shape[axis] > 0 || channels_last ? outline->shape[axis] : 1;
    }
}

static bool is_wanted(const v4d_request *request, const v4d_argument *output) {
    return !output->wanted_by ||
           ((request->values[output->wanted_by].integer >> output->wanted_bit & 1) &&
            request->values[output->like].tensor);
}

/// Asks the caller for an output, unless its size is not known yet.
static bool make_output(v4d_request *request, int position) {
    const int slot = request->op->outputs[position];
    const v4d_argument *output = &request->op->family->arguments[slot];
    const bool wanted = is_wanted(request, output);
    int64_t sizes[V4D_MAX_RANK] = {0};
    int64_t strides[V4D_MAX_RANK];
    const DLTensor outline = {.ndim = wanted ? v4d_expected_sizes(request, slot, sizes) : 1,
                              .dtype = v4d_expected_dtype(request, slot),
                              .shape = sizes,
                              .strides = strides};
    if (sizes[0] == V4D_UNKNOWN_SIZE) {
        return true;
    }
    const DLTensor *tensor = NULL;
    if (v4d_is_countable(outline.ndim, sizes)) {
        const DLTensor *like = request->values[output->like].tensor;
        lay_out(&outline, wanted && output->any_strides && is_channels_last(like));
        if (request->new_output(request, position, &outline, &tensor)) {
            request->values[slot].tensor = wanted ? tensor : NULL;
            return !wanted || (v4d_check_tensor(request, slot) && v4d_view_tensor(request, slot));
        }
    }
    return v4d_fail(&request->call, V4D_OUT_OF_MEMORY, "out of memory: no room for %s of shape %s",
                    request->names[slot], v4d_describe_sizes(outline.ndim, sizes).text);
}

static bool complete_outputs(v4d_request *request) {
    const v4d_op *op = request->op;
    bool complete = true;
    for (int position = 0; complete && op->outputs[position]; position++) {
        const int slot = op->outputs[position];
        if (request->values[slot].tensor) {
            continue;
        }
        complete = request->new_output
                       ? make_output(request, position)
                       : op->family->arguments[slot].optional || v4d_check_tensor(request, slot);
    }
    return complete;
}

static bool reserve(v4d_call *call, int64_t rows, v4d_view *outputs) {
    v4d_request *request = (v4d_request *)call;
    V4D_SIZE(request, '?') = rows;
    if (v4d_failed(call) || !complete_outputs(request)) {
        return false;
    }
    for (const uint8_t *slot = request->op->outputs; *slot; slot++) {
        *outputs++ = request->views[*slot];
    }
    return true;
}

void v4d_start(v4d_request *request, const v4d_op *op, const v4d_host *host) {
    memset(request, 0, sizeof *request);
    request->op = op;
    request->call.name = op->name;
    request->call.reserve = reserve;
    v4d_set_host(&request->call, host);
    for (int slot = 1; op->family->arguments[slot].name; slot++) {
        request->names[slot] = op->family->arguments[slot].name;
        request->values[slot] = (v4d_value){.pair = {op->presets[slot], op->presets[slot]}};
    }
    for (int symbol = '?'; symbol <= 'Z'; symbol++) {
        V4D_SIZE(request, symbol) = V4D_UNKNOWN_SIZE;
    }
}

static v4d_kernel *cuda_kernel(v4d_call *call, const v4d_family *family) {
    const v4d_cuda_host *cuda = call->host.cuda;
    if (!family->cuda) {
        v4d_fail(call, V4D_UNSUPPORTED, "the host must be the CPU, got one with cuda set");
    } else if (!cuda->kernels) {
        V4D_REFUSE(call, "cuda must have kernels from v4d_cuda_open, got NULL");
    } else if (strcmp(cuda->kernels->version, V4D_VERSION) != 0 ||
               !cuda->kernels->find(family->name)) {
        v4d_fail(call, V4D_UNSUPPORTED,
                 "the CUDA kernels must be of this build of vis4d-ops " V4D_VERSION ", got %s",
                 cuda->kernels->version);
    } else if (!cuda->allocate != !cuda->release) {
        V4D_REFUSE(call, "cuda must set both allocate and release or neither, got one of them");
    } else {
        return cuda->kernels->find(family->name);
    }
    return NULL;
}

static bool select_kernel(v4d_request *request) {
    const v4d_family *family = request->op->family;
    if (request->call.host.cuda) {
        request->kernel = cuda_kernel(&request->call, family);
    } else {
        request->kernel = family->cpu[v4d_instruction_set(&request->call)];
    }
    return !v4d_failed(&request->call);
}

static bool each_tensor(v4d_request *request, bool (*passes)(v4d_request *, int slot)) {
    for (int slot = 1; request->names[slot]; slot++) {
        const bool is_tensor = request->op->family->arguments[slot].kind == V4D_TENSOR;
        if (is_tensor && request->values[slot].tensor && !passes(request, slot)) {
            return false;
        }
    }
    return true;
}

v4d_status v4d_run(v4d_request *request) {
    if (select_kernel(request) && v4d_check_arguments(request) &&
        each_tensor(request, v4d_view_tensor) && each_tensor(request, v4d_check_overlaps) &&
        (request->defers_outputs || complete_outputs(request))) {
        request->op->family->run(request);
    }
    v4d_release_scratch(&request->call);
    return request->call.status;
}

v4d_status v4d_check(v4d_request *request) {
    if (v4d_check_arguments(request)) {
        each_tensor(request, v4d_check_overlaps);
    }
    v4d_release_scratch(&request->call);
    return request->call.status;
}
