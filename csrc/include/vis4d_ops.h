// vis4d-ops: the operators of 3D detection.
//
// Rules for every function:
// - Tensors are in CPU memory, unless the host has `cuda` set: see vis4d_ops_cuda.h.
// - Inputs may have any strides. Outputs are allocated by the caller, and are contiguous unless the
//   function says otherwise. One that overlaps itself or another argument is refused.
// - "Float" means float16, bfloat16, float32 or float64, in any mixture.
// - "Ids" are integers of any width, signed or not, of which only equality counts.
// - A call that fails has written nothing.
// - Calls may run at the same time. Results don't depend on the number of threads.
#ifndef VIS4D_OPS_H
#define VIS4D_OPS_H

#include "vis4d_ops_dlpack.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define V4D_VERSION "0.1.0"

#if defined(__GNUC__) && !defined(_WIN32)
#define V4D_API __attribute__((visibility("default")))
#else
#define V4D_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

typedef enum v4d_code {
    V4D_OK = 0,
    V4D_INVALID_ARGUMENT = 1,
    V4D_OUT_OF_MEMORY = 2,
    V4D_UNSUPPORTED = 3,
    V4D_DEVICE_ERROR = 4,
} v4d_code;

/// On failure, `message` names the function, the argument, what was expected and what came.
typedef struct v4d_status {
    v4d_code code;
    char message[252];
} v4d_status;

/// One worker's part in a parallel step. It never waits for another worker.
typedef void v4d_work(void *job, int worker);

/// Calls `work(job, w)` once for each w in [0, workers), on any threads and in any order, and
/// returns when all are done.
typedef void v4d_parallel_for_function(void *context, int workers, v4d_work *work, void *job);

/// The services of the calling program. Zero-initialise it and set what you need: a zero field,
/// like a NULL host, selects the default.
typedef struct v4d_host {
    /// Passed to the callbacks.
    void *context;
    /// The most threads that a call may use. Default: 1.
    int threads;
    /// Default: OpenMP, or a plain loop in a build without it.
    v4d_parallel_for_function *parallel_for;
    /// Scratch memory, aligned as by malloc, or NULL if there is none. Set both or neither. Only
    /// the calling thread uses them, and all is released before the call returns. Default: malloc,
    /// from which the library keeps up to 64 MiB for the next call.
    void *(*allocate)(void *context, size_t bytes);
    void (*release)(void *context, void *memory);
    /// Runs the call on a GPU. Default: on the CPU.
    const struct v4d_cuda_host *cuda;
} v4d_host;

/// What this build of the library does on this machine.
typedef struct v4d_info {
    const char *version;
    /// The instruction set in use: the widest that runs here, unless VIS4D_OPS_ISA names another.
    const char *instruction_set;
    /// Those that are built in and run here, narrowest first, separated by spaces.
    const char *instruction_sets;
    bool openmp;
} v4d_info;

/// Fails, as every operator then does, if VIS4D_OPS_ISA names a set that is not available.
V4D_API v4d_status v4d_get_info(v4d_info *info);

/// Frees the scratch memory that is being kept for the next call.
V4D_API void v4d_free_idle_memory(void);

/// Intersection over union of every pair of rotated boxes: float (n, 5) and (m, 5) give (n, m).
/// A box is (cx, cy, w, h, degrees), and its width runs along (cos a, -sin a). An empty or
/// non-finite box overlaps nothing. `iou` is float64 if either input is, and float32 otherwise.
V4D_API v4d_status v4d_box_iou_rotated(const v4d_host *host, const DLTensor *boxes1,
                                       const DLTensor *boxes2, DLTensor *iou);

/// The same for 3D boxes, float (n, 8, 3) and (m, 8, 3). A box is the convex hull of its corners,
/// which may come in any order. `volume`, unless NULL, is like `iou` and gets the shared volumes.
V4D_API v4d_status v4d_box_iou_3d(const v4d_host *host, const DLTensor *boxes1,
                                  const DLTensor *boxes2, DLTensor *volume, DLTensor *iou);

/// Greedy non-maximum suppression of rotated boxes, float (n, 5), by float `scores` (n). A box is
/// dropped if its IoU with a kept one is greater than the threshold. The first `*kept` elements of
/// `keep`, int64 (n), get the others' indices by falling score: NaN first, ties by rising index.
V4D_API v4d_status v4d_nms_rotated(const v4d_host *host, const DLTensor *boxes,
                                   const DLTensor *scores, double iou_threshold, DLTensor *keep,
                                   int64_t *kept);

typedef enum v4d_box_kind {
    V4D_ROTATED_BOXES = 0, ///< float (n, 5)
    V4D_3D_BOXES = 1,      ///< float (n, 8, 3)
} v4d_box_kind;

/// The same for either kind of box. With `labels`, ids (n), a box drops only those of its label.
V4D_API v4d_status v4d_nms(const v4d_host *host, v4d_box_kind kind, const DLTensor *boxes,
                           const DLTensor *scores, const DLTensor *labels, double iou_threshold,
                           DLTensor *keep, int64_t *kept);

typedef enum v4d_overlap_mode {
    V4D_IOU = 0,
    V4D_IOF = 1,          ///< the intersection over the size of the first box
    V4D_INTERSECTION = 2, ///< the shared area or volume
    V4D_IOU_LOSS = 3,     ///< 1 - IoU; for aligned boxes only, as is the next
    /// 1 - IoU + (d / c)^2, where d is the distance between the centres and c the diagonal of the
    /// axis-aligned box round both. The last term is 0 if a box is not finite.
    V4D_DIOU_LOSS = 4,
} v4d_overlap_mode;

typedef struct v4d_overlap_inputs {
    v4d_box_kind kind;
    const DLTensor *boxes1, *boxes2;
    /// Pairs box i with box i, for a result of (n), in place of all with all, for one of (n, m).
    bool aligned;
    v4d_overlap_mode mode;
} v4d_overlap_inputs;

/// `result` is float64 if either input is, and float32 otherwise.
V4D_API v4d_status v4d_box_overlap_forward(const v4d_host *host, const v4d_overlap_inputs *inputs,
                                           DLTensor *result);

/// Overwrites each gradient that is not NULL. They have the shapes and dtypes of the boxes, and
/// `grad_result` is float. Where faces coincide, the derivative is between the one-sided ones. A
/// parallelepiped's gradient holds for all motions of its corners that keep it one.
V4D_API v4d_status v4d_box_overlap_backward(const v4d_host *host, const v4d_overlap_inputs *inputs,
                                            const DLTensor *grad_result, DLTensor *grad_boxes1,
                                            DLTensor *grad_boxes2);

/// For aligned boxes: the forward pass, and in the same sweep the gradients of each result by its
/// own two boxes, which leaves a backward pass only to scale them. The slopes have the shape of the
/// boxes and the dtype of `result`. Either may be NULL.
V4D_API v4d_status v4d_box_overlap_with_slopes(const v4d_host *host,
                                               const v4d_overlap_inputs *inputs, DLTensor *result,
                                               DLTensor *slopes1, DLTensor *slopes2);

typedef struct v4d_join_inputs {
    v4d_box_kind kind;
    const DLTensor *boxes1, *boxes2;
    /// Ids (n) and (m), both or neither. Only boxes of one frame are paired.
    const DLTensor *frames1, *frames2;
    double min_iou;
} v4d_join_inputs;

/// Supplies the outputs of a join once their size is known: `*pairs` int64 (count, 2) and `*iou`
/// (count), float64 if either set of boxes is and float32 otherwise. False if there is no memory.
/// It is called once, on the calling thread, and the tensors must last until the join returns.
typedef bool v4d_reserve_pairs(void *context, int64_t count, DLTensor **pairs, DLTensor **iou);

/// Every pair (i, j) whose IoU is above 0 and at least `min_iou`, by rising i and then j, with its
/// IoU. Memory is linear in the boxes plus the pairs. Pairs that would not fit in the free memory
/// give V4D_OUT_OF_MEMORY before it is filled.
V4D_API v4d_status v4d_overlapping_pairs(const v4d_host *host, const v4d_join_inputs *inputs,
                                         v4d_reserve_pairs *reserve, void *context);

typedef enum v4d_rotation_form {
    /// (n) in radians. A positive angle about x turns y toward z; about y, z to x; about z, x to y.
    V4D_YAW_ABOUT_X = 0,
    V4D_YAW_ABOUT_Y = 1,
    V4D_YAW_ABOUT_Z = 2,
    /// (n, 4) as (w, x, y, z), of any length. All zeros is no rotation.
    V4D_QUATERNION = 3,
    /// (n, 3, 3), used as given: its columns are the box's axes.
    V4D_MATRIX = 4,
} v4d_rotation_form;

typedef struct v4d_corner_inputs {
    /// Float (n, 3). The sizes are whole edges, along the box's own x, y and z.
    const DLTensor *centers, *sizes;
    /// Float.
    const DLTensor *rotation;
    v4d_rotation_form form;
} v4d_corner_inputs;

/// `corners` is (n, 8, 3), float64 if any input is and float32 otherwise. Their order is that of
/// the unit cube's 000 100 110 010 001 101 111 011.
V4D_API v4d_status v4d_box_corners_forward(const v4d_host *host, const v4d_corner_inputs *inputs,
                                           DLTensor *corners);

/// Overwrites the three gradients, each of the shape and dtype of its input.
V4D_API v4d_status v4d_box_corners_backward(const v4d_host *host, const v4d_corner_inputs *inputs,
                                            const DLTensor *grad_corners, DLTensor *grad_centers,
                                            DLTensor *grad_sizes, DLTensor *grad_rotation);

/// The inputs of multi-scale deformable attention.
typedef struct v4d_attention_inputs {
    /// Float (batch, pixels, heads, channels).
    const DLTensor *value;
    /// int32 or int64 (levels, 2), as (height, width).
    const DLTensor *spatial_shapes;
    /// int32 or int64 (levels): each level's first pixel. NULL if they follow one another from 0.
    const DLTensor *level_start_index;
    /// Float (batch, queries, heads, levels, points, 2), as (x, y). x is at pixel x * width - 0.5.
    const DLTensor *sampling_locations;
    /// Float (batch, queries, heads, levels, points), used as given.
    const DLTensor *attention_weights;
} v4d_attention_inputs;

/// The weighted sums of bilinear samples. The maps are zero outside, and so is a sample at a
/// non-finite location. `output` is (batch, queries, heads * channels), of the dtype of `value`.
V4D_API v4d_status v4d_ms_deform_attn_forward(const v4d_host *host,
                                              const v4d_attention_inputs *inputs, DLTensor *output);

/// Overwrites the three gradients, each of the shape and dtype of its input. `grad_output` is
/// float, of the output's shape. On a grid line the derivative is the right-hand one.
V4D_API v4d_status v4d_ms_deform_attn_backward(const v4d_host *host,
                                               const v4d_attention_inputs *inputs,
                                               const DLTensor *grad_output, DLTensor *grad_value,
                                               DLTensor *grad_sampling_locations,
                                               DLTensor *grad_attention_weights);

/// The inputs of a deformable convolution. Pairs are (height, width).
typedef struct v4d_conv_inputs {
    /// Float (batch, channels, height, width).
    const DLTensor *input;
    /// Float (batch, offset groups * kernel points * 2, out height, out width): for each offset
    /// group and kernel point, dy and then dx.
    const DLTensor *offset;
    /// Float (out channels, channels / groups, kernel height, kernel width).
    const DLTensor *weight;
    /// Float (out channels), or NULL.
    const DLTensor *bias;
    /// Float (batch, offset groups * kernel points, out height, out width), or NULL for ones.
    const DLTensor *mask;
    int64_t stride[2], padding[2], dilation[2];
    /// These follow from the shapes. Any that is not 0 is checked against them.
    int64_t kernel[2], groups, offset_groups;
} v4d_conv_inputs;

/// A convolution whose kernel points are moved by `offset` and sampled bilinearly. The input is
/// zero outside, and so is a sample at a non-finite position. `output` is (batch, out channels,
/// out height, out width), of the dtype of `input`, with any strides.
V4D_API v4d_status v4d_deform_conv2d_forward(const v4d_host *host, const v4d_conv_inputs *inputs,
                                             DLTensor *output);

/// Each gradient has the shape and dtype of its input and any strides. One that is NULL is not
/// computed. `weight`'s values are read only for the gradients of input, offset and mask.
typedef struct v4d_conv_gradients {
    DLTensor *input, *offset, *weight, *bias, *mask;
    /// Adds to `input`, `bias` and, times `weight_scale`, to `weight`. All else is overwritten.
    bool accumulate;
    double weight_scale;
} v4d_conv_gradients;

/// `grad_output` is float, of the output's shape. On a grid line the derivative is the right-hand
/// one, and a sample at or beyond -1 or the input's size has none.
V4D_API v4d_status v4d_deform_conv2d_backward(const v4d_host *host, const v4d_conv_inputs *inputs,
                                              const DLTensor *grad_output,
                                              const v4d_conv_gradients *gradients);

typedef enum v4d_ceiling {
    V4D_FLOAT32_FMAS = 0, ///< `amount` multiply-adds, in registers
    V4D_FLOAT64_FMAS = 1,
    V4D_CACHED_LOADS = 2, ///< loads `amount` bytes from each core's first cache
    V4D_MEMORY_READS = 3, ///< loads the `amount` bytes at `memory`
    V4D_MEMORY_FILLS = 4, ///< sets them to 0, asking for huge pages as for an operator's output
} v4d_ceiling;

/// For benchmarks, on the CPU only: does one kind of work and nothing else, on the host's threads
/// and with the operators' vectors. Timing it gives the machine's peak rate. Arithmetic and loads
/// come in whole blocks, so `amount` should be large. Only the last two kinds use `memory`.
V4D_API v4d_status v4d_run_ceiling(const v4d_host *host, v4d_ceiling ceiling, int64_t amount,
                                   void *memory);

// The operators' checks of their inputs, for hosts that trace a call or run it elsewhere. They
// look at shapes and dtypes only, so `data` may be NULL and the device any.

/// `grad_result` may be NULL, as may `labels` and `grad_corners` below.
V4D_API v4d_status v4d_check_box_overlap(const v4d_overlap_inputs *inputs,
                                         const DLTensor *grad_result);
V4D_API v4d_status v4d_check_nms(v4d_box_kind kind, const DLTensor *boxes, const DLTensor *scores,
                                 const DLTensor *labels);
V4D_API v4d_status v4d_check_overlapping_pairs(const v4d_join_inputs *inputs);
V4D_API v4d_status v4d_check_box_corners(const v4d_corner_inputs *inputs,
                                         const DLTensor *grad_corners);

/// `grad_output` may be NULL. Where the level tables have data on the CPU, this also checks that
/// each level lies within `value`.
V4D_API v4d_status v4d_check_ms_deform_attn(const v4d_attention_inputs *inputs,
                                            const DLTensor *grad_output);

/// Without `gradients`, `result` is the output or NULL. With them it is the output's gradient.
/// Among tensors whose `data` is set, this also checks that no output overlaps another argument.
V4D_API v4d_status v4d_check_deform_conv2d(const v4d_conv_inputs *inputs, const DLTensor *result,
                                           const v4d_conv_gradients *gradients);

#ifdef __cplusplus
}
#endif

#endif
