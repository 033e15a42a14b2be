// The overlap of two hulls of any scale, and its gradients with respect to their corners.
#include "geometry/hull/hull_cut.h"

#include <math.h>

enum {
    /// A box gets its own unit along an axis if it is 2^OWN_UNIT_BITS times shorter than the other.
    OWN_UNIT_BITS = 20,
    /// Beyond a ratio of 2^NEGLIGIBLE_BITS, the smaller of two numbers is negligible.
    NEGLIGIBLE_BITS = 128,
};

/// Powers of two for x, y and z.
typedef struct exponents {
    int of[3];
} exponents;

static V4D_SCALAR exponents exponents_between(exponents from, exponents to) {
    return (exponents){{to.of[0] - from.of[0], to.of[1] - from.of[1], to.of[2] - from.of[2]}};
}

static V4D_SCALAR v4d_xyz powers_of_two(exponents e) {
    return (v4d_xyz){ldexp(1.0, e.of[0]), ldexp(1.0, e.of[1]), ldexp(1.0, e.of[2])};
}

static V4D_SCALAR v4d_xyz times(v4d_xyz a, v4d_xyz factors) {
    return (v4d_xyz){a.x * factors.x, a.y * factors.y, a.z * factors.z};
}

static V4D_SCALAR v4d_xyz in_units(v4d_xyz a, v4d_xyz units) {
    return (v4d_xyz){a.x / units.x, a.y / units.y, a.z / units.z};
}

/// Sets `result` to the corners relative to the first, times `shrink`. Returns their extent.
static V4D_SCALAR v4d_xyz relative_corners(const v4d_corners *corners, double shrink,
                                           v4d_corners *result) {
    v4d_xyz extent = {0};
    v4d_xyz origin = v4d_xyz_step((v4d_xyz){0}, -shrink, corners->at[0]);
    for (int i = 0; i < V4D_CORNERS; i++) {
        v4d_xyz d = result->at[i] = v4d_xyz_step(origin, shrink, corners->at[i]);
        extent.x = fabs(d.x) > extent.x ? fabs(d.x) : extent.x;
        extent.y = fabs(d.y) > extent.y ? fabs(d.y) : extent.y;
        extent.z = fabs(d.z) > extent.z ? fabs(d.z) : extent.z;
    }
    return extent;
}

/// A pair of boxes, each with its axes scaled by powers of two to about its size.
typedef struct scaled_pair {
    v4d_corners boxes[2]; ///< each relative to its first corner
    /// From the first box's first corner to the second's, in the units of each box.
    v4d_xyz offsets[2];
    exponents units[2]; ///< these apply after the corners are shrunk by 2^shrink_exponent
    int shrink_exponent;
} scaled_pair;

/// Returns false if a box is flat along an axis, or the two are far apart.
static V4D_SCALAR bool scale_pair(const v4d_corners *first, const v4d_corners *second,
                                  scaled_pair *pair) {
    v4d_xyz extents[2];
    v4d_xyz offset;
    // If a difference overflows, a second round divides all coordinates by 16.
    for (pair->shrink_exponent = 0;; pair->shrink_exponent = 4) {
        const double shrink = 1.0 / (1 << pair->shrink_exponent);
        offset =
            v4d_xyz_step(v4d_xyz_step((v4d_xyz){0}, shrink, second->at[0]), -shrink, first->at[0]);
        bool finite = isfinite(offset.x) && isfinite(offset.y) && isfinite(offset.z);
        for (int i = 0; i < 2; i++) {
            const v4d_xyz extent = extents[i] =
                relative_corners(i ? second : first, shrink, &pair->boxes[i]);
            if (extent.x == 0 || extent.y == 0 || extent.z == 0) {
                return false;
            }
            finite = finite && isfinite(extent.x) && isfinite(extent.y) && isfinite(extent.z);
        }
        if (pair->shrink_exponent || finite) {
            break;
        }
    }
    for (int i = 0; i < 2; i++) {
        pair->units[i] =
            (exponents){{ilogb(extents[i].x), ilogb(extents[i].y), ilogb(extents[i].z)}};
    }
    const double distances[3] = {fabs(offset.x), fabs(offset.y), fabs(offset.z)};
    for (int axis = 0; axis < 3; axis++) {
        const int longer = pair->units[1].of[axis] > pair->units[0].of[axis];
        const int unit = pair->units[longer].of[axis];
        if (unit - pair->units[!longer].of[axis] < OWN_UNIT_BITS) {
            pair->units[!longer].of[axis] = unit;
        }
        // Each box extends less than 2 of these units from its first corner.
        if (ldexp(distances[axis], -unit) >= 4) {
            return false;
        }
    }
    for (int i = 0; i < 2; i++) {
        const v4d_xyz units = powers_of_two(pair->units[i]);
        for (int corner = 0; corner < V4D_CORNERS; corner++) {
            pair->boxes[i].at[corner] = in_units(pair->boxes[i].at[corner], units);
        }
        pair->offsets[i] = in_units(offset, units);
    }
    return true;
}

typedef struct hull_pair {
    scaled_pair scaled;
    v4d_hull hulls[2];
    /// A box's volume is volumes[i] * 2^volume_exponents[i].
    double volumes[2];
    int volume_exponents[2];
    int inner;           ///< the index of the smaller box
    v4d_xyz inner_units; ///< the smaller box's units, in those of the larger
    v4d_placement place;
    bool same;
    double ios;
    v4d_cut_solid intersection; ///< not set if the boxes are the same
} hull_pair;

/// The exponent of the ratio of the larger box's unit of volume to the smaller box's.
static V4D_SCALAR int ratio_exponent(const hull_pair *pair) {
    return pair->volume_exponents[!pair->inner] - pair->volume_exponents[pair->inner];
}

/// Returns false if the smaller box is so much longer along an axis that the overlap is negligible.
static V4D_SCALAR bool place_inner(hull_pair *pair) {
    const int inner = pair->inner;
    const exponents steps =
        exponents_between(pair->scaled.units[!inner], pair->scaled.units[inner]);
    pair->inner_units = powers_of_two(steps);
    pair->place.origin = v4d_xyz_step((v4d_xyz){0}, inner ? 1 : -1, pair->scaled.offsets[!inner]);
    for (int a = 0; a < 3; a++) {
        if (steps.of[a] > NEGLIGIBLE_BITS) {
            return false;
        }
        pair->place.axes[a] = times(pair->hulls[inner].axes[a], pair->inner_units);
    }
    return true;
}

/// Returns false if the hulls don't overlap.
static V4D_SCALAR bool intersect_hulls(const v4d_corners *first, const v4d_corners *second,
                                       hull_pair *pair) {
    if (!scale_pair(first, second, &pair->scaled)) {
        return false;
    }
    for (int i = 0; i < 2; i++) {
        if (!v4d_build_hull(&pair->scaled.boxes[i], &pair->hulls[i])) {
            return false;
        }
        const int *units = pair->scaled.units[i].of;
        pair->volumes[i] = pair->hulls[i].volume * pair->hulls[i].frame_volume;
        pair->volume_exponents[i] =
            units[0] + units[1] + units[2] + 3 * pair->scaled.shrink_exponent;
    }
    pair->same = v4d_same_corners(first, second);
    const int step = pair->volume_exponents[1] - pair->volume_exponents[0];
    const int inner = pair->inner = !pair->same && ldexp(pair->volumes[1], step) < pair->volumes[0];
    if (!place_inner(pair)) {
        return false;
    }
    pair->ios = pair->same ? 1
                           : v4d_cut_hull(&pair->hulls[inner], &pair->hulls[!inner], &pair->place,
                                          &pair->intersection);
    return pair->ios > 0;
}

V4D_SCALAR v4d_overlap v4d_hull_overlap(const v4d_corners *first, const v4d_corners *second) {
    V4D_BULKY hull_pair pair;
    if (!intersect_hulls(first, second, &pair)) {
        return (v4d_overlap){0};
    }
    const double intersection = pair.ios * pair.volumes[pair.inner];
    // These three volumes are in the larger box's units.
    const double larger = pair.volumes[!pair.inner];
    const double inside = ldexp(intersection, -ratio_exponent(&pair));
    const double outside = ldexp(pair.volumes[pair.inner] - intersection, -ratio_exponent(&pair));
    return (v4d_overlap){
        .volume = ldexp(intersection, pair.volume_exponents[pair.inner]),
        .iou = pair.same ? 1 : inside / (larger + outside),
        .iof = pair.inner == 0 ? pair.ios : inside / larger,
    };
}

/// Converts gradients from a hull's frame to the coordinates that the hull was built from, divides
/// them by the hull's volume, and multiplies them by `factors`.
static V4D_SCALAR void from_hull_frame(const v4d_hull *hull, v4d_xyz factors,
                                       v4d_corners *gradients) {
    const double factor = 1 / hull->volume;
    for (v4d_xyz *gradient = gradients->at; gradient < gradients->at + V4D_CORNERS; gradient++) {
        v4d_xyz sum = v4d_xyz_step((v4d_xyz){0}, factor * gradient->x, hull->inverse_axes[0]);
        sum = v4d_xyz_step(sum, factor * gradient->y, hull->inverse_axes[1]);
        *gradient = times(v4d_xyz_step(sum, factor * gradient->z, hull->inverse_axes[2]), factors);
    }
}

/// Sets every field but the gradients. `exponents` assumes that those use the smaller box's units.
static V4D_SCALAR void find_sizes(const hull_pair *pair, v4d_overlap_mode mode,
                                  v4d_hull_gradients *terms) {
    const int inner = pair->inner;
    // At such ratios, a result that depends on the ratio is proportional to its reciprocal.
    const int excess =
        ratio_exponent(pair) > 2 * NEGLIGIBLE_BITS ? ratio_exponent(pair) - 2 * NEGLIGIBLE_BITS : 0;
    const double ratio =
        ldexp(pair->volumes[!inner] / pair->volumes[inner], ratio_exponent(pair) - excess);
    *terms = (v4d_hull_gradients){
        .smaller = inner,
        .ios = pair->ios,
        .ratio = pair->same ? 1 : ratio,
        .smaller_volume = pair->volumes[inner],
    };
    const int exponent = mode == V4D_INTERSECTION        ? pair->volume_exponents[inner]
                         : mode == V4D_IOF && inner == 0 ? 0
                                                         : -excess;
    for (int axis = 0; axis < 3; axis++) {
        terms->exponents[axis] =
            exponent - pair->scaled.units[inner].of[axis] - pair->scaled.shrink_exponent;
    }
}

V4D_SCALAR bool v4d_differentiate_hulls(const v4d_corners *first, const v4d_corners *second,
                                        v4d_overlap_mode mode, v4d_hull_gradients *terms) {
    V4D_BULKY hull_pair pair;
    if (!intersect_hulls(first, second, &pair)) {
        return false;
    }
    find_sizes(&pair, mode, terms);
    const int inner = pair.inner;
    // If no plane cut the smaller box, it is the intersection. Their gradients must cancel exactly.
    const bool nested = !pair.same && pair.intersection.face_count == pair.hulls[inner].face_count;
    if (!pair.same && !nested) {
        v4d_add_cut_gradients(&pair.intersection, &pair.hulls[inner], &pair.hulls[!inner],
                              &pair.place, &terms->intersection[inner],
                              &terms->intersection[!inner]);
    }
    const v4d_xyz ones = {1, 1, 1};
    for (int i = 0; i < 2; i++) {
        v4d_add_volume_gradient(&pair.hulls[i], &terms->own[i]);
        from_hull_frame(&pair.hulls[i], i == inner ? ones : pair.inner_units, &terms->own[i]);
        from_hull_frame(&pair.hulls[inner], ones, &terms->intersection[i]);
        for (int corner = 0; pair.same && corner < V4D_CORNERS; corner++) {
            terms->intersection[i].at[corner] =
                v4d_xyz_step((v4d_xyz){0}, 0.5, terms->own[i].at[corner]);
        }
    }
    if (nested) {
        terms->intersection[inner] = terms->own[inner];
    }
    return true;
}
