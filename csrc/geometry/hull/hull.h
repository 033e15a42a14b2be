// 3D boxes in general: the convex hull of eight points. One pair at a time.
#pragma once

#include "runtime/portable.h"
#include "vis4d_ops.h"

#include <stdbool.h>

enum {
    V4D_CORNERS = 8,
    V4D_CORNER_NUMBERS = 3 * V4D_CORNERS,
    V4D_HULL_FACES = 2 * V4D_CORNERS - 4
};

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

/// The hull of finite points, the first of which is the origin. False if it has no volume.
V4D_SCALAR bool v4d_build_hull(const v4d_corners *points, v4d_hull *hull);

/// A direction's coordinates in the hull's frame.
V4D_SCALAR v4d_xyz v4d_into_hull_frame(const v4d_hull *hull, v4d_xyz direction);

typedef struct v4d_overlap {
    double volume, iou, iof;
} v4d_overlap;

/// What the hulls of two sets of finite corners share. Good to about 1e-10 of the smaller.
V4D_SCALAR v4d_overlap v4d_hull_overlap(const v4d_corners *first, const v4d_corners *second);

/// What the gradients of one mode's result are made of. Volumes and their ratio may be beyond
/// double's range, so powers of two are taken out of all these numbers and put back last.
typedef struct v4d_hull_gradients {
    int smaller;
    /// The shared volume and the larger one, over the smaller.
    double ios, ratio;
    double smaller_volume;
    /// For each box, the gradient of the shared volume over the smaller volume, and that of its own
    /// volume over itself. A flat face counts as one of its triangulations.
    v4d_corners intersection[2], own[2];
    int exponents[3]; ///< of those powers, for the gradients by x, y and z
} v4d_hull_gradients;

/// False if the hulls share nothing.
V4D_SCALAR bool v4d_differentiate_hulls(const v4d_corners *first, const v4d_corners *second,
                                        v4d_overlap_mode mode, v4d_hull_gradients *gradients);

/// Adds to one box's numbers the gradient of a result that has these two slopes.
V4D_SCALAR void v4d_add_hull_gradient(const v4d_hull_gradients *gradients, int box,
                                      double by_intersection, double by_own,
                                      double gradient[V4D_CORNER_NUMBERS]);

/// Whether the two have the same corners, in whatever order.
V4D_SCALAR bool v4d_same_corners(const v4d_corners *first, const v4d_corners *second);

/// The order that would make these the corners of a parallelepiped, if any does: corner
/// order[i] lies at the far end of axis a if bit a of i is set.
V4D_SCALAR void v4d_find_corner_order(const v4d_corners *corners, int order[V4D_CORNERS]);

/// a + factor * b
V4D_PORTABLE v4d_xyz v4d_xyz_step(v4d_xyz a, double factor, v4d_xyz b) {
    return (v4d_xyz){a.x + factor * b.x, a.y + factor * b.y, a.z + factor * b.z};
}

V4D_PORTABLE double v4d_xyz_dot(v4d_xyz a, v4d_xyz b) {
    return a.x * b.x + a.y * b.y + a.z * b.z;
}

V4D_PORTABLE double v4d_xyz_determinant(v4d_xyz a, v4d_xyz b, v4d_xyz c) {
    return a.x * (b.y * c.z - b.z * c.y) + a.y * (b.z * c.x - b.x * c.z) +
           a.z * (b.x * c.y - b.y * c.x);
}
