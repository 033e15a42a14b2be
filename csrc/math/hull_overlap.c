// Cuts the smaller hull with each face of the larger. The solid is a list of edges that know their
// two faces. A cut keeps that surface closed whatever rounding decides, so the volume is
// continuous in the planes and coplanar faces are no special case.
#include "math/hull.h"

#include <math.h>
#include <string.h>

// A convex solid of 24 faces has at most 66 edges, and its cuts make fewer than 220 vertices.
enum { MAX_FACES = 2 * V4D_HULL_FACES, MAX_EDGES = 128, MAX_VERTICES = 256, NONE = -1 };

/// Planes move inward by this much more than the grid moved the vertices, so that hulls that only
/// touch share exactly nothing. Rounding adds to that in proportion to a hull's aspect ratio.
static double margin_for(const v4d_hull *hull) {
    double squared_aspect =
        v4d_xyz_dot(hull->axes[0], hull->axes[0]) / v4d_xyz_dot(hull->axes[2], hull->axes[2]);
    return fmin(0x1p-39 + 1e-15 * sqrt(squared_aspect), 1e-8);
}

typedef struct edge {
    short from, to, left, right;
} edge;

typedef struct solid {
    int vertex_count, edge_count, face_count;
    v4d_xyz vertices[MAX_VERTICES];
    edge edges[MAX_EDGES];
} solid;

/// Keeps the points with dot(normal, point) <= offset.
typedef struct plane {
    v4d_xyz normal;
    double offset;
} plane;

static void solid_from_hull(const v4d_hull *hull, solid *s) {
    memcpy(s->vertices, hull->vertices, sizeof hull->vertices);
    s->vertex_count = V4D_CORNERS;
    s->face_count = hull->face_count;
    s->edge_count = 0;
    short face_left_of[V4D_CORNERS][V4D_CORNERS];
    memset(face_left_of, NONE, sizeof face_left_of);
    for (int f = 0; f < hull->face_count; f++) {
        for (int k = 0; k < 3; k++) {
            short from = (short)hull->faces[f].corners[k];
            short to = (short)hull->faces[f].corners[(k + 1) % 3];
            face_left_of[from][to] = (short)f;
            if (face_left_of[to][from] != NONE) {
                s->edges[s->edge_count++] = (edge){from, to, (short)f, face_left_of[to][from]};
            }
        }
    }
}

typedef struct cut_rim {
    short first_crossing[MAX_FACES];
    short cap;
    int count;
    edge edges[2 * MAX_EDGES];
} cut_rim;

/// A face's boundary leaves or enters the kept side at `vertex`. Joining every crossing to the
/// face's first closes it, even if rounding makes it cross more than twice.
static void note_crossing(cut_rim *rim, short face, short vertex, bool leaves) {
    short first = rim->first_crossing[face];
    if (first == NONE) {
        rim->first_crossing[face] = vertex;
    } else if (leaves) {
        rim->edges[rim->count++] = (edge){vertex, first, face, rim->cap};
    } else {
        rim->edges[rim->count++] = (edge){first, vertex, face, rim->cap};
    }
}

/// False if the result doesn't fit.
static bool cut(solid *s, plane p) {
    if (s->vertex_count + s->edge_count > MAX_VERTICES) {
        return false;
    }
    double heights[MAX_VERTICES];
    for (int v = 0; v < s->vertex_count; v++) {
        heights[v] = v4d_xyz_dot(p.normal, s->vertices[v]) - p.offset;
    }
    // Edges are first sorted without a branch, as no predictor could tell where they fall.
    edge crossing[MAX_EDGES];
    int crossing_count = 0;
    int kept = 0;
    for (int e = 0; e < s->edge_count; e++) {
        edge next = s->edges[e];
        int ends_outside = (heights[next.from] > 0) + (heights[next.to] > 0);
        s->edges[kept] = crossing[crossing_count] = next;
        kept += ends_outside == 0;
        crossing_count += ends_outside == 1;
    }
    cut_rim rim;
    memset(rim.first_crossing, NONE, sizeof rim.first_crossing);
    rim.cap = (short)s->face_count++;
    rim.count = 0;
    for (int e = 0; e < crossing_count; e++) {
        edge out = crossing[e];
        if (heights[out.from] > 0) {
            out = (edge){out.to, out.from, out.right, out.left};
        }
        v4d_xyz start = s->vertices[out.from];
        double share = heights[out.from] / (heights[out.from] - heights[out.to]);
        s->vertices[s->vertex_count] =
            v4d_xyz_step(start, share, v4d_xyz_step(s->vertices[out.to], -1, start));
        out.to = (short)s->vertex_count++;
        s->edges[kept++] = out;
        note_crossing(&rim, out.left, out.to, true);
        note_crossing(&rim, out.right, out.to, false);
    }
    if (kept + rim.count > MAX_EDGES) {
        return false;
    }
    memcpy(s->edges + kept, rim.edges, (size_t)rim.count * sizeof(edge));
    s->edge_count = kept + rim.count;
    return true;
}

static double volume_of(const solid *s) {
    short on_face[MAX_FACES] = {0};
    for (int e = 0; e < s->edge_count; e++) {
        on_face[s->edges[e].left] = on_face[s->edges[e].right] = s->edges[e].from;
    }
    double sum = 0;
    for (int e = 0; e < s->edge_count; e++) {
        edge side = s->edges[e];
        v4d_xyz apexes =
            v4d_xyz_step(s->vertices[on_face[side.left]], -1, s->vertices[on_face[side.right]]);
        sum += v4d_xyz_determinant(apexes, s->vertices[side.from], s->vertices[side.to]);
    }
    return sum / 6;
}

/// The planes of `outer` that cut `inner`, in inner's frame, or NONE if one leaves nothing of it.
/// `offset` leads from outer's origin to inner's.
static int cutting_planes(const v4d_hull *inner, const v4d_hull *outer, v4d_xyz offset,
                          double margin, plane planes[V4D_HULL_FACES]) {
    v4d_xyz origin = v4d_into_hull_frame(outer, offset);
    v4d_xyz axes[3];
    for (int a = 0; a < 3; a++) {
        axes[a] = v4d_into_hull_frame(outer, inner->axes[a]);
    }
    int count = 0;
    for (int f = 0; f < outer->face_count; f++) {
        v4d_xyz n = outer->faces[f].normal;
        plane p = {{v4d_xyz_dot(n, axes[0]), v4d_xyz_dot(n, axes[1]), v4d_xyz_dot(n, axes[2])},
                   v4d_xyz_dot(n, outer->vertices[outer->faces[f].corners[0]]) -
                       v4d_xyz_dot(n, origin)};
        // Each plane has its own margin, so the second triangle of a flat face cuts nothing.
        p.offset -= margin * (1 + fabs(p.normal.x) + fabs(p.normal.y) + fabs(p.normal.z)) *
                    (2 - (double)f / V4D_HULL_FACES);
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

/// How much of `inner` lies in `outer`, from 0 to 1.
static double share_inside(const v4d_hull *inner, const v4d_hull *outer, v4d_xyz offset,
                           double margin) {
    plane planes[V4D_HULL_FACES];
    int count = cutting_planes(inner, outer, offset, margin, planes);
    if (count <= 0) {
        return count == 0;
    }
    solid s;
    solid_from_hull(inner, &s);
    for (int p = 0; p < count && s.edge_count > 0; p++) {
        if (!cut(&s, planes[p])) {
            // Only a plane that runs through many vertices to within rounding can overfill the
            // lists. A wider margin moves it off them.
            return share_inside(inner, outer, offset, 4 * margin);
        }
    }
    return fmin(fmax(volume_of(&s) / inner->volume, 0), 1);
}

/// The corners times `shrink`, relative to the first. Widens `reach` to cover them.
static v4d_corners relative_corners(const v4d_corners *corners, double shrink, v4d_xyz *reach) {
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

static v4d_xyz in_units(v4d_xyz a, v4d_xyz units) {
    return (v4d_xyz){a.x / units.x, a.y / units.y, a.z / units.z};
}

/// A pair of boxes, with each axis scaled by a power of two to about their size.
typedef struct scaled_pair {
    v4d_corners boxes[2]; ///< each from its first corner
    v4d_xyz offset;       ///< from the first box's first corner to the second's
    int volume_exponent;
} scaled_pair;

static bool scale_pair(const v4d_corners *first, const v4d_corners *second, int shrink_exponent,
                       scaled_pair *pair) {
    double shrink = shrink_exponent ? ldexp(1, -shrink_exponent) : 1;
    v4d_xyz reach = {0};
    pair->boxes[0] = relative_corners(first, shrink, &reach);
    pair->boxes[1] = relative_corners(second, shrink, &reach);
    v4d_xyz offset =
        v4d_xyz_step(v4d_xyz_step((v4d_xyz){0}, shrink, second->at[0]), -shrink, first->at[0]);
    if (reach.x == 0 || reach.y == 0 || reach.z == 0) {
        return false;
    }
    if (!isfinite(reach.x + reach.y + reach.z + fabs(offset.x) + fabs(offset.y) + fabs(offset.z))) {
        return scale_pair(first, second, 4, pair);
    }
    int exponents[3] = {ilogb(reach.x), ilogb(reach.y), ilogb(reach.z)};
    v4d_xyz units = {ldexp(1, exponents[0]), ldexp(1, exponents[1]), ldexp(1, exponents[2])};
    for (int i = 0; i < V4D_CORNERS; i++) {
        pair->boxes[0].at[i] = in_units(pair->boxes[0].at[i], units);
        pair->boxes[1].at[i] = in_units(pair->boxes[1].at[i], units);
    }
    pair->offset = in_units(offset, units);
    pair->volume_exponent = exponents[0] + exponents[1] + exponents[2] + 3 * shrink_exponent;
    // Each box now reaches less than 2 from its first corner.
    return fabs(pair->offset.x) < 4 && fabs(pair->offset.y) < 4 && fabs(pair->offset.z) < 4;
}

v4d_overlap v4d_hull_overlap(const v4d_corners *first, const v4d_corners *second) {
    scaled_pair pair;
    v4d_hull hulls[2];
    if (!scale_pair(first, second, 0, &pair) || !v4d_build_hull(&pair.boxes[0], &hulls[0]) ||
        !v4d_build_hull(&pair.boxes[1], &hulls[1])) {
        return (v4d_overlap){0};
    }
    double volumes[2] = {hulls[0].volume * hulls[0].frame_volume,
                         hulls[1].volume * hulls[1].frame_volume};
    if (v4d_same_corners(first, second)) {
        return (v4d_overlap){ldexp(volumes[0], pair.volume_exponent), 1};
    }
    int inner = volumes[1] < volumes[0];
    v4d_xyz offset = v4d_xyz_step((v4d_xyz){0}, inner ? 1 : -1, pair.offset);
    double margin = fmax(margin_for(&hulls[0]), margin_for(&hulls[1]));
    double shared = volumes[inner] * share_inside(&hulls[inner], &hulls[!inner], offset, margin);
    return (v4d_overlap){
        .volume = ldexp(shared, pair.volume_exponent),
        .iou = shared > 0 ? shared / (volumes[!inner] + (volumes[inner] - shared)) : 0,
    };
}
