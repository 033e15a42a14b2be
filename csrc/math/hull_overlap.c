// Relates two hulls at any scale: what they share, and how that changes with their corners.
#include "math/hull_cut.h"

#include <math.h>

/// The corners times `shrink`, relative to the first. Widens `reach` to cover them.
static V4D_SCALAR v4d_corners relative_corners(const v4d_corners *corners, double shrink,
                                               v4d_xyz *reach) {
    v4d_corners result;
    v4d_xyz origin = v4d_xyz_step((v4d_xyz){0}, -shrink, corners->at[0]);
    for (int i = 0; i < V4D_CORNERS; i++) {
        v4d_xyz d = result.at[i] = v4d_xyz_step(origin, shrink, corners->at[i]);
        reach->x = fabs(d.x) > reach->x ? fabs(d.x) : reach->x;
        reach->y = fabs(d.y) > reach->y ? fabs(d.y) : reach->y;
        reach->z = fabs(d.z) > reach->z ? fabs(d.z) : reach->z;
    }
    return result;
}

static V4D_SCALAR v4d_xyz in_units(v4d_xyz a, v4d_xyz units) {
    return (v4d_xyz){a.x / units.x, a.y / units.y, a.z / units.z};
}

/// A pair of boxes, with each axis scaled by a power of two to about their size.
typedef struct scaled_pair {
    v4d_corners boxes[2]; ///< each from its first corner
    v4d_xyz offset;       ///< from the first box's first corner to the second's
    v4d_xyz units;        ///< of the corners that have been shrunk
    int shrink_exponent, volume_exponent;
} scaled_pair;

static V4D_SCALAR bool scale_pair(const v4d_corners *first, const v4d_corners *second,
                                  scaled_pair *pair) {
    v4d_xyz reach;
    v4d_xyz offset;
    int shrink_exponent = 0;
    // A second round, a little smaller, if a difference overflows.
    for (;; shrink_exponent = 4) {
        const double shrink = 1.0 / (1 << shrink_exponent);
        reach = (v4d_xyz){0};
        pair->boxes[0] = relative_corners(first, shrink, &reach);
        pair->boxes[1] = relative_corners(second, shrink, &reach);
        offset =
            v4d_xyz_step(v4d_xyz_step((v4d_xyz){0}, shrink, second->at[0]), -shrink, first->at[0]);
        if (reach.x == 0 || reach.y == 0 || reach.z == 0) {
            return false;
        }
        if (shrink_exponent || isfinite(reach.x + reach.y + reach.z + fabs(offset.x) +
                                        fabs(offset.y) + fabs(offset.z))) {
            break;
        }
    }
    int exponents[3] = {ilogb(reach.x), ilogb(reach.y), ilogb(reach.z)};
    v4d_xyz units = {ldexp(1.0, exponents[0]), ldexp(1.0, exponents[1]), ldexp(1.0, exponents[2])};
    for (int i = 0; i < V4D_CORNERS; i++) {
        pair->boxes[0].at[i] = in_units(pair->boxes[0].at[i], units);
        pair->boxes[1].at[i] = in_units(pair->boxes[1].at[i], units);
    }
    pair->offset = in_units(offset, units);
    pair->units = units;
    pair->shrink_exponent = shrink_exponent;
    pair->volume_exponent = exponents[0] + exponents[1] + exponents[2] + 3 * shrink_exponent;
    // Each box now reaches less than 2 from its first corner.
    return fabs(pair->offset.x) < 4 && fabs(pair->offset.y) < 4 && fabs(pair->offset.z) < 4;
}

typedef struct hull_pair {
    scaled_pair scaled;
    v4d_hull hulls[2];
    double volumes[2];
    int inner;      ///< the smaller
    v4d_xyz offset; ///< from the larger one's origin to the smaller one's
    bool same;
    double share;
    v4d_cut_solid shared; ///< unless they are the same
} hull_pair;

/// False if they share nothing.
static V4D_SCALAR bool relate(const v4d_corners *first, const v4d_corners *second,
                              hull_pair *pair) {
    if (!scale_pair(first, second, &pair->scaled)) {
        return false;
    }
    for (int i = 0; i < 2; i++) {
        if (!v4d_build_hull(&pair->scaled.boxes[i], &pair->hulls[i])) {
            return false;
        }
        pair->volumes[i] = pair->hulls[i].volume * pair->hulls[i].frame_volume;
    }
    pair->same = v4d_same_corners(first, second);
    const int inner = pair->inner = !pair->same && pair->volumes[1] < pair->volumes[0];
    pair->offset = v4d_xyz_step((v4d_xyz){0}, inner ? 1 : -1, pair->scaled.offset);
    pair->share = pair->same ? 1
                             : v4d_cut_hull(&pair->hulls[inner], &pair->hulls[!inner], pair->offset,
                                            &pair->shared);
    return pair->same || pair->share * pair->volumes[inner] > 0;
}

V4D_SCALAR v4d_overlap v4d_hull_overlap(const v4d_corners *first, const v4d_corners *second) {
    V4D_BULKY hull_pair pair;
    if (!relate(first, second, &pair)) {
        return (v4d_overlap){0};
    }
    const double smaller = pair.volumes[pair.inner];
    const double shared = pair.share * smaller;
    return (v4d_overlap){
        .volume = ldexp(shared, pair.scaled.volume_exponent),
        .iou = pair.same ? 1 : shared / (pair.volumes[!pair.inner] + (smaller - shared)),
        .iof = pair.inner == 0 ? pair.share : shared / pair.volumes[0],
    };
}

/// Takes slopes from a hull's frame, where it has its own volume, to the input's, where it has 1.
static V4D_SCALAR void to_input_frame(const scaled_pair *pair, const v4d_hull *hull,
                                      v4d_corners *slopes) {
    const double factor = ldexp(1 / hull->volume, -pair->shrink_exponent);
    for (v4d_xyz *slope = slopes->at; slope < slopes->at + V4D_CORNERS; slope++) {
        v4d_xyz sum = v4d_xyz_step((v4d_xyz){0}, factor * slope->x, hull->inverse_axes[0]);
        sum = v4d_xyz_step(sum, factor * slope->y, hull->inverse_axes[1]);
        *slope = in_units(v4d_xyz_step(sum, factor * slope->z, hull->inverse_axes[2]), pair->units);
    }
}

V4D_SCALAR bool v4d_hull_overlap_slopes(const v4d_corners *first, const v4d_corners *second,
                                        v4d_hull_slopes *slopes) {
    V4D_BULKY hull_pair pair;
    if (!relate(first, second, &pair)) {
        return false;
    }
    const int inner = pair.inner;
    *slopes = (v4d_hull_slopes){
        .smaller = inner,
        .share = pair.share,
        .ratio = pair.same ? 1 : pair.volumes[!inner] / pair.volumes[inner],
        .smaller_volume = ldexp(pair.volumes[inner], pair.scaled.volume_exponent),
    };
    if (!pair.same) {
        v4d_cut_slopes(&pair.shared, &pair.hulls[inner], &pair.hulls[!inner], pair.offset,
                       &slopes->shared[inner], &slopes->shared[!inner]);
    }
    for (int i = 0; i < 2; i++) {
        v4d_volume_slopes(&pair.hulls[i], &slopes->own[i]);
        to_input_frame(&pair.scaled, &pair.hulls[i], &slopes->own[i]);
        to_input_frame(&pair.scaled, &pair.hulls[inner], &slopes->shared[i]);
        for (int corner = 0; pair.same && corner < V4D_CORNERS; corner++) {
            slopes->shared[i].at[corner] =
                v4d_xyz_step((v4d_xyz){0}, 0.5, slopes->own[i].at[corner]);
        }
    }
    return true;
}
