// Gives torch's dispatcher the kernels of each operator. Loading the library registers nothing,
// so a program that finds it incompatible can still register kernels of its own.
#include "bindings/torch/gpu.h"
#include "bindings/torch/host.h"
#include "vis4d_ops_torch.h"

#include <torch/csrc/stable/library.h>

#include <array>
#include <mutex>
#include <stdexcept>
#include <string>
#include <utility>

namespace v4d {
namespace {

using Library = torch::stable::detail::StableLibrary;
using torch::stable::detail::from;
using torch::stable::detail::to;

/// One call. It holds the tensors that its request points to.
class Call {
  public:
    explicit Call(const v4d_op *op, Gpu *its_gpu = nullptr) : gpu(its_gpu) {
        if (gpu) {
            v4d_host host{};
            host.cuda = &gpu->host;
            v4d_start(&request, op, &host);
        } else {
            start_on_torch(&request, op);
        }
        request.context = this;
        request.new_output = new_output;
    }

    /// Takes the inputs off the stack, which owns them until then, and leaves the outputs on it.
    void run(StableIValue *stack) {
        const v4d_op *op = request.op;
        for (int i = 0; op->inputs[i]; i++) {
            take(op->inputs[i], stack[i + (gpu ? Gpu::ARGUMENTS : 0)]);
        }
        if (gpu) {
            describe_devices();
        }
        if (v4d_run(&request).code != V4D_OK) {
            throw std::runtime_error(request.call.status.message);
        }
        for (int i = 0; op->outputs[i]; i++) {
            // NOLINTNEXTLINE(bugprone-unchecked-optional-access): a call that succeeds has them.
            stack[i] = from(*tensors[op->outputs[i]]);
        }
    }

  private:
    DLTensor *hold(int slot, OptionalTensor tensor) {
        tensors[slot] = std::move(tensor);
        return borrow(tensors[slot], request.op->family->arguments[slot].written, &borrowed[slot]);
    }

    /// The first tensor to be checked never stays on the CPU, so it gives the call's device.
    void describe_devices() {
        bool is_first = true;
        for (int slot = 1; slot < V4D_MAX_SLOTS; slot++) {
            if (const OptionalTensor &tensor = tensors[slot]; tensor && tensor->defined()) {
                const Device device = device_of(*tensor);
                gpu->device = std::exchange(is_first, false) ? device : gpu->device;
                borrowed[slot].device = gpu->describe(device);
            }
        }
    }

    /// The dispatcher doesn't check that a list has the length that the schema gives.
    template <typename Item> std::vector<Item> take_list(int slot, StableIValue given, int length) {
        auto list = to<std::vector<Item>>(given);
        if (list.size() != static_cast<size_t>(length)) {
            V4D_REFUSE(&request.call, "%s must have %d items, got %zu", request.names[slot], length,
                       list.size());
            list.resize(length);
        }
        return list;
    }

    void take(int slot, StableIValue given) {
        const v4d_argument &argument = request.op->family->arguments[slot];
        v4d_value &value = request.values[slot];
        switch (argument.kind) {
        case V4D_TENSOR:
            value.tensor =
                hold(slot, argument.optional ? to<OptionalTensor>(given) : to<Tensor>(given));
            break;
        case V4D_BOOL:
            value.integer = to<bool>(given);
            break;
        case V4D_FLOAT:
            value.number = to<double>(given);
            break;
        case V4D_PAIR:
            std::copy_n(take_list<int64_t>(slot, given, 2).begin(), 2, value.pair);
            break;
        case V4D_FLAGS: {
            const std::vector<bool> flags = take_list<bool>(slot, given, argument.length);
            for (int bit = 0; bit < argument.length; bit++) {
                value.integer |= int64_t{flags[bit]} << bit;
            }
            break;
        }
        default:
            value.integer = to<int64_t>(given);
        }
    }

    static bool new_output(v4d_request *request, int position, const DLTensor *outline,
                           const DLTensor **tensor) {
        Call &call = *static_cast<Call *>(request->context);
        try {
            const Device device = call.gpu ? call.gpu->device : Device{};
            DLTensor *output =
                call.hold(request->op->outputs[position], allocate(*outline, device));
            if (output && call.gpu) {
                output->device = call.gpu->describe(device);
            }
            *tensor = output;
        } catch (const std::bad_alloc &) {
            return false; // An exception must not pass through C.
        }
        return *tensor != nullptr;
    }

    Gpu *gpu; ///< NULL on the CPU
    v4d_request request;
    std::array<OptionalTensor, V4D_MAX_SLOTS> tensors;
    std::array<DLTensor, V4D_MAX_SLOTS> borrowed;
};

// Not inlined, or each of the kernels below would have a copy.
[[gnu::noinline]] void run_on_cpu(int index, StableIValue *stack) {
    Call(v4d_op_at(index)).run(stack);
}

[[gnu::noinline]] void run_on_gpu(int index, StableIValue *stack) {
    Gpu gpu(stack);
    Call(v4d_op_at(index), &gpu).run(stack);
}

/// The dispatcher doesn't tell a kernel which operator it is for, so each needs its own function.
template <auto RUN, int INDEX>
void kernel(StableIValue *stack, uint64_t /*inputs*/, uint64_t /*outputs*/) {
    RUN(INDEX, stack);
}

template <auto RUN, int... INDEX>
auto kernel_at(int index, std::integer_sequence<int, INDEX...> /*all*/) {
    return std::array{kernel<RUN, INDEX>...}.at(index);
}

/// With more operators than this, `kernel_at` throws and the tests fail.
constexpr auto ALL_INDICES = std::make_integer_sequence<int, 128>();

// The Library objects are never destroyed, because at exit the dispatcher may be destroyed first.
void define(int index) {
    static auto *library = new Library(Library::Kind::FRAGMENT, "vis4d", "", __FILE__, __LINE__);
    library->def(v4d_schema_of(v4d_op_at(index)).text);
}

void implement(int index) {
    static auto *library = new Library(Library::Kind::IMPL, "vis4d", "CPU", __FILE__, __LINE__);
    library->impl(v4d_op_at(index)->name, kernel_at<run_on_cpu>(index, ALL_INDICES));
}

void define_for_gpu(int index) {
    static auto *schemas =
        new Library(Library::Kind::FRAGMENT, "vis4d_cuda", "", __FILE__, __LINE__);
    static auto *kernels = new Library(Library::Kind::IMPL, "vis4d_cuda",
                                       "CompositeExplicitAutograd", __FILE__, __LINE__);
    std::string schema = v4d_schema_of(v4d_op_at(index)).text;
    schemas->def(schema.insert(schema.find('(') + 1, Gpu::SCHEMA).c_str());
    kernels->impl(v4d_op_at(index)->name, kernel_at<run_on_gpu>(index, ALL_INDICES));
}

int find_operator(const char *given) {
    const std::string schema = given ? given : "";
    for (int index = 0; v4d_op_at(index); index++) {
        if (schema == v4d_schema_of(v4d_op_at(index)).text) {
            return index;
        }
    }
    throw std::runtime_error("this build has no kernel for " + schema);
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
} // namespace v4d

v4d_status v4d_torch_register(void) {
    static const v4d_status status = v4d::as_status([] {
        for (int index = 0; v4d_op_at(index); index++) {
            v4d::define(index);
            v4d::implement(index);
        }
    });
    return status;
}

v4d_status v4d_torch_implement(const char *schema) {
    return v4d::as_status([schema] { v4d::implement(v4d::find_operator(schema)); });
}

v4d_status v4d_torch_define_for_gpu(const char *schema) {
    return v4d::as_status([schema] { v4d::define_for_gpu(v4d::find_operator(schema)); });
}
