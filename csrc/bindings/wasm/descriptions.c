// Hands the operators' descriptions to JavaScript, as JSON. None of their strings needs escaping.
#include "bindings/wasm/exports.h"

#include "ops/list.h"

#include <stdlib.h>

typedef struct text {
    char *start;
    size_t length, room;
} text;

/// Goes on counting once there is no more room.
__attribute__((format(printf, 2, 3))) static void append(text *to, const char *format, ...) {
    const bool fits = to->length < to->room;
    va_list arguments;
    va_start(arguments, format);
    to->length += (size_t)vsnprintf(fits ? to->start + to->length : NULL,
                                    fits ? to->room - to->length : 0, format, arguments);
    va_end(arguments);
}

static const char *shape_of(const v4d_family *family, int slot, int choice) {
    const v4d_argument *a = &family->arguments[slot];
    if (a->shape_by) {
        return a->shapes[choice].sizes;
    }
    return a->shape.sizes ? a->shape.sizes : shape_of(family, a->like, choice);
}

static int shape_chooser(const v4d_family *family, int slot) {
    const v4d_argument *a = &family->arguments[slot];
    return a->shape_by || a->shape.sizes ? a->shape_by : shape_chooser(family, a->like);
}

static void describe_input(text *to, const v4d_op *op, int slot) {
    static const char *const kinds[] = {
        [V4D_TENSOR] = "tensor", [V4D_BOOL] = "bool", [V4D_INT] = "int",     [V4D_ENUM] = "enum",
        [V4D_FLOAT] = "float",   [V4D_PAIR] = "pair", [V4D_FLAGS] = "flags",
    };
    const v4d_argument *arguments = op->family->arguments;
    const v4d_argument *a = &arguments[slot];
    append(to, "{\"name\":\"%s\",\"kind\":\"%s\",\"optional\":%d,\"written\":%d,\"choices\":[",
           a->name, kinds[a->kind], a->optional, a->written);
    for (int choice = 0; a->choices && a->choices[choice]; choice++) {
        append(to, "%s\"%s\"", choice ? "," : "", a->choices[choice]);
    }
    append(to, "]");
    if (a->kind == V4D_TENSOR) {
        const int by = shape_chooser(op->family, slot);
        append(to, ",\"shapeBy\":\"%s\",\"preset\":%d,\"shapes\":[", by ? arguments[by].name : "",
               op->presets[by]);
        for (int choice = 0; choice < (by ? v4d_count_choices(&arguments[by]) : 1); choice++) {
            append(to, "%s\"%s\"", choice ? "," : "", shape_of(op->family, slot, choice));
        }
        append(to, "]");
    }
    append(to, "}");
}

static void describe_all(text *to) {
    append(to, "{\"version\":\"" V4D_VERSION "\",\"operators\":[");
    for (int index = 0; v4d_op_at(index); index++) {
        const v4d_op *op = v4d_op_at(index);
        append(to, "%s{\"name\":\"%s\",\"outputs\":%d,\"inputs\":[", index ? "," : "", op->name,
               v4d_count_slots(op->outputs));
        for (int position = 0; op->inputs[position]; position++) {
            append(to, "%s", position ? "," : "");
            describe_input(to, op, op->inputs[position]);
        }
        append(to, "]}");
    }
    append(to, "]}");
}

char *v4d_wasm_describe(void) {
    text measured = {0};
    describe_all(&measured);
    text json = {.start = malloc(measured.length + 1), .room = measured.length + 1};
    if (json.start) {
        describe_all(&json);
    }
    return json.start;
}
