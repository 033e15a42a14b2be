// What the core asks of the kernels: checked problems, and one table per instruction set.
#ifndef V4D_CORE_KERNELS_H
#define V4D_CORE_KERNELS_H

#include "core/call.h"
#include "core/view.h"

typedef enum v4d_box_kind { V4D_ROTATED_BOXES, V4D_3D_BOXES } v4d_box_kind;

typedef struct v4d_iou_problem {
    v4d_box_kind kind;
    v4d_view boxes1, boxes2, iou;
    v4d_view volume; ///< its data is NULL if it isn't wanted
} v4d_iou_problem;

typedef struct v4d_nms_problem {
    v4d_box_kind kind;
    v4d_view boxes, scores, keep;
    double threshold;
    int64_t *kept;
} v4d_nms_problem;

typedef struct v4d_level {
    int64_t height, width, start;
} v4d_level;

typedef struct v4d_attention_problem {
    int64_t batch, pixels, heads, channels, queries, level_count, points;
    const v4d_level *levels;
    v4d_view value, locations, weights;
    v4d_view output; ///< in the backward pass, its gradient
    v4d_view grad_value, grad_locations, grad_weights;
} v4d_attention_problem;

typedef enum v4d_precision { V4D_SINGLE, V4D_DOUBLE } v4d_precision;

/// Single precision places samples exactly only on maps with sides below this.
enum { V4D_SINGLE_SIDE_LIMIT = 1 << 22 };

typedef void v4d_attention_kernel(v4d_call *call, const v4d_attention_problem *problem);

/// A kernel takes all its scratch memory before it writes, and can fail in no other way.
typedef struct v4d_kernels {
    void (*box_iou)(v4d_call *call, const v4d_iou_problem *problem);
    void (*nms)(v4d_call *call, const v4d_nms_problem *problem);
    v4d_attention_kernel *attention_forward[2]; ///< by v4d_precision
    v4d_attention_kernel *attention_backward[2];
} v4d_kernels;

/// The kernels for this machine. NULL if the call has failed or there are none to be had.
const v4d_kernels *v4d_select_kernels(v4d_call *call);

#endif
