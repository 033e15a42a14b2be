// A stable sort in linear time.
#ifndef V4D_CORE_SORT_H
#define V4D_CORE_SORT_H

#include <stdint.h>

typedef struct v4d_keyed {
    uint64_t key;
    int64_t index;
} v4d_keyed;

/// Sorts by rising key. `spare` has room for as many items.
void v4d_sort(v4d_keyed *items, v4d_keyed *spare, int64_t count);

#endif
