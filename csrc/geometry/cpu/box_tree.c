#include "geometry/cpu/box_tree.h"

#include "runtime/integers.h"
#include "runtime/scratch.h"

static void enclose_groups(const bounds_list *below, int axes, int64_t groups,
                           const bounds_list *above) {
    for (int axis = 0; axis < axes; axis++) {
        for (int64_t group = 0; group < groups; group++) {
            const float *lowers = below->lower[axis] + group * TREE_FANOUT;
            const float *uppers = below->upper[axis] + group * TREE_FANOUT;
            float lower = INFINITY;
            float upper = -INFINITY;
            for (int i = 0; i < TREE_FANOUT; i++) {
                lower = lowers[i] < lower ? lowers[i] : lower;
                upper = uppers[i] > upper ? uppers[i] : upper;
            }
            above->lower[axis][group] = lower;
            above->upper[axis][group] = upper;
        }
    }
}

bool V4D_CPU(build_box_tree)(v4d_call *call, const box_set *set, const shape_index *shapes,
                             box_tree *tree) {
    tree->shapes = shapes;
    const int axes = set->type->axes;
    tree->bounds[0] = set->bounds;
    int64_t entries = set->count;
    for (int level = 0;; level++) {
        const int64_t groups = v4d_divide_up(entries, TREE_FANOUT);
        uint16_t *occupied = tree->occupied[level] = v4d_scratch(call, groups, sizeof(uint16_t));
        if (!occupied) {
            return false;
        }
        memset(occupied, 0xFF, (size_t)groups * sizeof(uint16_t));
        occupied[groups - 1] >>= groups * TREE_FANOUT - entries;
        if (groups == 1) {
            tree->levels = level + 1;
            return true;
        }
        if (!V4D_CPU(allocate_bounds)(call, axes, groups, &tree->bounds[level + 1])) {
            return false;
        }
        enclose_groups(&tree->bounds[level], axes, groups, &tree->bounds[level + 1]);
        entries = groups;
    }
}
