// Rejects boxes on their numbers as given, which costs a fraction of preparing them.
#pragma once

#include "geometry/cpu/box_set.h"

typedef struct region {
    float lower[MAX_AXES], upper[MAX_AXES];
} region;

/// Only contiguous rows of float32 can be screened, and no quaternions.
bool V4D_CPU(can_screen)(const box_set *set);

/// The bounds of all the boxes of a prepared set.
region V4D_CPU(region_of_set)(const box_set *set);

/// Lists each of the boxes from `begin` to `end` that may reach into the region. Returns how many.
int64_t V4D_CPU(screen_boxes)(const box_set *set, int64_t begin, int64_t end, const region *near,
                              v4d_keyed *kept);
