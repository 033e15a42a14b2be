// The part of one hull that lies in another.
#pragma once

#include "geometry/hull/hull.h"

// A convex solid of 24 faces has at most 66 edges, and its cuts make fewer than 220 vertices.
enum { V4D_CUT_FACES = 2 * V4D_HULL_FACES, V4D_CUT_EDGES = 128, V4D_CUT_VERTICES = 256 };

typedef struct v4d_cut_edge {
    short from, to, left, right;
} v4d_cut_edge;

/// The intersection, in the inner hull's frame. Its first faces are that hull's.
typedef struct v4d_cut_solid {
    int vertex_count, edge_count, face_count;
    v4d_xyz vertices[V4D_CUT_VERTICES];
    v4d_cut_edge edges[V4D_CUT_EDGES];
    int cut_by[V4D_CUT_FACES]; ///< for each later face, the outer hull's face that made it
} v4d_cut_solid;

/// The inner hull's frame, in the coordinates that the outer hull was built from.
typedef struct v4d_placement {
    v4d_xyz origin, axes[3];
} v4d_placement;

/// Returns the fraction of `inner` that lies in `outer`. Unless that is 0, `solid` is that part.
V4D_SCALAR double v4d_cut_hull(const v4d_hull *inner, const v4d_hull *outer,
                               const v4d_placement *place, v4d_cut_solid *solid);

/// Adds the gradient of the solid's volume for each hull's corners, all in inner's frame.
V4D_SCALAR void v4d_add_cut_gradients(const v4d_cut_solid *solid, const v4d_hull *inner,
                                      const v4d_hull *outer, const v4d_placement *place,
                                      v4d_corners *of_inner, v4d_corners *of_outer);

/// Adds the gradient of a hull's volume, in its frame.
V4D_SCALAR void v4d_add_volume_gradient(const v4d_hull *hull, v4d_corners *gradients);
