// Each family's operators. Their schemas and results match those of the Python package.
#ifndef V4D_TORCH_OPERATORS_H
#define V4D_TORCH_OPERATORS_H

#include "host.h"

#include <torch/csrc/stable/library.h>

#include <string>

namespace v4d {

struct Operator {
    std::string schema;
    void (*kernel)(StableIValue *stack, uint64_t inputs, uint64_t outputs);
};

std::vector<Operator> box_operators();
std::vector<Operator> selection_operators();
std::vector<Operator> corner_operators();
std::vector<Operator> attention_operators();
std::vector<Operator> conv_operators();

} // namespace v4d

#endif
