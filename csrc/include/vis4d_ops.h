// vis4d-ops: the operators of 3D detection.
//
// Rules for every function:
// - `host` supplies threads and memory (see v4d_host). Pass NULL for the defaults.
// - Tensors are in CPU memory, unless `host->cuda` is set: see vis4d_ops_cuda.h.
// - Inputs may have any strides. The caller allocates the outputs, which must be contiguous unless
//   the function says otherwise. An output that overlaps itself or another argument is refused.
// - "Float" means float16, bfloat16, float32 or float64, in any mixture.
// - "Ids" are signed or unsigned integers of any width, which are only compared for equality.
// - A call that fails has written nothing.
// - Calls may run at the same time. Results don't depend on the number of threads.
#ifndef VIS4D_OPS_H
#define VIS4D_OPS_H

#include "vis4d_ops_dlpack.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define V4D_VERSION "0.2.0"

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

/// On failure, `message` names the function and the argument, and says what was expected and what
/// was passed.
typedef struct v4d_status {
    v4d_code code;
    char message[252];
} v4d_status;

/// Does one worker's part of a parallel step. It never waits for another worker.
typedef void v4d_work(void *job, int worker);

/// Calls `work(job, w)` once for each w in [0, workers), on any threads and in any order, and
/// returns when all are done.
typedef void v4d_parallel_for_function(void *context, int workers, v4d_work *work, void *job);

/// The threads, memory and device that the calling program provides. Zero-initialise it and set
/// what you need. A zero field selects that field's default, and a NULL host selects all defaults.
typedef struct v4d_host {
    /// Passed to the callbacks.
    void *context;
    /// The most threads that a call may use. Default: 1.
    int threads;
    /// Runs the workers. Default: OpenMP, or a plain loop in a build without OpenMP.
    v4d_parallel_for_function *parallel_for;
    /// `allocate` returns scratch memory, aligned as by malloc, or NULL if it is out of memory. Set
    /// both callbacks or neither. Only the calling thread calls them, and all memory is released
    /// before the call returns. Default: malloc, and the library keeps up to 64 MiB for the next
    /// call.
    void *(*allocate)(void *context, size_t bytes);
    void (*release)(void *context, void *memory);
    /// If set, the call runs on a GPU. Default: the CPU.
    const struct v4d_cuda_host *cuda;
} v4d_host;

/// Describes this build of the library on this machine.
typedef struct v4d_info {
    const char *version;
    /// The instruction set in use: the one that VIS4D_OPS_ISA names, or else the widest available.
    const char *instruction_set;
    /// The available instruction sets, which are built in and supported by this CPU. They are
    /// listed narrowest first, separated by spaces.
    const char *instruction_sets;
    bool openmp;
} v4d_info;

/// Fills in `info`. If VIS4D_OPS_ISA names an instruction set that is not available, this fails,
/// and so does every operator.
V4D_API v4d_status v4d_get_info(v4d_info *info);

/// Frees the scratch memory that is being kept for the next call.
V4D_API void v4d_free_idle_memory(void);

/// Computes the intersection over union (IoU) of every pair of rotated boxes. `boxes1` is float
/// (n, 5), `boxes2` is float (m, 5), and `iou` is (n, m). `iou` is float64 if either input is
/// float64, and otherwise float32.
/// A box is (cx, cy, w, h, a), with the angle a in degrees. Its width runs along (cos a, -sin a).
/// An empty or non-finite box overlaps nothing.
V4D_API v4d_status v4d_box_iou_rotated(const v4d_host *host, const DLTensor *boxes1,
                                       const DLTensor *boxes2, DLTensor *iou);

/// Like v4d_box_iou_rotated, for 3D boxes: float (n, 8, 3) and (m, 8, 3). A box is the convex hull
/// of its corners, which may come in any order. `volume` may be NULL. Otherwise it has the shape
/// and dtype of `iou`, and receives the volumes of the intersections.
V4D_API v4d_status v4d_box_iou_3d(const v4d_host *host, const DLTensor *boxes1,
                                  const DLTensor *boxes2, DLTensor *volume, DLTensor *iou);

/// Runs greedy non-maximum suppression on rotated `boxes`, float (n, 5), with float `scores` (n). A
/// box is dropped if its IoU with a kept box is greater than the threshold.
/// `keep` is int64 (n). Its first `*kept` elements receive the indices of the kept boxes, highest
/// score first. NaN scores rank first, and among equal scores the lowest index ranks first.
V4D_API v4d_status v4d_nms_rotated(const v4d_host *host, const DLTensor *boxes,
                                   const DLTensor *scores, double iou_threshold, DLTensor *keep,
                                   int64_t *kept);

/// How a box is written. Angles `r` are in radians. A 3D box with a negative size is empty. For
/// rows with further columns, pass a view of the first ones.
typedef enum v4d_box_kind {
    /// Float (n, 5): cx, cy, w, h, degrees, with the width along (cos, -sin), as in Detectron2.
    V4D_ROTATED_BOXES = 0,
    V4D_3D_BOXES = 1,     ///< float (n, 8, 3): corners
    V4D_MMCV_BOXES = 2,   ///< float (n, 5): cx, cy, w, h, r, with the width along (cos, +sin)
    V4D_OPENCV_BOXES = 3, ///< the same in degrees
    /// Float (n, 7): x, y, z of the centre, length, width, height, r about z. The length lies along
    /// (cos, +sin).
    V4D_LIDAR_BOXES = 4,
    V4D_LIDAR_FLOOR_BOXES = 5, ///< the same, with z at the floor
    /// Float (n, 7): x, y, z, length, height, width, r about y. y points down, and is at the floor.
    /// The length lies along (x, z) = (cos, -sin).
    V4D_CAMERA_BOXES = 6,
    V4D_KITTI_BOXES = 7, ///< the same, in the order height, width, length, x, y, z, r
    /// Float (n, 10): x, y, z of the centre, sizes along the box's own x, y and z, and a quaternion
    /// (w, x, y, z). That need not have unit length, and all zeros means no rotation.
    V4D_QUATERNION_BOXES = 8,
    /// These three take the rows of upright boxes, and compare only their footprints on the ground.
    /// The first serves both kinds of LiDAR box.
    V4D_LIDAR_FOOTPRINTS = 9,
    V4D_CAMERA_FOOTPRINTS = 10,
    V4D_KITTI_FOOTPRINTS = 11,
} v4d_box_kind;

/// Like v4d_nms_rotated, for any kind of box. `labels` is NULL or ids (n). With labels, a box
/// suppresses only boxes with the same label.
V4D_API v4d_status v4d_nms(const v4d_host *host, v4d_box_kind kind, const DLTensor *boxes,
                           const DLTensor *scores, const DLTensor *labels, double iou_threshold,
                           DLTensor *keep, int64_t *kept);

/// Like v4d_nms. `suppressors` is int64 (n), and receives for each box the index of the first kept
/// box that suppresses it. A kept box gets its own index.
V4D_API v4d_status v4d_nms_with_suppressors(const v4d_host *host, v4d_box_kind kind,
                                            const DLTensor *boxes, const DLTensor *scores,
                                            const DLTensor *labels, double iou_threshold,
                                            DLTensor *keep, int64_t *kept, DLTensor *suppressors);

typedef enum v4d_overlap_mode {
    V4D_IOU = 0,
    V4D_IOF = 1,          ///< the intersection divided by the first box's area or volume
    V4D_INTERSECTION = 2, ///< the area or volume of the intersection
    V4D_IOU_LOSS = 3,     ///< 1 - IoU, for aligned boxes only
    /// 1 - IoU + (d / c)^2, for aligned boxes only. d is the distance between the centres, and c is
    /// the diagonal of the axis-aligned box that encloses both. The last term is 0 if a box is not
    /// finite.
    V4D_DIOU_LOSS = 4,
    /// The IoU minus the fraction of the enclosure that neither box covers. The enclosure is the
    /// convex hull of two rotated boxes, or that of two upright boxes' footprints times their joint
    /// height. Corners and quaternions are refused. The result is 0 if a box is not finite.
    V4D_GIOU = 5,
    V4D_DIOU = 6,      ///< IoU - (d / c)^2
    V4D_GIOU_LOSS = 7, ///< 1 - GIoU, for aligned boxes only
    /// V4D_DIOU_LOSS, with no gradient through c, which a distant box could lengthen by growing.
    V4D_DETACHED_DIOU_LOSS = 8,
} v4d_overlap_mode;

typedef struct v4d_overlap_inputs {
    v4d_box_kind kind;
    const DLTensor *boxes1, *boxes2;
    /// If true, box i is paired with box i, and the result is (n). If false, every box is paired
    /// with every box of the other set, and the result is (n, m). Both sets may then have up to
    /// three leading axes of the same sizes, which the result has too. A stride of 0 broadcasts.
    bool aligned;
    v4d_overlap_mode mode;
} v4d_overlap_inputs;

/// Computes what `inputs->mode` selects for each pair. `result` is float64 if either set of boxes
/// is float64, and otherwise float32.
V4D_API v4d_status v4d_box_overlap_forward(const v4d_host *host, const v4d_overlap_inputs *inputs,
                                           DLTensor *result);

/// Computes the gradients of the boxes from `grad_result`, which is float. Each gradient has the
/// shape and dtype of its boxes and is overwritten, or is NULL to skip it.
/// Where faces coincide, the gradient lies between the two one-sided derivatives. The gradient of a
/// parallelepiped is exact for every motion of its corners that keeps it a parallelepiped.
V4D_API v4d_status v4d_box_overlap_backward(const v4d_host *host, const v4d_overlap_inputs *inputs,
                                            const DLTensor *grad_result, DLTensor *grad_boxes1,
                                            DLTensor *grad_boxes2);

/// For aligned boxes only: computes the forward pass and, at the same time, the gradient of each
/// result with respect to its own two boxes. A backward pass then only has to scale those
/// gradients. They go to `slopes1` and `slopes2`, which have the shape of the boxes and the dtype
/// of `result`. Either may be NULL.
V4D_API v4d_status v4d_box_overlap_with_slopes(const v4d_host *host,
                                               const v4d_overlap_inputs *inputs, DLTensor *result,
                                               DLTensor *slopes1, DLTensor *slopes2);

typedef struct v4d_join_inputs {
    v4d_box_kind kind;
    const DLTensor *boxes1, *boxes2;
    /// Ids (n) and (m). Set both or neither. Only boxes of the same frame are paired.
    const DLTensor *frames1, *frames2;
    double min_iou;
} v4d_join_inputs;

/// Allocates the outputs of v4d_overlapping_pairs once their size is known. It must set `*pairs` to
/// int64 (count, 2) and `*iou` to (count). `*iou` is float64 if either set of boxes is float64, and
/// otherwise float32. It returns false if it is out of memory.
/// It is called once, on the calling thread. The tensors must stay valid until
/// v4d_overlapping_pairs returns.
typedef bool v4d_reserve_pairs(void *context, int64_t count, DLTensor **pairs, DLTensor **iou);

/// Finds every pair (i, j) whose IoU is above 0 and at least `min_iou`. Writes the pairs, sorted by
/// i and then j, and their IoUs to the tensors from `reserve`, which is passed `context`.
/// Memory use is linear in the number of boxes plus the number of pairs. If the pairs would not fit
/// in the free memory, the call returns V4D_OUT_OF_MEMORY before it uses that memory up.
V4D_API v4d_status v4d_overlapping_pairs(const v4d_host *host, const v4d_join_inputs *inputs,
                                         v4d_reserve_pairs *reserve, void *context);

typedef enum v4d_rotation_form {
    /// Angles (n) in radians. A positive angle about x turns y toward z, about y it turns z toward
    /// x, and about z it turns x toward y.
    V4D_YAW_ABOUT_X = 0,
    V4D_YAW_ABOUT_Y = 1,
    V4D_YAW_ABOUT_Z = 2,
    /// (n, 4) as (w, x, y, z). It need not have unit length. All zeros means no rotation.
    V4D_QUATERNION = 3,
    /// (n, 3, 3), used as given: its columns are the box's axes.
    V4D_MATRIX = 4,
} v4d_rotation_form;

typedef struct v4d_corner_inputs {
    /// Float (n, 3). The sizes are full edge lengths, along the box's own x, y and z axes.
    const DLTensor *centers, *sizes;
    /// Float, with the shape that `form` describes.
    const DLTensor *rotation;
    v4d_rotation_form form;
} v4d_corner_inputs;

/// Computes the corners of 3D boxes. `corners` is (n, 8, 3), float64 if any input is float64 and
/// otherwise float32. For the unit cube, the order is 000 100 110 010 001 101 111 011, as xyz.
V4D_API v4d_status v4d_box_corners_forward(const v4d_host *host, const v4d_corner_inputs *inputs,
                                           DLTensor *corners);

/// Overwrites the three gradients. Each has the shape and dtype of its input.
V4D_API v4d_status v4d_box_corners_backward(const v4d_host *host, const v4d_corner_inputs *inputs,
                                            const DLTensor *grad_corners, DLTensor *grad_centers,
                                            DLTensor *grad_sizes, DLTensor *grad_rotation);

/// The inputs of multi-scale deformable attention.
typedef struct v4d_attention_inputs {
    /// Float (batch, pixels, heads, channels).
    const DLTensor *value;
    /// int32 or int64 (levels, 2), as (height, width).
    const DLTensor *spatial_shapes;
    /// int32 or int64 (levels): each level's first pixel in `value`. NULL means that the levels
    /// follow one another, starting at 0.
    const DLTensor *level_start_index;
    /// Float (batch, queries, heads, levels, points, 2), as (x, y). x maps to the pixel coordinate
    /// x * width - 0.5, and y likewise.
    const DLTensor *sampling_locations;
    /// Float (batch, queries, heads, levels, points). They are used as given, not normalised.
    const DLTensor *attention_weights;
} v4d_attention_inputs;

/// Computes the weighted sum of bilinear samples for each query and head. Pixels outside a map
/// count as 0, and a sample at a non-finite location is 0. `output` is (batch, queries, heads *
/// channels), with the dtype of `value`.
V4D_API v4d_status v4d_ms_deform_attn_forward(const v4d_host *host,
                                              const v4d_attention_inputs *inputs, DLTensor *output);

/// Overwrites the three gradients. Each has the shape and dtype of its input. `grad_output` is
/// float, with the output's shape. On a grid line, the gradient is the right-hand derivative.
V4D_API v4d_status v4d_ms_deform_attn_backward(const v4d_host *host,
                                               const v4d_attention_inputs *inputs,
                                               const DLTensor *grad_output, DLTensor *grad_value,
                                               DLTensor *grad_sampling_locations,
                                               DLTensor *grad_attention_weights);

/// The inputs of a deformable convolution. Arrays of two numbers are (height, width).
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
    /// These are inferred from the shapes, so they may be 0. Any other value is checked against the
    /// shapes.
    int64_t kernel[2], groups, offset_groups;
} v4d_conv_inputs;

/// Computes a convolution whose kernel points are moved by `offset` and sampled bilinearly. Pixels
/// outside the input count as 0, and a sample at a non-finite position is 0. `output` is (batch,
/// out channels, out height, out width), with the dtype of `input` and any strides.
V4D_API v4d_status v4d_deform_conv2d_forward(const v4d_host *host, const v4d_conv_inputs *inputs,
                                             DLTensor *output);

/// Each gradient has the shape and dtype of its input, and any strides. A gradient that is NULL is
/// not computed. Only the gradients of input, offset and mask depend on the values of the weights,
/// so a call that wants none of those three doesn't read them.
typedef struct v4d_conv_gradients {
    DLTensor *input, *offset, *weight, *bias, *mask;
    /// If true, the call adds to the gradients `input`, `bias` and `weight`, and multiplies what it
    /// adds to `weight` by `weight_scale`. In every other case, a gradient is overwritten.
    bool accumulate;
    double weight_scale;
} v4d_conv_gradients;

/// Computes `gradients` from `grad_output`, which is float, with the output's shape. On a grid
/// line, the gradient is the right-hand derivative. A sample has zero gradients if a pixel
/// coordinate is -1 or less, or is the input's size or more.
V4D_API v4d_status v4d_deform_conv2d_backward(const v4d_host *host, const v4d_conv_inputs *inputs,
                                              const DLTensor *grad_output,
                                              const v4d_conv_gradients *gradients);

/// The inputs of rotated RoIAlign.
typedef struct v4d_roi_align_inputs {
    /// Float (batch, channels, height, width). The backward pass doesn't read its values.
    const DLTensor *input;
    /// Float (n, 6): the index of an image in the batch, and then a box of `kind`.
    const DLTensor *rois;
    /// V4D_ROTATED_BOXES, V4D_MMCV_BOXES or V4D_OPENCV_BOXES.
    v4d_box_kind kind;
    /// The number of bins along a box's height and along its width.
    int64_t output_size[2];
    /// Multiplies the boxes' centres and sizes.
    double spatial_scale;
    /// The samples along each side of a bin, at most 1,024. With 0 or less, it is the length of
    /// that side in pixels, rounded up.
    int64_t sampling_ratio;
    /// If true, the first pixel's centre is at 0.5. If false it is at 0, and sizes are at least 1.
    bool aligned;
} v4d_roi_align_inputs;

/// Divides each box into bins, and averages a grid of bilinear samples in each bin. A sample at a
/// pixel coordinate below -1 or above the map's size is 0, and any other is clamped into the map.
/// A box with a NaN or an infinity gives 0. `output` is (n, channels, output_size[0],
/// output_size[1]), with the dtype of `input`. These two functions run on the CPU only.
V4D_API v4d_status v4d_roi_align_rotated_forward(const v4d_host *host,
                                                 const v4d_roi_align_inputs *inputs,
                                                 DLTensor *output);

/// Overwrites `grad_input`, which has the shape and dtype of `input`, and any strides.
V4D_API v4d_status v4d_roi_align_rotated_backward(const v4d_host *host,
                                                  const v4d_roi_align_inputs *inputs,
                                                  const DLTensor *grad_output,
                                                  DLTensor *grad_input);

// The functions on point clouds run on the CPU only. A cloud is float (n, 3 or more), with x, y and
// z first, and n below 2^31 - 1. Where "..." is shown, it may have up to three leading axes, the
// same in every tensor. A point with a NaN or an infinity takes part in nothing, so rows of NaN pad
// clouds of unequal sizes. Results that are indices are int64, and among equals the lowest index
// wins.

/// Allocates a call's outputs once it knows their number of `rows`, and sets `outputs` to them in
/// the order that the function lists. Otherwise it is like v4d_reserve_pairs.
typedef bool v4d_reserve_rows(void *context, int64_t rows, DLTensor **outputs);

/// A point's cell is floor((point - low) / size), in float32 unless the points are float64. The
/// grid has round((high - low) / size) cells along an axis: fewer than 2^31, and at most 2^60 in
/// all.
typedef struct v4d_voxel_inputs {
    const DLTensor *points;
    double voxel_size[3];  ///< x, y, z
    double point_range[6]; ///< the low x, y and z, and then the high ones
} v4d_voxel_inputs;

/// Keeps the first `max_points` points of each of the first `max_voxels` occupied cells. The
/// outputs are the voxels (rows, max_points, columns) with the points' dtype and padded with zeros,
/// their coordinates (rows, 3) as z, y and x, and their counts (rows).
V4D_API v4d_status v4d_voxelize(const v4d_host *host, const v4d_voxel_inputs *inputs,
                                int64_t max_points, int64_t max_voxels, v4d_reserve_rows *reserve,
                                void *context);

/// `coordinates` (n, 3) receives each point's z, y and x, or three times -1 if it is in no cell.
V4D_API v4d_status v4d_voxel_coordinates(const v4d_host *host, const v4d_voxel_inputs *inputs,
                                         DLTensor *coordinates);

typedef enum v4d_reduction { V4D_MAX = 0, V4D_MEAN = 1, V4D_SUM = 2 } v4d_reduction;

/// Reduces the rows of `features` (n, channels) that have equal `coordinates`, int32 or int64 (n,
/// d). A row with a negative coordinate is left out. The outputs are the voxels' features (rows,
/// channels), their coordinates (rows, d) in lexicographic order, each point's voxel or -1 (n), and
/// the voxels' counts (rows).
V4D_API v4d_status v4d_scatter_to_voxels_forward(const v4d_host *host, const DLTensor *features,
                                                 const DLTensor *coordinates, v4d_reduction reduce,
                                                 v4d_reserve_rows *reserve, void *context);

/// The gradient of a maximum goes to the first point that has it.
V4D_API v4d_status v4d_scatter_to_voxels_backward(const v4d_host *host, const DLTensor *features,
                                                  const DLTensor *voxel_of_point,
                                                  v4d_reduction reduce,
                                                  const DLTensor *grad_voxel_features,
                                                  DLTensor *grad_features);

/// Without `depth`, row i of `features` is added to row cells[i] of the result. With it,
/// depth[depth_indices[i]] * features[feature_indices[i]] is. A cell of -1 is left out.
typedef struct v4d_bev_pool_inputs {
    const DLTensor *features; ///< float (n, channels)
    const DLTensor *cells;    ///< int32 or int64, of one axis, as the other indices are
    int64_t cell_count;
    const DLTensor *depth; ///< float, of one axis, or NULL
    const DLTensor *depth_indices, *feature_indices;
} v4d_bev_pool_inputs;

/// `pooled` is (cell_count, channels), with the dtype of `features`.
V4D_API v4d_status v4d_bev_pool_forward(const v4d_host *host, const v4d_bev_pool_inputs *inputs,
                                        DLTensor *pooled);

/// `grad_depth` is NULL if `depth` is.
V4D_API v4d_status v4d_bev_pool_backward(const v4d_host *host, const v4d_bev_pool_inputs *inputs,
                                         const DLTensor *grad_pooled, DLTensor *grad_features,
                                         DLTensor *grad_depth);

/// `first_boxes` (..., n) receives the first of the 3D `boxes` (..., t, row) that holds each point,
/// or -1. A box's top and bottom are inside it and its sides are not. A hull holds all its faces.
V4D_API v4d_status v4d_points_in_boxes(const v4d_host *host, const DLTensor *points,
                                       v4d_box_kind kind, const DLTensor *boxes,
                                       DLTensor *first_boxes);

// The searches compare squared distances, (dx * dx + dy * dy) + dz * dz with every step rounded to
// float32, or to float64 if an input is float64.

/// `indices` (..., count) starts with the first point. Each next one is the farthest from all
/// before it. If the cloud has no points, all are -1.
V4D_API v4d_status v4d_farthest_points(const v4d_host *host, const DLTensor *points, int64_t count,
                                       DLTensor *indices);

/// The same from float (..., n, n). A point whose distance from itself is not finite is left out.
V4D_API v4d_status v4d_farthest_points_by_distance(const v4d_host *host, const DLTensor *distances,
                                                   int64_t count, DLTensor *indices);

/// `indices` (..., m, count) receives the first points that are nearer than `radius` to each of the
/// `centers` (..., m, 3 or more). Those nearer than `min_radius` are left out, unless they are at
/// the centre. Spare places repeat the first index, and an empty ball gives -1.
V4D_API v4d_status v4d_ball_query(const v4d_host *host, const DLTensor *centers,
                                  const DLTensor *points, double radius, double min_radius,
                                  int64_t count, DLTensor *indices);

/// Both outputs are (..., m, k), nearest first, for a k of at most 1,024. Where there are too few
/// points, the distance is infinite and the index is -1.
V4D_API v4d_status v4d_nearest_neighbors(const v4d_host *host, const DLTensor *queries,
                                         const DLTensor *points, int64_t k,
                                         DLTensor *squared_distances, DLTensor *indices);

/// The sites of a sparse tensor, and a layer's geometry along z, y and x. Input p feeds output q
/// through tap k if p = q * stride - padding + k * dilation. The taps are numbered row-major.
typedef struct v4d_site_inputs {
    /// int32 or int64 (n, 4), as the batch index, z, y and x. No row may be repeated. z, or z and
    /// y, may be left out, if their size and kernel are 1 and their padding is 0.
    const DLTensor *indices;
    int64_t batch_size;
    int64_t size[3], kernel[3], stride[3], padding[3], dilation[3];
} v4d_site_inputs;

/// The output is int32 (rows, columns of `indices`): each site that some input feeds, in ascending
/// order. A submanifold layer doesn't need this, as its outputs are its inputs.
V4D_API v4d_status v4d_sparse_output_sites(const v4d_host *host, const v4d_site_inputs *inputs,
                                           v4d_reserve_rows *reserve, void *context);

/// The outputs are `pairs`, int32 (rows, 2), and `counts`, int64 (taps). A pair has the row of an
/// input and that of an output which it feeds. The first counts[0] belong to tap 0, and so on.
V4D_API v4d_status v4d_sparse_pairs(const v4d_host *host, const v4d_site_inputs *inputs,
                                    const DLTensor *out_indices, v4d_reserve_rows *reserve,
                                    void *context);

/// With the columns of `pairs` swapped, the convolution is the inverse one.
typedef struct v4d_sparse_conv_inputs {
    const DLTensor *features;       ///< float (n, channels)
    const DLTensor *weight;         ///< float (out channels, taps, channels)
    const DLTensor *bias;           ///< float (out channels), or NULL
    const DLTensor *pairs, *counts; ///< int32 or int64, as v4d_sparse_pairs gives them
    const DLTensor *out_indices;    ///< int32 or int64 (m, any). Only its shape is used.
} v4d_sparse_conv_inputs;

/// `output` is (m, out channels), with the dtype of `features`.
V4D_API v4d_status v4d_sparse_conv_forward(const v4d_host *host,
                                           const v4d_sparse_conv_inputs *inputs, DLTensor *output);

/// Any of the three gradients may be NULL. The others are overwritten.
V4D_API v4d_status v4d_sparse_conv_backward(const v4d_host *host,
                                            const v4d_sparse_conv_inputs *inputs,
                                            const DLTensor *grad_output, DLTensor *grad_features,
                                            DLTensor *grad_weight, DLTensor *grad_bias);

typedef enum v4d_ceiling {
    V4D_FLOAT32_FMAS = 0, ///< `amount` multiply-adds, in registers
    V4D_FLOAT64_FMAS = 1,
    V4D_CACHED_LOADS = 2, ///< loads `amount` bytes from each core's L1 cache
    V4D_MEMORY_READS = 3, ///< loads the `amount` bytes at `memory`
    V4D_MEMORY_FILLS = 4, ///< zeroes those bytes, asking for huge pages as operators' outputs do
} v4d_ceiling;

/// For benchmarks, on the CPU only. Does one kind of work and nothing else, on the host's threads
/// and with the same SIMD instructions as the operators. Timing it gives the machine's peak rate.
/// Arithmetic and loads are done in whole blocks, so `amount` should be large. Only
/// V4D_MEMORY_READS and V4D_MEMORY_FILLS use `memory`.
V4D_API v4d_status v4d_run_ceiling(const v4d_host *host, v4d_ceiling ceiling, int64_t amount,
                                   void *memory);

// These functions run an operator's argument checks without running the operator, for callers that
// trace a call or run it on another device. They look only at shapes and dtypes, so a tensor's
// `data` may be NULL, and it may be on any device.

/// `grad_result` may be NULL. So may `labels` and `grad_corners` in the functions below.
V4D_API v4d_status v4d_check_box_overlap(const v4d_overlap_inputs *inputs,
                                         const DLTensor *grad_result);
V4D_API v4d_status v4d_check_nms(v4d_box_kind kind, const DLTensor *boxes, const DLTensor *scores,
                                 const DLTensor *labels);
V4D_API v4d_status v4d_check_overlapping_pairs(const v4d_join_inputs *inputs);
V4D_API v4d_status v4d_check_box_corners(const v4d_corner_inputs *inputs,
                                         const DLTensor *grad_corners);

/// `grad_output` may be NULL. If `spatial_shapes` and any `level_start_index` have data on the CPU,
/// this also checks that each level lies within `value`.
V4D_API v4d_status v4d_check_ms_deform_attn(const v4d_attention_inputs *inputs,
                                            const DLTensor *grad_output);

/// If `gradients` is NULL, `result` is the output or NULL. Otherwise `result` is the output's
/// gradient. For tensors whose `data` is set, this also checks that no output overlaps another
/// argument.
V4D_API v4d_status v4d_check_deform_conv2d(const v4d_conv_inputs *inputs, const DLTensor *result,
                                           const v4d_conv_gradients *gradients);

/// `grad_output` may be NULL. The RoIs' image indices are checked only by the real call.
V4D_API v4d_status v4d_check_roi_align_rotated(const v4d_roi_align_inputs *inputs,
                                               const DLTensor *grad_output);

#ifdef __cplusplus
}
#endif

#endif
