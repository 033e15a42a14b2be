#include "geometry/cpu/shape_index.h"

#include "runtime/integers.h"
#include "runtime/scratch.h"

/// A box's centre and then its half axes. Boxes for which these are close have a high IoU.
enum { MOST_FEATURES = MAX_AXES * (1 + MAX_AXES), SAMPLES = 32 };

typedef struct framed_shape {
    double features[MOST_FEATURES];
    /// How far rounding may have moved any point of the box, along each axis of the frame.
    double slack;
    /// Both are negative for an empty box.
    double least_volume, most_volume;
} framed_shape;

/// Falls back on the box's bounds, if it has no parallelepiped whose products stay in range.
V4D_INLINE bool enclose(const box_set *set, int axes, int64_t box, box_shape *shape) {
    if (!(set->bounds.lower[0][box] < INFINITY)) {
        return false;
    }
    bool in_range = set->type->enclose(set, box, shape) && shape->least_volume > 1e-100;
    bool is_finite = true;
    for (int axis = 0; axis < axes; axis++) {
        is_finite &=
            set->bounds.lower[axis][box] > -FLT_MAX && set->bounds.upper[axis][box] < FLT_MAX;
    }
    if (in_range && is_finite) {
        return true;
    }
    *shape = (box_shape){.most_volume = 1};
    for (int axis = 0; axis < axes; axis++) {
        // A box without finite bounds becomes one that holds all the boxes which have them.
        const double lower = is_finite ? set->bounds.lower[axis][box] : -1e50;
        const double upper = is_finite ? set->bounds.upper[axis][box] : 1e50;
        shape->centre[axis] = 0.5 * (lower + upper);
        shape->half_axes[axis][axis] = 0.5 * (upper - lower);
        shape->most_volume *= upper - lower;
    }
    return true;
}

V4D_INLINE framed_shape in_frame(const shape_index *index, const box_set *set, int axes,
                                 int64_t box) {
    box_shape shape;
    if (!enclose(set, axes, box, &shape)) {
        return (framed_shape){.least_volume = -1, .most_volume = -1};
    }
    framed_shape framed = {.least_volume = shape.least_volume, .most_volume = shape.most_volume};
    for (int k = 0; k <= axes; k++) {
        const double *vector = k ? shape.half_axes[k - 1] : shape.centre;
        for (int row = 0; row < axes; row++) {
            for (int column = 0; column <= row; column++) {
                framed.features[k * axes + row] += index->frame[row][column] * vector[column];
                framed.slack += 1e-14 * fabs(index->frame[row][column] * vector[column]);
            }
        }
    }
    return framed;
}

/// The frame is the inverse of the Cholesky factor of the boxes' second moments. Each box counts
/// equally, whatever its size. Any frame would give right results.
static void choose_frame(shape_index *index, const box_set *set) {
    const int axes = set->type->axes;
    double moments[MAX_AXES][MAX_AXES] = {{1e-9}, {0, 1e-9}, {0, 0, 1e-9}};
    for (int64_t box = 0; box < set->count; box += set->count / 256 + 1) {
        box_shape shape;
        if (!enclose(set, axes, box, &shape)) {
            continue;
        }
        double size = DBL_MIN;
        for (int i = 0; i < axes * axes; i++) {
            size += shape.half_axes[i / axes][i % axes] * shape.half_axes[i / axes][i % axes];
        }
        for (int k = 0; k < axes; k++) {
            for (int i = 0; i < axes * axes; i++) {
                moments[i / axes][i % axes] +=
                    shape.half_axes[k][i / axes] * shape.half_axes[k][i % axes] / size;
            }
        }
    }
    double (*frame)[MAX_AXES] = index->frame;
    for (int row = 0; row < axes; row++) {
        double rest = moments[row][row];
        frame[row][row] = 1;
        for (int earlier = 0; earlier < row; earlier++) {
            double factor = 0;
            for (int column = 0; column <= earlier; column++) {
                factor += frame[earlier][column] * moments[row][column];
            }
            rest -= factor * factor;
            for (int column = 0; column <= earlier; column++) {
                frame[row][column] -= factor * frame[earlier][column];
            }
        }
        for (int column = 0; column <= row; column++) {
            frame[row][column] /= sqrt(fmax(rest, 1e-9));
        }
    }
}

typedef struct partition {
    const framed_shape *shapes;
    int features;
    v4d_keyed *items, *spare;
} partition;

/// A k-d tree: halves the range along its widest feature, at a boundary of the tree's groups.
static void split(const partition *p, int64_t begin, int64_t end) {
    if (begin / BOUNDS_GROUP >= (end - 1) / BOUNDS_GROUP) {
        return;
    }
    double lows[MOST_FEATURES];
    double highs[MOST_FEATURES];
    memcpy(lows, p->shapes[p->items[begin].index].features, sizeof lows);
    memcpy(highs, lows, sizeof highs);
    for (int64_t i = begin; i < end; i += 1 + (end - begin) / SAMPLES) {
        const double *features = p->shapes[p->items[i].index].features;
        for (int f = 0; f < MOST_FEATURES; f++) {
            lows[f] = features[f] < lows[f] ? features[f] : lows[f];
            highs[f] = features[f] > highs[f] ? features[f] : highs[f];
        }
    }
    int widest = 0;
    for (int f = 1; f < p->features; f++) {
        widest = highs[f] - lows[f] > highs[widest] - lows[widest] ? f : widest;
    }
    // Keys of one byte take one pass of the sort, and an exact median would gain little.
    const double scale = 255 / (highs[widest] - lows[widest] + 1e-100);
    for (int64_t i = begin; i < end; i++) {
        const double key = (p->shapes[p->items[i].index].features[widest] - lows[widest]) * scale;
        p->items[i].key = (uint64_t)(int32_t)(key < 0 ? 0 : key < 255 ? key : 255);
    }
    v4d_sort(p->items + begin, p->spare + begin, end - begin);
    const int bit = 63 - __builtin_clzll((uint64_t)(begin ^ (end - 1)));
    const int64_t middle = (end - 1) >> bit << bit;
    split(p, begin, middle);
    split(p, middle, end);
}

/// The exponent of a number that is not negative, in base 2^bits.
V4D_INLINE uint64_t magnitude_of(double number, int bits) {
    uint64_t pattern;
    memcpy(&pattern, &number, sizeof pattern);
    return (pattern >> 52) / (uint64_t)bits;
}

/// A few giant boxes would otherwise spoil the range of every node that they are in.
static void split_by_size(const partition *p, int axes, int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; i++) {
        const framed_shape *shape = &p->shapes[p->items[i].index];
        double size = 0;
        for (int f = axes; f < p->features; f++) {
            size += fabs(shape->features[f]);
        }
        p->items[i].key = magnitude_of(size, 3) << 11 | magnitude_of(fabs(shape->most_volume), 6);
    }
    v4d_sort(p->items + begin, p->spare + begin, end - begin);
    while (begin < end) {
        const int64_t count = v4d_find_key(p->items + begin, end - begin, p->items[begin].key).end;
        split(p, begin, begin + count);
        begin += count;
    }
}

typedef struct shape_range {
    double lows[MOST_FEATURES], highs[MOST_FEATURES];
    double slack, least_volume, most_volume, least_fill;
} shape_range;

static shape_range no_shapes(void) {
    shape_range range = {.least_volume = DBL_MAX, .least_fill = 1};
    for (int f = 0; f < MOST_FEATURES; f++) {
        range.lows[f] = 1e200;
        range.highs[f] = -1e200;
    }
    return range;
}

V4D_INLINE shape_range range_of(const framed_shape *shape) {
    shape_range range = {.slack = shape->slack,
                         .least_volume = shape->least_volume,
                         .most_volume = shape->most_volume,
                         .least_fill = shape->least_volume / (shape->most_volume + DBL_MIN)};
    memcpy(range.lows, shape->features, sizeof range.lows);
    memcpy(range.highs, shape->features, sizeof range.highs);
    return range;
}

V4D_INLINE double lesser(double a, double b) {
    return a < b ? a : b;
}

V4D_INLINE double greater(double a, double b) {
    return a > b ? a : b;
}

V4D_INLINE void widen(shape_range *range, const shape_range *by) {
    for (int f = 0; f < MOST_FEATURES; f++) {
        range->lows[f] = lesser(range->lows[f], by->lows[f]);
        range->highs[f] = greater(range->highs[f], by->highs[f]);
    }
    range->slack = greater(range->slack, by->slack);
    range->least_volume = lesser(range->least_volume, by->least_volume);
    range->most_volume = greater(range->most_volume, by->most_volume);
    range->least_fill = lesser(range->least_fill, by->least_fill);
}

static void store_entry(const shape_range *range, int axes, shape_group *group, int64_t entry) {
    for (int f = 0; f < axes * (1 + axes); f++) {
        group->middles[f / axes][f % axes][entry] = 0.5 * (range->lows[f] + range->highs[f]);
        group->radii[f / axes][f % axes][entry] =
            0.5 * (range->highs[f] - range->lows[f]) + range->slack;
    }
    group->least_volume[entry] = range->least_volume;
    group->most_volume[entry] = range->most_volume;
    group->least_fill[entry] = range->least_fill;
}

/// Stores an entry of a level and all that are below it. Returns the range of its boxes.
static shape_range store_entries(const shape_index *index, const partition *p, const box_set *set,
                                 int level, int64_t entry) {
    shape_range range = no_shapes();
    const int64_t below = ((set->count - 1) >> 4 * (level - 1)) + 1;
    for (int64_t i = entry * BOUNDS_GROUP; i < v4d_min((entry + 1) * BOUNDS_GROUP, below); i++) {
        if (level > 1) {
            const shape_range part = store_entries(index, p, set, level - 1, i);
            widen(&range, &part);
        } else if (p->shapes[p->items[i].index].most_volume >= 0) {
            const shape_range part = range_of(&p->shapes[p->items[i].index]);
            widen(&range, &part);
        }
    }
    store_entry(&range, set->type->axes, &index->levels[level][entry / BOUNDS_GROUP],
                entry % BOUNDS_GROUP);
    return range;
}

const shape_index *V4D_CPU(index_shapes)(v4d_call *call, const box_set *set, v4d_keyed *order,
                                         bool keyed, double least_iou) {
    const int axes = set->type->axes;
    const int64_t count = set->count;
    shape_index *index = v4d_scratch(call, 1, sizeof *index);
    framed_shape *shapes = v4d_scratch(call, count, sizeof *shapes);
    v4d_keyed *items = v4d_scratch(call, count, 2 * sizeof(v4d_keyed));
    if (v4d_failed(call)) {
        return NULL;
    }
    *index = (shape_index){.least_iou = fmax(least_iou, 0)};
    int top = 0;
    for (int64_t entries = count; entries > 1 || top == 0;) {
        entries = v4d_divide_up(entries, BOUNDS_GROUP);
        const int64_t groups = v4d_divide_up(entries, BOUNDS_GROUP);
        index->levels[++top] = v4d_scratch(call, groups, sizeof(shape_group));
        if (!index->levels[top]) {
            return NULL;
        }
        memset(index->levels[top] + groups - 1, 0, sizeof(shape_group));
    }
    choose_frame(index, set);
    for (int64_t box = 0; box < count; box++) {
        shapes[box] = axes == 2 ? in_frame(index, set, 2, box) : in_frame(index, set, 3, box);
        items[box].index = box;
    }
    const partition p = {shapes, axes * (1 + axes), items, items + count};
    for (int64_t begin = 0, end = 0; begin < count; begin = end) {
        end = keyed ? v4d_find_key(order, count, order[begin].key).end : count;
        split_by_size(&p, axes, begin, end);
    }
    store_entries(index, &p, set, top, 0);
    memcpy(p.spare, order, (size_t)count * sizeof *order);
    for (int64_t box = 0; box < count; box++) {
        order[box] = p.spare[items[box].index];
    }
    V4D_CPU(prepare_boxes)(call, set);
    return index;
}

V4D_INLINE void aim(const shape_index *index, const box_set *set, int axes, int64_t box,
                    shape_probe *shape) {
    const framed_shape framed = in_frame(index, set, axes, box);
    double a[MAX_AXES][MAX_AXES] = {[2] = {0, 0, 1}};
    for (int i = 0; i < axes * axes; i++) {
        a[i / axes][i % axes] = framed.features[axes + i];
    }
    double (*rows)[MAX_AXES] = shape->rows;
    V4D_UNROLL(9)
    for (int i = 0; i < 9; i++) {
        const double *u = a[(i / 3 + 1) % 3];
        const double *v = a[(i / 3 + 2) % 3];
        rows[i / 3][i % 3] = u[(i + 1) % 3] * v[(i + 2) % 3] - u[(i + 2) % 3] * v[(i + 1) % 3];
    }
    const double reciprocal =
        1 / (rows[0][0] * a[0][0] + rows[0][1] * a[0][1] + rows[0][2] * a[0][2]);
    shape->is_usable = framed.most_volume > 0 && framed.most_volume < 1e90;
    for (int k = 0; k < axes; k++) {
        shape->centre[k] = framed.features[k];
        // The margin has how far the inverse is off, and how far rounding may have moved the box.
        double margin = 1e-9;
        for (int axis = 0; axis < axes; axis++) {
            rows[k][axis] *= reciprocal;
            margin += 2 * framed.slack * fabs(rows[k][axis]);
        }
        for (int j = 0; j < axes; j++) {
            double product = j == k ? -1 : 0;
            for (int axis = 0; axis < axes; axis++) {
                product += rows[k][axis] * a[j][axis];
            }
            margin += fabs(product);
        }
        shape->margins[k] = margin;
        shape->is_usable &= margin < 0.1;
    }
    shape->least_volume = framed.least_volume;
    shape->most_volume = framed.most_volume;
    shape->least_fill = framed.least_volume / (framed.most_volume + DBL_MIN);
}

void V4D_CPU(aim_at_shape)(const shape_index *index, const box_set *set, int64_t box,
                           shape_probe *shape) {
    if (set->type->axes == 2) {
        aim(index, set, 2, box, shape);
    } else {
        aim(index, set, 3, box, shape);
    }
}

/// Bounds the IoU along each of the probe's own axes, in units of its half side, in three ways:
/// - The intersection lies in the part of the probe that the entry's extent covers.
/// - A parallelepiped with a half axis of length L > 1 has at most 1 / L of its volume in the
/// probe.
/// - One whose centre is d away has as much beyond its centre as before it, so the IoU is at most
///   1 / (1 + d).
V4D_INLINE vmask may_be_wanted(const shape_group *group, int first, int axes, double least_iou,
                               const shape_probe *shape) {
    vreal intersection = v_splat(shape->most_volume);
    vreal longest = v_splat(1);
    vreal farthest = v_splat(0);
    vmask apart = {0};
    V4D_UNROLL(3)
    for (int k = 0; k < axes; k++) {
        const double *row = shape->rows[k];
        const double margin = shape->margins[k];
        vreal offset = v_splat(0);
        vreal reach = v_splat(margin);
        V4D_UNROLL(4)
        for (int vector = 0; vector <= axes; vector++) {
            vreal middle = v_splat(0);
            vreal radius = v_splat(0);
            V4D_UNROLL(3)
            for (int axis = 0; axis < axes; axis++) {
                const vreal number = v_load(group->middles[vector][axis] + first);
                middle += row[axis] * (vector ? number : number - shape->centre[axis]);
                radius += fabs(row[axis]) * v_load(group->radii[vector][axis] + first);
            }
            if (vector) {
                reach += v_abs(middle) + radius;
                longest = v_max(longest, (v_abs(middle) - radius) * (1 - margin));
            } else {
                offset = v_abs(middle);
                reach += radius;
                farthest = v_max(farthest, (offset - radius - margin) * (1 - margin));
            }
        }
        const vreal covered =
            v_min(offset + reach, v_splat(1)) - v_max(offset - reach, v_splat(-1));
        apart |= covered < 0;
        intersection *= 0.5 * covered + margin;
    }
    intersection = v_min(intersection, v_load(group->most_volume + first) / longest);
    const vreal outside = v_max(v_load(group->least_volume + first) - intersection, v_splat(0));
    // The IoU that the kernels would compute has an error of its own.
    const double least = 0.999 * least_iou - 1e-6;
    // Where two boxes only partly fill their parallelepipeds, their IoU may be higher than those's.
    const vreal fill = v_load(group->least_fill + first) * shape->least_fill;
    return ~(apart | (intersection < least * (shape->least_volume + outside)) |
             (least * fill * v_max(longest, 1 + farthest) > 1));
}

unsigned V4D_CPU(scan_shapes)(const shape_index *index, int axes, int level, int64_t group,
                              const shape_probe *shape) {
    const shape_group *entries = &index->levels[level][group];
    unsigned hits = 0;
    for (int first = 0; first < BOUNDS_GROUP; first += LANES) {
        hits |= v_bits(axes == 2 ? may_be_wanted(entries, first, 2, index->least_iou, shape)
                                 : may_be_wanted(entries, first, 3, index->least_iou, shape))
                << first;
    }
    return hits;
}
