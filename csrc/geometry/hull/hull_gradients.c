// A volume grows by the flux of its boundary's velocity. That is linear on a triangle, so part of
// one adds its area vector to the three corners, by the barycentric weights of the part's centroid.
#include "geometry/hull/hull_cut.h"

#include <float.h>
#include <math.h>
#include <string.h>

static V4D_SCALAR v4d_xyz minus(v4d_xyz a, v4d_xyz b) {
    return v4d_xyz_step(a, -1, b);
}

static V4D_SCALAR v4d_xyz area_vector(v4d_xyz apex, v4d_xyz from, v4d_xyz to) {
    v4d_xyz u = minus(from, apex);
    v4d_xyz v = minus(to, apex);
    return (v4d_xyz){0.5 * (u.y * v.z - u.z * v.y), 0.5 * (u.z * v.x - u.x * v.z),
                     0.5 * (u.x * v.y - u.y * v.x)};
}

static V4D_SCALAR v4d_xyz area_of_face(const v4d_hull *hull, int face) {
    const int *corners = hull->faces[face].corners;
    return area_vector(hull->vertices[corners[0]], hull->vertices[corners[1]],
                       hull->vertices[corners[2]]);
}

V4D_SCALAR void v4d_add_volume_gradient(const v4d_hull *hull, v4d_corners *gradients) {
    for (int face = 0; face < hull->face_count; face++) {
        v4d_xyz area = area_of_face(hull, face);
        for (int k = 0; k < 3; k++) {
            v4d_xyz *gradient = &gradients->at[hull->faces[face].corners[k]];
            *gradient = v4d_xyz_step(*gradient, 1.0 / 3, area);
        }
    }
}

/// Sums over a face of the solid, taken as a fan of triangles from one of its vertices.
typedef struct face_sums {
    v4d_xyz apex, area;
    v4d_xyz moments[3]; ///< of each component of the area, about the apex, times 3
} face_sums;

static V4D_SCALAR void add_triangle(face_sums *p, v4d_xyz from, v4d_xyz to) {
    v4d_xyz area = area_vector(p->apex, from, to);
    v4d_xyz arm = v4d_xyz_step(minus(from, p->apex), 1, minus(to, p->apex));
    p->area = v4d_xyz_step(p->area, 1, area);
    p->moments[0] = v4d_xyz_step(p->moments[0], area.x, arm);
    p->moments[1] = v4d_xyz_step(p->moments[1], area.y, arm);
    p->moments[2] = v4d_xyz_step(p->moments[2], area.z, arm);
}

static V4D_SCALAR v4d_xyz combine(const v4d_xyz vectors[3], v4d_xyz factors, double scale,
                                  v4d_xyz start) {
    start = v4d_xyz_step(start, scale * factors.x, vectors[0]);
    start = v4d_xyz_step(start, scale * factors.y, vectors[1]);
    return v4d_xyz_step(start, scale * factors.z, vectors[2]);
}

/// Adds the area vector of part of a face to the face's corners. `centroid` is in the hull's frame.
static V4D_SCALAR void distribute_area(const v4d_hull *hull, int face, v4d_xyz area,
                                       v4d_xyz centroid, v4d_corners *gradients) {
    const int *corners = hull->faces[face].corners;
    const v4d_xyz whole = area_of_face(hull, face);
    const double squared = v4d_xyz_dot(whole, whole);
    for (int k = 0; k < 3; k++) {
        v4d_xyz opposite = area_vector(centroid, hull->vertices[corners[(k + 1) % 3]],
                                       hull->vertices[corners[(k + 2) % 3]]);
        double weight = squared > DBL_MIN ? v4d_xyz_dot(opposite, whole) / squared : 1.0 / 3;
        gradients->at[corners[k]] = v4d_xyz_step(gradients->at[corners[k]], weight, area);
    }
}

V4D_SCALAR void v4d_add_cut_gradients(const v4d_cut_solid *solid, const v4d_hull *inner,
                                      const v4d_hull *outer, const v4d_placement *place,
                                      v4d_corners *of_inner, v4d_corners *of_outer) {
    V4D_BULKY face_sums sums[V4D_CUT_FACES];
    memset(sums, 0, sizeof sums);
    const v4d_cut_edge *end = solid->edges + solid->edge_count;
    for (const v4d_cut_edge *edge = solid->edges; edge < end; edge++) {
        sums[edge->left].apex = sums[edge->right].apex = solid->vertices[edge->from];
    }
    for (const v4d_cut_edge *edge = solid->edges; edge < end; edge++) {
        add_triangle(&sums[edge->left], solid->vertices[edge->from], solid->vertices[edge->to]);
        add_triangle(&sums[edge->right], solid->vertices[edge->to], solid->vertices[edge->from]);
    }
    for (int face = 0; face < solid->face_count; face++) {
        const face_sums *p = &sums[face];
        const double squared = v4d_xyz_dot(p->area, p->area);
        if (squared < 1e-200) {
            continue;
        }
        v4d_xyz centroid = combine(p->moments, p->area, 1 / (3 * squared), p->apex);
        if (face < inner->face_count) {
            distribute_area(inner, face, p->area, centroid, of_inner);
        } else {
            centroid = v4d_into_hull_frame(outer, combine(place->axes, centroid, 1, place->origin));
            distribute_area(outer, solid->cut_by[face], p->area, centroid, of_outer);
        }
    }
}

V4D_SCALAR void v4d_add_hull_gradient(const v4d_hull_gradients *terms, int box,
                                      double by_intersection, double by_own,
                                      double gradient[V4D_CORNER_NUMBERS]) {
    for (int corner = 0; corner < V4D_CORNERS; corner++, gradient += 3) {
        v4d_xyz sum =
            v4d_xyz_step((v4d_xyz){0}, by_intersection, terms->intersection[box].at[corner]);
        sum = v4d_xyz_step(sum, by_own, terms->own[box].at[corner]);
        gradient[0] += ldexp(sum.x, terms->exponents[0]);
        gradient[1] += ldexp(sum.y, terms->exponents[1]);
        gradient[2] += ldexp(sum.z, terms->exponents[2]);
    }
}
