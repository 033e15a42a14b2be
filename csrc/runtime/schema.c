#include "runtime/op.h"
#include "runtime/text.h"

v4d_schema v4d_schema_of(const v4d_op *op) {
    static const struct {
        const char *type, *default_value;
    } kinds[] = {
        [V4D_TENSOR] = {"Tensor", "None"}, [V4D_BOOL] = {"bool", "False"},
        [V4D_INT] = {"int", "0"},          [V4D_ENUM] = {"int", "0"},
        [V4D_FLOAT] = {"float", "0"},      [V4D_PAIR] = {"int[2]", "0"},
        [V4D_FLAGS] = {"bool", "False"},
    };
    v4d_schema schema = {""};
    V4D_APPEND(schema.text, "%s(", op->name);
    const int inputs = v4d_count_slots(op->inputs);
    char alias = 'a';
    for (int i = 0; i < inputs; i++) {
        const v4d_argument *input = &op->family->arguments[op->inputs[i]];
        V4D_APPEND(schema.text, "%s%s", i ? ", " : "", kinds[input->kind].type);
        if (input->kind == V4D_FLAGS) {
            V4D_APPEND(schema.text, "[%d]", input->length);
        }
        if (input->written) {
            V4D_APPEND(schema.text, "(%c!)", alias++);
        }
        V4D_APPEND(schema.text, "%s %s", input->optional ? "?" : "", input->name);
        if (i >= inputs - op->defaults) {
            V4D_APPEND(schema.text, "=%s", kinds[input->kind].default_value);
        }
    }
    const int outputs = v4d_count_slots(op->outputs);
    V4D_APPEND(schema.text, ") -> %s", outputs == 1 ? "" : "(");
    for (int i = 0; i < outputs; i++) {
        V4D_APPEND(schema.text, "%sTensor", i ? ", " : "");
    }
    V4D_APPEND(schema.text, "%s", outputs == 1 ? "" : ")");
    return schema;
}
