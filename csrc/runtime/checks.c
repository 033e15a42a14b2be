#include "runtime/checks.h"

#include "runtime/text.h"

#include <inttypes.h>
#include <math.h>

static const DLDataType known_dtypes[V4D_OTHER_DTYPE] = {
    [V4D_FLOAT16] = {kDLFloat, 16, 1}, [V4D_BFLOAT16] = {kDLBfloat, 16, 1},
    [V4D_FLOAT32] = {kDLFloat, 32, 1}, [V4D_FLOAT64] = {kDLFloat, 64, 1},
    [V4D_INT32] = {kDLInt, 32, 1},     [V4D_INT64] = {kDLInt, 64, 1},
    [V4D_INT8] = {kDLInt, 8, 1},       [V4D_INT16] = {kDLInt, 16, 1},
    [V4D_UINT8] = {kDLUInt, 8, 1},     [V4D_UINT16] = {kDLUInt, 16, 1},
    [V4D_UINT32] = {kDLUInt, 32, 1},   [V4D_UINT64] = {kDLUInt, 64, 1},
};

v4d_dtype v4d_dtype_of(const DLTensor *tensor) {
    int dtype = 0;
    while (dtype < V4D_OTHER_DTYPE &&
           memcmp(&known_dtypes[dtype], &tensor->dtype, sizeof(DLDataType)) != 0) {
        dtype++;
    }
    return (v4d_dtype)dtype;
}

static v4d_phrase describe_dtype(DLDataType dtype) {
    // By DLPack's type code. The codes after that of bool are floats of 8 bits or fewer.
    static const char *const kinds[] = {"int", "uint", "float", "handle", "bfloat", "complex"};
    enum { BOOL_CODE = 6 };
    v4d_phrase result = {"bool"};
    if (dtype.code != BOOL_CODE) {
        (void)snprintf(result.text, sizeof result.text, "%s%d%s",
                       dtype.code < BOOL_CODE ? kinds[dtype.code] : "float", dtype.bits,
                       dtype.lanes == 1 ? "" : " vectors");
    }
    return result;
}

/// With `symbols`, a size that is unknown is shown as its symbol.
static v4d_phrase describe_shape(int rank, const int64_t *sizes, const char *symbols) {
    v4d_phrase result = {"("};
    for (int axis = 0; axis < rank; axis++) {
        if (symbols && sizes[axis] == V4D_UNKNOWN_SIZE) {
            V4D_APPEND(result.text, "%s%c", axis ? ", " : "", symbols[axis]);
        } else {
            V4D_APPEND(result.text, "%s%" PRId64, axis ? ", " : "", sizes[axis]);
        }
    }
    V4D_APPEND(result.text, "%s", rank == 1 ? ",)" : ")");
    return result;
}

v4d_phrase v4d_describe_sizes(int rank, const int64_t *sizes) {
    return describe_shape(rank, sizes, NULL);
}

static v4d_shape shape_of(const v4d_request *request, int slot) {
    const v4d_argument *argument = &request->op->family->arguments[slot];
    if (argument->shape_by) {
        return argument->shapes[request->values[argument->shape_by].integer];
    }
    return argument->shape.sizes ? argument->shape : shape_of(request, argument->like);
}

static bool has_leading_axes(const char *text) {
    return *text == '.';
}

/// Works out the sizes of a shape, and notes each axis's symbol. Returns the rank.
static int evaluate(const v4d_request *request, const char *text, int64_t *sizes, char *symbols) {
    int rank = 0;
    if (has_leading_axes(text)) {
        for (; rank < request->leading_axes; rank++) {
            symbols[rank] = '.';
            sizes[rank] = request->leading_sizes[rank];
        }
        text += strlen("..., ");
    }
    while (*text) {
        symbols[rank] = *text;
        sizes[rank] = 0;
        for (; *text >= '0' && *text <= '9'; text++) {
            sizes[rank] = 10 * sizes[rank] + (*text - '0');
        }
        if (*text && *text != ',') {
            sizes[rank] = V4D_SIZE(request, *text++);
        }
        for (; *text == '*'; text += 2) {
            sizes[rank] *= V4D_SIZE(request, text[1]);
        }
        text += *text ? strlen(", ") : 0;
        rank++;
    }
    return rank;
}

int v4d_expected_sizes(const v4d_request *request, int slot, int64_t sizes[V4D_MAX_RANK]) {
    char symbols[V4D_MAX_RANK];
    return evaluate(request, shape_of(request, slot).sizes, sizes, symbols);
}

bool v4d_is_countable(int rank, const int64_t *sizes) {
    bool countable = true;
    int64_t bytes = sizeof(double);
    for (int axis = 0; axis < rank; axis++) {
        countable &= !__builtin_mul_overflow(bytes, sizes[axis] ? sizes[axis] : 1, &bytes);
    }
    return countable;
}

/// The first tensor of a batch sets the leading axes. They are those that its shape has no other
/// use for.
static bool set_leading_axes(v4d_request *request, int slot, const char *text) {
    const DLTensor *tensor = request->values[slot].tensor;
    int64_t sizes[V4D_MAX_RANK];
    char symbols[V4D_MAX_RANK];
    const int axes = tensor->ndim - evaluate(request, text, sizes, symbols);
    if (axes > V4D_MAX_LEADING_AXES) {
        return V4D_REFUSE(&request->call,
                          "%s must have at most %d leading dimensions, got shape %s",
                          request->names[slot], V4D_MAX_LEADING_AXES,
                          v4d_describe_sizes(tensor->ndim, tensor->shape).text);
    }
    request->leading_source = slot;
    for (; request->leading_axes < axes; request->leading_axes++) {
        // A negative size then fails to match, and is not taken for an unknown one.
        const int64_t size = tensor->shape[request->leading_axes];
        request->leading_sizes[request->leading_axes] = size < 0 ? 0 : size;
    }
    return true;
}

static bool check_shape(v4d_request *request, int slot) {
    const char *name = request->names[slot];
    const DLTensor *tensor = request->values[slot].tensor;
    const v4d_shape shape = shape_of(request, slot);
    if (has_leading_axes(shape.sizes) && request->op->takes_batches && !request->leading_source &&
        !set_leading_axes(request, slot, shape.sizes)) {
        return false;
    }
    int64_t sizes[V4D_MAX_RANK];
    char symbols[V4D_MAX_RANK];
    const int rank = evaluate(request, shape.sizes, sizes, symbols);
    bool fits = tensor->ndim == rank;
    int source = 0; // the slot whose size this tensor fails to match
    for (int axis = 0; fits && axis < rank; axis++) {
        const int64_t size = tensor->shape[axis];
        const int symbol = symbols[axis] - '?'; // negative for a number
        fits = size >= 0 && (sizes[axis] == V4D_UNKNOWN_SIZE || sizes[axis] == size);
        source = symbol >= 0 ? request->sources[symbol] : 0;
        if (sizes[axis] == V4D_UNKNOWN_SIZE) {
            request->sizes[symbol] = size;
            request->sources[symbol] = (uint8_t)slot;
        }
    }
    if (!fits) {
        const char *lead = shape.meaning ? " " : source ? " to match " : "";
        const char *reason = shape.meaning ? shape.meaning : source ? request->names[source] : "";
        return V4D_REFUSE(&request->call, "%s must have shape %s%s%s, got %s", name,
                          describe_shape(rank, sizes, symbols).text, lead, reason,
                          v4d_describe_sizes(tensor->ndim, tensor->shape).text);
    }
    return v4d_is_countable(rank, tensor->shape) ||
           V4D_REFUSE(&request->call, "%s must have fewer than 2^60 elements, got shape %s", name,
                      v4d_describe_sizes(rank, tensor->shape).text);
}

DLDataType v4d_expected_dtype(const v4d_request *request, int slot) {
    const v4d_argument *arguments = request->op->family->arguments;
    if (arguments[slot].dtypes == V4D_INDICES) {
        return known_dtypes[V4D_INT64];
    }
    if (arguments[slot].dtypes == V4D_INT32_INDICES) {
        return known_dtypes[V4D_INT32];
    }
    if (arguments[slot].dtypes == V4D_SAME_DTYPE) {
        const DLTensor *like = request->values[arguments[slot].like].tensor;
        return like ? like->dtype : known_dtypes[V4D_FLOAT32];
    }
    for (const uint8_t *input = request->op->inputs; *input; input++) {
        const DLTensor *tensor = request->values[*input].tensor;
        if (arguments[*input].kind == V4D_TENSOR && tensor && v4d_dtype_of(tensor) == V4D_FLOAT64) {
            return tensor->dtype;
        }
    }
    return known_dtypes[V4D_FLOAT32];
}

static bool require_dtype(v4d_request *request, int slot, bool fits, const char *expected) {
    return fits || V4D_REFUSE(&request->call, "%s must have dtype %s, got %s", request->names[slot],
                              expected, describe_dtype(request->values[slot].tensor->dtype).text);
}

static bool check_dtype(v4d_request *request, int slot) {
    const DLTensor *tensor = request->values[slot].tensor;
    const v4d_dtype dtype = v4d_dtype_of(tensor);
    switch (request->op->family->arguments[slot].dtypes) {
    case V4D_ANY_FLOAT:
        return require_dtype(request, slot, dtype <= V4D_FLOAT64,
                             "float16, bfloat16, float32 or float64");
    case V4D_ANY_INTEGER:
        return require_dtype(request, slot, dtype > V4D_FLOAT64 && dtype != V4D_OTHER_DTYPE,
                             "int64 or that of other integers");
    case V4D_INT32_OR_INT64:
        return require_dtype(request, slot, dtype == V4D_INT32 || dtype == V4D_INT64,
                             "int32 or int64");
    default: {
        const DLDataType expected = v4d_expected_dtype(request, slot);
        return memcmp(&expected, &tensor->dtype, sizeof expected) == 0 ||
               require_dtype(request, slot, false, describe_dtype(expected).text);
    }
    }
}

bool v4d_check_tensor(v4d_request *request, int slot) {
    const v4d_argument *argument = &request->op->family->arguments[slot];
    const DLTensor *tensor = request->values[slot].tensor;
    if (!tensor || (tensor->ndim > 0 && !tensor->shape)) {
        return V4D_REFUSE(&request->call, "%s must be a tensor, got NULL", request->names[slot]);
    }
    if (argument->dtypes == V4D_SAME_DTYPE && !request->values[argument->like].tensor) {
        return V4D_REFUSE(&request->call, "%s must be left out if %s is, got a tensor",
                          request->names[slot], request->names[argument->like]);
    }
    return check_shape(request, slot) && check_dtype(request, slot);
}

static void check_choice(v4d_request *request, int slot) {
    const int64_t value = request->values[slot].integer;
    const int count = v4d_count_choices(&request->op->family->arguments[slot]);
    if (value < 0 || value >= count) {
        V4D_REFUSE(&request->call, "%s must be from 0 to %d, got %" PRId64, request->names[slot],
                   count - 1, value);
    }
}

static void set_symbols(v4d_request *request, int slot) {
    const v4d_argument *argument = &request->op->family->arguments[slot];
    const char *symbols = argument->symbols;
    for (int index = 0; symbols[index]; index++) {
        const int64_t size = request->values[slot].pair[index];
        const bool is_small = size < argument->least;
        if (is_small || (argument->most && size > argument->most)) {
            V4D_REFUSE(&request->call, "%s must be at %s %" PRId64 ", got %" PRId64,
                       request->names[slot], is_small ? "least" : "most",
                       is_small ? argument->least : argument->most, size);
        }
        V4D_SIZE(request, symbols[index]) = size;
        request->sources[symbols[index] - '?'] = (uint8_t)slot;
    }
}

bool v4d_check_arguments(v4d_request *request) {
    const v4d_op *op = request->op;
    for (int slot = 1; request->names[slot] && !v4d_failed(&request->call); slot++) {
        const v4d_argument *argument = &op->family->arguments[slot];
        const v4d_value value = request->values[slot];
        const bool is_input = memchr(op->inputs, slot, sizeof op->inputs) != NULL;
        const bool required = is_input && !argument->optional;
        if (argument->kind == V4D_TENSOR && (value.tensor || required)) {
            v4d_check_tensor(request, slot);
        } else if (argument->kind == V4D_ENUM) {
            check_choice(request, slot);
        } else if (argument->symbols && is_input) {
            set_symbols(request, slot);
        } else if (argument->refuses_nan && isnan(value.number)) {
            V4D_REFUSE(&request->call, "%s must be a number, got nan", request->names[slot]);
        }
        if (argument->check && !v4d_failed(&request->call)) {
            argument->check(request);
        }
    }
    return !v4d_failed(&request->call);
}
