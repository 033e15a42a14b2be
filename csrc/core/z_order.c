#include "core/z_order.h"

#include <math.h>
#include <stdbool.h>

/// So few boxes are not worth ordering among themselves.
enum { FEW_BOXES = 32 };

/// Halved, so that no difference overflows.
static inline double position_of(const v4d_view *boxes, int axes, int axis, int64_t box) {
    const char *item = boxes->data + box * boxes->strides[0] + axis * boxes->strides[axes - 1];
    return 0.5 * v4d_read_float(item, boxes->dtype);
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

/// Keys the items by their cell in a square grid over them. False if they all coincide.
static inline __attribute__((always_inline)) bool assign_cells(v4d_view boxes, int axes,
                                                               v4d_keyed *items, int64_t count) {
    double least[3] = {INFINITY, INFINITY, INFINITY};
    double most[3] = {-INFINITY, -INFINITY, -INFINITY};
    for (int64_t i = 0; i < count; i++) {
        for (int axis = 0; axis < axes; axis++) {
            double position = position_of(&boxes, axes, axis, items[i].index);
            if (isfinite(position)) {
                least[axis] = position < least[axis] ? position : least[axis];
                most[axis] = position > most[axis] ? position : most[axis];
            }
        }
    }
    double span = fmax(fmax(most[0] - least[0], most[1] - least[1]), most[2] - least[2]);
    if (span <= 0) {
        return false;
    }
    // Enough cells to tell the boxes apart, and few enough for two or three passes of the sort.
    const int key_bits = count < 1 << 11 ? 16 : count < 1 << 20 ? 22 : 32;
    const double last_cell = (1 << key_bits / axes) - 1;
    const double scale = last_cell / span;
    for (int64_t i = 0; i < count; i++) {
        uint64_t key = 0;
        for (int axis = 0; axis < axes; axis++) {
            double cell = (position_of(&boxes, axes, axis, items[i].index) - least[axis]) * scale;
            key |= spread_bits((uint32_t)(cell >= 0 && cell < last_cell ? cell : last_cell), axes)
                   << axis;
        }
        items[i].key = key;
    }
    return true;
}

static void sort_along_curve(const v4d_view *boxes, int axes, v4d_keyed *items, v4d_keyed *spare,
                             int64_t count) {
    // Twice, so that the loops over axes unroll.
    if (count <= FEW_BOXES || !(axes == 2 ? assign_cells(*boxes, 2, items, count)
                                          : assign_cells(*boxes, 3, items, count))) {
        return;
    }
    v4d_sort(items, spare, count);
    // A crowded cell gets a grid of its own, or one far box would put all others in one cell.
    // Each round narrows the span at least 31-fold, so double's range bounds the depth.
    for (int64_t begin = 0; begin + FEW_BOXES < count;) {
        int64_t end = begin + 1;
        if (items[begin + FEW_BOXES].key == items[begin].key) {
            while (end < count && items[end].key == items[begin].key) {
                end++;
            }
            if (end - begin < count) {
                sort_along_curve(boxes, axes, items + begin, spare, end - begin);
            }
        }
        begin = end;
    }
}

void v4d_z_order(const v4d_view *boxes, int axes, const v4d_view *ids, v4d_keyed *order,
                 v4d_keyed *spare) {
    const int64_t count = boxes->shape[0];
    for (int64_t box = 0; box < count; box++) {
        order[box].index = box;
    }
    if (!ids->data) {
        sort_along_curve(boxes, axes, order, spare, count);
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
        sort_along_curve(boxes, axes, order + begin, spare, end - begin);
        for (int64_t place = begin; place < end; place++) {
            order[place].key = id;
        }
    }
}
