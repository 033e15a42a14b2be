#include "ops/sites/keys.h"

#include "runtime/checks.h"
#include "runtime/integers.h"
#include "runtime/scratch.h"
#include "runtime/sort.h"

#include <inttypes.h>

static v4d_phrase describe_site(const v4d_view *sites, int64_t row) {
    int64_t site[V4D_SITE_AXES];
    for (int64_t column = 0; column < sites->shape[1]; column++) {
        site[column] = v4d_index_at(sites, row, column);
    }
    return v4d_describe_sizes((int)sites->shape[1], site);
}

static bool refuse_outside(v4d_call *call, const char *name, const v4d_view *sites, int64_t column,
                           int64_t end) {
    int64_t row = 0;
    while (row < sites->shape[0] - 1 &&
           (uint64_t)v4d_index_at(sites, row, column) < (uint64_t)end) {
        row++;
    }
    return V4D_REFUSE(call,
                      "column %" PRId64 " of %s must be at least 0 and less than %" PRId64
                      " to be within the %s, got %s in row %" PRId64,
                      column, name, end, column ? "grid" : "batch", describe_site(sites, row).text,
                      row);
}

bool v4d_measure_sites(v4d_call *call, const char *name, const v4d_view *sites,
                       const v4d_site_axis *axes, int64_t largest[V4D_SITE_AXES]) {
    const v4d_view view = *sites;
    for (int axis = 0; axis < V4D_SITE_AXES; axis++) {
        largest[axis] = 0;
    }
    for (int64_t column = 0; column < view.shape[1] && view.shape[0] > 0; column++) {
        const int axis = v4d_axis_of(column, view.shape[1]);
        const int64_t end = axes ? axes[axis].size : INT32_MAX;
        uint64_t most = 0; // Without a sign, a negative coordinate is the largest.
        for (int64_t row = 0; row < view.shape[0]; row++) {
            const uint64_t coordinate = (uint64_t)v4d_index_at(&view, row, column);
            most = coordinate > most ? coordinate : most;
        }
        if (most >= (uint64_t)end) {
            return refuse_outside(call, name, sites, column, end);
        }
        largest[axis] = (int64_t)most;
    }
    return true;
}

bool v4d_lay_out_keys(v4d_call *call, const int64_t cells[V4D_SITE_AXES], v4d_key_layout *layout) {
    *layout = (v4d_key_layout){0};
    int64_t total = 1;
    for (int axis = V4D_SITE_AXES - 1; axis >= 0; axis--) {
        layout->steps[axis] = total;
        if (__builtin_mul_overflow(total, cells[axis], &total)) {
            return V4D_REFUSE(call, "the sites must lie within fewer than 2^63 cells, got %s",
                              v4d_describe_sizes(V4D_SITE_AXES, cells).text);
        }
    }
    return true;
}

static void sort_keys(v4d_call *call, v4d_sorted_sites sorted) {
    v4d_keyed *items = v4d_scratch(call, sorted.count, 2 * sizeof(v4d_keyed));
    if (!items) {
        return;
    }
    for (int64_t i = 0; i < sorted.count; i++) {
        items[i] = (v4d_keyed){(uint64_t)sorted.keys[i], i};
    }
    v4d_sort(items, items + sorted.count, sorted.count);
    for (int64_t i = 0; i < sorted.count; i++) {
        sorted.keys[i] = (int64_t)items[i].key;
        sorted.rows[i] = (int32_t)items[i].index;
    }
}

/// The first place whose key is not above the one before it, or the number of keys if none is.
static int64_t end_of_ascent(v4d_sorted_sites sorted) {
    int64_t place = v4d_min(sorted.count, 1);
    while (place < sorted.count && sorted.keys[place - 1] < sorted.keys[place]) {
        place++;
    }
    return place;
}

v4d_sorted_sites v4d_sort_sites(v4d_call *call, const char *name, const v4d_view *sites,
                                v4d_key_layout layout) {
    const v4d_view view = *sites;
    const int64_t count = view.shape[0];
    v4d_sorted_sites sorted = {.count = count};
    sorted.keys = v4d_scratch(call, count + V4D_SPARE_KEYS, sizeof(int64_t));
    sorted.rows = v4d_scratch(call, count + V4D_SPARE_KEYS, sizeof(int32_t));
    if (v4d_failed(call)) {
        return sorted;
    }
    for (int64_t row = 0; row < count + V4D_SPARE_KEYS; row++) {
        sorted.keys[row] = row < count ? layout.origin : INT64_MAX;
        sorted.rows[row] = row < count ? (int32_t)row : -1;
    }
    for (int64_t column = 0; column < view.shape[1]; column++) {
        const int64_t step = layout.steps[v4d_axis_of(column, view.shape[1])];
        for (int64_t row = 0; row < count; row++) {
            sorted.keys[row] += step * v4d_index_at(&view, row, column);
        }
    }
    // The sites that a strided layer makes are in order already.
    if (end_of_ascent(sorted) == count) {
        return sorted;
    }
    sort_keys(call, sorted);
    const int64_t place = end_of_ascent(sorted);
    if (place < count) {
        V4D_REFUSE(call, "%s must not repeat a site, got %s in rows %" PRId32 " and %" PRId32, name,
                   describe_site(sites, sorted.rows[place]).text, sorted.rows[place - 1],
                   sorted.rows[place]);
    }
    return sorted;
}
