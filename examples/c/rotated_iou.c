// The IoU of a box and its half, through the C API.
#include <vis4d_ops.h>

#include <stdio.h>

static DLTensor float_matrix(void *data, int64_t shape[2]) {
    return (DLTensor){
        .data = data, .device = {kDLCPU, 0}, .ndim = 2, .dtype = {kDLFloat, 32, 1}, .shape = shape};
}

int main(void) {
    float boxes[2][5] = {{0, 0, 4, 2, 30}, {0, 0, 4, 1, 30}}; // cx, cy, w, h, degrees
    float iou[2][2];
    DLTensor input = float_matrix(boxes, (int64_t[]){2, 5});
    DLTensor output = float_matrix(iou, (int64_t[]){2, 2});

    v4d_status status = v4d_box_iou_rotated(&(v4d_host){.threads = 2}, &input, &input, &output);
    if (status.code != V4D_OK) {
        (void)fprintf(stderr, "%s\n", status.message);
        return 1;
    }
    printf("%.2f %.2f\n%.2f %.2f\n", iou[0][0], iou[0][1], iou[1][0], iou[1][1]);
    return 0;
}
