// The box type of solids, which are given by corners or with quaternions. Parallelepipeds are
// measured in vectors, as are boxes that rounding has warped, and other hulls one by one.
#include "geometry/cpu/boxes_3d.h"

#include "geometry/cpu/warped_boxes.h"

/// The corners of a vector of boxes, and for each box the order of corners that the fit will try.
typedef struct box_lanes {
    vreal numbers[V4D_CORNER_NUMBERS];
    int orders[LANES][V4D_CORNERS];
    bool one_order;
} box_lanes;

V4D_INLINE void order_corners(const box_lanes *boxes, v4d_point3 ordered[V4D_CORNERS]) {
    if (boxes->one_order) {
        V4D_UNROLL(8)
        for (int i = 0; i < V4D_CORNERS; i++) {
            const vreal *corner = &boxes->numbers[3 * (int64_t)boxes->orders[0][i]];
            ordered[i] = (v4d_point3){corner[0], corner[1], corner[2]};
        }
        return;
    }
    V4D_UNROLL(8)
    for (int i = 0; i < V4D_CORNERS; i++) {
        v4d_point3 point = {0};
        V4D_UNROLL(8)
        for (int lane = 0; lane < LANES; lane++) {
            const vreal *corner = &boxes->numbers[3 * (int64_t)boxes->orders[lane][i]];
            point.x[lane] = corner[0][lane];
            point.y[lane] = corner[1][lane];
            point.z[lane] = corner[2][lane];
        }
        ordered[i] = point;
    }
}

typedef struct extent {
    v4d_point3 lower, upper;
    vmask has_volume; ///< finite, and not flat along an axis
} extent;

V4D_INLINE extent extent_of(const v4d_point3 corners[V4D_CORNERS]) {
    v4d_point3 lower = corners[0];
    v4d_point3 upper = corners[0];
    vmask not_finite = {0};
    V4D_UNROLL(8)
    for (int i = 0; i < V4D_CORNERS; i++) {
        v4d_point3 c = corners[i];
        lower = (v4d_point3){v_min(lower.x, c.x), v_min(lower.y, c.y), v_min(lower.z, c.z)};
        upper = (v4d_point3){v_max(upper.x, c.x), v_max(upper.y, c.y), v_max(upper.z, c.z)};
        not_finite |= (vmask)(c.x * 0 + (c.y * 0 + c.z * 0));
    }
    return (extent){lower, upper,
                    ((vreal)not_finite == 0) & (lower.x < upper.x) & (lower.y < upper.y) &
                        (lower.z < upper.z)};
}

V4D_INLINE vreal ulp_within(vreal lower, vreal upper, v4d_dtype dtype) {
    vreal power_of_two = (vreal)((vmask)v_max(-lower, upper) & (vmask)v_splat(INFINITY));
    return power_of_two * v4d_corner_epsilon(dtype == V4D_FLOAT64);
}

#define XYZ(point) (point).x, (point).y, (point).z

V4D_INLINE void store_fits(const box_set *set, int64_t first, const v4d_fitted_box *box) {
    // Fields are listed singly: GCC copies a struct in half vectors, which stalls the next load.
    const v4d_parallelepiped *shape = &box->shape;
    store_records(set, first, RECORD_DOUBLES,
                  (vreal[]){XYZ(box->anchor), XYZ(shape->centre), XYZ(shape->axes[0]),
                            XYZ(shape->axes[1]), XYZ(shape->axes[2]), box->distortion});
}

/// Stores the records and bounds. Returns the lanes that may need another order.
static __attribute__((noinline)) vmask fit_lanes(const box_set *set, int64_t first,
                                                 const box_lanes *boxes) {
    const v4d_dtype dtype = set->source->dtype;
    v4d_point3 corners[V4D_CORNERS];
    order_corners(boxes, corners);
    const extent bounds = extent_of(corners);
    const v4d_point3 ulps = {ulp_within(bounds.lower.x, bounds.upper.x, dtype),
                             ulp_within(bounds.lower.y, bounds.upper.y, dtype),
                             ulp_within(bounds.lower.z, bounds.upper.z, dtype)};
    const v4d_fit fit = v4d_fit_box(corners, ulps);
    store_fits(set, first, &fit.box);
    const vmask valid = bounds.has_volume & ~fit.flat;
    store_bounds(set, first, 0, bounds.lower.x, bounds.upper.x, valid);
    store_bounds(set, first, 1, bounds.lower.y, bounds.upper.y, valid);
    store_bounds(set, first, 2, bounds.lower.z, bounds.upper.z, valid);
    // This includes boxes that fitted as flat, because a thin box can look flat in a wrong order.
    return bounds.has_volume & ~fit.in_order;
}

static void prepare_quaternions(const box_set *set, int64_t begin, int64_t end) {
    for (int64_t first = begin; first < end; first += LANES) {
        prefetch_sources(set, first + PREFETCH_BOXES);
        vreal row[V4D_QUATERNION_NUMBERS];
        read_rows(set, lanes_from(first).at, V4D_QUATERNION_NUMBERS, row);
        v4d_bounded_fit fit;
        v4d_fit_quaternion_box(row, &fit);
        store_fits(set, first, &fit.box);
        for (int axis = 0; axis < 3; axis++) {
            store_bounds(set, first, axis, fit.lower[axis], fit.upper[axis], fit.has_volume);
        }
    }
}

static void prepare_corners(const box_set *set, int64_t begin, int64_t end) {
    // Each lane first tries the corner order of its previous box, starting with PyTorch3D's order.
    box_lanes boxes;
    boxes.one_order = true;
    for (int lane = 0; lane < LANES; lane++) {
        memcpy(boxes.orders[lane], (int[]){0, 1, 3, 2, 4, 5, 7, 6}, sizeof boxes.orders[lane]);
    }
    for (int64_t first = begin; first < end; first += LANES) {
        prefetch_sources(set, first + PREFETCH_BOXES);
        load_corners(set, lanes_from(first).at, boxes.numbers);
        const vmask unfitted = fit_lanes(set, first, &boxes);
        if (v_any(unfitted)) {
            for (int lane = 0; lane < LANES; lane++) {
                if (unfitted[lane]) {
                    v4d_corners corners;
                    read_corners(set, first + lane, &corners);
                    v4d_find_corner_order(&corners, boxes.orders[lane]);
                }
            }
            boxes.one_order =
                memcmp(boxes.orders, boxes.orders + 1, (LANES - 1) * sizeof boxes.orders[0]) == 0;
            fit_lanes(set, first, &boxes);
        }
    }
}

static void prepare(const box_set *set, int64_t begin, int64_t end) {
    (v4d_has_quaternion(set->format) ? prepare_quaternions : prepare_corners)(set, begin, end);
}

bool V4D_CPU(read_pair_corners)(const box_set *const sets[2], const int64_t boxes[2],
                                v4d_corners corners[2], v4d_oriented_box oriented[2]) {
    if (!v4d_has_quaternion(sets[0]->format)) {
        read_corners(sets[0], boxes[0], &corners[0]);
        read_corners(sets[1], boxes[1], &corners[1]);
        return true;
    }
    vreal rows[2][V4D_CORNER_NUMBERS];
    for (int i = 0; i < 2; i++) {
        const v4d_view *source = sets[i]->source;
        for (int column = 0; column < V4D_QUATERNION_NUMBERS; column++) {
            const char *number = source_of(sets[i], boxes[i]) + column * source->strides[1];
            rows[i][column] = v_splat(v4d_read_float(number, source->dtype));
        }
    }
    vreal lanes[2][V4D_CORNER_NUMBERS];
    const vmask finite = v4d_corners_of_pair(rows, oriented, lanes);
    for (int i = 0; i < 2; i++) {
        for (int corner = 0; corner < V4D_CORNERS; corner++) {
            const vreal *xyz = &lanes[i][3 * (int64_t)corner];
            corners[i].at[corner] = (v4d_xyz){xyz[0][0], xyz[1][0], xyz[2][0]};
        }
    }
    return v_any(finite);
}

/// Measures a pair by its hulls if it needs them, or else sets an exact 1 for identical boxes.
static void finish_from_corners(const box_set *first, const box_set *second, pair_batch *batch,
                                int pair, bool needs_hulls) {
    v4d_corners corners[2];
    v4d_oriented_box oriented[2];
    if (!V4D_CPU(read_pair_corners)((const box_set *[]){first, second},
                                    (int64_t[]){batch->first[pair], batch->second[pair]}, corners,
                                    oriented)) {
        return;
    }
    if (needs_hulls) {
        v4d_overlap overlap = v4d_hull_overlap(&corners[0], &corners[1]);
        batch->volume[pair] = overlap.volume;
        batch->value[pair] = (double[]){overlap.iou, overlap.iof, overlap.volume}[batch->wanted];
    } else if (batch->wanted != PAIR_INTERSECTION && v4d_same_corners(&corners[0], &corners[1])) {
        batch->value[pair] = 1;
    }
}

enum { SHAPE_FIELDS = sizeof(v4d_parallelepiped) / sizeof(vreal) };

typedef union shape_lanes {
    v4d_parallelepiped shape;
    vreal fields[SHAPE_FIELDS];
} shape_lanes;

/// This is never inlined. Two copies might round differently, and other pairs decide which is used.
static __attribute__((noinline)) vreal measure_tilted(const shape_lanes *shapes) {
    return v4d_parallelepiped_overlap(&shapes->shape);
}

/// Pairs that wait for measure_tilted. Most pairs don't need it, so those that do are gathered.
typedef struct tilted_queue {
    shape_lanes shapes;
    int pairs[LANES];
    int count;
} tilted_queue;

static void flush_tilted(tilted_queue *queue, double *ios) {
    const vreal found = measure_tilted(&queue->shapes);
    for (int lane = 0; lane < queue->count; lane++) {
        ios[queue->pairs[lane]] = found[lane];
    }
    queue->count = 0;
}

V4D_INLINE void queue_tilted(tilted_queue *queue, const shape_lanes *shapes, int pair,
                             unsigned lanes, double *ios) {
    if (lanes == (1U << LANES) - 1) {
        v_store(ios + pair, measure_tilted(shapes));
        return;
    }
    for (; lanes; lanes &= lanes - 1) {
        const int lane = __builtin_ctz(lanes);
        V4D_UNROLL(12)
        for (int f = 0; f < SHAPE_FIELDS; f++) {
            queue->shapes.fields[f][queue->count] = shapes->fields[f][lane];
        }
        queue->pairs[queue->count++] = pair + lane;
        if (queue->count == LANES) {
            flush_tilted(queue, ios);
        }
    }
}

static void find_ios(const box_set *first, const box_set *second, pair_batch *batch,
                     v4d_fitted_pair *classified) {
    tilted_queue queue = {0};
    for (int pair = 0; pair < batch->count; pair += LANES, classified++) {
        record_lanes a;
        record_lanes b;
        load_fits(first, batch->first + pair, &a);
        load_fits(second, batch->second + pair, &b);
        shape_lanes larger;
        vreal ios;
        v4d_classify_fitted_pair(&a.box, &b.box, classified, &larger.shape, &ios);
        v_store(batch->ios + pair, ios);
        queue_tilted(&queue, &larger, pair, lanes_of(classified->tilted, batch->count - pair),
                     batch->ios);
    }
    if (queue.count > 0) {
        flush_tilted(&queue, batch->ios);
    }
}

/// The pairs of a batch that have a box without a fit.
typedef struct warped_queue {
    int pairs[BATCH_PAIRS];
    int count;
} warped_queue;

/// Corners in float64 are seldom warped by rounding, and their results keep more digits.
V4D_INLINE bool may_be_warped(const box_set *set) {
    return !v4d_has_quaternion(set->format) && set->source->dtype != V4D_FLOAT64;
}

V4D_INLINE bool has_no_fit(const box_set *set, int64_t box) {
    return set->records[(box + 1) * RECORD_DOUBLES - 1] == V4D_NO_FIT;
}

static void finish_warped(const box_set *first, const box_set *second, pair_batch *batch,
                          const int *pairs, int count) {
    int64_t boxes[2][LANES];
    for (int lane = 0; lane < LANES; lane++) {
        boxes[0][lane] = batch->first[pairs[lane < count ? lane : 0]];
        boxes[1][lane] = batch->second[pairs[lane < count ? lane : 0]];
    }
    v4d_fitted_overlap overlap;
    const vmask measured = V4D_CPU(measure_warped)((const box_set *[]){first, second},
                                                   (const int64_t (*)[LANES])boxes, &overlap);
    const vreal values[] = {overlap.iou, overlap.iof, overlap.volume};
    for (int lane = 0; lane < count; lane++) {
        batch->volume[pairs[lane]] = overlap.volume[lane];
        batch->value[pairs[lane]] = values[batch->wanted][lane];
        const bool is_close_call =
            first->threshold > 0 && fabs(overlap.iou[lane] - first->threshold) < 1e-6;
        if (!measured[lane] || is_close_call) {
            finish_from_corners(first, second, batch, pairs[lane], true);
        }
    }
}

static void measure(const box_set *first, const box_set *second, pair_batch *batch) {
    v4d_fitted_pair classified[BATCH_PAIRS / LANES];
    fill_last_vector(batch);
    find_ios(first, second, batch, classified);
    warped_queue warped;
    warped.count = 0;
    for (int pair = 0; pair < batch->count; pair += LANES) {
        const v4d_fitted_overlap overlap =
            v4d_overlap_of_pair(&classified[pair / LANES], v_load(batch->ios + pair));
        v_store(batch->volume + pair, overlap.volume);
        v_store(batch->ios + pair,
                v_select(overlap.needs_hulls, v_splat(NEEDS_HULLS), overlap.ios));
        if (batch->wanted == PAIR_IOS) {
            continue;
        }
        const vreal value = batch->wanted == PAIR_IOU   ? overlap.iou
                            : batch->wanted == PAIR_IOF ? overlap.iof
                                                        : overlap.volume;
        v_store(batch->value + pair, value);
        const vmask unfinished = overlap.needs_hulls | (overlap.concentric & (value != 1));
        for (unsigned rest = lanes_of(unfinished, batch->count - pair); rest; rest &= rest - 1) {
            const int lane = __builtin_ctz(rest);
            if (may_be_warped(first) && may_be_warped(second) &&
                (has_no_fit(first, batch->first[pair + lane]) ||
                 has_no_fit(second, batch->second[pair + lane]))) {
                warped.pairs[warped.count++] = pair + lane;
            } else {
                finish_from_corners(first, second, batch, pair + lane, overlap.needs_hulls[lane]);
            }
        }
    }
    for (int done = 0; done < warped.count; done += LANES) {
        const int left = warped.count - done;
        finish_warped(first, second, batch, warped.pairs + done, left < LANES ? left : LANES);
    }
}

/// Finds the factors by which a fit's axes must be scaled to hold the corners, and to stay within
/// their hull. A box within the hull follows from having a corner in each of the fit's octants.
static bool bracket_hull(const box_set *set, int64_t box, const v4d_xyz fit[5], double inner[3],
                         double outer[3]) {
    const v4d_xyz *axes = fit + 2;
    const double determinant = v4d_xyz_determinant(axes[0], axes[1], axes[2]);
    v4d_corners corners;
    read_corners(set, box, &corners);
    unsigned octants = 0;
    for (int corner = 0; corner < V4D_CORNERS; corner++) {
        const v4d_xyz offset =
            v4d_xyz_step(v4d_xyz_step(corners.at[corner], -1, fit[0]), -1, fit[1]);
        unsigned octant = 0;
        for (int k = 0; k < 3; k++) {
            const double along =
                v4d_xyz_determinant(offset, axes[(k + 1) % 3], axes[(k + 2) % 3]) / determinant;
            octant |= (unsigned)(along > 0) << k;
            // The margin covers the rounding here, and that of a warped pair's IoU.
            inner[k] = fmin(inner[k], fmax(fabs(along) - 1e-6, 0));
            outer[k] = fmax(outer[k], fabs(along) + 1e-6);
        }
        octants |= 1U << octant;
    }
    return octants == 0xff;
}

static bool enclose(const box_set *set, int64_t box, box_shape *shape) {
    const double *record = set->records + box * RECORD_DOUBLES;
    v4d_xyz fit[5]; // the anchor, the centre's offset from it, and the axes
    memcpy(fit, record, sizeof fit);
    const double volume = 8 * fabs(v4d_xyz_determinant(fit[2], fit[3], fit[4]));
    // The determinant of a sliver that lies askew has few right digits.
    double products = 8;
    for (int k = 2; k < 5; k++) {
        products *= fabs(fit[k].x) + fabs(fit[k].y) + fabs(fit[k].z);
    }
    if (!(volume > 1e-9 * products)) {
        return false;
    }
    // A hull stays within 4 * distortion of its fit.
    const double growth = has_no_fit(set, box) ? 0 : 8 * record[RECORD_DOUBLES - 1];
    double inner[] = {1, 1, 1 - 3 * growth};
    double outer[] = {1 + growth, 1 + growth, 1 + growth};
    if (has_no_fit(set, box) &&
        (v4d_has_quaternion(set->format) || !bracket_hull(set, box, fit, inner, outer))) {
        return false;
    }
    for (int axis = 0; axis < 3; axis++) {
        shape->centre[axis] = record[axis] + record[3 + axis];
        for (int k = 0; k < 3; k++) {
            shape->half_axes[k][axis] = record[6 + 3 * k + axis] * outer[k];
        }
    }
    shape->least_volume = volume * inner[0] * inner[1] * inner[2];
    shape->most_volume = volume * outer[0] * outer[1] * outer[2];
    return true;
}

const box_type V4D_CPU(boxes_3d) = {
    .axes = 3,
    .record_doubles = RECORD_DOUBLES,
    .gradient_doubles = V4D_CORNER_NUMBERS,
    .task_pairs = 256,
    .task_boxes = 512,
    .prepare = prepare,
    .enclose = enclose,
    .measure = measure,
    .differentiate = V4D_CPU(differentiate_3d),
};
