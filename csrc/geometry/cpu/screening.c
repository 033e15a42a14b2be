#include "geometry/cpu/screening.h"

#include "geometry/hull/hull.h"

bool V4D_CPU(can_screen)(const box_set *set) {
    const int rank = set->format.shape == V4D_SOLIDS ? 3 : 2;
    return set->source->dtype == V4D_FLOAT32 && !v4d_has_quaternion(set->format) &&
           v4d_is_dense(set->source, 1, rank);
}

region V4D_CPU(region_of_set)(const box_set *set) {
    region all = {{INFINITY, INFINITY, INFINITY}, {-INFINITY, -INFINITY, -INFINITY}};
    for (int axis = 0; axis < set->type->axes; axis++) {
        for (int64_t box = 0; box < set->count; box++) {
            all.lower[axis] = fminf(all.lower[axis], set->bounds.lower[axis][box]);
            all.upper[axis] = fmaxf(all.upper[axis], set->bounds.upper[axis][box]);
        }
    }
    return all;
}

typedef float four_floats __attribute__((vector_size(16)));
typedef int32_t four_masks __attribute__((vector_size(16)));

V4D_INLINE four_floats load_four(const float *from) {
    four_floats numbers;
    memcpy(&numbers, from, sizeof numbers);
    return numbers;
}

/// A box is rejected if all its corners are beyond one side of the region.
static int64_t screen_corners(const box_set *set, int64_t begin, int64_t end, const region *near,
                              v4d_keyed *kept) {
    const v4d_view source = *set->source;
    const four_floats lower = {near->lower[0], near->lower[1], near->lower[2], -INFINITY};
    const four_floats upper = {near->upper[0], near->upper[1], near->upper[2], INFINITY};
    int64_t count = 0;
    for (int64_t box = begin; box < end; box++) {
        const float *numbers = (const float *)(source.data + box * source.strides[0]);
        // The last corner is read from one number earlier, so as not to read past the box.
        const four_floats shifted = load_four(numbers + V4D_CORNER_NUMBERS - 4);
        const four_floats last = {shifted[1], shifted[2], shifted[3], shifted[0]};
        four_masks below = last < lower;
        four_masks above = last > upper;
        V4D_UNROLL(7)
        for (int64_t corner = 0; corner < V4D_CORNERS - 1; corner++) {
            below &= load_four(numbers + 3 * corner) < lower;
            above &= load_four(numbers + 3 * corner) > upper;
        }
        const four_masks beyond = below | above;
        uint64_t halves[2];
        memcpy(halves, &beyond, sizeof halves);
        kept[count].index = box;
        count += (halves[0] | halves[1]) == 0;
    }
    return count;
}

/// A footprint lies within half of its diagonal from its centre.
static int64_t screen_footprints(const box_set *set, int64_t begin, int64_t end, const region *near,
                                 v4d_keyed *kept) {
    const v4d_view source = *set->source;
    const v4d_box_format format = set->format;
    const uint8_t *columns = format.columns;
    const region r = *near;
    int64_t count = 0;
    for (int64_t box = begin; box < end; box++) {
        const float *row = (const float *)(source.data + box * source.strides[0]);
        const float x = row[columns[V4D_COLUMN_X]];
        const float y = row[columns[V4D_COLUMN_Y]];
        const float left = r.lower[0] - x > x - r.upper[0] ? r.lower[0] - x : x - r.upper[0];
        const float down = r.lower[1] - y > y - r.upper[1] ? r.lower[1] - y : y - r.upper[1];
        const float sides =
            fabsf(row[columns[V4D_COLUMN_WIDTH]]) + fabsf(row[columns[V4D_COLUMN_LENGTH]]);
        // Half the sum of the sides is more than that, and the extra covers the rounding.
        kept[count].index = box;
        count += !((left > down ? left : down) > 0.501F * sides + FLT_MIN);
    }
    return count;
}

int64_t V4D_CPU(screen_boxes)(const box_set *set, int64_t begin, int64_t end, const region *near,
                              v4d_keyed *kept) {
    return (set->format.shape == V4D_SOLIDS ? screen_corners : screen_footprints)(set, begin, end,
                                                                                  near, kept);
}
