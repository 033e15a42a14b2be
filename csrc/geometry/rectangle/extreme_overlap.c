// The intersection area and its gradients for rotated boxes of any two sizes and aspect ratios.
//
// A slab is the strip between two parallel lines, so a box is the intersection of two slabs and a
// pair has four. The two with the smallest intersection are mapped to the square [-1, 1]^2, with
// coordinates (s, t). The other two are then at least as wide as the square, so clipping it by them
// loses no digits. Only their edges are integrated: see affine_gradient.h for why that is enough.
#include "geometry/rectangle/rectangle_offset.h"
#include "geometry/rectangle/unbounded.h"

#include <math.h>
#include <stdbool.h>
#include <string.h>

/// Slabs 0 and 1 span the first box's width and height, and slabs 2 and 3 the second's.
enum { SLABS = 4 };

/// The terms of an affine function of the square's coordinates.
enum { TERM_S, TERM_T, TERM_ONE, TERMS };

typedef struct slab {
    unbounded half_width;
    /// A point's distance from the slab's middle line.
    unbounded distance[TERMS];
    /// The larger of the distance's two rates. This and the rest are set only for slabs that clip.
    unbounded rate;
    /// The slab is where sign * (normal[0] s + normal[1] t) <= limits[sign > 0], for both signs.
    double normal[2], limits[2];
} slab;

typedef struct slab_pair {
    slab slabs[SLABS];
    /// The indices of the slabs that form the square, and of the two that clip it.
    int square[2], clipping[2];
    unbounded unit_area; ///< the real area of a unit of area in (s, t)
} slab_pair;

/// The cross product of the normals of slabs i and j, given the angle between the boxes.
static V4D_SCALAR double cross_of_normals(int i, int j, double sine, double cosine) {
    const double normals[SLABS][2] = {{1, 0}, {0, 1}, {cosine, -sine}, {sine, cosine}};
    return i / 2 == j / 2 ? j - i : normals[i][0] * normals[j][1] - normals[i][1] * normals[j][0];
}

static V4D_SCALAR void choose_square(slab_pair *pair, double sine, double cosine) {
    // Each row lists two slabs for the square, and then the two that would clip it.
    const int choices[6][SLABS] = {{0, 1, 2, 3}, {2, 3, 0, 1}, {0, 2, 1, 3},
                                   {0, 3, 1, 2}, {1, 2, 0, 3}, {1, 3, 0, 2}};
    for (int choice = 0; choice < 6; choice++) {
        const int *order = choices[choice];
        const double cross = cross_of_normals(order[0], order[1], sine, cosine);
        const unbounded area = u_quotient(
            u_product(pair->slabs[order[0]].half_width, pair->slabs[order[1]].half_width),
            u_scaled(fabs(cross), 0));
        if (choice == 0 || (cross != 0 && u_exceeds(pair->unit_area, area))) {
            pair->unit_area = area;
            for (int k = 0; k < 2; k++) {
                pair->square[k] = order[k];
                pair->clipping[k] = order[2 + k];
            }
        }
    }
}

/// Completes a slab that clips, once the s and t terms of its distance are set. offsets[i] is the
/// distance of the other box's centre from the middle of slab i, times 2^shift.
static V4D_RARE void place_slab(slab_pair *pair, int index, const ddouble offsets[SLABS],
                                int shift) {
    slab *own = &pair->slabs[index];
    unbounded *distance = own->distance;
    unbounded low_part = u_scaled(0, 0);
    if (pair->square[0] / 2 == pair->square[1] / 2) {
        // The square is the other box, which may be tiny and lie on this slab's edge.
        distance[TERM_ONE] = u_scaled(offsets[index].high, -shift);
        low_part = u_scaled(offsets[index].low, -shift);
    } else {
        // At this box's centre the distance is 0, and so is one of the square's coordinates.
        const int axis = pair->square[0] / 2 == index / 2 ? TERM_T : TERM_S;
        const int other = pair->square[axis];
        const unbounded centre =
            u_quotient(u_scaled(-offsets[other].high, -shift), pair->slabs[other].half_width);
        distance[TERM_ONE] = u_product(distance[axis], centre);
    }
    own->rate = u_abs(distance[u_exceeds(distance[TERM_T], distance[TERM_S]) ? TERM_T : TERM_S]);
    for (int k = 0; k < 2; k++) {
        const double sign = k ? 1 : -1;
        const unbounded gap =
            u_difference(u_difference(own->half_width, u_times(sign, distance[TERM_ONE])),
                         u_times(sign, low_part));
        // A line with a limit beyond 2 misses the square, so the limit can be clamped.
        own->limits[k] = fmin(fmax(u_to_double(u_quotient(gap, own->rate)), -4.0), 4.0);
        own->normal[k] = u_to_double(u_quotient(distance[k], own->rate));
    }
}

/// Returns false if the boxes are far apart.
static V4D_RARE bool find_slabs(const double a[], const double b[], slab_pair *pair) {
    ddouble offsets[SLABS];
    const int shift = offset_in_first(a, b, offsets);
    offset_in_first(b, a, offsets + 2);
    for (int i = 0; i < SLABS; i++) {
        if (!isfinite(offsets[i].high + offsets[i].low)) {
            return false;
        }
        const double *box = i < 2 ? a : b;
        pair->slabs[i].half_width = u_scaled(box[V4D_WIDTH + i % 2], -1);
    }
    double sine = 0;
    double cosine = 0;
    relative_turn(a, b, &sine, &cosine);
    choose_square(pair, sine, cosine);
    const int *square = pair->square;
    const unbounded cross = u_scaled(cross_of_normals(square[0], square[1], sine, cosine), 0);
    for (int i = 0; i < SLABS; i++) {
        const double crosses[2] = {cross_of_normals(i, square[1], sine, cosine),
                                   cross_of_normals(square[0], i, sine, cosine)};
        for (int k = 0; k < 2; k++) {
            pair->slabs[i].distance[k] = u_product(u_quotient(u_scaled(crosses[k], 0), cross),
                                                   pair->slabs[square[k]].half_width);
        }
        pair->slabs[i].distance[TERM_ONE] = u_scaled(0, 0);
    }
    for (int k = 0; k < 2; k++) {
        place_slab(pair, pair->clipping[k], offsets, shift);
    }
    return true;
}

/// Each cut adds at most one vertex to a convex polygon. The spare room allows for rounding.
enum { MAX_VERTICES = 12, SIDE_OF_SQUARE = -1 };

typedef struct polygon {
    int count;
    double vertices[MAX_VERTICES][2];
    /// The line of the edge that leaves each vertex, as 2 * its index in `clipping` + (sign > 0).
    signed char lines[MAX_VERTICES];
} polygon;

static V4D_SCALAR void add_vertex(polygon *p, double s, double t, int line) {
    if (p->count < MAX_VERTICES) {
        p->vertices[p->count][0] = s;
        p->vertices[p->count][1] = t;
        p->lines[p->count++] = (signed char)line;
    }
}

/// Keeps the points with normal_s * s + normal_t * t <= limit.
static V4D_RARE void cut_polygon(polygon *p, double normal_s, double normal_t, double limit,
                                 int line) {
    const polygon whole = *p;
    double heights[MAX_VERTICES];
    for (int v = 0; v < whole.count; v++) {
        heights[v] = normal_s * whole.vertices[v][0] + normal_t * whole.vertices[v][1] - limit;
    }
    p->count = 0;
    for (int v = 0; v < whole.count; v++) {
        const int next = (v + 1) % whole.count;
        const double *from = whole.vertices[v];
        const double *to = whole.vertices[next];
        if (heights[v] <= 0) {
            add_vertex(p, from[0], from[1], whole.lines[v]);
        }
        if ((heights[v] <= 0) != (heights[next] <= 0)) {
            const double part = heights[v] / (heights[v] - heights[next]);
            add_vertex(p, from[0] + part * (to[0] - from[0]), from[1] + part * (to[1] - from[1]),
                       heights[v] <= 0 ? line : whole.lines[v]);
        }
    }
}

/// `margin` widens the clipping slabs of the first box, and narrows those of the second.
static V4D_RARE void clip_square(const slab_pair *pair, double margin, polygon *p) {
    p->count = 0;
    for (int corner = 0; corner < 4; corner++) {
        add_vertex(p, corner == 1 || corner == 2 ? 1 : -1, corner < 2 ? -1 : 1, SIDE_OF_SQUARE);
    }
    for (int line = 0; line < 4; line++) {
        const int index = pair->clipping[line / 2];
        const slab *clipper = &pair->slabs[index];
        const double sign = line % 2 ? 1 : -1;
        cut_polygon(p, sign * clipper->normal[0], sign * clipper->normal[1],
                    clipper->limits[line % 2] + (index < 2 ? margin : -margin), line);
    }
}

/// The intersection's area in the square's coordinates. It is 0 for boxes that only touch.
static V4D_SCALAR double clipped_area(const slab_pair *pair) {
    polygon p;
    clip_square(pair, 0, &p);
    double twice = 0;
    for (int v = 0; v < p.count; v++) {
        const double *from = p.vertices[v];
        const double *to = p.vertices[(v + 1) % p.count];
        twice += (from[0] + to[0]) * (to[1] - from[1]);
    }
    return twice > 1e-12 ? 0.5 * twice : 0;
}

static V4D_SCALAR unbounded area_of_box(const double box[]) {
    return u_product(u_scaled(box[V4D_WIDTH], 0), u_scaled(box[V4D_HEIGHT], 0));
}

V4D_RARE double v4d_extreme_rectangle_overlap(const double a[V4D_EXACT_FIELDS],
                                              const double b[V4D_EXACT_FIELDS],
                                              v4d_overlap_mode mode) {
    slab_pair pair;
    if (!find_slabs(a, b, &pair)) {
        return 0;
    }
    const unbounded intersection = u_times(clipped_area(&pair), pair.unit_area);
    return mode == V4D_IOF ? fmin(u_to_double(u_quotient(intersection, area_of_box(a))), 1.0)
                           : u_to_double(intersection);
}

/// Derivatives of the intersection's area in (s, t) with respect to the motions of one slab.
typedef struct slab_derivatives {
    /// For moving the slab along its normal, at a speed of s, t or 1.
    unbounded moving[TERMS];
    /// `widening` is for scaling its width, and `excess` is that minus the area. Either may be tiny
    /// compared with the other, so neither is derived from the other where that would cancel.
    unbounded widening, excess;
} slab_derivatives;

/// Integrates s, t and 1 along the polygon's edges, for each of the four lines that clip.
static V4D_SCALAR void integrate_edges(const slab_pair *pair, double integrals[4][TERMS]) {
    memset(integrals, 0, 4 * sizeof integrals[0]);
    // Where sides of both boxes are collinear, each of the two rounds gives the edge to one box.
    for (int round = 0; round < 2; round++) {
        polygon p;
        clip_square(pair, round ? 1e-14 : -1e-14, &p);
        for (int v = 0; v < p.count; v++) {
            if (p.lines[v] != SIDE_OF_SQUARE) {
                const double *from = p.vertices[v];
                const double *to = p.vertices[(v + 1) % p.count];
                // The normal's larger component is 1, so this is half of length / |normal|.
                const double weight = 0.5 * fmax(fabs(to[0] - from[0]), fabs(to[1] - from[1]));
                double *sums = integrals[p.lines[v]];
                sums[TERM_S] += weight * 0.5 * (from[0] + to[0]);
                sums[TERM_T] += weight * 0.5 * (from[1] + to[1]);
                sums[TERM_ONE] += weight;
            }
        }
    }
}

static V4D_SCALAR void differentiate_slabs(const slab_pair *pair, unbounded area,
                                           slab_derivatives by_slab[SLABS]) {
    double integrals[4][TERMS];
    integrate_edges(pair, integrals);
    for (int line = 0; line < 4; line += 2) {
        const slab *clipper = &pair->slabs[pair->clipping[line / 2]];
        slab_derivatives *own = &by_slab[pair->clipping[line / 2]];
        const double *lower = integrals[line];
        const double *upper = integrals[line + 1];
        for (int term = 0; term < TERMS; term++) {
            own->moving[term] = u_quotient(u_scaled(upper[term] - lower[term], 0), clipper->rate);
        }
        own->widening = u_times(upper[TERM_ONE] + lower[TERM_ONE],
                                u_quotient(clipper->half_width, clipper->rate));
        own->excess = u_difference(own->widening, area);
    }
    for (int axis = 0; axis < 2; axis++) {
        slab_derivatives *own = &by_slab[pair->square[axis]];
        for (int term = 0; term < TERMS; term++) {
            unbounded sum = u_scaled(0, 0);
            for (int k = 0; k < 2; k++) {
                const int index = pair->clipping[k];
                sum = u_difference(
                    sum, u_product(pair->slabs[index].distance[axis], by_slab[index].moving[term]));
            }
            if (term == axis) {
                own->excess = sum;
                own->widening = sum = u_sum(sum, area);
            }
            own->moving[term] = u_quotient(sum, pair->slabs[pair->square[axis]].half_width);
        }
    }
}

/// The derivative with respect to a box's angle, in radians. As the box turns, each of its slabs
/// moves at a speed equal to the distance from the other slab's middle line.
static V4D_SCALAR unbounded angle_derivative(const slab slabs[2],
                                             const slab_derivatives by_slab[2]) {
    unbounded sum = u_scaled(0, 0);
    for (int term = 0; term < TERMS; term++) {
        sum = u_sum(sum, u_difference(u_product(by_slab[0].moving[term], slabs[1].distance[term]),
                                      u_product(by_slab[1].moving[term], slabs[0].distance[term])));
    }
    return sum;
}

/// A result's derivatives with respect to the intersection, and to each box's relative growth.
typedef struct mode_derivatives {
    unbounded intersection, growth[2];
} mode_derivatives;

/// IoF's derivative for the first box's growth is left at 0, because `excess` includes it.
static V4D_SCALAR mode_derivatives differentiate_mode(const double a[], const double b[],
                                                      unbounded intersection,
                                                      v4d_overlap_mode mode) {
    const unbounded zero = u_scaled(0, 0);
    const unbounded one = u_scaled(1, 0);
    const unbounded areas[2] = {area_of_box(a), area_of_box(b)};
    if (mode != V4D_IOU) {
        return (mode_derivatives){mode == V4D_IOF ? u_quotient(one, areas[0]) : one, {zero, zero}};
    }
    const unbounded both = u_sum(areas[0], areas[1]);
    const unbounded union_area = u_difference(both, intersection);
    // At an IoU of 1 the derivatives are 0, and rounding must not make them anything else.
    const bool at_peak = u_to_double(u_quotient(intersection, union_area)) > 1 - 1e-13;
    const unbounded factor = at_peak ? zero : u_quotient(one, u_product(union_area, union_area));
    const unbounded by_area = u_times(-1, u_product(factor, intersection));
    return (mode_derivatives){u_product(factor, both),
                              {u_product(by_area, areas[0]), u_product(by_area, areas[1])}};
}

V4D_RARE void v4d_extreme_rectangle_gradients(const double a[V4D_EXACT_FIELDS],
                                              const double b[V4D_EXACT_FIELDS],
                                              v4d_overlap_mode mode, double grad_result,
                                              double gradients[2][V4D_RECTANGLE_NUMBERS]) {
    memset(gradients, 0, 2 * sizeof gradients[0]);
    slab_pair pair;
    if (!find_slabs(a, b, &pair)) {
        return;
    }
    const double area = clipped_area(&pair);
    if (area == 0) {
        return;
    }
    slab_derivatives by_slabs[SLABS];
    differentiate_slabs(&pair, u_scaled(area, 0), by_slabs);
    const mode_derivatives by = differentiate_mode(a, b, u_times(area, pair.unit_area), mode);
    const unbounded by_clipped = u_product(by.intersection, pair.unit_area);
    for (int i = 0; i < 2; i++) {
        const double *box = i ? b : a;
        const slab_derivatives *by_slab = &by_slabs[i ? 2 : 0];
        const unbounded along = u_product(by_clipped, by_slab[0].moving[TERM_ONE]);
        const unbounded across = u_product(by_clipped, by_slab[1].moving[TERM_ONE]);
        unbounded gradient[V4D_RECTANGLE_NUMBERS];
        gradient[V4D_X] = u_sum(u_times(box[V4D_COSINE], along), u_times(box[V4D_SINE], across));
        gradient[V4D_Y] =
            u_difference(u_times(box[V4D_COSINE], across), u_times(box[V4D_SINE], along));
        for (int k = 0; k < 2; k++) {
            const unbounded by_side =
                mode == V4D_IOF && i == 0 ? by_slab[k].excess : by_slab[k].widening;
            gradient[V4D_WIDTH + k] =
                u_quotient(u_sum(u_product(by_clipped, by_side), by.growth[i]),
                           u_scaled(box[V4D_WIDTH + k], 0));
        }
        gradient[V4D_DEGREES] =
            u_times(RADIANS_PER_DEGREE.high,
                    u_product(by_clipped, angle_derivative(&pair.slabs[i ? 2 : 0], by_slab)));
        for (int field = 0; field < V4D_RECTANGLE_NUMBERS; field++) {
            gradients[i][field] = u_to_double(u_product(u_scaled(grad_result, 0), gradient[field]));
        }
    }
}
