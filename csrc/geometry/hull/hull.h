// The general form of a 3D box: the convex hull of eight points. This code is scalar.
#pragma once

#include "runtime/portable.h"
#include "vis4d_ops.h"

#include <stdbool.h>

enum { V4D_CORNERS = 8, V4D_CORNER_NUMBERS = 3 * V4D_CORNERS };
enum { V4D_HULL_FACES = 2 * V4D_CORNERS - 4 };

typedef struct v4d_xyz {
    double x, y, z;
} v4d_xyz;

typedef struct v4d_corners {
    v4d_xyz at[V4D_CORNERS];
} v4d_corners;

typedef struct v4d_hull_face {
    int corners[3]; ///< counter-clockwise from outside
    v4d_xyz normal; ///< outward; its components' magnitudes sum to 1
} v4d_hull_face;

/// A hull in a frame of its own, in which it is about as long as it is wide and high.
typedef struct v4d_hull {
    v4d_xyz axes[3], inverse_axes[3];
    double frame_volume;
    v4d_xyz vertices[V4D_CORNERS];
    int face_count;
    v4d_hull_face faces[V4D_HULL_FACES];
    double volume; ///< in the frame
} v4d_hull;

/// Builds the hull of finite points, the first of which is the origin. False if it has no volume.
V4D_SCALAR bool v4d_build_hull(const v4d_corners *points, v4d_hull *hull);

/// A direction's coordinates in the hull's frame.
V4D_SCALAR v4d_xyz v4d_into_hull_frame(const v4d_hull *hull, v4d_xyz direction);

typedef struct v4d_overlap {
    double volume, iou, iof;
} v4d_overlap;

/// The overlap of the hulls of two sets of finite corners, to about 1e-10 of the smaller volume.
V4D_SCALAR v4d_overlap v4d_hull_overlap(const v4d_corners *first, const v4d_corners *second);

/// The terms from which one mode's gradients are built. Volumes and their ratio may be beyond
/// double's range, so powers of two are factored out of all these numbers and applied last.
typedef struct v4d_hull_gradients {
    int smaller;
    /// The intersection's volume and the larger box's, each over the smaller box's.
    double ios, ratio;
    double smaller_volume;
    /// For each box, the gradients of the intersection's volume over the smaller volume, and of its
    /// own volume over that volume. A flat face is treated as one of its triangulations.
    v4d_corners intersection[2], own[2];
    int exponents[3]; ///< of those powers of two, for the gradients' x, y and z components
} v4d_hull_gradients;

/// Returns false if the hulls don't overlap.
V4D_SCALAR bool v4d_differentiate_hulls(const v4d_corners *first, const v4d_corners *second,
                                        v4d_overlap_mode mode, v4d_hull_gradients *terms);

/// Adds a result's gradient for one box, given its derivatives from v4d_differentiate_mode.
V4D_SCALAR void v4d_add_hull_gradient(const v4d_hull_gradients *terms, int box,
                                      double by_intersection, double by_own,
                                      double gradient[V4D_CORNER_NUMBERS]);

/// Whether the two have the same corners, in whatever order.
V4D_SCALAR bool v4d_same_corners(const v4d_corners *first, const v4d_corners *second);

/// Finds the order in which these are a parallelepiped's corners, if there is one. Corner order[i]
/// then lies at the far end of axis a if bit a of i is set.
V4D_SCALAR void v4d_find_corner_order(const v4d_corners *corners, int order[V4D_CORNERS]);

// Where a face is flat to within rounding, the last bits of these two functions decide which
// diagonal splits it, and the gradient depends on that diagonal. So they must round alike on every
// device.

/// a + factor * b
V4D_PORTABLE v4d_xyz v4d_xyz_step(v4d_xyz a, double factor, v4d_xyz b) {
    return (v4d_xyz){a.x + v4d_rounded_product(factor, b.x), a.y + v4d_rounded_product(factor, b.y),
                     a.z + v4d_rounded_product(factor, b.z)};
}

V4D_PORTABLE double v4d_xyz_dot(v4d_xyz a, v4d_xyz b) {
    return v4d_rounded_product(a.x, b.x) + v4d_rounded_product(a.y, b.y) +
           v4d_rounded_product(a.z, b.z);
}

V4D_PORTABLE double v4d_xyz_determinant(v4d_xyz a, v4d_xyz b, v4d_xyz c) {
    return a.x * (b.y * c.z - b.z * c.y) + a.y * (b.z * c.x - b.x * c.z) +
           a.z * (b.x * c.y - b.y * c.x);
}
