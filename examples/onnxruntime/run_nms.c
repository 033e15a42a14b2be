// Runs an exported NMS in ONNX Runtime, with no Python and no torch:
//   run_nms libvis4d_ops_onnxruntime.so model.onnx
// The model takes "boxes" and "scores", and gives "keep".
#include <onnxruntime_c_api.h>

#include <inttypes.h>
#include <stdio.h>

static const OrtApi *ort;

static void check(OrtStatus *status) {
    if (status) {
        (void)fprintf(stderr, "%s\n", ort->GetErrorMessage(status));
        exit(1);
    }
}

int main(int count, char **arguments) {
    if (count != 3) {
        (void)fputs("usage: run_nms LIBRARY MODEL\n", stderr);
        return 2;
    }
    ort = OrtGetApiBase()->GetApi(ORT_API_VERSION);
    OrtEnv *environment = NULL;
    OrtSessionOptions *options = NULL;
    OrtSession *session = NULL;
    check(ort->CreateEnv(ORT_LOGGING_LEVEL_WARNING, "example", &environment));
    check(ort->CreateSessionOptions(&options));
    check(ort->RegisterCustomOpsLibrary_V2(options, arguments[1]));
    check(ort->CreateSession(environment, arguments[2], options, &session));

    float boxes[3][5] = {{0, 0, 4, 2, 30}, {0, 0, 4, 1, 30}, {9, 0, 4, 1, 0}};
    float scores[3] = {0.8F, 0.9F, 0.1F};
    const int64_t shape[] = {3, 5};
    const ONNXTensorElementDataType type = ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT;
    OrtMemoryInfo *cpu = NULL;
    OrtValue *inputs[2] = {NULL}, *keep = NULL;
    check(ort->CreateCpuMemoryInfo(OrtDeviceAllocator, OrtMemTypeDefault, &cpu));
    check(ort->CreateTensorWithDataAsOrtValue(cpu, boxes, sizeof boxes, shape, 2, type, inputs));
    check(ort->CreateTensorWithDataAsOrtValue(cpu, scores, sizeof scores, shape, 1, type,
                                              inputs + 1));
    check(ort->Run(session, NULL, (const char *[]){"boxes", "scores"},
                   (const OrtValue *const *)inputs, 2, (const char *[]){"keep"}, 1, &keep));

    OrtTensorTypeAndShapeInfo *facts = NULL;
    size_t kept = 0;
    void *indices = NULL;
    check(ort->GetTensorTypeAndShape(keep, &facts));
    check(ort->GetTensorShapeElementCount(facts, &kept));
    check(ort->GetTensorMutableData(keep, &indices));
    for (size_t place = 0; place < kept; place++) {
        printf("%" PRId64 "\n", ((const int64_t *)indices)[place]);
    }

    ort->ReleaseTensorTypeAndShapeInfo(facts);
    ort->ReleaseValue(keep);
    ort->ReleaseValue(inputs[0]);
    ort->ReleaseValue(inputs[1]);
    ort->ReleaseMemoryInfo(cpu);
    ort->ReleaseSession(session);
    ort->ReleaseSessionOptions(options);
    ort->ReleaseEnv(environment);
    return 0;
}
