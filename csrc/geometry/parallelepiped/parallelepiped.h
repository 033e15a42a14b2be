// The volume of the intersection of a parallelepiped and the cube [-1, 1]^3.
//
// Write X, Y, Z for x, y, z clamped to [-1, 1]. The volume is the flux of X dY dZ through the
// parallelepiped's faces. On one face that is the integral of psi dZ round its edges, where psi is
// an antiderivative of X dY along the face's lines of constant z. With G the antiderivative of the
// clamp (Huber's function) and k the slope of those lines,
//     psi = k G(x + (Y - y) / k)          with k = dy / dx, or, integrating by parts,
//     psi = X Y - k G(y + (X - x) / k)    with k = dx / dy.
// Each face takes the form in which |k| <= 1, where psi is accurate to rounding. No polygon is
// built and no two planes are compared, so faces and edges that coincide are no special case.
#pragma once

#include "geometry/parallelepiped/point3.h"
#include "geometry/rectangle/parallelogram.h"

/// The points centre + r axes[0] + s axes[1] + t axes[2] for r, s and t in [-1, 1].
typedef struct v4d_parallelepiped {
    v4d_point3 centre, axes[3];
} v4d_parallelepiped;

/// Which form of psi a face takes, and its constants.
typedef struct v4d_face_form {
    vmask by_parts;
    vreal slope, inverse_slope;
    vreal factor; ///< the coefficient of G in psi
} v4d_face_form;

V4D_INLINE v4d_face_form v4d_choose_face_form(v4d_point3 normal) {
    v4d_face_form form;
    form.by_parts = v_abs(normal.x) > v_abs(normal.y);
    vreal slope = -v_select(form.by_parts, normal.y, normal.x) *
                  v_safe_reciprocal(v_select(form.by_parts, normal.x, normal.y));
    const vreal min_slope = v_splat(1e-30);
    form.slope = v_select(v_abs(slope) < min_slope, min_slope, slope);
    form.inverse_slope = 1 / form.slope;
    form.factor = v_select(form.by_parts, -form.slope, form.slope);
    return form;
}

/// One coordinate along an edge, for t from 0 to 1. It is in [-1, 1] for t from `enter` to `leave`.
typedef struct v4d_edge_coord {
    vreal start, change, enter, leave;
} v4d_edge_coord;

V4D_INLINE v4d_edge_coord v4d_edge_coord_between(vreal start, vreal end) {
    vreal rate = v_safe_reciprocal(end - start);
    vreal low = (-1 - start) * rate;
    vreal high = (1 - start) * rate;
    return (v4d_edge_coord){
        .start = start,
        .change = end - start,
        .enter = v_min(v_max(v_min(low, high), v_splat(0)), v_splat(1)),
        .leave = v_min(v_max(v_max(low, high), v_splat(0)), v_splat(1)),
    };
}

/// A number as its clamp to [-1, 1] plus the excess.
typedef struct v4d_split {
    vreal clamped, excess;
} v4d_split;

V4D_INLINE v4d_split v4d_split_at_one(vreal x) {
    vreal clamped = v_clamp(x, v_splat(1));
    return (v4d_split){clamped, x - clamped};
}

/// The mean of G(w) = clamped^2 / 2 + |excess| as w goes evenly from a to b.
V4D_INLINE vreal v4d_mean_huber(v4d_split a, v4d_split b) {
    vreal within = v_abs(b.clamped - a.clamped);
    vreal beyond = v_abs(b.excess - a.excess);
    vreal square = (a.clamped * (a.clamped + b.clamped) + b.clamped * b.clamped) * (1.0 / 6);
    vreal excess = 0.5 * (v_abs(a.excess) + v_abs(b.excess));
    // The first two terms are the whole mean unless w crosses -1 or 1.
    vreal crossing =
        beyond * (0.5 - square) - within * excess + v_min(a.excess * b.excess, v_splat(0));
    return square + excess + crossing / (within + beyond + V4D_TINY);
}

/// The mean of X Y along an edge. Both are piecewise linear in t, on five segments.
V4D_INLINE vreal v4d_mean_clamped_product(v4d_edge_coord x, v4d_edge_coord y) {
    vreal last_enter = v_max(x.enter, y.enter);
    vreal first_leave = v_min(x.leave, y.leave);
    vreal t[6] = {v_splat(0),
                  v_min(x.enter, y.enter),
                  v_min(last_enter, first_leave),
                  v_max(last_enter, first_leave),
                  v_max(x.leave, y.leave),
                  v_splat(1)};
    vreal x0 = v_clamp(x.start, v_splat(1));
    vreal y0 = v_clamp(y.start, v_splat(1));
    vreal sum = v_splat(0);
    V4D_UNROLL(5)
    for (int i = 1; i < 6; i++) {
        vreal x1 = v_clamp(x.start + t[i] * x.change, v_splat(1));
        vreal y1 = v_clamp(y.start + t[i] * y.change, v_splat(1));
        sum += (t[i] - t[i - 1]) * ((x0 + x1) * (y0 + y1) + x0 * y0 + x1 * y1);
        x0 = x1;
        y0 = y1;
    }
    return sum * (1.0 / 6);
}

/// The part of an edge that lies between z = -1 and z = 1.
typedef struct v4d_clipped_edge {
    v4d_edge_coord x, y;
    vreal rise;
} v4d_clipped_edge;

/// `slopes` holds the edge's dx / dz and dy / dz.
V4D_INLINE v4d_clipped_edge v4d_clip_edge(v4d_point3 from, v4d_point3 to, v4d_point2 slopes) {
    v4d_split z0 = v4d_split_at_one(from.z);
    v4d_split z1 = v4d_split_at_one(to.z);
    vreal rise = z1.clamped - z0.clamped;
    // An edge with no rise adds nothing, but moving its ends along it could overflow.
    vreal back0 = v_select(rise == 0, v_splat(0), z0.excess);
    vreal back1 = v_select(rise == 0, v_splat(0), z1.excess);
    return (v4d_clipped_edge){
        .x = v4d_edge_coord_between(from.x - back0 * slopes.x, to.x - back1 * slopes.x),
        .y = v4d_edge_coord_between(from.y - back0 * slopes.y, to.y - back1 * slopes.y),
        .rise = rise,
    };
}

/// Integrates psi's G term along four parallel edges. On each, G's argument has 3 linear pieces.
V4D_INLINE vreal v4d_face_terms(const v4d_face_form *form, const v4d_clipped_edge edges[4]) {
    const vmask by_parts = form->by_parts;
    v4d_split w[4][4];
    vreal lengths[3][4];
    V4D_ROLLED_ON_CPU
    for (int e = 0; e < 4; e++) {
        v4d_edge_coord x = edges[e].x;
        v4d_edge_coord y = edges[e].y;
        vreal p_start = v_select(by_parts, x.start, y.start);
        vreal p_change = v_select(by_parts, x.change, y.change);
        vreal q_start = v_select(by_parts, y.start, x.start);
        vreal q_change = v_select(by_parts, y.change, x.change);
        vreal t[4] = {v_splat(0), v_select(by_parts, x.enter, y.enter),
                      v_select(by_parts, x.leave, y.leave), v_splat(1)};
        V4D_UNROLL(4)
        for (int i = 0; i < 4; i++) {
            vreal p = i == 0 ? p_start : p_start + t[i] * p_change;
            vreal q = i == 0 ? q_start : q_start + t[i] * q_change;
            w[i][e] = v4d_split_at_one(q - v4d_split_at_one(p).excess * form->inverse_slope);
            if (i > 0) {
                lengths[i - 1][e] = edges[e].rise * (t[i] - t[i - 1]);
            }
        }
    }
    vreal sum = v_splat(0);
    V4D_ROLLED_ON_CPU
    for (int i = 0; i < 3; i++) {
        for (int e = 0; e < 4; e++) {
            sum += lengths[i][e] * v4d_mean_huber(w[i][e], w[i + 1][e]);
        }
    }
    return form->factor * sum;
}

/// The intersection's volume, as a fraction of the cube's.
V4D_INLINE vreal v4d_parallelepiped_overlap(const v4d_parallelepiped *p) {
    v4d_face_form forms[3];
    for (int a = 0; a < 3; a++) {
        forms[a] = v4d_choose_face_form(v4d_cross(p->axes[(a + 1) % 3], p->axes[(a + 2) % 3]));
    }
    // Each corner is computed once, because its three edges must meet there to the last bit.
    v4d_point3 corners[8];
    corners[0] = p->centre;
    for (int a = 0; a < 3; a++) {
        for (int i = 0; i < 1 << a; i++) {
            corners[i + (1 << a)] = v4d_add(corners[i], p->axes[a]);
            corners[i] = v4d_subtract(corners[i], p->axes[a]);
        }
    }
    // The work is split into short loops, because a CPU can overlap only short iterations.
    v4d_clipped_edge edges[3][4];
    for (int a = 0; a < 3; a++) {
        vreal rate = v_safe_reciprocal(p->axes[a].z);
        v4d_point2 slopes = {p->axes[a].x * rate, p->axes[a].y * rate};
        for (int e = 0; e < 4; e++) {
            int from = (e & 1) << (a + 1) % 3 | (e >> 1) << (a + 2) % 3;
            edges[a][e] = v4d_clip_edge(corners[from], corners[from | 1 << a], slopes);
            // An edge runs counter-clockwise round one of its faces, and clockwise round the other.
            edges[a][e].rise *= e == 0 || e == 3 ? 1 : -1;
        }
    }
    vreal flux = v_splat(0);
    for (int a = 0; a < 3; a++) {
        const v4d_face_form *left = &forms[(a + 1) % 3];
        const v4d_face_form *right = &forms[(a + 2) % 3];
        vreal products = v_splat(0);
        if (v_any(left->by_parts ^ right->by_parts)) {
            for (int e = 0; e < 4; e++) {
                products +=
                    edges[a][e].rise * v4d_mean_clamped_product(edges[a][e].x, edges[a][e].y);
            }
        }
        flux += v_select(left->by_parts & ~right->by_parts, products, v_splat(0)) -
                v_select(right->by_parts & ~left->by_parts, products, v_splat(0));
        flux += v4d_face_terms(left, edges[a]) - v4d_face_terms(right, edges[a]);
    }
    return 0.125 * v_abs(flux);
}

/// Whether the third axis runs along z and the others are normal to z, to within rounding.
V4D_INLINE vmask v4d_parallelepiped_upright(const v4d_parallelepiped *p) {
    return v_abs(p->axes[0].z) + v_abs(p->axes[1].z) + v_abs(p->axes[2].x) + v_abs(p->axes[2].y) <
           1e-13;
}

/// v4d_parallelepiped_overlap for an upright box, where it is an area times a height.
V4D_INLINE vreal v4d_upright_overlap(const v4d_parallelepiped *p) {
    v4d_parallelogram base = {
        .centre = {p->centre.x, p->centre.y},
        .u = {p->axes[0].x, p->axes[0].y},
        .v = {p->axes[1].x, p->axes[1].y},
    };
    const vreal one = v_splat(1);
    vreal height =
        v_clamp(p->centre.z + p->axes[2].z, one) - v_clamp(p->centre.z - p->axes[2].z, one);
    return 0.125 * v_abs(height) * v4d_parallelogram_overlap(base, (v4d_point2){one, one});
}

typedef struct v4d_separation {
    vreal shrink, shrink_more;
    vmask apart;        ///< a plane separates the two when both are scaled by `shrink`
    vmask nearly_apart; ///< the same, when they are scaled by `shrink_more`
} v4d_separation;

V4D_INLINE void v4d_try_direction(vreal distance, vreal radius, v4d_separation *found) {
    found->apart |= v_abs(distance) > radius * found->shrink;
    found->nearly_apart |= v_abs(distance) > radius * found->shrink_more;
}

/// The separating-axis test, along the 15 directions that can separate two parallelepipeds.
V4D_INLINE v4d_separation v4d_separate_from_cube(const v4d_parallelepiped *p, vreal tolerance,
                                                 vreal slack) {
    vmask none = v_splat(0) != 0;
    v4d_separation found = {1 - tolerance, 1 - tolerance - slack, none, none};
    v4d_point3 normals[3];
    v4d_point3 radius = {v_splat(1), v_splat(1), v_splat(1)};
    for (int a = 0; a < 3; a++) {
        normals[a] = v4d_cross(p->axes[(a + 1) % 3], p->axes[(a + 2) % 3]);
        radius = v4d_add(radius, v4d_magnitudes(p->axes[a]));
    }
    v4d_try_direction(p->centre.x, radius.x, &found);
    v4d_try_direction(p->centre.y, radius.y, &found);
    v4d_try_direction(p->centre.z, radius.z, &found);
    vreal span = v_abs(v4d_dot(normals[0], p->axes[0]));
    for (int a = 0; a < 3; a++) {
        v4d_point3 normal = v4d_magnitudes(normals[a]);
        v4d_try_direction(v4d_dot(normals[a], p->centre), span + normal.x + normal.y + normal.z,
                          &found);
        // The next three directions are the cross products of this axis with the cube's axes.
        v4d_point3 distance = v4d_cross(p->axes[a], p->centre);
        v4d_point3 axis = v4d_magnitudes(p->axes[a]);
        v4d_point3 own =
            v4d_add(v4d_magnitudes(normals[(a + 1) % 3]), v4d_magnitudes(normals[(a + 2) % 3]));
        v4d_try_direction(distance.x, own.x + axis.y + axis.z, &found);
        v4d_try_direction(distance.y, own.y + axis.z + axis.x, &found);
        v4d_try_direction(distance.z, own.z + axis.x + axis.y, &found);
    }
    return found;
}
