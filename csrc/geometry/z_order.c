#include "geometry/z_order.h"

#include <math.h>
#include <stdbool.h>

/// A group of at most this many boxes is not worth sorting.
enum { FEW_BOXES = 32 };
enum { SAMPLED_BOXES = 4096 };

/// Where the boxes' coordinates are.
typedef struct positions {
    const char *first[3];
    int64_t stride;
    v4d_dtype dtype;
} positions;

/// Half of a box's coordinate, so that no difference of two overflows.
static inline double position_of(const positions *boxes, int axis, int64_t box) {
    return 0.5 * v4d_read_float(boxes->first[axis] + box * boxes->stride, boxes->dtype);
}

/// Moves bit i of a cell number, which has at most 32 / axes bits, to bit i * axes.
static uint64_t spread_bits(uint32_t x, int axes) {
    if (axes == 2) {
        x = (x | x << 8) & 0x00FF00FF;
        x = (x | x << 4) & 0x0F0F0F0F;
        x = (x | x << 2) & 0x33333333;
        return (x | x << 1) & 0x55555555;
    }
    x = (x | x << 16) & 0x030000FF;
    x = (x | x << 8) & 0x0300F00F;
    x = (x | x << 4) & 0x030C30C3;
    return (x | x << 2) & 0x09249249;
}

typedef struct grid {
    int axes, along[3];
    double least[3], span;
} grid;

/// Fits a square grid to every `step`th item. A flat scene, such as a street, gets a 2D grid,
/// because cells in height would be wasted.
static inline __attribute__((always_inline)) grid grid_over(positions boxes, int axes,
                                                            const v4d_keyed *items, int64_t count,
                                                            int64_t step) {
    double least[3] = {INFINITY, INFINITY, INFINITY};
    double most[3] = {-INFINITY, -INFINITY, -INFINITY};
    for (int64_t i = 0; i < count; i += step) {
        for (int axis = 0; axis < axes; axis++) {
            double position = position_of(&boxes, axis, items[i].index);
            if (isfinite(position)) {
                least[axis] = position < least[axis] ? position : least[axis];
                most[axis] = position > most[axis] ? position : most[axis];
            }
        }
    }
    const double spans[3] = {most[0] - least[0], most[1] - least[1], most[2] - least[2]};
    const int flattest =
        axes == 2 || spans[2] <= fmin(spans[0], spans[1]) ? 2 : spans[1] <= spans[0];
    grid g = {.along = {(flattest + 1) % 3, (flattest + 2) % 3, flattest}};
    g.span = fmax(spans[g.along[0]], spans[g.along[1]]);
    // The scene counts as flat if it is thinner than a leaf of the tree would be wide.
    g.axes = axes == 2 || spans[flattest] * sqrt((double)count / FEW_BOXES) < g.span ? 2 : 3;
    for (int k = 0; k < 3; k++) {
        g.least[k] = least[g.along[k]];
    }
    return g;
}

static inline __attribute__((always_inline)) void assign_cells(positions boxes, grid g, int axes,
                                                               v4d_keyed *items, int64_t count) {
    // There are enough cells to tell boxes apart, and few enough to sort in two or three passes.
    const int key_bits = count < 1 << 11 ? 16 : count < 1 << 20 ? 22 : 32;
    const double last_cell = (1 << key_bits / axes) - 1;
    const double scale = last_cell / g.span;
    for (int64_t i = 0; i < count; i++) {
        uint64_t key = 0;
        for (int k = 0; k < axes; k++) {
            double cell = (position_of(&boxes, g.along[k], items[i].index) - g.least[k]) * scale;
            const uint32_t clamped = (uint32_t)(cell < 0 ? 0 : cell < last_cell ? cell : last_cell);
            key |= spread_bits(clamped, axes) << k;
        }
        items[i].key = key;
    }
}

/// With a `step` above 1 the grid is fitted to a sample, which saves a pass over a long set. Boxes
/// outside the grid go to the cells on its border.
static void sort_along_curve(const positions *boxes, int axes, v4d_keyed *items, v4d_keyed *spare,
                             int64_t count, int64_t step) {
    if (count <= FEW_BOXES) {
        return;
    }
    // Each call is written out for 2 and for 3 axes, so that the loops over axes unroll.
    const grid g = axes == 2 ? grid_over(*boxes, 2, items, count, step)
                             : grid_over(*boxes, 3, items, count, step);
    if (g.span <= 0) {
        if (step > 1) {
            sort_along_curve(boxes, axes, items, spare, count, 1);
        }
        return;
    }
    if (g.axes == 2) {
        assign_cells(*boxes, g, 2, items, count);
    } else {
        assign_cells(*boxes, g, 3, items, count);
    }
    v4d_sort(items, spare, count);
    // A crowded cell gets a grid of its own, or else one distant box would put all others in one
    // cell. Two levels narrow the span at least 31-fold, so double's range bounds the recursion.
    for (int64_t begin = 0; begin + FEW_BOXES < count;) {
        int64_t end = begin + 1;
        if (items[begin + FEW_BOXES].key == items[begin].key) {
            while (end < count && items[end].key == items[begin].key) {
                end++;
            }
            if (end - begin < count) {
                sort_along_curve(boxes, axes, items + begin, spare, end - begin, 1);
            }
        }
        begin = end;
    }
}

void v4d_z_order(const v4d_view *source, v4d_box_format format, const v4d_view *ids,
                 v4d_keyed *order, v4d_keyed *spare) {
    const int64_t count = source->shape[0];
    const int axes = v4d_axes_of(format);
    const bool corners = format.shape == V4D_SOLIDS && !v4d_has_quaternion(format);
    const int64_t step = source->strides[corners ? 2 : 1];
    const positions *boxes = &(positions){{source->data + format.columns[V4D_COLUMN_X] * step,
                                           source->data + format.columns[V4D_COLUMN_Y] * step,
                                           source->data + format.columns[V4D_COLUMN_Z] * step},
                                          source->strides[0],
                                          source->dtype};
    for (int64_t box = 0; box < count; box++) {
        order[box].index = box;
    }
    if (!ids->data) {
        sort_along_curve(boxes, axes, order, spare, count, count / SAMPLED_BOXES + 1);
        return;
    }
    bool sorted = true;
    for (int64_t box = 0; box < count; box++) {
        order[box].key = (uint64_t)v4d_read_integer(ids->data + box * ids->strides[0], ids->dtype);
        sorted &= box == 0 || order[box - 1].key <= order[box].key;
    }
    if (!sorted) {
        v4d_sort(order, spare, count);
    }
    for (int64_t begin = 0, end = 0; begin < count; begin = end) {
        const uint64_t id = order[begin].key;
        while (end < count && order[end].key == id) {
            end++;
        }
        sort_along_curve(boxes, axes, order + begin, spare, end - begin,
                         (end - begin) / SAMPLED_BOXES + 1);
        for (int64_t place = begin; place < end; place++) {
            order[place].key = id;
        }
    }
}
