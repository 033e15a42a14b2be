// The description of an operator, as data. The argument checks, the bindings, and the Python
// package's fake kernels, autograd rules and ONNX export all work from it.
//
// A family is the operators that share a kernel, such as a forward and a backward pass. It lists
// all of their arguments in one table. A row's index is the argument's slot, by which everything
// else refers to it. Slots start at 1, so that 0 means none and ends a list.
#pragma once

#include "runtime/call.h"
#include "runtime/instruction_set.h"

/// Sizes of the tables below, each with its closing 0. A description that outgrows one doesn't
/// compile, and a test finds one that leaves no room for the 0.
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
    V4D_INT32_OR_INT64, ///< as sizes and offsets are given
    V4D_INDICES,        ///< int64
    V4D_WIDEST_FLOAT,   ///< float64 if any input is, and otherwise float32
    V4D_SAME_DTYPE,     ///< that of the tensor that `like` names
} v4d_dtypes;

typedef struct v4d_shape {
    /// Such as "B, Q, H*C" or "N, 5". A capital letter is a symbol, which takes its value from the
    /// first tensor that has it. In an output, "?" is a number of rows that depends on the data.
    const char *sizes;
    /// Follows the shape in an error message. By default that names the tensor to match.
    const char *meaning;
} v4d_shape;

typedef struct v4d_argument {
    const char *name;
    v4d_kind kind;
    /// Checks what the other fields can't say, and fails the call if need be. It runs once this
    /// row and those before it have passed, so it may set symbols for the later ones.
    void (*check)(struct v4d_request *request);

    v4d_dtypes dtypes;
    /// A tensor has this shape, or the one of `shapes` that the enum or bool in slot `shape_by`
    /// selects, or else the shape of the tensor in slot `like`.
    v4d_shape shape;
    const v4d_shape *shapes;
    int shape_by;
    /// In a backward operator, this also names the tensor whose gradient this one is.
    int like;
    bool optional;
    /// The kernel writes it. An operator that lists it among its inputs works in place.
    bool written;
    /// It is written, and need not be contiguous. A new one is channels-last if `like` is.
    bool any_strides;
    /// A small table, which may stay on the CPU while the other tensors are on a GPU.
    bool may_stay_on_cpu;
    /// A new output is computed only if this bit of the bool or flags in slot `wanted_by` is set.
    /// Otherwise it is empty, because a torch operator can't return None.
    int wanted_by, wanted_bit;

    const char *const *choices; ///< ends in NULL
    int length;
    bool refuses_nan;

    /// The name of the ONNX attribute, if it isn't `name`.
    const char *onnx_name;
    /// The attribute holds the pair twice, as ONNX gives padding for both ends of each axis.
    bool onnx_repeats;
} v4d_argument;

/// The fields of an output that is the gradient of the input in this slot.
#define V4D_GRADIENT_OF(slot) .dtypes = V4D_SAME_DTYPE, .like = (slot), .written = true

/// An operator of the ONNX domain "vis4d". Stored models name it, so it never changes. Floats are
/// inputs of one float64, because an attribute would round them to float32.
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
    /// So many of the last inputs may be left out. They are then 0, false or absent.
    int defaults;
    /// By slot, the value of an integer that no input or ONNX attribute sets.
    int8_t presets[V4D_MAX_SLOTS];
    /// The operator that gives the gradients of this one's inputs, if any. An input of it that has
    /// the name of one of this operator's outputs gets that output.
    const struct v4d_op *backward;
    /// An operator exports as `onnx`, or else as `exports_as` does, or not at all.
    v4d_onnx_op onnx;
    const struct v4d_op *exports_as;
} v4d_op;

typedef struct v4d_family {
    const char *name;
    /// Arguments are checked in this order.
    v4d_argument arguments[V4D_MAX_SLOTS];
    const v4d_op *ops; ///< ends in one that has no name
    /// Fills in the family's problem from the checked arguments, and calls `request->kernel`.
    void (*run)(struct v4d_request *request);
    v4d_kernel *cpu[V4D_MAX_INSTRUCTION_SETS];
    /// The CUDA library has a kernel under this family's name.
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
