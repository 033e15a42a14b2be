// Sorts rows into the groups that are pooled: by a given index, or by the coordinates of a voxel.
#pragma once

#include "runtime/call.h"

/// Group g has the rows members[starts[g]] to members[starts[g + 1] - 1], in ascending order.
typedef struct v4d_groups {
    int64_t count;
    int32_t *starts, *members;
} v4d_groups;

/// Copies a tensor of indices, and fails the call unless each is in [least, end).
int32_t *v4d_read_indices(v4d_call *call, const char *name, const v4d_view *indices, int64_t least,
                          int64_t end);

/// `group_of` has a group's number for each row, or -1 for none. These two may fail the call.
v4d_groups v4d_group_by_index(v4d_call *call, const int32_t *group_of, int64_t rows, int64_t count);

/// Groups equal rows of integers, in lexicographic order. A row with a negative one is in no group.
v4d_groups v4d_group_by_coordinates(v4d_call *call, const v4d_view *coordinates);
