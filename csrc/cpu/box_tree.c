// Packs the boxes in the order of a Z-curve through their centres.
#include "cpu/box_tree.h"

#include "core/integers.h"
#include "core/scratch.h"

/// Not finite for an empty box, nor for one beyond float's range.
static double centre_of(const box_set *set, int axis, int64_t box) {
    return 0.5 * ((double)set->lower[axis][box] + set->upper[axis][box]);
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

/// Keys the items by their cell in a square grid over their centres. False if those all coincide.
static bool assign_cells(const box_set *set, v4d_keyed *items, int64_t count) {
    const int axes = set->family->axes;
    double origin[MAX_AXES];
    double span = 0;
    for (int axis = 0; axis < axes; axis++) {
        double least = INFINITY;
        double most = -INFINITY;
        for (int64_t i = 0; i < count; i++) {
            double centre = centre_of(set, axis, items[i].index);
            if (isfinite(centre)) {
                least = centre < least ? centre : least;
                most = centre > most ? centre : most;
            }
        }
        origin[axis] = least;
        span = most - least > span ? most - least : span;
    }
    if (span == 0) {
        return false;
    }
    // Enough cells to tell the boxes apart, and few enough for two or three passes of the sort.
    const int key_bits = count < 1 << 11 ? 16 : count < 1 << 20 ? 22 : 32;
    const double last_cell = (1 << key_bits / axes) - 1;
    const double scale = last_cell / span;
    for (int64_t i = 0; i < count; i++) {
        uint64_t key = 0;
        for (int axis = 0; axis < axes; axis++) {
            double cell = (centre_of(set, axis, items[i].index) - origin[axis]) * scale + 0.5;
            key |= spread_bits((uint32_t)(cell >= 0 && cell < last_cell ? cell : last_cell), axes)
                   << axis;
        }
        items[i].key = key;
    }
    return true;
}

static void sort_along_curve(const box_set *set, v4d_keyed *items, v4d_keyed *spare,
                             int64_t count) {
    if (count <= (int64_t)2 * TREE_FANOUT || !assign_cells(set, items, count)) {
        return;
    }
    v4d_sort(items, spare, count);
    // A crowded cell gets a grid of its own, or one far box would put all others in one cell.
    // Each round narrows the span at least 31-fold, so float's range bounds the depth.
    for (int64_t begin = 0, end = 0; begin < count; begin = end) {
        while (end < count && items[end].key == items[begin].key) {
            end++;
        }
        if (end - begin > (int64_t)2 * TREE_FANOUT && end - begin < count) {
            sort_along_curve(set, items + begin, spare, end - begin);
        }
    }
}

static float *lower_bound_of(const box_tree *tree, int level, int64_t child, int axis) {
    uint64_t place = (uint64_t)child;
    return tree->bounds[level] + (place / TREE_FANOUT * tree->axes + axis) * 2 * TREE_FANOUT +
           place % TREE_FANOUT;
}

static void set_bounds(const box_tree *tree, int level, int64_t child, int axis, float lower,
                       float upper) {
    float *bounds = lower_bound_of(tree, level, child, axis);
    bounds[0] = lower;
    bounds[TREE_FANOUT] = upper;
}

static void fill_slots(const box_tree *tree, const box_set *set) {
    for (int64_t slot = 0; slot < set->count; slot++) {
        int64_t box = tree->box_in_slot[slot].index;
        tree->slot_of_box[box] = slot;
        for (int axis = 0; axis < tree->axes; axis++) {
            set_bounds(tree, 0, slot, axis, set->lower[axis][box], set->upper[axis][box]);
        }
    }
}

static void enclose_children(const box_tree *tree, int level, int64_t children) {
    for (int64_t child = 0; child < children; child++) {
        for (int axis = 0; axis < tree->axes; axis++) {
            const float *lowers = lower_bound_of(tree, level - 1, child * TREE_FANOUT, axis);
            const float *uppers = lowers + TREE_FANOUT;
            float lower = INFINITY;
            float upper = -INFINITY;
            for (int i = 0; i < TREE_FANOUT; i++) {
                lower = lowers[i] < lower ? lowers[i] : lower;
                upper = uppers[i] > upper ? uppers[i] : upper;
            }
            set_bounds(tree, level, child, axis, lower, upper);
        }
    }
}

/// Allocates a level, with all its children occupied and the rest of the last node empty.
static bool add_level(v4d_call *call, box_tree *tree, int64_t children) {
    const int level = tree->levels++;
    const int64_t nodes = v4d_divide_up(children, TREE_FANOUT);
    tree->bounds[level] =
        v4d_scratch(call, nodes, (int64_t)sizeof(float) * tree->axes * 2 * TREE_FANOUT);
    tree->occupied[level] = v4d_scratch(call, nodes, sizeof(uint16_t));
    if (v4d_failed(call)) {
        return false;
    }
    memset(tree->occupied[level], 0xFF, (size_t)nodes * sizeof(uint16_t));
    for (int64_t child = children; child < nodes * TREE_FANOUT; child++) {
        tree->occupied[level][nodes - 1] >>= 1;
        for (int axis = 0; axis < tree->axes; axis++) {
            set_bounds(tree, level, child, axis, INFINITY, -INFINITY);
        }
    }
    return true;
}

bool V4D_CPU(build_box_tree)(v4d_call *call, const box_set *set, v4d_keyed *spare, box_tree *tree) {
    *tree = (box_tree){.axes = set->family->axes};
    tree->box_in_slot = v4d_scratch(call, set->count, sizeof(v4d_keyed));
    tree->slot_of_box = v4d_scratch(call, set->count, sizeof(int64_t));
    if (!add_level(call, tree, set->count)) {
        return false;
    }
    for (int64_t box = 0; box < set->count; box++) {
        tree->box_in_slot[box].index = box;
    }
    sort_along_curve(set, tree->box_in_slot, spare, set->count);
    fill_slots(tree, set);
    for (int64_t nodes = v4d_divide_up(set->count, TREE_FANOUT); nodes > 1;
         nodes = v4d_divide_up(nodes, TREE_FANOUT)) {
        if (!add_level(call, tree, nodes)) {
            return false;
        }
        enclose_children(tree, tree->levels - 1, nodes);
    }
    return true;
}
