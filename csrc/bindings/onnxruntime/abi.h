// Declares the part of ONNX Runtime's C API that we use, so that a build needs none of its headers.
// That API is a table of functions that only grows at its end. If V4D_ONNXRUNTIME_HEADER is
// defined, the real header is used instead, so that a test can compare the two.
#pragma once

#include <stddef.h>
#include <stdint.h>

/// The API version of ONNX Runtime 1.17, the first to let custom operators use its threads.
enum { V4D_ORT_VERSION = 17 };

#ifdef V4D_ONNXRUNTIME_HEADER
#include V4D_ONNXRUNTIME_HEADER
#else

typedef struct OrtCustomOpDomain OrtCustomOpDomain;
typedef struct OrtKernelContext OrtKernelContext;
typedef struct OrtKernelInfo OrtKernelInfo;
typedef struct OrtSessionOptions OrtSessionOptions;
typedef struct OrtStatus OrtStatus;
typedef struct OrtTensorTypeAndShapeInfo OrtTensorTypeAndShapeInfo;
typedef struct OrtValue OrtValue;
typedef struct OrtApi OrtApi;
typedef struct OrtCustomOp OrtCustomOp;

/// TensorProto.DataType of the ONNX standard.
typedef int ONNXTensorElementDataType;
typedef int OrtErrorCode;
typedef int OrtCustomOpInputOutputCharacteristic;
typedef int OrtMemType;

enum { ORT_FAIL = 1, ORT_INVALID_ARGUMENT = 2 };
enum { INPUT_OUTPUT_REQUIRED = 0, INPUT_OUTPUT_OPTIONAL = 1 };
enum { OrtMemTypeDefault = 0 };

typedef struct OrtApiBase {
    const OrtApi *(*GetApi)(uint32_t version);
} OrtApiBase;

#define V4D_SLOTS(first, last) void (*slots_from_##first[(last) - (first) + 1])(void)

struct OrtApi {
    OrtStatus *(*CreateStatus)(OrtErrorCode, const char *);
    V4D_SLOTS(1, 1);
    const char *(*GetErrorMessage)(const OrtStatus *);
    V4D_SLOTS(3, 25);
    OrtStatus *(*CreateCustomOpDomain)(const char *, OrtCustomOpDomain **);
    OrtStatus *(*CustomOpDomain_Add)(OrtCustomOpDomain *, const OrtCustomOp *);
    OrtStatus *(*AddCustomOpDomain)(OrtSessionOptions *, OrtCustomOpDomain *);
    V4D_SLOTS(29, 50);
    OrtStatus *(*GetTensorMutableData)(OrtValue *, void **);
    V4D_SLOTS(52, 59);
    OrtStatus *(*GetTensorElementType)(const OrtTensorTypeAndShapeInfo *,
                                       ONNXTensorElementDataType *);
    OrtStatus *(*GetDimensionsCount)(const OrtTensorTypeAndShapeInfo *, size_t *);
    OrtStatus *(*GetDimensions)(const OrtTensorTypeAndShapeInfo *, int64_t *, size_t);
    V4D_SLOTS(63, 64);
    OrtStatus *(*GetTensorTypeAndShape)(const OrtValue *, OrtTensorTypeAndShapeInfo **);
    V4D_SLOTS(66, 85);
    OrtStatus *(*KernelInfoGetAttribute_int64)(const OrtKernelInfo *, const char *, int64_t *);
    OrtStatus *(*KernelInfoGetAttribute_string)(const OrtKernelInfo *, const char *, char *,
                                                size_t *);
    OrtStatus *(*KernelContext_GetInputCount)(const OrtKernelContext *, size_t *);
    V4D_SLOTS(89, 89);
    OrtStatus *(*KernelContext_GetInput)(const OrtKernelContext *, size_t, const OrtValue **);
    OrtStatus *(*KernelContext_GetOutput)(OrtKernelContext *, size_t, const int64_t *, size_t,
                                          OrtValue **);
    V4D_SLOTS(92, 92);
    void (*ReleaseStatus)(OrtStatus *);
    V4D_SLOTS(94, 98);
    void (*ReleaseTensorTypeAndShapeInfo)(OrtTensorTypeAndShapeInfo *);
    V4D_SLOTS(100, 162);
    OrtStatus *(*KernelInfoGetAttributeArray_int64)(const OrtKernelInfo *, const char *, int64_t *,
                                                    size_t *);
    V4D_SLOTS(164, 273);
    OrtStatus *(*KernelContext_ParallelFor)(const OrtKernelContext *, void (*)(void *, size_t),
                                            size_t, size_t, void *);
};

struct OrtCustomOp {
    uint32_t version;
    V4D_SLOTS(1, 1);
    const char *(*GetName)(const OrtCustomOp *);
    const char *(*GetExecutionProviderType)(const OrtCustomOp *);
    ONNXTensorElementDataType (*GetInputType)(const OrtCustomOp *, size_t);
    size_t (*GetInputTypeCount)(const OrtCustomOp *);
    ONNXTensorElementDataType (*GetOutputType)(const OrtCustomOp *, size_t);
    size_t (*GetOutputTypeCount)(const OrtCustomOp *);
    V4D_SLOTS(8, 8);
    void (*KernelDestroy)(void *);
    OrtCustomOpInputOutputCharacteristic (*GetInputCharacteristic)(const OrtCustomOp *, size_t);
    OrtCustomOpInputOutputCharacteristic (*GetOutputCharacteristic)(const OrtCustomOp *, size_t);
    OrtMemType (*GetInputMemoryType)(const OrtCustomOp *, size_t);
    V4D_SLOTS(13, 16);
    OrtStatus *(*CreateKernelV2)(const OrtCustomOp *, const OrtApi *, const OrtKernelInfo *,
                                 void **);
    OrtStatus *(*KernelComputeV2)(void *, OrtKernelContext *);
    V4D_SLOTS(19, 19);
    int (*GetStartVersion)(const OrtCustomOp *);
    int (*GetEndVersion)(const OrtCustomOp *);
};

#endif
