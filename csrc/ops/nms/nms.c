// Non-maximum suppression: the description, and the functions of the C API.
#include "ops/nms/nms.h"

#include "geometry/box_arguments.h"
#include "ops/list.h"

enum { KIND = 1, BOXES, SCORES, THRESHOLD, LABELS, KEEP, BUFFER, SUPPRESSORS };
enum { WITH_SUPPRESSORS = V4D_VARIANTS };

static const v4d_op ops[] = {
    {.name = "nms_rotated",
     .family = &v4d_nms_family,
     .inputs = {BOXES, SCORES, THRESHOLD, LABELS},
     .outputs = {KEEP},
     .defaults = 1,
     .onnx = {"NMSRotated", .inputs = {BOXES, SCORES, THRESHOLD, LABELS}}},
    {.name = "nms_3d",
     .family = &v4d_nms_family,
     .inputs = {BOXES, SCORES, THRESHOLD, LABELS},
     .outputs = {KEEP},
     .defaults = 1,
     .presets = {[KIND] = V4D_3D_BOXES},
     .onnx = {"NMS3D", .inputs = {BOXES, SCORES, THRESHOLD, LABELS}}},
    {.name = "box_nms",
     .family = &v4d_nms_family,
     .inputs = {BOXES, SCORES, THRESHOLD, LABELS, KIND},
     .outputs = {KEEP},
     .onnx = {"BoxNMS", {BOXES, SCORES, THRESHOLD, LABELS}, {KIND}}},
    {.name = "box_nms_with_suppressors",
     .family = &v4d_nms_family,
     .inputs = {BOXES, SCORES, THRESHOLD, LABELS, KIND},
     .outputs = {KEEP, SUPPRESSORS},
     .onnx = {"BoxNMSWithSuppressors", {BOXES, SCORES, THRESHOLD, LABELS}, {KIND}}},
    {0},
};

static void run(v4d_request *request) {
    const v4d_nms_problem problem = {
        .format = v4d_box_formats[request->values[KIND].integer],
        .boxes = request->views[BOXES],
        .scores = request->views[SCORES],
        .labels = request->views[LABELS],
        .threshold = request->values[THRESHOLD].number,
        .suppressors = request->views[SUPPRESSORS],
    };
    request->kernel(&request->call, &problem);
}

const v4d_family v4d_nms_family = {
    .name = "nms",
    .arguments =
        {
            [KIND] = V4D_BOX_KIND_ARGUMENT,
            [BOXES] = V4D_BOXES_ARGUMENT("boxes", "N", KIND),
            [SCORES] = {"scores", .shape = {"N", "with one for each box"}},
            [THRESHOLD] = {"iou_threshold", V4D_FLOAT, .refuses_nan = true},
            [LABELS] = {"labels", .dtypes = V4D_ANY_INTEGER, .like = SCORES, .optional = true},
            [KEEP] = {"keep", .dtypes = V4D_INDICES, .shape = {.sizes = "?"}, .written = true},
            // A caller of the C API supplies room for every box, of which KEEP becomes the start.
            [BUFFER] = {"keep", .dtypes = V4D_INDICES, .like = SCORES, .written = true},
            [SUPPRESSORS] = {"suppressors", .dtypes = V4D_INDICES, .like = SCORES, .written = true},
        },
    .ops = ops,
    .run = run,
    .cpu = {V4D_EACH_ISA(nms)},
    .cuda = true,
};

static void start(v4d_request *request, int op, const v4d_host *host, v4d_box_kind kind,
                  const DLTensor *boxes, const DLTensor *scores, const DLTensor *labels) {
    v4d_start(request, &ops[op], host);
    request->values[KIND].integer = kind;
    request->values[BOXES].tensor = boxes;
    request->values[SCORES].tensor = scores;
    request->values[LABELS].tensor = labels;
}

static bool take_start_of_buffer(v4d_request *request, int position, const DLTensor *outline,
                                 const DLTensor **tensor) {
    (void)position;
    (void)outline;
    DLTensor *keep = request->context;
    *keep = *request->values[BUFFER].tensor;
    keep->shape = &V4D_SIZE(request, '?');
    *tensor = keep;
    return true;
}

static v4d_status finish(v4d_request *request, double iou_threshold, DLTensor *keep,
                         int64_t *kept) {
    DLTensor start_of_buffer = {0};
    request->values[THRESHOLD].number = iou_threshold;
    request->values[BUFFER].tensor = keep;
    request->new_output = take_start_of_buffer;
    request->context = &start_of_buffer;
    if (v4d_is_given(request, "keep", keep) && v4d_is_given(request, "kept", kept) &&
        v4d_run(request).code == V4D_OK) {
        *kept = V4D_SIZE(request, '?');
    }
    request->context = NULL;
    return request->call.status;
}

v4d_status v4d_nms(const v4d_host *host, v4d_box_kind kind, const DLTensor *boxes,
                   const DLTensor *scores, const DLTensor *labels, double iou_threshold,
                   DLTensor *keep, int64_t *kept) {
    v4d_request request;
    start(&request, v4d_variant_for(kind), host, kind, boxes, scores, labels);
    return finish(&request, iou_threshold, keep, kept);
}

v4d_status v4d_nms_with_suppressors(const v4d_host *host, v4d_box_kind kind, const DLTensor *boxes,
                                    const DLTensor *scores, const DLTensor *labels,
                                    double iou_threshold, DLTensor *keep, int64_t *kept,
                                    DLTensor *suppressors) {
    v4d_request request;
    start(&request, WITH_SUPPRESSORS, host, kind, boxes, scores, labels);
    request.values[SUPPRESSORS].tensor = suppressors;
    if (!v4d_is_given(&request, "suppressors", suppressors)) {
        return request.call.status;
    }
    return finish(&request, iou_threshold, keep, kept);
}

v4d_status v4d_nms_rotated(const v4d_host *host, const DLTensor *boxes, const DLTensor *scores,
                           double iou_threshold, DLTensor *keep, int64_t *kept) {
    return v4d_nms(host, V4D_ROTATED_BOXES, boxes, scores, NULL, iou_threshold, keep, kept);
}

v4d_status v4d_check_nms(v4d_box_kind kind, const DLTensor *boxes, const DLTensor *scores,
                         const DLTensor *labels) {
    v4d_request request;
    start(&request, v4d_variant_for(kind), NULL, kind, boxes, scores, labels);
    return v4d_check(&request);
}
