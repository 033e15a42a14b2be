// What the core asks of the kernels: checked problems, and one table per instruction set
// or device.
#ifndef V4D_CORE_KERNELS_H
#define V4D_CORE_KERNELS_H

#include "core/call.h"
#include "core/view.h"

// In every problem, the data of a tensor that is left out is NULL.

typedef struct v4d_overlap_problem {
    v4d_box_kind kind;
    v4d_overlap_mode mode;
    v4d_view boxes[2];
    v4d_view result;        ///< in the backward pass, its gradient
    v4d_view volume;        ///< beside an IoU matrix of 3D boxes
    v4d_view grad_boxes[2]; ///< in an aligned forward pass, the slopes
} v4d_overlap_problem;

V4D_PORTABLE bool v4d_is_loss(v4d_overlap_mode mode) {
    return mode == V4D_IOU_LOSS || mode == V4D_DIOU_LOSS;
}

typedef struct v4d_nms_problem {
    v4d_box_kind kind;
    v4d_view boxes, scores, labels, keep;
    double threshold;
    int64_t *kept;
} v4d_nms_problem;

typedef struct v4d_join_problem {
    v4d_box_kind kind;
    v4d_view boxes[2], frames[2];
    double min_iou;
    v4d_dtype iou_dtype;
    v4d_reserve_pairs *reserve;
    void *context;
} v4d_join_problem;

/// Asks the caller for a join's outputs. False if the call has failed.
bool v4d_reserve_join(v4d_call *call, const v4d_join_problem *problem, int64_t count,
                      v4d_view *pairs, v4d_view *iou);

typedef struct v4d_corner_problem {
    v4d_rotation_form form;
    v4d_view centers, sizes, rotation;
    v4d_view corners; ///< in the backward pass, their gradient
    v4d_view grad_centers, grad_sizes, grad_rotation;
} v4d_corner_problem;

typedef struct v4d_level {
    int64_t height, width, start;
} v4d_level;

/// Whether a level lies within so many pixels.
V4D_PORTABLE bool v4d_level_fits(v4d_level level, int64_t pixels) {
    return level.height >= 0 && level.width >= 0 && level.start >= 0 && level.start <= pixels &&
           (level.width == 0 || level.height <= (pixels - level.start) / level.width);
}

typedef struct v4d_attention_problem {
    int64_t batch, pixels, heads, channels, queries, level_count, points;
    /// NULL if a table is on the GPU. The kernels then have to check them.
    const v4d_level *levels;
    v4d_view shapes, starts;
    bool shapes_on_cpu, starts_on_cpu;
    v4d_view value, locations, weights;
    v4d_view output; ///< in the backward pass, its gradient
    v4d_view grad_value, grad_locations, grad_weights;
} v4d_attention_problem;

/// Pairs are (height, width).
typedef struct v4d_conv_problem {
    int64_t batch, channels, out_channels, groups, offset_groups;
    int64_t in_size[2], out_size[2], kernel[2], stride[2], padding[2], dilation[2];
    v4d_view input, offset, weight, bias, mask;
    v4d_view output; ///< in the backward pass, its gradient
    v4d_view grad_input, grad_offset, grad_weight, grad_bias, grad_mask;
    bool accumulate;
    double weight_scale;
} v4d_conv_problem;

typedef enum v4d_precision { V4D_SINGLE, V4D_DOUBLE } v4d_precision;

/// Single precision places samples exactly only on maps with sides below the first limit. It comes
/// with 32-bit pixel indices, which reach a row past either end.
enum { V4D_SINGLE_SIDE_LIMIT = 1 << 22, V4D_SINGLE_PIXEL_LIMIT = 1 << 30 };

typedef void v4d_overlap_kernel(v4d_call *call, const v4d_overlap_problem *problem);
typedef void v4d_conv_kernel(v4d_call *call, const v4d_conv_problem *problem);
typedef void v4d_attention_kernel(v4d_call *call, const v4d_attention_problem *problem);

/// A kernel takes all its scratch memory before it writes, and on the CPU can fail in no other way.
typedef struct v4d_kernels {
    v4d_overlap_kernel *overlap_forward[2], *overlap_backward[2]; ///< pairwise, and aligned
    /// Backward if the problem has gradients.
    void (*corners)(v4d_call *call, const v4d_corner_problem *problem);
    void (*join)(v4d_call *call, const v4d_join_problem *problem);
    void (*nms)(v4d_call *call, const v4d_nms_problem *problem);
    v4d_attention_kernel *attention_forward[2]; ///< by v4d_precision
    v4d_attention_kernel *attention_backward[2];
    v4d_conv_kernel *conv_forward[2], *conv_backward[2];
    /// One thread's part of v4d_run_ceiling.
    void (*ceiling)(v4d_ceiling ceiling, int64_t amount, char *memory);
} v4d_kernels;

struct v4d_cuda_kernels {
    /// The problems' layout is private to a release. This stays first, so that any can be told.
    const char *version;
    v4d_kernels table;
};

/// The kernels for the call's device. NULL if the call has failed or there are none to be had.
const v4d_kernels *v4d_select_kernels(v4d_call *call);

#endif
