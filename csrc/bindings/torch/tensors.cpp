#include "bindings/torch/tensors.h"

#include <algorithm>
#include <array>

namespace v4d {
namespace {

enum : uint8_t { OPAQUE_CODE = 3, BOOL_CODE = 6 };

/// torch's dtypes, each with DLPack's type code. The most common come first.
const auto &dtypes() {
    static const std::array<std::pair<int32_t, uint8_t>, 20> table{{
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
    return table;
}

uint8_t bits_of(int32_t dtype) {
    return static_cast<uint8_t>(8 * aoti_torch_dtype_element_size(dtype));
}

/// Describes even an unsupported dtype, so that the error message comes from the C library.
DLDataType dtype_of(const Tensor &tensor) {
    int32_t dtype = 0;
    TORCH_ERROR_CODE_CHECK(aoti_torch_get_dtype(tensor.get(), &dtype));
    const auto *row = std::find_if(dtypes().begin(), dtypes().end(),
                                   [dtype](auto each) { return each.first == dtype; });
    return {row == dtypes().end() ? uint8_t{OPAQUE_CODE} : row->second, bits_of(dtype), 1};
}

int32_t torch_dtype(DLDataType dtype) {
    return std::find_if(dtypes().begin(), dtypes().end(),
                        [dtype](auto each) {
                            return each.second == dtype.code && bits_of(each.first) == dtype.bits;
                        })
        ->first;
}

} // namespace

Device device_of(const Tensor &tensor) {
    Device device;
    TORCH_ERROR_CODE_CHECK(aoti_torch_get_device_type(tensor.get(), &device.type));
    TORCH_ERROR_CODE_CHECK(aoti_torch_get_device_index(tensor.get(), &device.index));
    return device;
}

DLTensor *borrow(const OptionalTensor &tensor, bool written, DLTensor *view) {
    if (!tensor || !tensor->defined()) {
        return nullptr;
    }
    // Asking for a writable address would make torch copy a copy-on-write input.
    void *data =
        written ? tensor->mutable_data_ptr() : const_cast<void *>(tensor->const_data_ptr());
    const auto sizes = tensor->sizes();
    *view = {data,
             {kDLCPU, 0},
             static_cast<int32_t>(sizes.size()),
             dtype_of(*tensor),
             const_cast<int64_t *>(sizes.data()),
             const_cast<int64_t *>(tensor->strides().data()),
             0};
    return view;
}

OptionalTensor allocate(const DLTensor &outline, Device device) {
    AtenTensorHandle handle = nullptr;
    const AOTITorchError error =
        aoti_torch_empty_strided(outline.ndim, outline.shape, outline.strides,
                                 torch_dtype(outline.dtype), device.type, device.index, &handle);
    return error == AOTI_TORCH_SUCCESS ? OptionalTensor(handle) : std::nullopt;
}

Tensor wrap(const DLTensor &view, Device device) {
    AtenTensorHandle handle = nullptr;
    TORCH_ERROR_CODE_CHECK(aoti_torch_create_tensor_from_blob(
        view.data, view.ndim, view.shape, view.strides, 0, torch_dtype(view.dtype), device.type,
        device.index, &handle));
    return Tensor(handle);
}

} // namespace v4d
