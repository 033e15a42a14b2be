#include "ops/pooling/groups.h"

#include "runtime/scratch.h"
#include "runtime/sort.h"

#include <inttypes.h>
#include <string.h>

int32_t *v4d_read_indices(v4d_call *call, const char *name, const v4d_view *indices, int64_t least,
                          int64_t end) {
    const v4d_view view = *indices;
    int32_t *copy = v4d_scratch(call, view.shape[0], sizeof(int32_t));
    for (int64_t i = 0; copy && i < view.shape[0]; i++) {
        const int64_t index = v4d_index_at(&view, i, 0);
        if (index < least || index >= end) {
            V4D_REFUSE(call,
                       "%s must be at least %" PRId64 " and less than %" PRId64 ", got %" PRId64
                       " at position %" PRId64,
                       name, least, end, index, i);
            return NULL;
        }
        copy[i] = (int32_t)index;
    }
    return copy;
}

v4d_groups v4d_group_by_index(v4d_call *call, const int32_t *group_of, int64_t rows,
                              int64_t count) {
    v4d_groups groups = {count, v4d_scratch(call, count + 2, sizeof(int32_t)),
                         v4d_scratch(call, rows, sizeof(int32_t))};
    if (v4d_failed(call)) {
        return groups;
    }
    // A counting sort. Placing a group's rows moves its start, held one entry late, to its end.
    int32_t *starts = memset(groups.starts, 0, (size_t)(count + 2) * sizeof(int32_t));
    for (int64_t row = 0; row < rows; row++) {
        starts[(int64_t)group_of[row] + 2]++;
    }
    starts[1] = 0;
    for (int64_t group = 0; group < count; group++) {
        starts[group + 2] += starts[group + 1];
    }
    for (int32_t row = 0; row < rows; row++) {
        if (group_of[row] >= 0) {
            groups.members[starts[group_of[row] + 1]++] = row;
        }
    }
    return groups;
}

/// Sorts by as many columns before `end` as fit in a key. Returns the first of those columns.
static int64_t sort_by_columns(const v4d_view *view, int64_t end, v4d_keyed *rows, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        rows[i].key = 0;
    }
    for (int used = 0; end > 0; end--) {
        uint64_t any = 1;
        for (int64_t i = 0; i < count; i++) {
            any |= (uint64_t)v4d_index_at(view, rows[i].index, end - 1);
        }
        const int bits = 64 - __builtin_clzll(any);
        if (used + bits > 64) {
            break;
        }
        for (int64_t i = 0; i < count; i++) {
            rows[i].key |= (uint64_t)v4d_index_at(view, rows[i].index, end - 1) << used;
        }
        used += bits;
    }
    v4d_sort(rows, rows + count, count);
    return end;
}

v4d_groups v4d_group_by_coordinates(v4d_call *call, const v4d_view *coordinates) {
    const v4d_view view = *coordinates;
    v4d_keyed *rows = v4d_scratch(call, view.shape[0], 2 * sizeof(v4d_keyed));
    v4d_groups groups = {0, v4d_scratch(call, view.shape[0] + 1, sizeof(int32_t)),
                         v4d_scratch(call, view.shape[0], sizeof(int32_t))};
    if (v4d_failed(call)) {
        return groups;
    }
    int32_t count = 0;
    for (int64_t row = 0; row < view.shape[0]; row++) {
        bool usable = true;
        for (int64_t column = 0; column < view.shape[1]; column++) {
            usable &= v4d_index_at(&view, row, column) >= 0;
        }
        rows[count] = (v4d_keyed){0, row};
        count += usable;
    }
    // The sort is stable, so the last columns go first. The final keys lack those from `unkeyed`
    // on.
    int64_t unkeyed = view.shape[1];
    for (int64_t end = unkeyed; end > 0; end = sort_by_columns(&view, end, rows, count)) {
        unkeyed = end;
    }
    for (int32_t i = 0; i < count; i++) {
        bool is_new = i == 0 || rows[i].key != rows[i - 1].key;
        for (int64_t column = unkeyed; !is_new && column < view.shape[1]; column++) {
            is_new = v4d_index_at(&view, rows[i].index, column) !=
                     v4d_index_at(&view, rows[i - 1].index, column);
        }
        groups.starts[groups.count] = i;
        groups.count += is_new;
        groups.members[i] = (int32_t)rows[i].index;
    }
    groups.starts[groups.count] = count;
    return groups;
}
