// A key is a site's place in a row-major grid, so sorting by key is sorting by coordinates.
#pragma once

#include "ops/sites/sites.h"

/// Sorted keys are followed by this many that are INT64_MAX, so that a search needs no bound.
enum { V4D_SPARE_KEYS = 16 };

/// A site's key is `origin` plus the sum of its coordinates times `steps`.
typedef struct v4d_key_layout {
    int64_t origin, steps[V4D_SITE_AXES];
} v4d_key_layout;

typedef struct v4d_sorted_sites {
    int64_t count;
    int64_t *keys;
    int32_t *rows; ///< where each site is in its tensor
} v4d_sorted_sites;

/// The axis of a column, in a tensor of sites that has so many columns.
static inline int v4d_axis_of(int64_t column, int64_t columns) {
    return column ? (int)(column + V4D_SITE_AXES - columns) : 0;
}

/// Finds the largest coordinate along each axis, and refuses a site outside the grid of `axes`. If
/// that is NULL, it refuses only a coordinate that is negative or needs more than 32 bits.
bool v4d_measure_sites(v4d_call *call, const char *name, const v4d_view *sites,
                       const v4d_site_axis *axes, int64_t largest[V4D_SITE_AXES]);

/// Lays out a grid with so many cells along each axis. Refuses one whose keys would overflow.
bool v4d_lay_out_keys(v4d_call *call, const int64_t cells[V4D_SITE_AXES], v4d_key_layout *layout);

/// Refuses a site that is repeated.
v4d_sorted_sites v4d_sort_sites(v4d_call *call, const char *name, const v4d_view *sites,
                                v4d_key_layout layout);
