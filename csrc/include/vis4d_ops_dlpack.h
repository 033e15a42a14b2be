// DLPack's tensor view. DLPack's own header is used if it is installed or already included;
// otherwise the few types of its ABI that this library needs are declared here.
#ifndef VIS4D_OPS_DLPACK_H
#define VIS4D_OPS_DLPACK_H

#if !defined(DLPACK_DLPACK_H_) && defined(__has_include)
#if __has_include(<dlpack/dlpack.h>)
#include <dlpack/dlpack.h>
#endif
#endif

#ifndef DLPACK_DLPACK_H_
#include <stdint.h>

typedef enum { kDLCPU = 1, kDLCUDA = 2, kDLCUDAHost = 3 } DLDeviceType;
typedef enum {
    kDLInt = 0,
    kDLUInt = 1,
    kDLFloat = 2,
    kDLBfloat = 4,
    kDLComplex = 5
} DLDataTypeCode;

typedef struct {
    DLDeviceType device_type;
    int32_t device_id;
} DLDevice;

typedef struct {
    uint8_t code; ///< a DLDataTypeCode
    uint8_t bits;
    uint16_t lanes; ///< always 1 here
} DLDataType;

typedef struct {
    void *data;
    DLDevice device;
    int32_t ndim;
    DLDataType dtype;
    int64_t *shape;
    int64_t *strides;     ///< in elements; NULL for row-major without gaps
    uint64_t byte_offset; ///< from `data` to the first element
} DLTensor;
#endif

#endif
