// A stable radix sort.
#pragma once

#include <stdint.h>

typedef struct v4d_keyed {
    uint64_t key;
    int64_t index;
} v4d_keyed;

/// With at least this many items, two independent sorts are worth running on two threads.
enum { V4D_THREADED_SORT_ITEMS = 1024 };

/// Sorts by ascending key, in linear time. `spare` is scratch memory for `count` items.
void v4d_sort(v4d_keyed *items, v4d_keyed *spare, int64_t count);

typedef struct v4d_range {
    int64_t begin, end;
} v4d_range;

/// The range of indices at which the sorted `items` have this key.
v4d_range v4d_find_key(const v4d_keyed *items, int64_t count, uint64_t key);
