// Cuts the smaller hull with each face of the larger. The solid is a list of edges, each with its
// two faces. A cut keeps that surface closed however it rounds, so the volume is continuous in the
// planes and coplanar faces are no special case.
#include "geometry/hull/hull_cut.h"

#include <math.h>
#include <string.h>

enum { NONE = -1 };

/// How far the cutting planes move inward, so that hulls that only touch give exactly 0. It covers
/// the vertices' move to the grid, and rounding, which grows with the hull's aspect ratio.
static V4D_SCALAR double margin_for(const v4d_hull *hull) {
    double squared_aspect =
        v4d_xyz_dot(hull->axes[0], hull->axes[0]) / v4d_xyz_dot(hull->axes[2], hull->axes[2]);
    return fmin(0x1p-39 + v4d_rounded_product(1e-15, sqrt(squared_aspect)), 1e-8);
}

/// Keeps the points with dot(normal, point) <= offset.
typedef struct plane {
    v4d_xyz normal;
    double offset;
    int face; ///< the face of the outer hull that lies in this plane
} plane;

static V4D_SCALAR void solid_from_hull(const v4d_hull *hull, v4d_cut_solid *s) {
    memcpy(s->vertices, hull->vertices, sizeof hull->vertices);
    s->vertex_count = V4D_CORNERS;
    s->face_count = hull->face_count;
    s->edge_count = 0;
    V4D_BULKY short face_left_of[V4D_CORNERS][V4D_CORNERS];
    memset(face_left_of, NONE, sizeof face_left_of);
    for (int f = 0; f < hull->face_count; f++) {
        for (int k = 0; k < 3; k++) {
            short from = (short)hull->faces[f].corners[k];
            short to = (short)hull->faces[f].corners[(k + 1) % 3];
            face_left_of[from][to] = (short)f;
            if (face_left_of[to][from] != NONE) {
                s->edges[s->edge_count++] =
                    (v4d_cut_edge){from, to, (short)f, face_left_of[to][from]};
            }
        }
    }
}

typedef struct cap_boundary {
    short first_crossing[V4D_CUT_FACES];
    short cap;
    int count;
    v4d_cut_edge edges[2 * V4D_CUT_EDGES];
} cap_boundary;

/// Records that a face's boundary leaves or enters the kept side at `vertex`. Each crossing is
/// joined to the face's first, which closes the face even if rounding gives it more than two.
static V4D_SCALAR void note_crossing(cap_boundary *boundary, short face, short vertex,
                                     bool leaves) {
    short first = boundary->first_crossing[face];
    if (first == NONE) {
        boundary->first_crossing[face] = vertex;
    } else if (leaves) {
        boundary->edges[boundary->count++] = (v4d_cut_edge){vertex, first, face, boundary->cap};
    } else {
        boundary->edges[boundary->count++] = (v4d_cut_edge){first, vertex, face, boundary->cap};
    }
}

/// Returns false if the result would overflow the solid's arrays.
static V4D_SCALAR bool cut(v4d_cut_solid *s, plane p) {
    if (s->vertex_count + s->edge_count > V4D_CUT_VERTICES) {
        return false;
    }
    V4D_BULKY double heights[V4D_CUT_VERTICES];
    for (int v = 0; v < s->vertex_count; v++) {
        heights[v] = v4d_xyz_dot(p.normal, s->vertices[v]) - p.offset;
    }
    // Edges are first classified without branches, which would be unpredictable here.
    V4D_BULKY v4d_cut_edge crossing[V4D_CUT_EDGES];
    int crossing_count = 0;
    int kept = 0;
    for (int e = 0; e < s->edge_count; e++) {
        v4d_cut_edge next = s->edges[e];
        int ends_outside = (heights[next.from] > 0) + (heights[next.to] > 0);
        s->edges[kept] = crossing[crossing_count] = next;
        kept += ends_outside == 0;
        crossing_count += ends_outside == 1;
    }
    V4D_BULKY cap_boundary boundary;
    memset(boundary.first_crossing, NONE, sizeof boundary.first_crossing);
    boundary.cap = (short)s->face_count++;
    boundary.count = 0;
    for (int e = 0; e < crossing_count; e++) {
        v4d_cut_edge out = crossing[e];
        if (heights[out.from] > 0) {
            out = (v4d_cut_edge){out.to, out.from, out.right, out.left};
        }
        v4d_xyz start = s->vertices[out.from];
        double fraction = heights[out.from] / (heights[out.from] - heights[out.to]);
        s->vertices[s->vertex_count] =
            v4d_xyz_step(start, fraction, v4d_xyz_step(s->vertices[out.to], -1, start));
        out.to = (short)s->vertex_count++;
        s->edges[kept++] = out;
        note_crossing(&boundary, out.left, out.to, true);
        note_crossing(&boundary, out.right, out.to, false);
    }
    if (kept + boundary.count > V4D_CUT_EDGES) {
        return false;
    }
    memcpy(s->edges + kept, boundary.edges, (size_t)boundary.count * sizeof(v4d_cut_edge));
    s->edge_count = kept + boundary.count;
    return true;
}

static V4D_SCALAR double volume_of(const v4d_cut_solid *s) {
    short on_face[V4D_CUT_FACES] = {0};
    for (int e = 0; e < s->edge_count; e++) {
        on_face[s->edges[e].left] = on_face[s->edges[e].right] = s->edges[e].from;
    }
    double sum = 0;
    for (int e = 0; e < s->edge_count; e++) {
        v4d_cut_edge side = s->edges[e];
        v4d_xyz apexes =
            v4d_xyz_step(s->vertices[on_face[side.left]], -1, s->vertices[on_face[side.right]]);
        sum += v4d_xyz_determinant(apexes, s->vertices[side.from], s->vertices[side.to]);
    }
    return sum / 6;
}

/// Lists outer's planes that cut `inner`, in inner's frame. Returns NONE if one removes all of it.
static V4D_SCALAR int cutting_planes(const v4d_hull *inner, const v4d_hull *outer,
                                     const v4d_placement *place, double margin,
                                     plane planes[V4D_HULL_FACES]) {
    v4d_xyz origin = v4d_into_hull_frame(outer, place->origin);
    v4d_xyz axes[3];
    for (int a = 0; a < 3; a++) {
        axes[a] = v4d_into_hull_frame(outer, place->axes[a]);
    }
    int count = 0;
    for (int f = 0; f < outer->face_count; f++) {
        v4d_xyz n = outer->faces[f].normal;
        plane p = {{v4d_xyz_dot(n, axes[0]), v4d_xyz_dot(n, axes[1]), v4d_xyz_dot(n, axes[2])},
                   v4d_xyz_dot(n, outer->vertices[outer->faces[f].corners[0]]) -
                       v4d_xyz_dot(n, origin),
                   f};
        // The margin falls with the face's index, so a flat face's second triangle cuts nothing.
        const double size = 1 + fabs(p.normal.x) + fabs(p.normal.y) + fabs(p.normal.z);
        p.offset -= v4d_rounded_product(margin * size, 2 - (double)f / V4D_HULL_FACES);
        int outside = 0;
        for (int v = 0; v < V4D_CORNERS; v++) {
            outside += v4d_xyz_dot(p.normal, inner->vertices[v]) > p.offset;
        }
        if (outside == V4D_CORNERS) {
            return NONE;
        }
        planes[count] = p;
        count += outside > 0;
    }
    return count;
}

/// Returns a negative number if the solid's arrays would overflow.
static V4D_SCALAR double fraction_inside(const v4d_hull *inner, const v4d_hull *outer,
                                         const v4d_placement *place, double margin,
                                         v4d_cut_solid *s) {
    V4D_BULKY plane planes[V4D_HULL_FACES];
    int count = cutting_planes(inner, outer, place, margin, planes);
    if (count == NONE) {
        return 0;
    }
    solid_from_hull(inner, s);
    for (int p = 0; p < count && s->edge_count > 0; p++) {
        s->cut_by[s->face_count] = planes[p].face;
        if (!cut(s, planes[p])) {
            return -1;
        }
    }
    return count == 0 ? 1 : fmin(fmax(volume_of(s) / inner->volume, 0.0), 1.0);
}

V4D_SCALAR double v4d_cut_hull(const v4d_hull *inner, const v4d_hull *outer,
                               const v4d_placement *place, v4d_cut_solid *s) {
    double margin = fmax(margin_for(inner), margin_for(outer));
    double fraction = -1;
    // Only a plane that passes within rounding of many vertices can overflow the arrays. A wider
    // margin moves the plane away from them.
    while (fraction < 0) {
        fraction = fraction_inside(inner, outer, place, margin, s);
        margin *= 4;
    }
    return fraction;
}
