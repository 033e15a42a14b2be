// A kernel is a product of one range of taps for each axis, so the sites are moved one axis at a
// time. One tap keeps sorted keys in order, so the taps' results are merged and never sorted.
#include "ops/sites/reach.h"

#include "ops/sites/keys.h"
#include "runtime/integers.h"
#include "runtime/scratch.h"

/// Each axis has bits of its own in a key, so that reading a coordinate takes no division.
typedef struct key_field {
    int shift;
    int64_t mask;
} key_field;

/// The keys end in one that is INT64_MAX.
typedef struct key_list {
    int64_t *keys, count;
} key_list;

static inline __attribute__((always_inline)) int64_t move_by_tap(key_list from, key_field field,
                                                                 int64_t offset, int64_t stride,
                                                                 int64_t size, int64_t *to) {
    int64_t count = 0;
    for (int64_t i = 0; i < from.count; i++) {
        const int64_t key = from.keys[i];
        const uint64_t strided = (uint64_t)((key >> field.shift & field.mask) + offset);
        const uint64_t moved = strided / (uint64_t)stride;
        // A negative number becomes a huge one, so one comparison tests both ends.
        const bool is_site = (moved * (uint64_t)stride == strided) & (moved < (uint64_t)size);
        to[count] = (key & ~(field.mask << field.shift)) | (int64_t)(moved << field.shift);
        count += is_site;
    }
    to[count] = INT64_MAX;
    return count;
}

static int64_t unite(const int64_t *first, const int64_t *second, int64_t *to) {
    for (int64_t count = 0;; count++) {
        const int64_t key = to[count] = v4d_min(*first, *second);
        if (key == INT64_MAX) {
            return count;
        }
        first += *first == key;
        second += *second == key;
    }
}

static key_list move_along(v4d_call *call, key_list inputs, v4d_site_axis axis, key_field field) {
    const int64_t size = v4d_output_size(axis);
    // With a dilation, the taps that divide by the stride may be all of them.
    const int64_t most = axis.dilation > 1 ? axis.kernel : v4d_divide_up(axis.kernel, axis.stride);
    const int64_t room = inputs.count * v4d_min(most, size) + 1;
    key_list reached = {v4d_scratch(call, room, sizeof(int64_t)), 0};
    int64_t *spare = v4d_scratch(call, room, sizeof(int64_t));
    int64_t *moved = v4d_scratch(call, inputs.count + 1, sizeof(int64_t));
    for (int64_t tap = 0; tap < axis.kernel && !v4d_failed(call); tap++) {
        const int64_t offset = axis.padding - tap * axis.dilation;
        int64_t *to = tap ? moved : reached.keys;
        // The usual stride is a constant here, so that its division becomes a shift.
        reached.count = axis.stride == 2
                            ? move_by_tap(inputs, field, offset, 2, size, to)
                            : move_by_tap(inputs, field, offset, axis.stride, size, to);
        if (tap) {
            const key_list united = {spare, unite(reached.keys, moved, spare)};
            spare = reached.keys;
            reached = united;
        }
    }
    return reached;
}

void v4d_find_output_sites(v4d_call *call, const v4d_sites_problem *problem) {
    int64_t cells[V4D_SITE_AXES];
    if (!v4d_measure_sites(call, "indices", &problem->inputs, problem->axes, cells)) {
        return;
    }
    for (int axis = 0; axis < V4D_SITE_AXES; axis++) {
        const v4d_site_axis *along = &problem->axes[axis];
        const int64_t last_output =
            v4d_min((cells[axis] + along->padding) / along->stride, v4d_output_size(*along) - 1);
        const int64_t largest = v4d_max(cells[axis], last_output);
        cells[axis] = largest ? INT64_C(2) << (63 - __builtin_clzll((uint64_t)largest)) : 1;
    }
    v4d_key_layout layout;
    if (!v4d_lay_out_keys(call, cells, &layout)) {
        return;
    }
    const v4d_sorted_sites inputs = v4d_sort_sites(call, "indices", &problem->inputs, layout);
    key_list sites = {inputs.keys, inputs.count};
    key_field fields[V4D_SITE_AXES];
    for (int axis = 0; axis < V4D_SITE_AXES; axis++) {
        const v4d_site_axis along = problem->axes[axis];
        fields[axis] = (key_field){__builtin_ctzll((uint64_t)layout.steps[axis]), cells[axis] - 1};
        if (along.kernel > 1 || along.stride > 1 || along.padding > 0) {
            sites = move_along(call, sites, along, fields[axis]);
        }
    }
    v4d_view result;
    if (!call->reserve(call, sites.count, &result)) {
        return;
    }
    const int64_t columns = problem->inputs.shape[1];
    for (int64_t column = 0; column < columns; column++) {
        const key_field field = fields[v4d_axis_of(column, columns)];
        for (int64_t row = 0; row < sites.count; row++) {
            ((int32_t *)result.data)[row * columns + column] =
                (int32_t)(sites.keys[row] >> field.shift & field.mask);
        }
    }
}
