#include "onnxruntime/operators.h"

#include <stdlib.h>
#include <string.h>

static void read_mode(node *n) {
    static const char *const modes[] = {"iou",      "iof",       "intersection",
                                        "iou_loss", "diou_loss", NULL};
    n->choice = v4d_ort_choice(n, "mode", modes);
    n->aligned = v4d_ort_integer(n, "aligned") != 0;
}

/// NULL if the boxes are refused.
static DLTensor *new_overlaps(node_run *run, v4d_overlap_inputs *inputs) {
    *inputs = (v4d_overlap_inputs){.kind = run->node.kind->boxes,
                                   .boxes1 = v4d_ort_input(run, 0),
                                   .boxes2 = v4d_ort_input(run, 1),
                                   .aligned = run->node.aligned,
                                   .mode = (v4d_overlap_mode)run->node.choice};
    if (!v4d_ort_succeeded(&run->node, v4d_check_box_overlap(inputs, NULL))) {
        return NULL;
    }
    const int64_t shape[] = {inputs->boxes1->shape[0], inputs->boxes2->shape[0]};
    return v4d_ort_output(run, 0, inputs->aligned ? 1 : 2, shape);
}

static void overlap(node_run *run) {
    v4d_overlap_inputs inputs;
    DLTensor *result = new_overlaps(run, &inputs);
    if (result) {
        v4d_ort_succeeded(&run->node, v4d_box_overlap_forward(&run->host, &inputs, result));
    }
}

static void volume_and_iou(node_run *run) {
    v4d_overlap_inputs inputs;
    DLTensor *volume = new_overlaps(run, &inputs);
    DLTensor *iou = volume ? v4d_ort_output(run, 1, 2, volume->shape) : NULL;
    if (iou) {
        v4d_ort_succeeded(&run->node,
                          v4d_box_iou_3d(&run->host, inputs.boxes1, inputs.boxes2, volume, iou));
    }
}

static void nms(node_run *run) {
    const v4d_box_kind kind = run->node.kind->boxes;
    const DLTensor *boxes = v4d_ort_input(run, 0), *scores = v4d_ort_input(run, 1);
    const double threshold = v4d_ort_number(run, 2, "iou_threshold");
    const DLTensor *labels = v4d_ort_input(run, 3);
    if (!v4d_ort_succeeded(&run->node, v4d_check_nms(kind, boxes, scores, labels))) {
        return;
    }
    DLTensor keep = {.data = malloc(((size_t)boxes->shape[0] + 1) * sizeof(int64_t)),
                     .device = boxes->device,
                     .ndim = 1,
                     .dtype = {kDLInt, 64, 1},
                     .shape = boxes->shape};
    int64_t kept = 0;
    if (!keep.data) {
        v4d_ort_fail(&run->node, ORT_FAIL, "out of memory");
        return;
    }
    v4d_ort_succeeded(&run->node,
                      v4d_nms(&run->host, kind, boxes, scores, labels, threshold, &keep, &kept));
    const DLTensor *output = v4d_ort_output(run, 0, 1, &kept);
    if (output && kept) {
        memcpy(output->data, keep.data, (size_t)kept * sizeof(int64_t));
    }
    free(keep.data);
}

static bool reserve_pairs(void *run, int64_t count, DLTensor **pairs, DLTensor **iou) {
    *pairs = v4d_ort_output(run, 0, 2, (const int64_t[]){count, 2});
    *iou = v4d_ort_output(run, 1, 1, &count);
    return *pairs && *iou;
}

static void join(node_run *run) {
    const v4d_join_inputs inputs = {.kind = run->node.kind->boxes,
                                    .boxes1 = v4d_ort_input(run, 0),
                                    .boxes2 = v4d_ort_input(run, 1),
                                    .min_iou = v4d_ort_number(run, 2, "min_iou"),
                                    .frames1 = v4d_ort_input(run, 3),
                                    .frames2 = v4d_ort_input(run, 4)};
    if (!run->node.error) {
        v4d_ort_succeeded(&run->node,
                          v4d_overlapping_pairs(&run->host, &inputs, reserve_pairs, run));
    }
}

static void read_form(node *n) {
    static const char *const forms[] = {"yaw_x", "yaw_y", "yaw_z", "quaternion", "matrix", NULL};
    n->choice = v4d_ort_choice(n, "form", forms);
}

static void corners(node_run *run) {
    const v4d_corner_inputs inputs = {.centers = v4d_ort_input(run, 0),
                                      .sizes = v4d_ort_input(run, 1),
                                      .rotation = v4d_ort_input(run, 2),
                                      .form = (v4d_rotation_form)run->node.choice};
    if (!v4d_ort_succeeded(&run->node, v4d_check_box_corners(&inputs, NULL))) {
        return;
    }
    DLTensor *result = v4d_ort_output(run, 0, 3, (const int64_t[]){inputs.centers->shape[0], 8, 3});
    if (result) {
        v4d_ort_succeeded(&run->node, v4d_box_corners_forward(&run->host, &inputs, result));
    }
}

const node_kind v4d_box_nodes[] = {
    {"BoxIoURotated", 2, 2, 1, V4D_ROTATED_BOXES, false, read_mode, overlap},
    {"BoxIoU3D", 2, 2, 1, V4D_3D_BOXES, false, read_mode, overlap},
    {"BoxVolumeIoU3D", 2, 2, 2, V4D_3D_BOXES, false, NULL, volume_and_iou},
    {"NMSRotated", 3, 4, 1, V4D_ROTATED_BOXES, true, NULL, nms},
    {"NMS3D", 3, 4, 1, V4D_3D_BOXES, true, NULL, nms},
    {"OverlappingPairsRotated", 3, 5, 2, V4D_ROTATED_BOXES, true, NULL, join},
    {"OverlappingPairs3D", 3, 5, 2, V4D_3D_BOXES, true, NULL, join},
    {"BoxCorners", 3, 3, 1, V4D_3D_BOXES, false, read_form, corners},
    {0},
};
