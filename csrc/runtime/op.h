// The description of an operator, as data. The argument checks, the bindings, and the Python
// package's fake kernels, autograd rules and ONNX export all work from it.
//
// A family is a set of operators that share a kernel, such as a forward and a backward pass. One
// table lists all of their arguments. An argument's index in that table is its "slot", by which
// everything else refers to it. Slots start at 1, so that 0 means none and ends a list.
#pragma once

#include "runtime/call.h"
#include "runtime/instruction_set.h"

/// The sizes of the arrays below, including the 0 that ends each. A description with too many
/// entries doesn't compile, and a test catches one that leaves no room for the 0.
enum { V4D_MAX_SLOTS = 24, V4D_MAX_OUTPUTS = 8 };

struct v4d_request;

typedef enum v4d_kind {
    V4D_TENSOR,
    V4D_BOOL,
    V4D_INT,
    V4D_ENUM, ///< an index into `choices`
    V4D_FLOAT,
    V4D_PAIR,  ///< two integers
    V4D_FLAGS, ///< a list of `length` booleans, held as the bits of an integer
} v4d_kind;

typedef enum v4d_dtypes {
    V4D_ANY_FLOAT,      ///< float16, bfloat16, float32 or float64
    V4D_ANY_INTEGER,    ///< of any width, signed or not
    V4D_INT32_OR_INT64, ///< for tensors of sizes or offsets
    V4D_INDICES,        ///< int64
    V4D_INT32_INDICES,  ///< int32
    V4D_WIDEST_FLOAT,   ///< float64 if any input is, and otherwise float32
    V4D_SAME_DTYPE,     ///< that of the tensor that `like` names
} v4d_dtypes;

typedef struct v4d_shape {
    /// Axes separated by ", ", such as "B, Q, H*C" or "N, 5". An axis is a number, a symbol, which
    /// is a capital letter, or a product of symbols. The first input that has a symbol sets its
    /// value, and has it on one axis only. An output's first axis may be "?", which depends on the
    /// data. A shape may start with "...", which stands for the leading axes of a batch. Their
    /// sizes are the same in every tensor, and there are none unless the operator has
    /// `takes_batches`.
    const char *sizes;
    /// Text after the shape in an error message. The default is "to match <another tensor>".
    const char *meaning;
} v4d_shape;

typedef struct v4d_argument {
    const char *name;
    v4d_kind kind;
    /// An optional check for what the other fields can't express. It runs once this argument and
    /// the earlier ones have passed their checks, and may set symbols for the later ones.
    void (*check)(struct v4d_request *request);

    v4d_dtypes dtypes;
    /// A tensor's shape is the first of these that is set: the entry of `shapes` that the enum or
    /// bool in slot `shape_by` selects, `shape`, or the shape of the tensor in slot `like`.
    v4d_shape shape;
    const v4d_shape *shapes;
    int shape_by;
    /// In a backward operator, this also names the tensor whose gradient this one is.
    int like;
    bool optional;
    /// The kernel writes it. An operator that lists it among its inputs works in place.
    bool written;
    /// An output that need not be contiguous. A newly allocated one is channels-last if `like` is.
    bool any_strides;
    /// A small table, which may stay on the CPU while the other tensors are on a GPU.
    bool may_stay_on_cpu;
    /// The output is computed only if bit `wanted_bit` of the bool or flags in slot `wanted_by` is
    /// set. Otherwise it is an empty tensor, because a torch operator can't return None.
    int wanted_by, wanted_bit;

    const char *const *choices; ///< ends in NULL
    int length;
    bool refuses_nan;
    /// For an integer or a pair that gives the sizes of axes, their symbols, and the range of
    /// those sizes. A `most` of 0 sets no limit.
    const char *symbols;
    int64_t least, most;

    /// The name of the ONNX attribute, if it isn't `name`.
    const char *onnx_name;
    /// The attribute holds the pair twice, as ONNX gives padding for both ends of each axis.
    bool onnx_repeats;
} v4d_argument;

/// The fields of an output that is the gradient of the input in this slot.
#define V4D_GRADIENT_OF(slot) .dtypes = V4D_SAME_DTYPE, .like = (slot), .written = true

/// An operator of the ONNX domain "vis4d". Stored models refer to it, so it must never change. A
/// V4D_FLOAT argument is a float64 scalar input, because an attribute would round it to float32.
typedef struct v4d_onnx_op {
    const char *name;
    uint8_t inputs[V4D_MAX_SLOTS], attributes[V4D_MAX_SLOTS];
} v4d_onnx_op;

/// An operator, which torch knows as vis4d::<name>. Exported programs hold its schema, so the name,
/// the inputs and the outputs never change.
typedef struct v4d_op {
    const char *name;
    const struct v4d_family *family;
    uint8_t inputs[V4D_MAX_SLOTS], outputs[V4D_MAX_OUTPUTS];
    /// The number of trailing inputs that may be omitted. They are then 0, false or absent.
    int defaults;
    bool takes_batches;
    /// By slot, the value of an integer that no input or ONNX attribute sets.
    int8_t presets[V4D_MAX_SLOTS];
    /// The operator that computes the gradients of this one's inputs, if any. If one of its inputs
    /// has the same name as an output of this operator, autograd passes that output to it.
    const struct v4d_op *backward;
    /// ONNX export uses `onnx`, or else `exports_as->onnx`. With neither, there is no export.
    v4d_onnx_op onnx;
    const struct v4d_op *exports_as;
} v4d_op;

typedef struct v4d_family {
    const char *name;
    /// Arguments are checked in this order.
    v4d_argument arguments[V4D_MAX_SLOTS];
    const v4d_op *ops; ///< ends in one that has no name
    /// Puts the checked arguments in the family's "problem" struct, and calls `request->kernel`.
    void (*run)(struct v4d_request *request);
    v4d_kernel *cpu[V4D_MAX_INSTRUCTION_SETS];
    /// Whether the CUDA library has a kernel under this family's name.
    bool cuda;
} v4d_family;

static inline int v4d_count_slots(const uint8_t *slots) {
    int count = 0;
    while (slots[count]) {
        count++;
    }
    return count;
}

/// The number of values that an enum or a bool can have.
static inline int v4d_count_choices(const v4d_argument *argument) {
    int count = 0;
    while (argument->choices && argument->choices[count]) {
        count++;
    }
    return argument->kind == V4D_BOOL ? 2 : count;
}

typedef struct v4d_schema {
    char text[1024];
} v4d_schema;

/// The operator's schema, in torch's notation.
V4D_API v4d_schema v4d_schema_of(const v4d_op *op);
