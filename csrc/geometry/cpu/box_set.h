// Boxes that are prepared once for use in many pairs. The operators reach them through a box_type,
// so each operator is written once for every format.
#pragma once

#include "geometry/box_format.h"
#include "runtime/instruction_set.h"
#include "runtime/sort.h"
#include "simd/cpu/real.h"

#include <float.h>
#include <math.h>

/// "Bounds" are axis-aligned bounding boxes. A group of them is whole vectors on every CPU.
enum { MAX_AXES = 3, BOUNDS_GROUP = 16, MAX_RECORD_DOUBLES = 16, MAX_GRADIENT_DOUBLES = 24 };

/// Axis-aligned bounds, padded to whole groups. The padding and empty boxes intersect nothing.
typedef struct bounds_list {
    float *lower[MAX_AXES], *upper[MAX_AXES];
} bounds_list;

enum { UPRIGHT_Z, UPRIGHT_Z_SIZE, UPRIGHT_AREA, UPRIGHT_ARRAYS };

typedef struct box_set {
    const struct box_type *type;
    v4d_box_format format;
    const v4d_view *source;
    /// Box i of the set is box order[i].index of the source. NULL keeps the source's order.
    const v4d_keyed *order;
    int64_t count;
    bounds_list bounds;
    /// Each box's prepared form, in a layout that depends on the box type.
    double *records;
    /// Only for upright boxes, whose records are those of their footprints.
    double *upright[UPRIGHT_ARRAYS];
    /// For upright boxes that are each in one pair, finding the bounds along z costs more than it
    /// saves. With this, they stay unset.
    bool skips_z_bounds;
    /// If above 0, the IoUs are compared with this, and one that is close to it needs all its
    /// digits.
    double threshold;
} box_set;

enum { BATCH_PAIRS = 256, RUN_PAIRS = 64 };

typedef enum pair_value {
    PAIR_IOU = V4D_IOU,
    PAIR_IOF = V4D_IOF,
    PAIR_INTERSECTION = V4D_INTERSECTION,
    PAIR_IOS = -1, ///< only `ios` of pair_batch, so that no pair needs the slow scalar code
} pair_value;

/// Pairs whose bounds intersect. They are queued so that `measure` has a pair in every lane.
typedef struct pair_batch {
    int count;
    pair_value wanted;
    int64_t first[BATCH_PAIRS], second[BATCH_PAIRS];
    double value[BATCH_PAIRS], volume[BATCH_PAIRS];
    /// The intersection over the smaller box. If it is negative, `differentiate` has to find it.
    double ios[BATCH_PAIRS];
    double grad_result[BATCH_PAIRS]; ///< used in a backward pass
} pair_batch;

enum { RUN_ROWS = 64 };

/// A run is up to RUN_PAIRS adjacent columns of the matrix. Lists the rows that hit most of one.
typedef struct run_list {
    int64_t column, length;
    v4d_dtype dtype;
    int count;
    int64_t rows[RUN_ROWS];
    uint64_t hits[RUN_ROWS]; ///< a bit for each column whose bounds intersect the row's
    char *results[RUN_ROWS];
} run_list;

/// For each of the two sets, a row of `gradient_doubles` for each box, or NULL.
typedef struct gradient_sums {
    double *rows[2];
} gradient_sums;

/// Adds the gradients of a batch's pairs to `sums`, in order. No pair may have an IoS of 0.
typedef void gradient_step(const box_set *first, const box_set *second, const pair_batch *batch,
                           v4d_overlap_mode mode, gradient_sums sums);

/// A parallelepiped that holds a box. `most_volume` is its volume, and `least_volume` is at most
/// the box's.
typedef struct box_shape {
    double centre[MAX_AXES], half_axes[MAX_AXES][MAX_AXES];
    double least_volume, most_volume;
} box_shape;

typedef struct box_type {
    int axes;
    int record_doubles;
    /// Room for the numbers of a box of any of this type's formats, in whole vectors.
    int gradient_doubles;
    /// How many overlapping pairs, or boxes to prepare, make a task worth giving to another thread.
    int64_t task_pairs, task_boxes;
    /// Fills the bounds and records of DOUBLE_LANES boxes at a time, from `begin` up to `end`.
    void (*prepare)(const box_set *set, int64_t begin, int64_t end);
    /// For a box that is not empty. False if it has no such shape that is better than its bounds.
    bool (*enclose)(const box_set *set, int64_t box, box_shape *shape);
    /// Fills `value`, `ios`, and for solids `volume`. No pair's results depend on another pair.
    void (*measure)(const box_set *first, const box_set *second, pair_batch *batch);
    /// Writes the same IoUs as `measure`, but loads the run's columns only once. It is NULL if a
    /// pair costs so much that loading doesn't matter.
    void (*measure_runs)(const box_set *rows, const box_set *columns, const run_list *runs);
    gradient_step *differentiate;
} box_type;

extern const box_type V4D_CPU(rotated_boxes), V4D_CPU(upright_boxes), V4D_CPU(boxes_3d);

V4D_INLINE const box_type *box_type_of(v4d_box_format format) {
    if (format.shape == V4D_SOLIDS) {
        return &V4D_CPU(boxes_3d);
    }
    return format.shape == V4D_RECTANGLES ? &V4D_CPU(rotated_boxes) : &V4D_CPU(upright_boxes);
}

/// A set that is not yet prepared. `order` may be NULL.
V4D_INLINE box_set box_set_of(v4d_box_format format, const v4d_view *source,
                              const v4d_keyed *order) {
    return (box_set){box_type_of(format), format, source, order, .count = source->shape[0]};
}

/// Allocates bounds for `count` boxes and fills the padding. False if there is no memory.
bool V4D_CPU(allocate_bounds)(v4d_call *call, int axes, int64_t count, bounds_list *bounds);

/// Allocates the records and bounds of a set. False if there is no memory.
bool V4D_CPU(allocate_boxes)(v4d_call *call, box_set *set);

/// Fills them from the source. This may be repeated for another source of as many boxes.
void V4D_CPU(prepare_boxes)(const v4d_call *call, const box_set *set);

/// A chunk is a few boxes prepared on the stack, so a long set needs no scratch and stays in cache.
enum { CHUNK_BOXES = 64 };

typedef struct box_chunk {
    box_set set;
    v4d_view source;
    _Alignas(V4D_VECTOR_BYTES) float bounds[2][MAX_AXES][CHUNK_BOXES];
    double records[CHUNK_BOXES * MAX_RECORD_DOUBLES];
} box_chunk;

/// Prepares up to CHUNK_BOXES boxes from `begin`, of a set that need not be allocated.
void V4D_CPU(prepare_chunk)(const box_set *whole, int64_t begin, int64_t end, box_chunk *chunk);

/// The address of a box's input. An index past the end gives the last box, to fill a vector.
V4D_INLINE const char *source_of(const box_set *set, int64_t index) {
    index = index < set->count ? index : set->count - 1;
    index = set->order ? set->order[index].index : index;
    return set->source->data + index * set->source->strides[0];
}

enum { PREFETCH_BOXES = 16 };

/// Prefetches a vector of boxes if the set has an order, which makes its reads scattered.
V4D_INLINE void prefetch_sources(const box_set *set, int64_t first) {
    const int64_t last_byte = set->format.numbers * set->source->item_bytes - 1;
    for (int lane = 0; set->order && lane < DOUBLE_LANES; lane++) {
        const char *box = source_of(set, first + lane);
        __builtin_prefetch(box);
        __builtin_prefetch(box + last_byte / 2);
        __builtin_prefetch(box + last_byte);
    }
}

V4D_INLINE void prefetch_record(const box_set *set, int64_t box) {
    const int64_t doubles = set->type->record_doubles;
    __builtin_prefetch(set->records + box * doubles);
    __builtin_prefetch(set->records + (box + 1) * doubles - 1);
}

V4D_INLINE void prefetch_bounds(const box_set *set, int axes, int64_t box) {
    for (int axis = 0; axis < axes; axis++) {
        __builtin_prefetch(set->bounds.lower[axis] + box);
        __builtin_prefetch(set->bounds.upper[axis] + box);
    }
}

V4D_INLINE void store_records(const box_set *set, int64_t first, int count,
                              const vdouble fields[]) {
    double *records = set->records + first * count;
    V4D_UNROLL(8)
    for (int f = 0; f < count; f += DOUBLE_LANES) {
        vdouble rows[DOUBLE_LANES];
        v_transpose_doubles(fields + f, rows);
        V4D_UNROLL(8)
        for (int64_t lane = 0; lane < DOUBLE_LANES; lane++) {
            memcpy(records + lane * count + f, &rows[lane], sizeof rows[lane]);
        }
    }
}

/// Repeats the last pair up to a whole vector, without counting the copies.
V4D_INLINE void fill_last_vector(pair_batch *batch) {
    // Don't copy each pair from the previous one: Clang 22 miscompiles that loop for AVX-512.
    const int last = batch->count - 1;
    for (int pair = batch->count; pair % DOUBLE_LANES != 0; pair++) {
        batch->first[pair] = batch->first[last];
        batch->second[pair] = batch->second[last];
        batch->ios[pair] = batch->grad_result[pair] = 0;
    }
}

V4D_INLINE void find_records(const double *records, int record_doubles, const int64_t *indices,
                             const double *found[DOUBLE_LANES]) {
    V4D_UNROLL(8)
    for (int lane = 0; lane < DOUBLE_LANES; lane++) {
        found[lane] = records + indices[lane] * record_doubles;
    }
}

/// Rounds x down to a float. Lanes that aren't `valid`, and only those, get +infinity.
V4D_INLINE vfloat_half float_below(vdouble x, vint64 valid) {
    x = v_min(x, v_splat(FLT_MAX));
#if defined(V4D_AVX2) || defined(V4D_AVX512)
    // With __builtin_convertvector, GCC would widen each half of the vector separately.
    vdouble nearest = V4D_X86(cvtps_pd)(V4D_X86(cvtpd_ps)(x));
#else
    vdouble nearest = __builtin_convertvector(__builtin_convertvector(x, vfloat_half), vdouble);
#endif
    vdouble lower = v_select(nearest > x, x - (v_abs(x) * FLT_EPSILON + FLT_MIN), x);
    return __builtin_convertvector(v_select(valid, lower, v_splat(INFINITY)), vfloat_half);
}

V4D_INLINE void store_bounds(const box_set *set, int64_t first, int axis, vdouble lower,
                             vdouble upper, vint64 valid) {
    vfloat_half below = float_below(lower, valid);
    vfloat_half above = -float_below(-upper, valid);
    memcpy(set->bounds.lower[axis] + first, &below, sizeof below);
    memcpy(set->bounds.upper[axis] + first, &above, sizeof above);
}

/// The bounds of a box to search for, repeated in every lane.
typedef struct probe {
    vfloat lower[MAX_AXES], upper[MAX_AXES];
} probe;

V4D_INLINE probe probe_of(const box_set *set, int axes, int64_t index) {
    probe result = {0};
    for (int axis = 0; axis < axes; axis++) {
        result.lower[axis] = set->bounds.lower[axis][index] - (vfloat){0};
        result.upper[axis] = set->bounds.upper[axis][index] - (vfloat){0};
    }
    return result;
}

/// Sets bit i if the probe intersects entry `begin + i`. Scans up to 64 entries, in whole vectors.
V4D_INLINE uint64_t scan_bounds(const bounds_list *bounds, int axes, const probe *box,
                                int64_t begin, int64_t count) {
    uint64_t hits = 0;
    V4D_UNROLL(8)
    for (int64_t offset = 0; offset < count; offset += FLOAT_LANES) {
        vint32 hit = ~(vint32){0};
        for (int axis = 0; axis < axes; axis++) {
            hit &= (v_load_floats(bounds->lower[axis] + begin + offset) < box->upper[axis]) &
                   (box->lower[axis] < v_load_floats(bounds->upper[axis] + begin + offset));
        }
        hits |= (uint64_t)v_lane_bits(hit) << offset;
    }
    return hits;
}
