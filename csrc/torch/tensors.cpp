#include "tensors.h"

#include <algorithm>
#include <array>
#include <stdexcept>
#include <string>

namespace v4d {
namespace {

/// Any dtype gets a description, so that it is the C API that refuses it, in its own words.
DLDataType describe(int32_t dtype) {
    enum : uint8_t { OPAQUE_CODE = 3, BOOL_CODE = 6 };
    static const std::array<std::pair<int32_t, uint8_t>, 20> codes{{
        {aoti_torch_dtype_float32(), kDLFloat},
        {aoti_torch_dtype_float64(), kDLFloat},
        {aoti_torch_dtype_int64(), kDLInt},
        {aoti_torch_dtype_bfloat16(), kDLBfloat},
        {aoti_torch_dtype_float16(), kDLFloat},
        {aoti_torch_dtype_int32(), kDLInt},
        {aoti_torch_dtype_int16(), kDLInt},
        {aoti_torch_dtype_int8(), kDLInt},
        {aoti_torch_dtype_uint8(), kDLUInt},
        {aoti_torch_dtype_uint16(), kDLUInt},
        {aoti_torch_dtype_uint32(), kDLUInt},
        {aoti_torch_dtype_uint64(), kDLUInt},
        {aoti_torch_dtype_bool(), BOOL_CODE},
        {aoti_torch_dtype_complex32(), kDLComplex},
        {aoti_torch_dtype_complex64(), kDLComplex},
        {aoti_torch_dtype_complex128(), kDLComplex},
        {aoti_torch_dtype_float8_e5m2(), kDLFloat},
        {aoti_torch_dtype_float8_e4m3fn(), kDLFloat},
        {aoti_torch_dtype_float8_e5m2fnuz(), kDLFloat},
        {aoti_torch_dtype_float8_e4m3fnuz(), kDLFloat},
    }};
    const auto *row = std::find_if(codes.begin(), codes.end(),
                                   [dtype](auto candidate) { return candidate.first == dtype; });
    return {row == codes.end() ? uint8_t{OPAQUE_CODE} : row->second,
            static_cast<uint8_t>(8 * aoti_torch_dtype_element_size(dtype)), 1};
}

} // namespace

// Asking for a writable address would make torch copy a copy-on-write input.
View::View(const Tensor &tensor, Access access) : given(tensor.defined()) {
    if (given) {
        const Sizes sizes = tensor.sizes();
        view.data = access == WRITE ? tensor.mutable_data_ptr()
                                    : const_cast<void *>(tensor.const_data_ptr());
        view.device = {kDLCPU, 0};
        view.ndim = static_cast<int32_t>(sizes.size());
        view.dtype = describe(dtype_of(tensor));
        view.shape = const_cast<int64_t *>(sizes.data());
        view.strides = const_cast<int64_t *>(tensor.strides().data());
    }
}

View::View(const OptionalTensor &tensor, Access access) {
    if (tensor) {
        *this = View(*tensor, access);
    }
}

int32_t dtype_of(const Tensor &tensor) {
    int32_t dtype = 0;
    TORCH_ERROR_CODE_CHECK(aoti_torch_get_dtype(tensor.get(), &dtype));
    return dtype;
}

OptionalTensor try_to_allocate(Sizes sizes, int32_t dtype, Layout layout) {
    constexpr std::array<size_t, 4> channels_last{1, 3, 2, 0}; // from the innermost axis
    std::vector<int64_t> strides(sizes.size());
    int64_t stride = 1;
    for (size_t step = 0; step < sizes.size(); step++) {
        const size_t axis =
            layout == Layout::CHANNELS_LAST ? channels_last.at(step) : sizes.size() - 1 - step;
        strides[axis] = stride;
        const bool counts = sizes[axis] > 0 || layout == Layout::CHANNELS_LAST;
        if (counts && __builtin_mul_overflow(stride, sizes[axis], &stride)) {
            return std::nullopt;
        }
    }
    AtenTensorHandle handle = nullptr;
    const AOTITorchError error =
        aoti_torch_empty_strided(static_cast<int64_t>(sizes.size()), sizes.data(), strides.data(),
                                 dtype, aoti_torch_device_type_cpu(), 0, &handle);
    return error == AOTI_TORCH_SUCCESS ? OptionalTensor(handle) : std::nullopt;
}

Tensor allocate(const char *call, Sizes sizes, int32_t dtype, Layout layout) {
    if (OptionalTensor tensor = try_to_allocate(sizes, dtype, layout)) {
        return *std::move(tensor);
    }
    std::string count;
    for (const int64_t size : sizes) {
        count += std::to_string(size) + " x ";
    }
    throw std::runtime_error(std::string(call) + ": out of memory: no room for " + count +
                             std::to_string(aoti_torch_dtype_element_size(dtype)) +
                             " bytes of results");
}

void require(const v4d_status &status) {
    if (status.code != V4D_OK) {
        throw std::runtime_error(status.message);
    }
}

} // namespace v4d
