// Hands the operators to the dispatcher. Loading the library registers nothing, so a host that
// finds it unfit can still supply kernels of its own.
#include "operators.h"

#include "vis4d_ops_torch.h"

#include <cstdio>
#include <exception>
#include <mutex>

namespace {

using Library = torch::stable::detail::StableLibrary;

std::vector<v4d::Operator> all_operators() {
    std::vector<v4d::Operator> all;
    for (const auto family : {v4d::box_operators, v4d::selection_operators, v4d::corner_operators,
                              v4d::attention_operators, v4d::conv_operators}) {
        const std::vector<v4d::Operator> operators = family();
        all.insert(all.end(), operators.begin(), operators.end());
    }
    return all;
}

// The libraries are never destroyed: at exit, the dispatcher may go first.
void define(const v4d::Operator &op) {
    static auto *library = new Library(Library::Kind::FRAGMENT, "vis4d", "", __FILE__, __LINE__);
    library->def(op.schema.c_str());
}

void implement(const v4d::Operator &op) {
    static auto *library = new Library(Library::Kind::IMPL, "vis4d", "CPU", __FILE__, __LINE__);
    library->impl(op.schema.substr(0, op.schema.find('(')).c_str(), op.kernel);
}

template <typename Action> v4d_status as_status(const Action &action) {
    static std::mutex mutex;
    v4d_status status{};
    try {
        const std::lock_guard<std::mutex> lock(mutex);
        action();
    } catch (const std::exception &error) {
        status.code = V4D_UNSUPPORTED;
        (void)std::snprintf(status.message, sizeof status.message, "%s", error.what());
    }
    return status;
}

} // namespace

v4d_status v4d_torch_register(void) {
    static const v4d_status status = as_status([] {
        for (const v4d::Operator &op : all_operators()) {
            define(op);
            implement(op);
        }
    });
    return status;
}

v4d_status v4d_torch_implement(const char *schema) {
    return as_status([schema = std::string(schema ? schema : "")] {
        for (const v4d::Operator &op : all_operators()) {
            if (op.schema == schema) {
                implement(op);
                return;
            }
        }
        throw std::runtime_error("this build has no kernel for " + schema);
    });
}
